//! The plan routes: for approvers, and for applications that run their own agent loop.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use backstop_proto::{
    Call, ClaimStepRequest, CompleteStepRequest, CreatePlanRequest, Decision, ListPlansRequest, PlanState,
    ReviewPlanRequest, Schedule,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::common::{ApiResult, Empty, IdParams, parse_optional_parameter};
use super::plan_response::{PlanResponse, parse_arguments};
use super::request::ApiRequest;
use super::scope::{PlansScope, Scope};
use super::state::Api;
use crate::pipeline::{self, ToolResult, record_tool_result};
use crate::server::ApiError;

pub fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(record_content))
        .routes(routes!(create_plan, list_plans))
        .routes(routes!(get_plan))
        .routes(routes!(approve_plan))
        .routes(routes!(reject_plan))
        .routes(routes!(claim_step))
        .routes(routes!(complete_step))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RecordContentBody {
    /// The tool or the document.
    source: String,
    text: Option<String>,
    /// A file, instead of `text`.
    base64: Option<String>,
    /// The arguments of the call that returned it.
    #[serde(default)]
    arguments: Map<String, Value>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Reported)]
struct RecordContentResult {
    trusted: bool,
    flagged: bool,
    complete: bool,
}

/// Record content that the agent has read
#[utoipa::path(
    post,
    path = "/v1/readings",
    tag = PlansScope::NAME,
    request_body = inline(RecordContentBody),
    responses((status = OK, body = RecordContentResult))
)]
async fn record_content(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, RecordContentBody>,
) -> ApiResult<RecordContentResult> {
    let RecordContentBody { source, text, base64, arguments } = request.input;
    if text.is_some() == base64.is_some() {
        return Err(ApiError::invalid("give `text` or `base64`"));
    }
    let file = base64
        .map(|file| BASE64_STANDARD.decode(file))
        .transpose()
        .map_err(|error| ApiError::invalid(format_args!("`base64`: {error}")))?;
    let arguments = Value::from(arguments).to_string();
    let call = Call { id: "reported".into(), name: source, arguments, ..Call::default() };
    let result = ToolResult { call, text: text.unwrap_or_default(), files: file.into_iter().collect(), failed: false };
    let sources = record_tool_result(&api.pipeline, &request.identity.caller, result).await?;
    Ok(Json(RecordContentResult {
        trusted: sources.is_empty(),
        flagged: sources.iter().any(|source| source.flagged),
        complete: !sources.iter().any(|source| source.unscanned),
    }))
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "struct Wanted")]
#[schema(as = Wanted)]
struct ToolCallBody {
    tool: String,
    #[serde(default)]
    arguments: Value,
}

impl From<ToolCallBody> for Call {
    fn from(body: ToolCallBody) -> Self {
        let arguments = if body.arguments.is_null() { "{}".into() } else { body.arguments.to_string() };
        Self { name: body.tool, arguments, ..Self::default() }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CreatePlanBody {
    steps: Vec<ToolCallBody>,
    /// The user's message, verbatim.
    #[serde(default, rename = "said")]
    user_message: String,
    schedule: Option<Schedule>,
    /// Makes a retry return the same plan.
    #[serde(default)]
    idempotency_key: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Proposed)]
struct CreatePlanResult {
    /// `allow`, `hold`, `refuse` or `block`.
    decision: &'static str,
    reason: String,
    plan: Option<PlanResponse>,
}

/// Propose a plan or a schedule
#[utoipa::path(
    post,
    path = "/v1/plans",
    tag = PlansScope::NAME,
    request_body = inline(CreatePlanBody),
    responses((status = OK, body = CreatePlanResult))
)]
async fn create_plan(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, CreatePlanBody>,
) -> ApiResult<CreatePlanResult> {
    let CreatePlanBody { steps, user_message, schedule, idempotency_key } = request.input;
    let calls = steps.into_iter().map(Into::into).collect();
    let rpc = CreatePlanRequest { calls, user_message, schedule, idempotency_key, ..CreatePlanRequest::default() };
    let response = pipeline::create_plan(&api.pipeline, &request.identity, rpc).await?;
    let Some(plan) = response.plan else {
        let authorization = response.authorization.unwrap_or_default();
        let decision = authorization.decision().label();
        return Ok(Json(CreatePlanResult { decision, reason: authorization.reason, plan: None }));
    };
    let decision = match plan.state() {
        PlanState::Waiting => Decision::Hold,
        PlanState::Rejected | PlanState::Expired => Decision::Refuse,
        _ => Decision::Allow,
    };
    let reason = plan.spec().steps.iter().map(|step| &step.reason).find(|reason| !reason.is_empty()).cloned();
    Ok(Json(CreatePlanResult {
        decision: decision.label(),
        reason: reason.unwrap_or_default(),
        plan: Some(PlanResponse::new(plan, &api.server)),
    }))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListPlansParams {
    /// A plan's state, or `standing` for approvals that still allow a tool or trust a destination.
    state: String,
    person: String,
    /// The runs of this schedule.
    parent: String,
    /// The `next` of the previous page.
    after: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Plans)]
struct PlanPage {
    plans: Vec<PlanResponse>,
    next: String,
}

