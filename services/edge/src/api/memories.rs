//! The memory routes.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use backstop_proto::{
    AccessRole, ChangeMemoryRequest, CreateMemoryRequest, DeleteMemoriesByOriginRequest,
    DeleteMemoriesByOriginResponse, ListMemoriesRequest, Memory, MemoryOperation, MemorySource, MemoryState,
    SearchMemoriesRequest,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::common::{ApiResult, Empty, IdParams, parse_optional_parameter};
use super::request::ApiRequest;
use super::scope::{MemoriesScope, Scope};
use super::state::Api;
use crate::server::ApiError;

const DELETE_BY_ORIGIN_TIMEOUT: Duration = Duration::from_secs(120);

pub fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(create_memory, list_memories))
        .routes(routes!(search_memories))
        .routes(routes!(update_memory, delete_memory))
        .routes(routes!(confirm_memory))
        .routes(routes!(undo_memory_change))
        .routes(routes!(list_memory_versions))
        .routes(routes!(delete_memories_by_origin))
}

#[derive(Serialize, ToSchema)]
#[schema(as = MemoryView)]
struct MemoryResponse {
    id: String,
    text: String,
    /// `stored`, `proposed` or `forgotten`.
    state: &'static str,
    /// `user`, `background` or `document`.
    source: &'static str,
    org: String,
    person: String,
    shared: bool,
    origins: Vec<String>,
    /// It may come from an untrusted source.
    untrusted: bool,
    /// A proposal that nobody has confirmed.
    unverified: bool,
    bank_details: bool,
    reason: String,
    /// For a proposal: the stored memory that it conflicts with or would replace.
    beside: String,
    version: i64,
    changed_by: String,
    changed_at: i64,
}

impl From<Memory> for MemoryResponse {
    fn from(memory: Memory) -> Self {
        Self {
            state: memory.state().label(),
            source: memory.learned().label(),
            unverified: memory.state() == MemoryState::Proposed,
            id: memory.id,
            text: memory.text,
            org: memory.org,
            person: memory.person,
            shared: memory.shared,
            origins: memory.origins,
            untrusted: memory.untrusted,
            bank_details: memory.bank_details,
            reason: memory.reason,
            beside: memory.beside,
            version: memory.version,
            changed_by: memory.changed_by,
            changed_at: memory.changed_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Memories)]
struct MemoryPage {
    memories: Vec<MemoryResponse>,
    next: String,
}

impl MemoryPage {
    fn new(memories: Vec<Memory>, next: String) -> Self {
        Self { memories: memories.into_iter().map(Into::into).collect(), next }
    }
}

#[derive(Deserialize, ToSchema)]
struct WriteMemoryInput {
    text: String,
    /// `user`, `background` or `document`.
    source: String,
    /// For the whole organisation, and not only for the named user.
    #[serde(default)]
    shared: bool,
    /// The name of the document that it came from.
    #[serde(default)]
    origin: String,
    /// The memory to correct. An `id` in the path overrides it.
    #[serde(default)]
    id: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Remembered)]
struct WriteMemoryResult {
    /// `stored`, `proposed` or `refused`.
    outcome: &'static str,
    reason: String,
    memory: Option<MemoryResponse>,
}

/// Create a memory
#[utoipa::path(
    post,
    path = "/v1/memories",
    tag = MemoriesScope::NAME,
    request_body = inline(WriteMemoryInput),
    responses((status = OK, body = WriteMemoryResult))
)]
async fn create_memory(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, WriteMemoryInput>,
) -> ApiResult<WriteMemoryResult> {
    write_memory(&api, request).await
}

/// Correct a memory
#[utoipa::path(
    put,
    path = "/v1/memories/{id}",
    tag = MemoriesScope::NAME,
    params(IdParams),
    request_body = inline(WriteMemoryInput),
    responses((status = OK, body = WriteMemoryResult))
)]
async fn update_memory(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, WriteMemoryInput>,
) -> ApiResult<WriteMemoryResult> {
    write_memory(&api, request).await
}

