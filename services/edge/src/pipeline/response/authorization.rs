//! Authorizes the calls of a response, and waits for the approval of those that are held.

use std::time::Duration;

use backstop_proto::{AuthorizationResult, AuthorizeCallsRequest, Call, Decision, Notice, PlanState};
use backstop_providers::ProposedCalls;

use super::output_sanitization::OutputSanitizer;
use crate::pipeline::call_tokens::issue_call_tokens;
use crate::pipeline::classification::ACTION_TIMEOUT;
use crate::pipeline::context::RequestContext;
use crate::pipeline::decision::{EvaluatedCalls, ResponseDecision};
use crate::pipeline::guarded_request::GuardedRequest;
use crate::pipeline::plan_release::{release_plan, release_plan_if_equal};
use crate::server::ApiError;

/// Returns `None` if a limit was reached, and the model must be called again without tools.
pub async fn authorize_response(
    request: &mut GuardedRequest,
    text: String,
    choices: Vec<ProposedCalls>,
    has_text_leak: bool,
) -> Result<Option<ResponseDecision>, ApiError> {
    request.context.pipeline.gateway.record_output(&request.conversation, text, &choices).await;
    let has_calls = choices.iter().any(|choice| !choice.calls.is_empty());
    let timeout = if has_calls { ACTION_TIMEOUT } else { Duration::ZERO };
    if let Some(refusal) = request.check_classification(timeout).await? {
        return Ok(Some(refusal));
    }
    let mut evaluated = Vec::new();
    for ProposedCalls { mut calls } in choices {
        let has_call_leak = sanitize_calls(OutputSanitizer::new(request), &mut calls).await?;
        let authorization = if has_text_leak || has_call_leak {
            AuthorizationResult::block(Notice::Blocked)
        } else if calls.is_empty() {
            AuthorizationResult::allow()
        } else if request.are_tools_disabled {
            AuthorizationResult::refuse(Notice::Limit)
        } else {
            authorize_calls(request, &calls).await
        };
        let can_retry = request.context.upstream.is_direct() && !request.context.constraints.requires_call;
        if !authorization.limit.is_empty() && can_retry {
            request.disable_tools(&authorization.limit);
            return Ok(None);
        }
        evaluated.push(EvaluatedCalls { authorization, calls });
    }
    Ok(Some(request.build_decision(evaluated)))
}

/// Resolves the pseudonyms in the arguments. Returns whether any call contains the canary.
async fn sanitize_calls(sanitizer: OutputSanitizer<'_>, calls: &mut [Call]) -> Result<bool, ApiError> {
    let mut has_leak = false;
    for call in calls {
        let name = sanitizer.sanitize_call_text(&call.name).await?;
        let arguments = sanitizer.sanitize_call_text(&call.arguments).await?;
        has_leak |= name.is_none() || arguments.is_none();
        call.arguments = arguments.unwrap_or_default();
    }
    Ok(has_leak)
}

async fn authorize_calls(request: &mut GuardedRequest, calls: &[Call]) -> AuthorizationResult {
    let context: &RequestContext = &request.context;
    if release_plan_if_equal(context, &request.deferred_plan_id, calls).await {
        return AuthorizationResult::allow();
    }
    let gateway_request = build_gateway_request(request, calls);
    let response = context.pipeline.gateway.authorize_calls(gateway_request).await.unwrap_or_default();
    let Some(authorization) = response.authorization else { return AuthorizationResult::refuse(Notice::Unavailable) };
    if authorization.decision() == Decision::Allow {
        let actions = calls.iter().zip(response.is_action).filter_map(|(call, is_action)| is_action.then_some(call));
        let actions = actions.collect();
        issue_call_tokens(context.server(), &context.identity.caller, actions).await;
    }
    authorization
}

fn build_gateway_request(request: &GuardedRequest, calls: &[Call]) -> AuthorizeCallsRequest {
    let tools = request.conversation.tools.iter().zip(&request.tool_descriptions);
    let descriptions = tools
        .filter(|(tool, description)| !description.is_empty() && calls.iter().any(|call| call.name == **tool))
        .map(|(tool, description)| (tool.clone(), description.clone()));
    AuthorizeCallsRequest {
        descriptions: descriptions.collect(),
        detached: None,
        conversation: Some(request.conversation.clone()),
        calls: calls.to_vec(),
        unclassified: request.classification.is_missing(),
        own_addresses: request.context.list_own_addresses(),
        route: request.classification.response().map(|response| response.route.clone()).unwrap_or_default(),
    }
}

/// Waits until each held plan is approved, is rejected or expires, and updates its choice in `decision`.
pub async fn wait_for_approvals(request: &mut GuardedRequest, decision: &mut ResponseDecision) {
    for choice in &mut decision.choices {
        if !choice.is_held() {
            continue;
        }
        let evaluated = wait_for_plan(&request.context, &choice.authorization.plan).await;
        let resolved = request.build_choice_decision(evaluated);
        choice.authorization = resolved.authorization;
        choice.output.calls = resolved.output.calls;
        choice.output.notice = resolved.output.notice;
    }
}

async fn wait_for_plan(context: &RequestContext, plan_id: &str) -> EvaluatedCalls {
    let state = context.pipeline.gateway.wait_for_plan_decision(&context.identity.actor, plan_id, Duration::MAX).await;
    if state == PlanState::Approved
        && let Some(released) = release_plan(context, plan_id).await
    {
        return released;
    }
    let notice = match state {
        PlanState::Approved | PlanState::Released => Notice::Taken,
        _ => Notice::Rejected,
    };
    EvaluatedCalls::without_calls(AuthorizationResult { plan: plan_id.into(), ..AuthorizationResult::refuse(notice) })
}
