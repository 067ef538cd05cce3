//! Calls the model, concurrently with the classifier.

use axum::http::Method;
use bytes::Bytes;
use serde_json::Value;

use super::classification::TEXT_TIMEOUT;
use super::context::{RequestContext, Upstream};
use super::decision::ResponseDecision;
use super::guarded_request::GuardedRequest;
use super::guards::token_limit::{self, TokenLimitStrategy};
use crate::server::{ApiError, UpstreamRequest, UpstreamResponse};

pub enum UpstreamOutcome {
    Response(UpstreamResponse),
    /// The classifier refused the request, and the call to the model was dropped.
    Refused(ResponseDecision),
}

pub async fn call_model(request: &mut GuardedRequest) -> Result<UpstreamOutcome, ApiError> {
    let result = tokio::select! {
        biased;
        // `resolve_outcome` replaces this error with the refusal.
        () = request.classification.wait_for_refusal() => Err(ApiError::provider("the model was not asked")),
        result = Box::pin(send_with_token_limit(&mut request.context, &mut request.body)) => result,
    };
    resolve_outcome(request, result).await
}

/// The classifier's refusal takes precedence over the provider's `result`.
pub async fn resolve_outcome(
    request: &mut GuardedRequest,
    result: Result<UpstreamResponse, ApiError>,
) -> Result<UpstreamOutcome, ApiError> {
    match request.check_classification(TEXT_TIMEOUT).await? {
        Some(refusal) => Ok(UpstreamOutcome::Refused(refusal)),
        None => result.map(UpstreamOutcome::Response),
    }
}

/// Returns the body that an external proxy sends to the provider.
pub fn prepare_external_body(context: &mut RequestContext, body: &mut Value) -> Result<Bytes, ApiError> {
    if let TokenLimitStrategy::Clamp(max_tokens) = choose_strategy(context, body) {
        context.adapter.clamp_token_limit(body, max_tokens);
    }
    serialize_for_sending(context, body)
}

fn choose_strategy(context: &RequestContext, body: &Value) -> TokenLimitStrategy {
    let max_tokens = token_limit::get_max_output_tokens(&context.policy, context.adapter.get_token_limit(body));
    let has_limit = context.adapter.has_token_limit(body);
    token_limit::choose_strategy(&context.policy, max_tokens, has_limit, context.upstream.is_direct())
}

async fn send_with_token_limit(context: &mut RequestContext, body: &mut Value) -> Result<UpstreamResponse, ApiError> {
    match choose_strategy(context, body) {
        TokenLimitStrategy::Unchanged => {}
        TokenLimitStrategy::Clamp(max_tokens) => context.adapter.clamp_token_limit(body, max_tokens),
        TokenLimitStrategy::Negotiate(max_tokens) => return negotiate_token_limit(context, body, max_tokens).await,
    }
    send_request(context, body).await
}

/// Lowers the limit until the provider accepts it. Providers reject one that is above the model's own.
async fn negotiate_token_limit(
    context: &mut RequestContext,
    body: &mut Value,
    max_tokens: u64,
) -> Result<UpstreamResponse, ApiError> {
    let cached_limit = context.pipeline.model_token_limits.get(&context.target.model);
    let mut next_limit = Some(cached_limit.map_or(max_tokens, |limit| limit.min(max_tokens)));
    let mut is_model_limit = false;
    loop {
        context.adapter.set_token_limit(body, next_limit);
        let mut response = send_request(context, body).await?;
        let Some(limit) = next_limit else { return Ok(response) };
        let status = response.status.as_u16();
        if !token_limit::may_reject_limit(status) {
            if is_model_limit && response.status.is_success() {
                context.pipeline.model_token_limits.insert(context.target.model.clone(), limit);
            }
            return Ok(response);
        }
        let error_body = response.read_body().await?;
        let lowercase_error = String::from_utf8_lossy(&error_body).to_lowercase();
        let exceeds_context = token_limit::is_context_window_error(&lowercase_error, limit);
        if !exceeds_context && !context.adapter.is_token_limit_error(body, &lowercase_error) {
            return Ok(response.with_body(error_body));
        }
        next_limit = token_limit::get_lower_limit(limit);
        // The remaining context and credit differ between requests, so a limit that they caused is not cached.
        is_model_limit = !exceeds_context && matches!(status, 400 | 422);
    }
}

async fn send_request(context: &mut RequestContext, body: &Value) -> Result<UpstreamResponse, ApiError> {
    let body = serialize_for_sending(context, body)?;
    let Upstream::Direct(headers) = &context.upstream else {
        return Err(ApiError::provider("a request that an external proxy relays cannot be sent again"));
    };
    let path = &context.target.upstream_path;
    let request =
        UpstreamRequest { method: Method::POST, path, query: None, model: &context.target.model, headers, body };
    context.server().upstream.send_request(&context.policy, request).await
}

/// From here on the whole reservation is spent, unless the provider reports its usage.
fn serialize_for_sending(context: &mut RequestContext, body: &Value) -> Result<Bytes, ApiError> {
    let mut bytes = Vec::with_capacity(context.body_bytes + context.body_bytes / 8 + 1024);
    serde_json::to_writer(&mut bytes, body).map_err(ApiError::invalid)?;
    context.reservation.tokens_used = None;
    Ok(bytes.into())
}
