//! The routes for organisations, members, keys and the erasure of a user's data.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use backstop_proto::{
    CreateKeyRequest, CreateOrgRequest, EraseMemoriesRequest, EraseNameRequest, ErasePlansRequest,
    EraseRefusalsRequest, Erasure, Key, ListKeysRequest, ListKeysResponse, ListMembersRequest, ListMembersResponse,
    ListOrgsRequest, ListOrgsResponse, Member, RevokeKeyRequest, SetMemberRequest,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::common::{ApiResult, Empty, IdParams, PageParams};
use super::request::ApiRequest;
use super::scope::{AdminScope, Scope};
use super::state::Api;

pub fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(create_org, list_orgs))
        .routes(routes!(set_member))
        .routes(routes!(list_members))
        .routes(routes!(create_key, list_keys))
        .routes(routes!(rotate_key))
        .routes(routes!(revoke_key))
        .routes(routes!(erase_user))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CreateOrgBody {
    org: String,
}

/// Create an organisation
#[utoipa::path(
    post,
    path = "/v1/orgs",
    tag = AdminScope::NAME,
    request_body = inline(CreateOrgBody),
    responses((status = OK, body = Empty))
)]
async fn create_org(State(api): State<Arc<Api>>, request: ApiRequest<AdminScope, CreateOrgBody>) -> ApiResult<Empty> {
    api.server.bus.call(CreateOrgRequest { actor: request.identity.actor(), org: request.input.org }).await?;
    Ok(Json(Empty {}))
}

/// List organisations
#[utoipa::path(
    get,
    path = "/v1/orgs",
    tag = AdminScope::NAME,
    params(PageParams),
    responses((status = OK, body = ListOrgsResponse))
)]
async fn list_orgs(
    State(api): State<Arc<Api>>,
    request: ApiRequest<AdminScope, PageParams>,
) -> ApiResult<ListOrgsResponse> {
    let rpc = ListOrgsRequest { actor: request.identity.actor(), after: request.input.after };
    Ok(Json(api.server.bus.call(rpc).await?))
}

/// Add a member or change their role. An empty role removes them and their keys
#[utoipa::path(
    put,
    path = "/v1/members/{person}",
    tag = AdminScope::NAME,
    params(("person" = String, Path)),
    request_body = inline(Member),
    responses((status = OK, body = Empty))
)]
async fn set_member(State(api): State<Arc<Api>>, request: ApiRequest<AdminScope, Member>) -> ApiResult<Empty> {
    api.server.bus.call(SetMemberRequest { actor: request.identity.actor(), member: Some(request.input) }).await?;
    Ok(Json(Empty {}))
}

/// List members
#[utoipa::path(
    get,
    path = "/v1/members",
    tag = AdminScope::NAME,
    params(PageParams),
    responses((status = OK, body = ListMembersResponse))
)]
async fn list_members(
    State(api): State<Arc<Api>>,
    request: ApiRequest<AdminScope, PageParams>,
) -> ApiResult<ListMembersResponse> {
    let PageParams { org, after } = request.input;
    Ok(Json(api.server.bus.call(ListMembersRequest { actor: request.identity.actor(), org, after }).await?))
}

/// Create a key for an agent or a member
#[utoipa::path(
    post,
    path = "/v1/keys",
    tag = AdminScope::NAME,
    request_body = inline(Key),
    responses((status = OK, body = Key))
)]
async fn create_key(State(api): State<Arc<Api>>, request: ApiRequest<AdminScope, Key>) -> ApiResult<Key> {
    let rpc = CreateKeyRequest { actor: request.identity.actor(), key: Some(request.input) };
    Ok(Json(api.server.bus.call(rpc).await?.key.unwrap_or_default()))
}

/// List keys
#[utoipa::path(
    get,
    path = "/v1/keys",
    tag = AdminScope::NAME,
    params(PageParams),
    responses((status = OK, body = ListKeysResponse))
)]
async fn list_keys(
    State(api): State<Arc<Api>>,
    request: ApiRequest<AdminScope, PageParams>,
) -> ApiResult<ListKeysResponse> {
    let PageParams { org, after } = request.input;
    Ok(Json(api.server.bus.call(ListKeysRequest { actor: request.identity.actor(), org, after }).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RotateKeyInput {
    #[schema(ignore)]
    id: String,
    /// How long the old key remains valid.
    #[serde(default)]
    #[schema(format = "uint32")]
    grace_seconds: u32,
}

/// Replace a key
#[utoipa::path(
    post,
    path = "/v1/keys/{id}/rotate",
    tag = AdminScope::NAME,
    params(IdParams),
    request_body = inline(RotateKeyInput),
    responses((status = OK, body = Key))
)]
async fn rotate_key(State(api): State<Arc<Api>>, request: ApiRequest<AdminScope, RotateKeyInput>) -> ApiResult<Key> {
    let RotateKeyInput { id, grace_seconds } = request.input;
    let rpc = RevokeKeyRequest { actor: request.identity.actor(), id, rotate: true, grace_seconds };
    Ok(Json(api.server.bus.call(rpc).await?.successor.unwrap_or_default()))
}

/// Revoke a key
#[utoipa::path(
    delete,
    path = "/v1/keys/{id}",
    tag = AdminScope::NAME,
    params(IdParams),
    responses((status = OK, body = Empty))
)]
async fn revoke_key(State(api): State<Arc<Api>>, request: ApiRequest<AdminScope, IdParams>) -> ApiResult<Empty> {
    let rpc =
        RevokeKeyRequest { actor: request.identity.actor(), id: request.input.id, rotate: false, grace_seconds: 0 };
    api.server.bus.call(rpc).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct EraseUserParams {
    #[param(ignore)]
    person: String,
    #[serde(default)]
    org: String,
}

/// Erase a person's memories, plans and refusals, and their name in the audit log
///
/// If a service is unavailable, the response is an error, and a retry completes the erasure.
#[utoipa::path(
    delete,
    path = "/v1/people/{person}",
    tag = AdminScope::NAME,
    params(("person" = String, Path), EraseUserParams),
    responses((status = OK, body = Empty))
)]
async fn erase_user(State(api): State<Arc<Api>>, request: ApiRequest<AdminScope, EraseUserParams>) -> ApiResult<Empty> {
    let EraseUserParams { person, org } = request.input;
    let erasure = Some(Erasure { actor: request.identity.actor(), org, person });
    let bus = &api.server.bus;
    bus.call(EraseMemoriesRequest { erasure: erasure.clone() }).await?;
    bus.call(ErasePlansRequest { erasure: erasure.clone() }).await?;
    bus.call(EraseRefusalsRequest { erasure: erasure.clone() }).await?;
    bus.call(EraseNameRequest { erasure }).await?;
    Ok(Json(Empty {}))
}
