//! The approval page. A `GET` request never changes the plan.

use std::collections::BTreeSet;

use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use backstop_policy::provenance::is_recipient;
use backstop_proto::{ListPlansRequest, Plan, PlanSpec, PlanState, ReviewPlanRequest, RpcError, Source};
use maud::{Markup, html};

use super::approval_options::{ApprovalOptions, select_approval_options};
use super::code_points::render_with_code_points;
use super::components::render_time;
use super::context::ConsoleContext;
use super::layout::{redirect_or_render_error, render_page};
use super::plan_labels::{get_state_message_id, select_warning};
use super::plan_step::render_step;

const MAX_PASSAGE_COUNT: usize = 5;

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum ReviewDecision {
    Reject,
    Approve,
    Trust,
    Grant,
}

#[derive(serde::Deserialize)]
pub struct ReviewForm {
    decision: ReviewDecision,
}

pub async fn show_page(context: ConsoleContext, Path(plan_id): Path<String>) -> Response {
    let content = load_plan(&context, &plan_id).await.map(|plan| render_plan(&context, &plan));
    render_page(&context, &context.get_text("approval-title"), content).await
}

pub async fn review_plan(
    context: ConsoleContext,
    Path(plan_id): Path<String>,
    Form(form): Form<ReviewForm>,
) -> Response {
    let result = submit_review(&context, plan_id, form.decision).await;
    redirect_or_render_error(&context, result, &context.current_url).await
}

async fn load_plan(context: &ConsoleContext, plan_id: &str) -> Result<Plan, RpcError> {
    let request = ListPlansRequest { actor: context.actor(), id: plan_id.into(), ..ListPlansRequest::default() };
    Ok(context.bus().call(request).await?.plans.pop().unwrap_or_default())
}

async fn submit_review(context: &ConsoleContext, plan_id: String, decision: ReviewDecision) -> Result<(), RpcError> {
    let plan = load_plan(context, &plan_id).await?;
    let allow_tool = match plan.spec().calls().next() {
        Some(call) if decision == ReviewDecision::Grant => call.name.clone(),
        _ => String::new(),
    };
    let request = ReviewPlanRequest {
        actor: context.actor(),
        plan: plan_id,
        approve: decision != ReviewDecision::Reject,
        allow_tool,
        trust_destinations: decision == ReviewDecision::Trust,
    };
    context.bus().call(request).await?;
    Ok(())
}

fn render_plan(context: &ConsoleContext, plan: &Plan) -> Markup {
    let spec = plan.spec();
    let heading_id = match plan.state() {
        PlanState::Waiting => "approval-question",
        state => get_state_message_id(state),
    };
    html! {
        div.narrow {
            h1 { (context.get_text(heading_id)) }
            (render_metadata(context, plan))
            (render_warning(context, &spec.sources))
            @if let Some(schedule) = &spec.schedule {
                p.banner.plain {
                    (context.get_text("approval-schedule")) " "
                    code { (schedule.cron) (schedule.at) } " " (schedule.time_zone)
                }
            }
            @for step in &spec.steps { (render_step(context.language, step)) }
            @for result in &plan.results {
                details.card {
                    summary { (context.get_text("approval-result")) }
                    pre { (render_with_code_points(result)) }
                }
            }
            form.decide method="post" { (render_buttons(context, plan)) }
        }
    }
}

fn render_metadata(context: &ConsoleContext, plan: &Plan) -> Markup {
    let caller = plan.spec().caller();
    html! {
        p.muted {
            (context.get_text("approval-agent")) " " strong { (render_with_code_points(&caller.agent)) }
            @if !caller.person.is_empty() {
                " " (context.get_text("approval-for-user")) " " strong { (render_with_code_points(&caller.person)) }
            }
            " · " (render_time(plan.spec().created_at))
            @if !plan.decided_by.is_empty() {
                " · " (context.get_text("approval-decided-by")) " " (render_with_code_points(&plan.decided_by))
            }
        }
    }
}

fn render_warning(context: &ConsoleContext, sources: &[Source]) -> Markup {
    let Some(warning) = select_warning(sources) else { return html! {} };
    let (suspect_sources, other_sources): (Vec<_>, Vec<_>) = sources.iter().partition(|source| source.is_suspect());
    let other_names: BTreeSet<_> = other_sources.iter().map(|source| &source.name).collect();
    html! {
        section class={ "banner " (warning.css_class) } role="alert" {
            p { strong { (context.get_text(warning.message_id)) } }
            @for source in suspect_sources.iter().take(MAX_PASSAGE_COUNT) {
                p.source {
                    (render_with_code_points(&source.name))
                    @if source.hidden { " · " (context.get_text("approval-hidden-text")) }
                }
                blockquote { (render_with_code_points(&source.passage)) }
            }
            @if !other_names.is_empty() {
                p.source { (context.get_text("approval-sources")) " " (render_list(&other_names)) }
            }
            @if sources.iter().any(|source| source.inherited) {
                p.source { (context.get_text("approval-inherited-sources")) }
            }
        }
    }
}

fn render_buttons(context: &ConsoleContext, plan: &Plan) -> Markup {
    let reject_button =
        html! { button.primary name="decision" value="reject" { (context.get_text("approval-reject")) } };
    match select_approval_options(&context.actor, plan) {
        ApprovalOptions::Approve { can_trust_destinations, can_grant_tool } => html! {
            (reject_button)
            button name="decision" value="approve" { (context.get_text("approval-approve")) }
            @if can_trust_destinations {
                button.wide name="decision" value="trust" {
                    (context.get_text("approval-trust-destination")) ": " (render_recipients(context, plan.spec()))
                }
            }
            @if can_grant_tool {
                button.wide name="decision" value="grant" { (context.get_text("approval-grant-tool")) }
            }
        },
        ApprovalOptions::RejectOwnPlan => html! { (reject_button) p.muted { (context.get_text("approval-own-plan")) } },
        ApprovalOptions::RejectAdminPlan => html! {
            (reject_button)
            p.muted { (context.get_text("approval-admin-only")) }
        },
        ApprovalOptions::Cancel => html! {
            button.wide name="decision" value="reject" { (context.get_text("approval-cancel")) }
        },
        ApprovalOptions::RevokeGrant => html! {
            button.wide name="decision" value="reject" { (context.get_text("approval-revoke-grant")) }
        },
        ApprovalOptions::ReadOnly => html! {},
    }
}

/// The values that "trust this destination" covers.
pub fn render_recipients(context: &ConsoleContext, spec: &PlanSpec) -> Markup {
    let policy = context.console.server.policies.get_policy(&spec.caller());
    let mut recipients = BTreeSet::new();
    for (call, step) in spec.calls().zip(&spec.steps) {
        let tool = policy.tools.get(&call.name);
        for provenance in &step.arguments {
            if provenance.destination && is_recipient(&tool, &provenance.argument) {
                recipients.insert(&provenance.value);
            }
        }
    }
    render_list(&recipients)
}

fn render_list(values: &BTreeSet<&String>) -> Markup {
    html! {
        @for (index, value) in values.iter().enumerate() {
            @if index > 0 { ", " }
            (render_with_code_points(value))
        }
    }
}
