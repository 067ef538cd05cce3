//! Envoy's external processing: one gRPC stream for each HTTP request that Envoy forwards.
//!
//! `messages` and `request_head` are pure. `session` is the state machine of one stream.

mod channel;
mod messages;
mod request_head;
mod response;
mod service;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;

use crate::pipeline::Pipeline;
use service::ExternalProcessor;

pub fn build_router(pipeline: Arc<Pipeline>) -> Router {
    Router::new()
        .route("/envoy.service.ext_proc.v3.ExternalProcessor/Process", post(service::handle_stream))
        .with_state(ExternalProcessor { pipeline })
}
