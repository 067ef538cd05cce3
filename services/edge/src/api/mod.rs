//! Backstop's own HTTP API. The router and the OpenAPI document are generated from the same handlers.

mod audit;
mod common;
mod guards;
mod kill_switch;
mod memories;
mod openapi;
mod plan_response;
mod plans;
mod request;
mod scope;
mod state;
mod tenants;

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;

use self::state::Api;
use crate::pipeline::Pipeline;

pub fn build_router(pipeline: Arc<Pipeline>) -> Router {
    Router::from(build_routes())
        .route("/openapi.json", get(async || Json(build_openapi_document())))
        .with_state(Arc::new(Api::new(pipeline)))
}

pub fn build_openapi_document() -> Value {
    serde_json::json!(openapi::complete_document(build_routes().into_openapi()))
}

fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::with_openapi(openapi::build_base_document())
        .merge(guards::build_routes())
        .merge(plans::build_routes())
        .merge(memories::build_routes())
        .merge(kill_switch::build_routes())
        .merge(audit::build_routes())
        .merge(tenants::build_routes())
}
