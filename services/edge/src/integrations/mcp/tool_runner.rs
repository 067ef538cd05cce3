//! The `RunTool` RPC, through which the gateway executes a step of an approved plan.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_proto::{Call, Caller, RpcError, RunToolRequest, RunToolResponse};
use rmcp::ServiceError;
use rmcp::model::CallToolResult;
use serde_json::json;

use super::client_pool::{ClientPool, TOOL_LIST_TTL};

/// Returns an error only if it is unknown whether the tool ran.
pub async fn run_tool(pool: Arc<ClientPool>, request: RunToolRequest) -> RpcResult<RunToolRequest> {
    let caller = request.caller.unwrap_or_default();
    let call = request.call.unwrap_or_default();
    match call_admitted_tool(&pool, &caller, &request.server, &call).await {
        Ok(Ok(result)) => {
            Ok(RunToolResponse { failed: result.is_error == Some(true), result: json!(result.content).to_string() })
        }
        Ok(Err(ServiceError::McpError(error))) => Ok(RunToolResponse { failed: true, result: error.message.into() }),
        Ok(Err(_)) => Err(RpcError::unavailable("the MCP server did not answer")),
        Err(error) => Ok(RunToolResponse { failed: true, result: error.message }),
    }
}

/// The outer error means that `call` was not sent.
async fn call_admitted_tool(
    pool: &ClientPool,
    caller: &Caller,
    server_name: &str,
    call: &Call,
) -> Result<Result<CallToolResult, ServiceError>, RpcError> {
    let tools = pool.list_admitted_tools(caller, server_name, TOOL_LIST_TTL).await?;
    if !tools.iter().any(|tool| tool.name == call.name) {
        return Err(RpcError::not_found("the tool is gone, or its definition awaits approval"));
    }
    pool.call_tool(caller, server_name, call).await
}
