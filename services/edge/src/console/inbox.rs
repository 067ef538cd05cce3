//! The plans and memory proposals that wait for a decision.

use axum::response::Response;
use backstop_model::APPROVAL_PATH;
use backstop_proto::{ListMemoriesRequest, ListPlansRequest, Memory, MemoryState, PlanSpec, PlanState, RpcError};
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::components::render_time;
use super::context::ConsoleContext;
use super::layout::render_page;
use super::plan_labels::select_warning;
use super::plan_step::render_step_summary;
use crate::server::ApiError;

const MAX_STEP_COUNT: usize = 3;
const MAX_PROPOSAL_COUNT: usize = 50;

pub async fn show_page(context: ConsoleContext) -> Response {
    let title = context.get_text("inbox-title");
    let items = render_pending_items(&context).await;
    let content = items.map(|items| html! { div.narrow { h1 { (title) } div #waiting { (items) } } });
    render_page(&context, &title, content).await
}

/// `console.js` polls this to refresh the page.
pub async fn show_fragment(context: ConsoleContext) -> Result<Markup, ApiError> {
    Ok(render_pending_items(&context).await?)
}

async fn render_pending_items(context: &ConsoleContext) -> Result<Markup, RpcError> {
    let plans_request =
        ListPlansRequest { actor: context.actor(), state: PlanState::Waiting.into(), ..ListPlansRequest::default() };
    let proposals_request = ListMemoriesRequest {
        actor: context.actor(),
        state: MemoryState::Proposed.into(),
        ..ListMemoriesRequest::default()
    };
    let bus = context.bus();
    let (plans, proposals) = tokio::try_join!(bus.call(plans_request), bus.call(proposals_request))?;
    Ok(html! {
        h2 {
            (context.get_text("inbox-plans")) " "
            span.count aria-live="polite" { (render_count(plans.plans.len(), &plans.next)) }
        }
        @if plans.plans.is_empty() { p.empty { (context.get_text("inbox-no-plans")) } }
        @for plan in &plans.plans { (render_plan_link(context, plan.spec())) }
        h2 {
            (context.get_text("inbox-proposals")) " "
            span.count { (render_count(proposals.memories.len(), &proposals.next)) }
        }
        @if proposals.memories.is_empty() { p.empty { (context.get_text("inbox-no-proposals")) } }
        @for memory in proposals.memories.iter().take(MAX_PROPOSAL_COUNT) { (render_proposal(context, memory)) }
    })
}

fn render_count(item_count: usize, next_cursor: &str) -> Markup {
    html! { (item_count) @if !next_cursor.is_empty() { "+" } }
}

fn render_plan_link(context: &ConsoleContext, spec: &PlanSpec) -> Markup {
    let caller = spec.caller();
    html! {
        a.card.row href={ (APPROVAL_PATH) (spec.id) } {
            @for step in spec.steps.iter().take(MAX_STEP_COUNT) {
                strong { (render_step_summary(context.language, step)) }
            }
            @if let Some(warning) = select_warning(&spec.sources) {
                span class={ "tag " (warning.css_class) } { (context.get_text(warning.message_id)) }
            }
            span.muted {
                (render_with_code_points(&caller.person)) " · " (caller.org) " · " (render_time(spec.created_at))
            }
        }
    }
}

fn render_proposal(context: &ConsoleContext, memory: &Memory) -> Markup {
    let render_version = |label_id, text: &str| {
        html! { div { p.label { (context.get_text(label_id)) } div.value { (render_with_code_points(text)) } } }
    };
    let origins = memory.origins.iter().chain([&memory.person]).filter(|name| !name.is_empty());
    html! {
        section.card {
            @if memory.bank_details {
                h3 { (context.get_text("proposal-bank-details")) }
                p.banner.amber { (context.get_text("proposal-verify-payee")) }
            } @else {
                h3 { (context.get_text("proposal-heading")) }
            }
            div.pair {
                @if !memory.beside.is_empty() { (render_version("proposal-stored-text", &memory.beside)) }
                (render_version("proposal-proposed-text", &memory.text))
            }
            p.muted {
                (render_time(memory.changed_at))
                @for origin in origins { " · " (render_with_code_points(origin)) }
            }
            @if context.is_admin() || !memory.shared {
                form.decide method="post" action={ "/console/memories/" (memory.id) } {
                    input type="hidden" name="next" value="/console";
                    button.primary name="change" value="forget" { (context.get_text("proposal-discard")) }
                    button name="change" value="confirm" { (context.get_text("proposal-confirm")) }
                }
            } @else {
                p.muted { (context.get_text("proposal-admin-only")) }
            }
        }
    }
}
