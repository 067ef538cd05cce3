//! Releases the calls of an approved plan to the agent, at most once.

use backstop_proto::rpc_error::Kind;
use backstop_proto::{AuthorizationResult, Call, Decision, ListPlansRequest, Notice, ReleasePlanRequest};

use super::call_tokens::issue_call_tokens;
use super::context::RequestContext;
use super::decision::EvaluatedCalls;
use super::guards::approved_plan::are_calls_equal;

/// Returns `None` if `plan_id` is empty, or another request released the plan first.
pub async fn release_plan(context: &RequestContext, plan_id: &str) -> Option<EvaluatedCalls> {
    if plan_id.is_empty() {
        return None;
    }
    let request = ReleasePlanRequest { caller: context.identity.caller(), plan: plan_id.into() };
    let calls = match context.server().bus.call(request).await {
        Ok(response) => response.calls,
        Err(error) => {
            let notice = match error.kind() {
                Kind::Stopped => Notice::Stopped,
                Kind::Unavailable => Notice::Unavailable,
                _ => return None,
            };
            return Some(EvaluatedCalls::without_calls(AuthorizationResult::refuse(notice)));
        }
    };
    issue_call_tokens(context.server(), &context.identity.caller, calls.iter().collect()).await;
    let authorization = AuthorizationResult { plan: plan_id.into(), ..AuthorizationResult::allow() };
    Some(EvaluatedCalls { authorization, calls })
}

/// Releases the plan if `calls` are exactly its calls. Returns whether it was released.
pub async fn release_plan_if_equal(context: &RequestContext, plan_id: &str, calls: &[Call]) -> bool {
    if plan_id.is_empty() {
        return false;
    }
    let request = ListPlansRequest { actor: context.identity.actor(), id: plan_id.into(), ..Default::default() };
    let Ok(response) = context.server().bus.call(request).await else { return false };
    if !response.plans.iter().any(|plan| are_calls_equal(plan.spec().calls(), calls)) {
        return false;
    }
    release_plan(context, plan_id).await.is_some_and(|released| released.authorization.decision() == Decision::Allow)
}
