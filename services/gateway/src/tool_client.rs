//! Sends a plan's step to its tool's HTTP endpoint or, through the edge, to its MCP server.

use std::time::Duration;

use anyhow::Context;
use backstop_config::Policy;
use backstop_model::StepOutcome;
use backstop_proto::{Call, PlanSpec, RunToolRequest};

use crate::service::Gateway;

/// A longer result is truncated.
pub const MAX_RESULT_LENGTH: usize = 64 << 10;
const TOOL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ToolResponse {
    pub outcome: StepOutcome,
    pub result: String,
}

/// Whether the tool of each call has an endpoint or an MCP server.
pub fn can_execute<'a>(policy: &Policy, calls: impl IntoIterator<Item = &'a Call>) -> bool {
    calls.into_iter().all(|call| {
        let tool = policy.tools.get(&call.name);
        tool.endpoint().is_some() || tool.mcp_server().is_some()
    })
}

fn classify_status(status: u16) -> StepOutcome {
    match status {
        200..300 => StepOutcome::Succeeded,
        // An intermediate proxy failed or timed out, and the tool may have continued.
        502 | 504 => StepOutcome::Unknown,
        _ => StepOutcome::Failed,
    }
}

/// An error means that nothing was sent.
async fn send_request(request: reqwest::RequestBuilder) -> anyhow::Result<ToolResponse> {
    let mut response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_connect() || error.is_builder() => return Err(error.without_url().into()),
        Err(error) => {
            return Ok(ToolResponse { outcome: StepOutcome::Unknown, result: error.without_url().to_string() });
        }
    };
    let mut body = Vec::new();
    while body.len() < MAX_RESULT_LENGTH
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    let outcome = classify_status(response.status().as_u16());
    Ok(ToolResponse { outcome, result: String::from_utf8_lossy(&body).into_owned() })
}

impl Gateway {
    /// An error means that nothing was sent.
    pub async fn call_tool(&self, spec: &PlanSpec, step_index: u32) -> anyhow::Result<ToolResponse> {
        let caller = spec.caller();
        let call = spec.calls().nth(step_index as usize).context("the plan has no such step")?;
        let policy = self.policies.get_policy(&caller);
        if let Some(server) = policy.tools.get(&call.name).mcp_server() {
            let request = RunToolRequest { caller: Some(caller), server: server.into(), call: Some(call.clone()) };
            return Ok(self.call_mcp_tool(request).await);
        }
        let (url, key) = policy.tools.get(&call.name).endpoint().context("the tool no longer has an endpoint")?;
        let mut request = (self.http.post(url.clone()).timeout(TOOL_TIMEOUT).body(call.arguments.clone()))
            .header("Content-Type", "application/json")
            .header("Idempotency-Key", format!("{}-{step_index}", spec.id))
            .header("X-Backstop-Org", &caller.org)
            .header("X-Backstop-User", &caller.person);
        if let Some(key) = key {
            request = request.bearer_auth(key.read()?);
        }
        send_request(request).await
    }

    async fn call_mcp_tool(&self, request: RunToolRequest) -> ToolResponse {
        match self.bus.call_with_timeout(TOOL_TIMEOUT, request).await {
            Ok(response) if response.failed => ToolResponse { outcome: StepOutcome::Failed, result: response.result },
            Ok(response) => ToolResponse { outcome: StepOutcome::Succeeded, result: response.result },
            Err(error) => ToolResponse { outcome: StepOutcome::Unknown, result: error.message },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxy_errors_leave_the_outcome_unknown() {
        for (status, expected) in [
            (200, StepOutcome::Succeeded),
            (204, StepOutcome::Succeeded),
            (302, StepOutcome::Failed),
            (500, StepOutcome::Failed),
            (502, StepOutcome::Unknown),
            (503, StepOutcome::Failed),
            (504, StepOutcome::Unknown),
        ] {
            assert_eq!(classify_status(status), expected, "{status}");
        }
    }
}