/// List plans, newest first
#[utoipa::path(
    get,
    path = "/v1/plans",
    tag = PlansScope::NAME,
    params(ListPlansParams),
    responses((status = OK, body = PlanPage))
)]
async fn list_plans(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, ListPlansParams>,
) -> ApiResult<PlanPage> {
    let ListPlansParams { state, person, parent, after } = request.input;
    let has_grant = state == "standing";
    let state = parse_optional_parameter("state", if has_grant { "" } else { &state }, PlanState::from_label)?.into();
    let actor = request.identity.actor();
    let rpc = ListPlansRequest { actor, id: String::new(), state, person, parent, after, has_grant };
    let response = api.server.bus.call(rpc).await?;
    let plans = response.plans.into_iter().map(|plan| PlanResponse::new(plan, &api.server)).collect();
    Ok(Json(PlanPage { plans, next: response.next }))
}

/// Show a plan
#[utoipa::path(
    get,
    path = "/v1/plans/{id}",
    tag = PlansScope::NAME,
    params(IdParams),
    responses((status = OK, body = PlanResponse))
)]
async fn get_plan(State(api): State<Arc<Api>>, request: ApiRequest<PlansScope, IdParams>) -> ApiResult<PlanResponse> {
    let rpc = ListPlansRequest { actor: request.identity.actor(), id: request.input.id, ..ListPlansRequest::default() };
    let plan = api.server.bus.call(rpc).await?.plans.pop().unwrap_or_default();
    Ok(Json(PlanResponse::new(plan, &api.server)))
}

#[derive(Deserialize, ToSchema)]
struct ApprovePlanInput {
    #[schema(ignore)]
    id: String,
    /// Also allow this tool for the rest of the conversation.
    #[serde(default)]
    allow_tool: String,
    /// Also trust the plan's destinations from now on, for the same tools, agent and user.
    #[serde(default)]
    trust_destinations: bool,
}

/// Approve a plan
#[utoipa::path(
    post,
    path = "/v1/plans/{id}/approve",
    tag = PlansScope::NAME,
    params(IdParams),
    request_body = inline(ApprovePlanInput),
    responses((status = OK, body = PlanResponse))
)]
async fn approve_plan(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, ApprovePlanInput>,
) -> ApiResult<PlanResponse> {
    let ApprovePlanInput { id, allow_tool, trust_destinations } = request.input;
    let actor = request.identity.actor();
    review_plan(&api, ReviewPlanRequest { actor, plan: id, approve: true, allow_tool, trust_destinations }).await
}

/// Reject a plan, or cancel a schedule
#[utoipa::path(
    post,
    path = "/v1/plans/{id}/reject",
    tag = PlansScope::NAME,
    params(IdParams),
    request_body = inline(Empty),
    responses((status = OK, body = PlanResponse))
)]
async fn reject_plan(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, IdParams>,
) -> ApiResult<PlanResponse> {
    let actor = request.identity.actor();
    review_plan(&api, ReviewPlanRequest { actor, plan: request.input.id, ..ReviewPlanRequest::default() }).await
}

async fn review_plan(api: &Api, rpc: ReviewPlanRequest) -> ApiResult<PlanResponse> {
    let plan = api.server.bus.call(rpc).await?.plan.unwrap_or_default();
    Ok(Json(PlanResponse::new(plan, &api.server)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClaimStepInput {
    #[schema(ignore)]
    id: String,
    #[schema(ignore)]
    step: String,
    /// Makes a retry return the same step, until its result is reported.
    #[serde(default)]
    idempotency_key: String,
}

/// Claim the next step of an approved plan, once
#[utoipa::path(
    post,
    path = "/v1/plans/{id}/steps/{step}/claim",
    tag = PlansScope::NAME,
    params(IdParams, ("step" = String, Path)),
    request_body = inline(ClaimStepInput),
    responses((status = OK, body = ToolCallBody))
)]
async fn claim_step(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, ClaimStepInput>,
) -> ApiResult<ToolCallBody> {
    let ClaimStepInput { id, step, idempotency_key } = request.input;
    let step = parse_step_index(&step)?;
    let rpc = ClaimStepRequest { caller: request.identity.caller(), plan: id, step, idempotency_key };
    let call = api.server.bus.call(rpc).await?.call.unwrap_or_default();
    Ok(Json(ToolCallBody { arguments: parse_arguments(&call), tool: call.name }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CompleteStepInput {
    #[schema(ignore)]
    id: String,
    #[schema(ignore)]
    step: String,
    #[serde(default)]
    failed: bool,
    #[serde(default)]
    result: String,
}

/// Report the result of a claimed step
#[utoipa::path(
    post,
    path = "/v1/plans/{id}/steps/{step}/result",
    tag = PlansScope::NAME,
    params(IdParams, ("step" = String, Path)),
    request_body = inline(CompleteStepInput),
    responses((status = OK, body = PlanResponse))
)]
async fn complete_step(
    State(api): State<Arc<Api>>,
    request: ApiRequest<PlansScope, CompleteStepInput>,
) -> ApiResult<PlanResponse> {
    let CompleteStepInput { id, step, failed, result } = request.input;
    let step = parse_step_index(&step)?;
    let caller = request.identity.caller();
    let rpc = CompleteStepRequest { caller, plan: id.clone(), step, failed, result: result.clone() };
    let plan = api.server.bus.call(rpc).await?.plan.unwrap_or_default();
    // The agent reads the result too, so it can taint the session.
    if (failed || !result.is_empty())
        && let Some(call) = plan.spec().calls().nth(step as usize)
    {
        let call = Call { id: format!("{id}-{step}"), ..call.clone() };
        let result = ToolResult { call, text: result, files: Vec::new(), failed };
        record_tool_result(&api.pipeline, &plan.spec().caller(), result).await?;
    }
    Ok(Json(PlanResponse::new(plan, &api.server)))
}

fn parse_step_index(step: &str) -> Result<u32, ApiError> {
    step.parse().map_err(|_| ApiError::invalid("steps are numbered from 0"))
}
