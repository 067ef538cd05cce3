//! The kill switch routes.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use backstop_proto::{AccessRole, GetKillSwitchRequest, GetKillSwitchResponse, KillSwitch, SetKillSwitchRequest, now};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::common::{ApiResult, PageParams};
use super::request::ApiRequest;
use super::scope::{AdminScope, PlansScope, Scope};
use super::state::Api;

pub fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default().routes(routes!(get_kill_switch, set_kill_switch))
}

/// Show whether actions are stopped
#[utoipa::path(
    get,
    path = "/v1/killswitch",
    tag = PlansScope::NAME,
    params(PageParams),
    responses((status = OK, body = GetKillSwitchResponse))
)]
async fn get_kill_switch(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, PageParams>,
) -> ApiResult<GetKillSwitchResponse> {
    let actor = request.identity.actor;
    let org = request.input.org;
    let org = if actor.rank() == AccessRole::Staff { org } else { actor.resolve_org(&org)? };
    Ok(Json(api.server.bus.call(GetKillSwitchRequest { org }).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SetKillSwitchBody {
    stopped: bool,
    /// Defaults to the key's own organisation or, for staff, the whole platform.
    org: Option<String>,
    #[serde(default)]
    reason: String,
}

/// Stop or resume all actions
#[utoipa::path(
    put,
    path = "/v1/killswitch",
    tag = AdminScope::NAME,
    request_body = inline(SetKillSwitchBody),
    responses((status = OK, body = KillSwitch))
)]
async fn set_kill_switch(
    State(api): State<Arc<Api>>,
    request: ApiRequest<AdminScope, SetKillSwitchBody>,
) -> ApiResult<KillSwitch> {
    let SetKillSwitchBody { stopped, org, reason } = request.input;
    let rpc = SetKillSwitchRequest {
        actor: request.identity.actor(),
        org: org.unwrap_or_default(),
        stopped,
        reason,
        requested_at: now(),
    };
    Ok(Json(api.server.bus.call(rpc).await?.switch.unwrap_or_default()))
}
