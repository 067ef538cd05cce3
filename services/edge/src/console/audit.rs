//! The audit log, with filters.

use axum::extract::Query;
use axum::response::Response;
use backstop_model::APPROVAL_PATH;
use backstop_proto::{Event, ListEventsRequest, ListEventsResponse};
use backstop_text::get_prefix;
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::components::{render_next_page_link, render_table, render_time};
use super::context::ConsoleContext;
use super::layout::render_page;

const COLUMN_IDS: [&str; 7] =
    ["field-time", "field-layer", "field-kind", "field-caller", "field-cause", "field-decided-by", "field-links"];

#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
pub struct AuditQuery {
    layer: String,
    kind: String,
    person: String,
    plan: String,
    after: String,
}

pub async fn show_page(context: ConsoleContext, Query(query): Query<AuditQuery>) -> Response {
    let AuditQuery { layer, kind, person, plan, after } = query.clone();
    let request =
        ListEventsRequest { actor: context.actor(), layer, kind, person, plan, after, ..ListEventsRequest::default() };
    let content = context.bus().call(request).await.map(|response| render_events(&context, &query, &response));
    render_page(&context, &context.get_text("audit-title"), content).await
}

fn render_events(context: &ConsoleContext, query: &AuditQuery, response: &ListEventsResponse) -> Markup {
    let config = context.console.server.policies.config();
    let rows = response.events.iter().map(|event| render_row(context, event, config.server.trace_url.as_deref()));
    let filters = [("layer", &*query.layer), ("kind", &query.kind), ("person", &query.person), ("plan", &query.plan)];
    let label_ids = ["field-layer", "field-kind", "field-user", "field-plan"];
    html! {
        h1 { (context.get_text("audit-title")) }
        form.inline role="search" {
            @for ((name, value), label_id) in filters.iter().zip(label_ids) {
                label { (context.get_text(label_id)) input name=(name) value=(value); }
            }
            button { (context.get_text("audit-filter")) }
        }
        (render_table(context.language, &COLUMN_IDS, rows))
        (render_next_page_link(context.language, "/console/audit", &filters, &response.next))
    }
}

fn render_row(context: &ConsoleContext, event: &Event, trace_url_template: Option<&str>) -> Markup {
    html! {
        td { (render_time(event.at)) }
        td { (event.layer) }
        td {
            strong { (event.kind) }
            @if event.count > 1 { " ×" (event.count) }
            @if event.shadow { " " span.tag.plain { (context.get_text("audit-shadow")) } }
        }
        td {
            (render_with_code_points(&event.person))
            br;
            span.muted { (event.org) " " (render_with_code_points(&event.agent)) }
        }
        td.long {
            (event.class)
            @if event.confidence < 1.0 { (format!(" {:.2}", event.confidence)) }
            @if !event.class.is_empty() { br; }
            span.muted { (event.rule) }
        }
        td { (render_with_code_points(&event.decided_by)) }
        td {
            @if event.layer == "gateway" && !event.plan.is_empty() {
                a href={ (APPROVAL_PATH) (event.plan) } { "plan" } " "
            }
            (render_trace_link(context, &event.trace_id, trace_url_template))
        }
    }
}

fn render_trace_link(context: &ConsoleContext, trace_id: &str, url_template: Option<&str>) -> Markup {
    match url_template {
        Some(template) if !trace_id.is_empty() => html! {
            a href=(template.replace("{trace_id}", trace_id)) rel="noreferrer" { (context.get_text("audit-trace")) }
        },
        _ => html! { code title=(trace_id) { (get_prefix(trace_id, 8)) } },
    }
}