async fn write_memory(api: &Api, request: ApiRequest<MemoriesScope, WriteMemoryInput>) -> ApiResult<WriteMemoryResult> {
    let WriteMemoryInput { text, source, shared, origin, id } = request.input;
    let source = MemorySource::from_label(&source)
        .ok_or_else(|| ApiError::invalid("`source` is `user`, `background` or `document`"))?;
    let caller = request.identity.caller();
    let rpc = CreateMemoryRequest { caller, text, learned: source.into(), shared, origin, corrects: id };
    let response = api.server.bus.call(rpc).await?;
    Ok(Json(WriteMemoryResult {
        outcome: response.outcome().label(),
        reason: response.reason,
        memory: response.memory.map(Into::into),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SearchMemoriesBody {
    query: String,
}

/// Find the memories that share words with a query
#[utoipa::path(
    post,
    path = "/v1/memories/search",
    tag = MemoriesScope::NAME,
    request_body = inline(SearchMemoriesBody),
    responses((status = OK, body = MemoryPage))
)]
async fn search_memories(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, SearchMemoriesBody>,
) -> ApiResult<MemoryPage> {
    let rpc =
        SearchMemoriesRequest { caller: request.identity.caller(), words: request.input.query, after: String::new() };
    let response = api.server.bus.call(rpc).await?;
    Ok(Json(MemoryPage::new(response.memories, response.next)))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListMemoriesParams {
    state: String,
    person: String,
    /// The `next` of the previous page.
    after: String,
}

/// List memories, newest first. An agent sees only stored ones
#[utoipa::path(
    get,
    path = "/v1/memories",
    tag = MemoriesScope::NAME,
    params(ListMemoriesParams),
    responses((status = OK, body = MemoryPage))
)]
async fn list_memories(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, ListMemoriesParams>,
) -> ApiResult<MemoryPage> {
    let ListMemoriesParams { state, person, after } = request.input;
    let identity = request.identity;
    if identity.actor.rank() == AccessRole::Agent {
        let rpc = SearchMemoriesRequest { caller: identity.caller(), words: String::new(), after };
        let response = api.server.bus.call(rpc).await?;
        return Ok(Json(MemoryPage::new(response.memories, response.next)));
    }
    let state = parse_optional_parameter("state", &state, MemoryState::from_label)?.into();
    let rpc = ListMemoriesRequest { actor: identity.actor(), state, person, after, versions_of: String::new() };
    let response = api.server.bus.call(rpc).await?;
    Ok(Json(MemoryPage::new(response.memories, response.next)))
}

/// List a memory's versions, newest first
#[utoipa::path(
    get,
    path = "/v1/memories/{id}/versions",
    tag = MemoriesScope::NAME,
    params(IdParams),
    responses((status = OK, body = MemoryPage))
)]
async fn list_memory_versions(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, IdParams>,
) -> ApiResult<MemoryPage> {
    let actor = request.identity.actor();
    let rpc = ListMemoriesRequest { actor, versions_of: request.input.id, ..ListMemoriesRequest::default() };
    let response = api.server.bus.call(rpc).await?;
    Ok(Json(MemoryPage::new(response.memories, String::new())))
}

/// Forget a memory, or reject a proposal
#[utoipa::path(
    delete,
    path = "/v1/memories/{id}",
    tag = MemoriesScope::NAME,
    params(IdParams),
    responses((status = OK, body = MemoryResponse))
)]
async fn delete_memory(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, IdParams>,
) -> ApiResult<MemoryResponse> {
    change_memory(&api, request, MemoryOperation::Forget).await
}

/// Confirm a proposal
#[utoipa::path(
    post,
    path = "/v1/memories/{id}/confirm",
    tag = MemoriesScope::NAME,
    params(IdParams),
    request_body = inline(Empty),
    responses((status = OK, body = MemoryResponse))
)]
async fn confirm_memory(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, IdParams>,
) -> ApiResult<MemoryResponse> {
    change_memory(&api, request, MemoryOperation::Confirm).await
}

/// Undo the last change
#[utoipa::path(
    post,
    path = "/v1/memories/{id}/undo",
    tag = MemoriesScope::NAME,
    params(IdParams),
    request_body = inline(Empty),
    responses((status = OK, body = MemoryResponse))
)]
async fn undo_memory_change(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, IdParams>,
) -> ApiResult<MemoryResponse> {
    change_memory(&api, request, MemoryOperation::Undo).await
}

async fn change_memory(
    api: &Api,
    request: ApiRequest<MemoriesScope, IdParams>,
    operation: MemoryOperation,
) -> ApiResult<MemoryResponse> {
    let rpc = ChangeMemoryRequest {
        actor: request.identity.actor(),
        id: request.input.id,
        change: operation.into(),
        person: request.identity.caller.person,
    };
    Ok(Json(api.server.bus.call(rpc).await?.memory.unwrap_or_default().into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DeleteByOriginBody {
    origin: String,
    #[serde(default)]
    org: String,
}

/// Forget every memory that came from one origin
#[utoipa::path(
    post,
    path = "/v1/memories/withdraw",
    tag = MemoriesScope::NAME,
    request_body = inline(DeleteByOriginBody),
    responses((status = OK, body = DeleteMemoriesByOriginResponse))
)]
async fn delete_memories_by_origin(
    State(api): State<Arc<Api>>,
    request: ApiRequest<MemoriesScope, DeleteByOriginBody>,
) -> ApiResult<DeleteMemoriesByOriginResponse> {
    let DeleteByOriginBody { origin, org } = request.input;
    let rpc = DeleteMemoriesByOriginRequest { actor: request.identity.actor(), org, origin };
    Ok(Json(api.server.bus.call_with_timeout(DELETE_BY_ORIGIN_TIMEOUT, rpc).await?))
}
