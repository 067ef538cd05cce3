//! The audit log route.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use backstop_proto::{ListEventsRequest, ListEventsResponse};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::common::{ApiResult, parse_optional_parameter};
use super::request::ApiRequest;
use super::scope::{AuditScope, Scope};
use super::state::Api;

pub fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default().routes(routes!(list_events))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListEventsParams {
    layer: String,
    kind: String,
    person: String,
    plan: String,
    org: String,
    /// Milliseconds since the Unix epoch.
    since: String,
    /// The `next` of the previous page.
    after: String,
}

/// List audit events, newest first
#[utoipa::path(
    get,
    path = "/v1/audit",
    tag = AuditScope::NAME,
    params(ListEventsParams),
    responses((status = OK, body = ListEventsResponse))
)]
async fn list_events(
    State(api): State<Arc<Api>>,
    request: ApiRequest<AuditScope, ListEventsParams>,
) -> ApiResult<ListEventsResponse> {
    let ListEventsParams { layer, kind, person, plan, org, since, after } = request.input;
    let since = parse_optional_parameter("since", &since, |since| since.parse().ok())?;
    let rpc = ListEventsRequest { actor: request.identity.actor(), layer, kind, person, plan, org, since, after };
    Ok(Json(api.server.bus.call(rpc).await?))
}
