//! LiteLLM's generic guardrail API. LiteLLM calls it before and after the model, and the second call has no history.
//!
//! `request` and `response` are pure.

mod guardrail;
mod request;
mod response;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use crate::pipeline::Pipeline;
use guardrail::Guardrail;

pub fn build_router(pipeline: Arc<Pipeline>) -> Router {
    Router::new()
        .route("/beta/litellm_basic_guardrail_api", post(guardrail::handle_request))
        .with_state(Guardrail { pipeline })
}
