//! The MCP server that agents connect to. It has no sessions, so any replica serves any request, in either revision.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use backstop_config::Guard;
use backstop_proto::{AuthorizationResult, Call, Decision, Notice, PlanState, RpcError, Source};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorCode, Implementation,
    InputRequiredResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceError};
use serde_json::json;

use super::authorization::authorize_detached_call;
use super::client_pool::{ClientPool, TOOL_LIST_TTL, new_unknown_server_error};
use super::tool_calls::{build_call, build_tool_result};
use crate::pipeline::{Enforcement, record_tool_result, redeem_call_token};
use crate::server::{ApiError, Identity};

/// How long a client that has opened the approval page waits for the decision.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(120);
const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

/// Handles one authenticated request for one upstream MCP server.
#[derive(Clone)]
struct McpProxy {
    pool: Arc<ClientPool>,
    identity: Identity,
    server_name: String,
}

pub async fn handle_request(
    State(pool): State<Arc<ClientPool>>,
    Path(server_name): Path<String>,
    request: Request,
) -> Result<Response, ApiError> {
    let server = &pool.pipeline.server;
    let identity = server.authenticator.authenticate_request(request.headers(), "proxy").await?;
    if !server.policies.get_policy(&identity.caller).mcp.contains_key(&server_name) {
        return Err(new_unknown_server_error().into());
    }
    // No host check is needed: every request has an API key, which a DNS rebinding attack would lack.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(server.policies.config().server.body_bytes());
    let proxy = McpProxy { pool, identity, server_name };
    let session_manager = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(proxy.clone()), session_manager, config);
    Ok(service.handle(request).await.into_response())
}

fn to_internal_error(error: impl Into<ApiError>) -> ErrorData {
    ErrorData::internal_error(error.into().message, None)
}

impl McpProxy {
    async fn authorize_call(
        &self,
        call: &Call,
        request: &CallToolRequestParams,
    ) -> Result<AuthorizationResult, ApiError> {
        let pipeline = &self.pool.pipeline;
        let caller = &self.identity.caller;
        if pipeline.sanitizer.contains_canary(caller, call).await? {
            return Ok(AuthorizationResult::block(Notice::Blocked));
        }
        if redeem_call_token(&pipeline.server, caller, &self.server_name, call).await? {
            return Ok(AuthorizationResult::allow());
        }
        if self.is_retry_rejected(request).await {
            return Ok(AuthorizationResult::refuse(Notice::Rejected));
        }
        let source = Source {
            name: format!("a conversation that Backstop has not seen, through the MCP server {}", self.server_name),
            // With a digest for each server, an approval for one server releases no call on another.
            digest: format!("mcp {}", self.server_name).into_bytes(),
            ..Source::default()
        };
        let own_addresses = pipeline.server.addresses.list_all(&self.identity.host);
        Ok(authorize_detached_call(&pipeline.server.bus, caller.clone(), call.clone(), source, own_addresses).await?)
    }

    /// If `request` retries a held call, waits for the decision on its plan.
    async fn is_retry_rejected(&self, request: &CallToolRequestParams) -> bool {
        let Some(plan_id) = &request.request_state else { return false };
        // The client's elicitation response authenticates no user. It only determines whether to wait.
        let is_page_open = request.input_responses.iter().flatten().any(|(_, response)| response["action"] == "accept");
        let timeout = if is_page_open { APPROVAL_TIMEOUT } else { Duration::ZERO };
        match self.pool.pipeline.gateway.wait_for_plan_decision(&self.identity.actor, plan_id, timeout).await {
            PlanState::Approved => false,
            PlanState::Waiting => !is_page_open,
            _ => true,
        }
    }

    /// The approval URL goes to the user by elicitation, and never into text that the model reads.
    fn build_withheld_response(
        &self,
        authorization: &AuthorizationResult,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let server = &self.pool.pipeline.server;
        let policy = server.policies.get_policy(&self.identity.caller);
        let notice = authorization.notices().next().map(|notice| policy.get_notice(notice, "en")).unwrap_or_default();
        let plan_id = &authorization.plan;
        if authorization.decision() == Decision::Hold {
            let url = server.addresses.build_approval_url(plan_id);
            let elicitation = json!({"mode": "url", "message": notice, "url": url, "elicitationId": plan_id});
            if context.protocol_version().is_none_or(|version| version < ProtocolVersion::V_2026_07_28) {
                let data = json!({"elicitations": [elicitation]});
                return Err(ErrorData::new(URL_ELICITATION_REQUIRED, notice, Some(data)));
            }
            if !json!(context.client_capabilities())["elicitation"]["url"].is_null() {
                let requests = json!({"approval": {"method": "elicitation/create", "params": elicitation}});
                let requests =
                    serde_json::from_value(requests).map_err(|error| to_internal_error(ApiError::provider(error)))?;
                let result = InputRequiredResult::new(Some(requests), Some(plan_id.clone()));
                return Ok(CallToolResponse::InputRequired(result));
            }
        }
        let metadata = json!({"backstop": {"decision": authorization.decision().label(), "plan": plan_id}});
        let mut result = CallToolResult::error(vec![ContentBlock::text(notice)]);
        result.meta = serde_json::from_value(metadata).ok();
        Ok(CallToolResponse::Complete(result))
    }

    /// The result is recorded at the gateway before the agent receives it.
    async fn execute_call(&self, call: Call) -> Result<CallToolResult, ApiError> {
        let pipeline = &self.pool.pipeline;
        let caller = &self.identity.caller;
        let result = match self.pool.call_tool(caller, &self.server_name, &call).await? {
            Ok(result) => result,
            // An error message from the server is untrusted content too.
            Err(ServiceError::McpError(error)) => CallToolResult::error(vec![ContentBlock::text(error.message)]),
            Err(_) => {
                return Err(RpcError::unavailable("the MCP server did not answer, and the call may have run").into());
            }
        };
        let recorded = record_tool_result(pipeline, caller, build_tool_result(call, &result)).await;
        let policy = pipeline.server.policies.get_policy(caller);
        Enforcement::for_guard(&policy, Guard::Gateway).apply(recorded.map(|_sources| ()))?;
        Ok(result)
    }
}

impl ServerHandler for McpProxy {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("backstop", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.pool.list_admitted_tools(&self.identity.caller, &self.server_name, Duration::ZERO).await;
        Ok(ListToolsResult::with_all_items(tools.map_err(to_internal_error)?.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tools = self.pool.list_admitted_tools(&self.identity.caller, &self.server_name, TOOL_LIST_TTL).await;
        let tools = tools.map_err(to_internal_error)?;
        let Some(tool) = tools.iter().find(|tool| tool.name == request.name) else {
            return Err(ErrorData::invalid_params("there is no such tool, or its definition awaits approval", None));
        };
        let call = build_call(uuid::Uuid::new_v4().to_string(), tool, &request);
        // A client that cancelled will retry, so the cancelled call must not run.
        let Some(authorization) = context.ct.run_until_cancelled(self.authorize_call(&call, &request)).await else {
            return Err(to_internal_error(RpcError::unavailable("the call was cancelled")));
        };
        let authorization = authorization.map_err(to_internal_error)?;
        if authorization.decision() != Decision::Allow {
            return self.build_withheld_response(&authorization, &context);
        }
        self.execute_call(call).await.map(CallToolResponse::Complete).map_err(to_internal_error)
    }
}
