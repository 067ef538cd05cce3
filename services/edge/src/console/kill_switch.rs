//! Handles the form that stops or resumes actions.

use axum::Form;
use axum::response::Response;
use backstop_proto::{SetKillSwitchRequest, now};

use super::context::ConsoleContext;
use super::layout::redirect_or_render_error;

#[derive(serde::Deserialize)]
pub struct KillSwitchForm {
    stopped: bool,
    org: String,
    #[serde(default)]
    reason: String,
    next: String,
}

pub async fn set_kill_switch(context: ConsoleContext, Form(form): Form<KillSwitchForm>) -> Response {
    let KillSwitchForm { stopped, org, reason, next } = form;
    let request = SetKillSwitchRequest { actor: context.actor(), org, stopped, reason, requested_at: now() };
    let result = context.bus().call(request).await;
    redirect_or_render_error(&context, result, &next).await
}
