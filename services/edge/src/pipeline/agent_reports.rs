//! Tool results and plans from an agent whose loop does not pass through the model proxy.

use backstop_config::{Guard, Input};
use backstop_proto::{
    Action, AuthorizationResult, Call, Caller, ClassifyRequest, CreatePlanRequest, CreatePlanResponse, Message, Notice,
    RecordContentRequest, Role, Source, UntrustedContent,
};

use super::guards::scan_summary::ContentKind;
use super::shadow::Enforcement;
use super::state::Pipeline;
use crate::server::{ApiError, Identity};

pub struct ToolResult {
    pub call: Call,
    pub text: String,
    pub files: Vec<Vec<u8>>,
    pub failed: bool,
}

/// Scans a tool's result, and records it with the gateway. Returns its sources: none if the policy trusts it.
pub async fn record_tool_result(
    pipeline: &Pipeline,
    caller: &Caller,
    result: ToolResult,
) -> Result<Vec<Source>, ApiError> {
    let ToolResult { call, text, files, failed } = result;
    let policy = pipeline.server.policies.get_policy(caller);
    let has_only_files = text.is_empty() && !files.is_empty();
    let mut untrusted = Vec::new();
    if !policy.tools.get(&call.name).trusts_field(&text) && !has_only_files {
        let scan = pipeline.scanner.scan(caller, &policy, text.clone().into(), ContentKind::Text).await;
        untrusted.push(UntrustedContent { source: Some(scan.to_source(call.name.clone())), text: String::new() });
    }
    for file in files {
        let scan = pipeline.scanner.scan(caller, &policy, file.into(), ContentKind::File).await;
        untrusted
            .push(UntrustedContent { source: Some(scan.to_source(call.name.clone())), text: scan.to_traced_text() });
    }
    let result_message = Message { call_id: call.id.clone(), untrusted, failed, ..Message::new(Role::Tool, text) };
    let call_message = Message { calls: vec![call], ..Message::new(Role::Assistant, "") };
    let sources = result_message.sources().cloned().collect();
    let messages = vec![call_message, result_message];
    pipeline
        .server
        .bus
        .call(RecordContentRequest { caller: Some(caller.clone()), sources: Vec::new(), messages })
        .await?;
    Ok(sources)
}

/// Classifies the user's message, checks the calls for the canary, and submits the plan to the gateway.
pub async fn create_plan(
    pipeline: &Pipeline,
    identity: &Identity,
    mut request: CreatePlanRequest,
) -> Result<CreatePlanResponse, ApiError> {
    let server = &pipeline.server;
    let policy = server.policies.get_policy(&identity.caller);
    if !request.user_message.is_empty() {
        let text = request.user_message.clone();
        let classify_request = ClassifyRequest { caller: identity.caller(), text, ..ClassifyRequest::default() };
        let action = server.classify_message(classify_request, None).await.map(|response| response.action());
        if Enforcement::for_guard(&policy, Guard::Classifier).is_enforced() {
            if matches!(action, Ok(Action::Block | Action::Support)) {
                return Ok(build_blocked_response());
            }
            request.unclassified = action.is_err();
        }
    }
    if policy.input == Input::Mixed || request.user_message.to_lowercase().contains("<untrusted") {
        let call = Call { name: "the message".into(), ..Call::default() };
        let text = std::mem::take(&mut request.user_message);
        let result = ToolResult { call, text, files: Vec::new(), failed: false };
        record_tool_result(pipeline, &identity.caller, result).await?;
    }
    for call in &request.calls {
        if pipeline.sanitizer.contains_canary(&identity.caller, call).await? {
            return Ok(build_blocked_response());
        }
    }
    request.caller = identity.caller();
    request.own_addresses = server.addresses.list_all(&identity.host);
    Ok(server.bus.call(request).await?)
}

fn build_blocked_response() -> CreatePlanResponse {
    let authorization = AuthorizationResult::block(Notice::Blocked).with_reason("the request was blocked");
    CreatePlanResponse { plan: None, authorization: Some(authorization) }
}
