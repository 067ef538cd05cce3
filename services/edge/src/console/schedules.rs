//! Schedules, their runs, and the plans whose approval includes a grant.

use axum::extract::Query;
use axum::response::Response;
use backstop_model::APPROVAL_PATH;
use backstop_proto::{ListPlansRequest, Plan, PlanState};
use maud::{Markup, html};

use super::approval::render_recipients;
use super::code_points::render_with_code_points;
use super::components::{render_next_page_link, render_table, render_time};
use super::context::ConsoleContext;
use super::layout::render_page;
use super::plan_labels::get_state_message_id;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct SchedulesQuery {
    after: String,
    /// The id of the schedule whose runs to list. If it is empty, the page lists the schedules.
    parent: String,
}

pub async fn show_page(context: ConsoleContext, Query(query): Query<SchedulesQuery>) -> Response {
    let SchedulesQuery { after, parent } = query;
    let lists_runs = !parent.is_empty();
    let title = context.get_text(if lists_runs { "schedules-runs-title" } else { "schedules-title" });
    let time_column_id = if lists_runs { "field-time" } else { "field-next-run" };
    let state = if lists_runs { PlanState::Unspecified } else { PlanState::Scheduled };
    let request = ListPlansRequest {
        actor: context.actor(),
        state: state.into(),
        parent: parent.clone(),
        after,
        ..ListPlansRequest::default()
    };
    let result = context.bus().call(request).await;
    let grants = if lists_runs { None } else { list_plans_with_grants(&context).await };
    let content = result.map(|response| {
        html! {
            h1 { (title) }
            (render_plans(&context, time_column_id, &response.plans))
            (render_next_page_link(context.language, "/console/schedules", &[("parent", &parent)], &response.next))
            @if let Some(plans) = &grants {
                h2 { (context.get_text("schedules-grants")) }
                (render_plans(&context, "field-time", plans))
            }
        }
    });
    render_page(&context, &title, content).await
}

/// Returns `None` if the request fails.
async fn list_plans_with_grants(context: &ConsoleContext) -> Option<Vec<Plan>> {
    let request = ListPlansRequest { actor: context.actor(), has_grant: true, ..ListPlansRequest::default() };
    Some(context.bus().call(request).await.ok()?.plans)
}

fn render_plans(context: &ConsoleContext, time_column_id: &'static str, plans: &[Plan]) -> Markup {
    let column_ids = ["field-steps", "field-user", time_column_id, "field-details"];
    render_table(context.language, &column_ids, plans.iter().map(|plan| render_row(context, plan)))
}

fn render_row(context: &ConsoleContext, plan: &Plan) -> Markup {
    let spec = plan.spec();
    html! {
        td {
            a href={ (APPROVAL_PATH) (spec.id) } {
                @for call in spec.calls() { code { (render_with_code_points(&call.name)) } " " }
            }
        }
        td { (render_with_code_points(&spec.caller().person)) }
        td { (render_time(if plan.next_run > 0 { plan.next_run } else { spec.created_at })) }
        td {
            @if let Some(schedule) = &spec.schedule {
                code { (schedule.cron) } " " (schedule.time_zone) " · "
                a href={ "/console/schedules?parent=" (spec.id) } { (context.get_text("schedules-runs-link")) }
            } @else if !plan.has_grant {
                (context.get_text(get_state_message_id(plan.state())))
            } @else if plan.allowed_tool.is_empty() {
                (render_recipients(context, spec))
            } @else {
                (context.get_text("schedules-tool-granted"))
            }
        }
    }
}
