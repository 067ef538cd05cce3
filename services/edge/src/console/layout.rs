//! The document, navigation and footer around every page.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use backstop_proto::RpcError;
use maud::{DOCTYPE, Markup, html};

use super::code_points::render_with_code_points;
use super::components::render_logo;
use super::context::ConsoleContext;
use super::kill_switch_status::render_kill_switch_status;
use super::language::Language;
use super::urls::sanitize_redirect_url;
use crate::server::ApiError;

struct Section {
    path: &'static str,
    title_id: &'static str,
    is_admin_only: bool,
}

const SECTIONS: [Section; 7] = [
    Section { path: "/console", title_id: "inbox-title", is_admin_only: false },
    Section { path: "/console/overview", title_id: "overview-title", is_admin_only: true },
    Section { path: "/console/audit", title_id: "audit-title", is_admin_only: true },
    Section { path: "/console/schedules", title_id: "schedules-title", is_admin_only: false },
    Section { path: "/console/memories", title_id: "memories-title", is_admin_only: false },
    Section { path: "/console/access", title_id: "access-title", is_admin_only: true },
    Section { path: "/console/playground", title_id: "playground-title", is_admin_only: true },
];

pub fn render_document(language: Language, title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang=(language.tag()) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Backstop" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/console.css";
                script src="/console/console.js" defer {}
            }
            body { (body) }
        }
    }
}

/// If `content` is an error, the page shows it, and has the corresponding status.
pub async fn render_page(context: &ConsoleContext, title: &str, content: Result<Markup, RpcError>) -> Response {
    let (status, content) = match content.map_err(ApiError::from) {
        Ok(content) => (StatusCode::OK, content),
        Err(error) => (error.status, render_error(context, &error)),
    };
    let kill_switch_status = render_kill_switch_status(context).await;
    let body = html! {
        a.skip href="#main" { (context.get_text("layout-skip-to-content")) }
        (render_header(context))
        aside aria-label=(context.get_text("switch-label")) { (kill_switch_status) }
        main #main { (content) }
        (render_footer(context))
    };
    (status, render_document(context.language, title, body)).into_response()
}

/// The response to a form submission.
pub async fn redirect_or_render_error<T>(
    context: &ConsoleContext,
    result: Result<T, RpcError>,
    next_url: &str,
) -> Response {
    match result.err() {
        None => Redirect::to(sanitize_redirect_url(next_url)).into_response(),
        Some(error) => render_page(context, "Backstop", Err(error)).await,
    }
}

fn render_error(context: &ConsoleContext, error: &ApiError) -> Markup {
    html! {
        h1 { (context.get_text("layout-error-heading")) }
        p.banner.red role="alert" lang="en" { (error.message) }
        a.button href="/console" { (context.get_text("layout-back-to-inbox")) }
    }
}

fn render_header(context: &ConsoleContext) -> Markup {
    let current_path = context.current_url.split('?').next();
    let visible_sections = SECTIONS.iter().filter(|section| !section.is_admin_only || context.is_admin());
    html! {
        header {
            a.brand href="/console" { (render_logo()) }
            nav aria-label=(context.get_text("layout-sections")) {
                @for section in visible_sections {
                    a href=(section.path) aria-current=[(current_path == Some(section.path)).then_some("page")] {
                        (context.get_text(section.title_id))
                    }
                }
            }
        }
    }
}

fn render_footer(context: &ConsoleContext) -> Markup {
    let actor = &context.actor;
    let alternative_tag = context.language.get_alternative().tag();
    html! {
        footer {
            span { (render_with_code_points(&actor.name)) " · " (actor.org) " · " (actor.rank().label()) }
            form method="post" action="/console/language" {
                input type="hidden" name="next" value=(context.current_url);
                button.link name="language" value=(alternative_tag) lang=(alternative_tag) {
                    (context.get_text("layout-alternative-language"))
                }
            }
            form method="post" action="/console/sign-out" {
                button.link { (context.get_text("layout-sign-out")) }
            }
        }
    }
}
