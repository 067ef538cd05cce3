//! The web console, where users approve or reject plans and operators inspect activity.
//!
//! Maud escapes every value, so content from an agent or a document is always rendered as text.

mod approval;
mod approval_options;
mod audit;
mod catalogue;
mod code_points;
mod components;
mod context;
mod hold_reasons;
mod inbox;
mod kill_switch;
mod kill_switch_status;
mod language;
mod layout;
mod markdown;
mod members_and_keys;
mod memories;
mod oidc;
mod overview;
mod plan_labels;
mod plan_step;
mod playground;
mod schedules;
mod session;
mod sign_in;
mod state;
mod urls;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Redirect;
use axum::routing::{MethodRouter, get, post};
use tower_http::csrf::CsrfLayer;
use tower_http::set_header::SetResponseHeaderLayer;

use self::state::Console;
use crate::pipeline::Pipeline;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn build_router(pipeline: Arc<Pipeline>) -> Router {
    let mut router = Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console", get(inbox::show_page))
        .route("/console/waiting", get(inbox::show_fragment))
        .route("/console/plans/{id}", get(approval::show_page).post(approval::review_plan))
        .route("/console/switch", post(kill_switch::set_kill_switch))
        .route("/console/overview", get(overview::show_page))
        .route("/console/audit", get(audit::show_page))
        .route("/console/schedules", get(schedules::show_page))
        .route("/console/memories", get(memories::show_page))
        .route("/console/memories/{id}", post(memories::change_memory))
        .route("/console/access", get(members_and_keys::show_page).post(members_and_keys::apply_change))
        .route("/console/playground", get(playground::show_page).post(playground::check_text))
        .route("/console/playground/file", post(playground::scan_file))
        .route("/console/sign-in", get(sign_in::show_page).post(sign_in::sign_in_with_key))
        .route("/console/sign-in/start", get(sign_in::redirect_to_provider))
        .route("/console/callback", get(sign_in::handle_callback))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/language", post(sign_in::set_language))
        .route("/console/console.css", serve_asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/console/console.js", serve_asset("text/javascript; charset=utf-8", include_str!("console.js")))
        .route("/console/icon.svg", serve_asset("image/svg+xml", include_str!("icon.svg")))
        .layer(CsrfLayer::new());
    let security_headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in security_headers {
        router = router.layer(SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value)));
    }
    router.with_state(Arc::new(Console::new(pipeline)))
}

fn serve_asset(content_type: &'static str, content: &'static str) -> MethodRouter<Arc<Console>> {
    get(async move || ([(header::CONTENT_TYPE, content_type)], content))
}
