//! The list of memories, and the form that changes one.

use axum::Form;
use axum::extract::{Path, Query};
use axum::response::Response;
use backstop_proto::{ChangeMemoryRequest, ListMemoriesRequest, Memory, MemoryOperation, MemoryState};
use maud::{Markup, html};

use super::code_points::render_with_code_points;
use super::components::{render_next_page_link, render_table, render_time};
use super::context::ConsoleContext;
use super::layout::{redirect_or_render_error, render_page};

const COLUMN_IDS: [&str; 5] = ["field-memory", "field-state", "field-owner", "field-changed", "field-actions"];

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct MemoryParameters {
    after: String,
    next: String,
    change: String,
}

pub async fn show_page(context: ConsoleContext, Query(query): Query<MemoryParameters>) -> Response {
    let title = context.get_text("memories-title");
    let request = ListMemoriesRequest { actor: context.actor(), after: query.after, ..ListMemoriesRequest::default() };
    let content = context.bus().call(request).await.map(|response| {
        let rows = response.memories.iter().map(|memory| render_row(&context, memory));
        html! {
            h1 { (title) }
            (render_table(context.language, &COLUMN_IDS, rows))
            (render_next_page_link(context.language, "/console/memories", &[], &response.next))
        }
    });
    render_page(&context, &title, content).await
}

pub async fn change_memory(
    context: ConsoleContext,
    Path(id): Path<String>,
    Form(form): Form<MemoryParameters>,
) -> Response {
    let change = MemoryOperation::from_label(&form.change).unwrap_or_default().into();
    let request = ChangeMemoryRequest { actor: context.actor(), id, change, person: String::new() };
    let result = context.bus().call(request).await;
    redirect_or_render_error(&context, result, &form.next).await
}

fn render_row(context: &ConsoleContext, memory: &Memory) -> Markup {
    html! {
        td.long { (render_with_code_points(&memory.text)) }
        td {
            @match memory.state() {
                MemoryState::Stored => { span.tag.green { (context.get_text("memories-stored")) } }
                MemoryState::Proposed => { span.tag.amber { (context.get_text("memories-proposed")) } }
                _ => { span.tag.plain { (context.get_text("memories-forgotten")) } }
            }
        }
        td {
            @if memory.shared {
                (context.get_text("memories-shared"))
            } @else {
                (render_with_code_points(&memory.person))
            }
            br;
            span.muted { (memory.org) " " (render_with_code_points(&memory.origins.join(", "))) }
        }
        td { (render_time(memory.changed_at)) }
        td { @if context.is_admin() || !memory.shared { (render_form(context, memory)) } }
    }
}

fn render_form(context: &ConsoleContext, memory: &Memory) -> Markup {
    html! {
        form method="post" action={ "/console/memories/" (memory.id) } {
            input type="hidden" name="next" value=(context.current_url);
            @if memory.state() != MemoryState::Forgotten {
                button.link name="change" value="forget" { (context.get_text("memories-forget")) }
            }
            @if memory.version > 1 { button.link name="change" value="undo" { (context.get_text("memories-undo")) } }
        }
    }
}
