//! A response that is not streamed.

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use backstop_proto::{AuthorizationResult, Notice};
use backstop_providers::ProposedCalls;
use backstop_telemetry::TraceContext;
use serde_json::Value;

use super::authorization::{authorize_response, wait_for_approvals};
use super::keep_alive::build_keep_alive_body;
use super::output_sanitization::{OutputSanitizer, check_schema_violation};
use crate::pipeline::decision::ResponseDecision;
use crate::pipeline::guarded_request::GuardedRequest;
use crate::pipeline::guards::provenance_records::is_output_recorded;
use crate::server::{ApiError, UpstreamResponse, build_response, parse_json_object};

pub struct BufferedResponse {
    /// Sanitized, and without its calls.
    pub body: Value,
    pub decision: ResponseDecision,
}

/// Returns `None` if the model must be called again.
pub async fn guard_response(
    request: &mut GuardedRequest,
    response: &mut UpstreamResponse,
) -> Result<Option<BufferedResponse>, ApiError> {
    let adapter = request.context.adapter;
    let new_format_error = || ApiError::provider("the provider's reply is not in the format that was asked for");
    let mut body = parse_json_object(&response.read_body().await?).map_err(|_| new_format_error())?;
    let choices = adapter.take_calls(&mut body, request.context.to_response_context()).ok_or_else(new_format_error)?;
    request.context.reservation.tokens_used = adapter.count_used_tokens(&body);

    let sanitizer = OutputSanitizer::new(request);
    let mut outcomes = Vec::new();
    for fields in adapter.text_fields_mut(&mut body) {
        outcomes.push(sanitizer.sanitize_fields(fields).await?);
    }
    let has_leak = outcomes.iter().any(|outcome| outcome.has_leak);

    let requires_json = request.context.constraints.requires_json;
    let needs_answers = requires_json || is_output_recorded(&request.conversation);
    let answers = if needs_answers { adapter.get_answers(&body) } else { Vec::new() };
    if requires_json && !has_leak && has_malformed_answer(request, &answers, &choices) {
        let decision = request.build_notice_decision(AuthorizationResult::refuse(Notice::Malformed));
        let body = request.context.new_empty_response();
        return Ok(Some(BufferedResponse { body, decision: decision.without_model_text() }));
    }

    let text = answers.into_iter().flatten().collect::<Vec<_>>().join("\n");
    let Some(mut decision) = authorize_response(request, text, choices, has_leak).await? else { return Ok(None) };
    for (choice, outcome) in decision.choices.iter_mut().zip(outcomes) {
        choice.output.is_rewritten = outcome.is_rewritten;
    }
    if request.classification.is_refusal() {
        body = request.context.new_empty_response();
    }
    Ok(Some(BufferedResponse { body, decision }))
}

/// A choice that is a refusal, or has only calls, needs no answer.
fn has_malformed_answer(request: &GuardedRequest, answers: &[Option<String>], choices: &[ProposedCalls]) -> bool {
    answers.iter().zip(choices).any(|(answer, choice)| {
        let Some(answer) = answer else { return false };
        (!answer.is_empty() || choice.calls.is_empty()) && check_schema_violation(request, answer)
    })
}

pub async fn send_response(
    mut request: Box<GuardedRequest>,
    mut headers: HeaderMap,
    mut response: BufferedResponse,
) -> Result<Response, ApiError> {
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let must_wait = request.must_wait_for_approval(&response.decision);
    if request.context.requires_structured_response() {
        // The status depends on the approval, so nothing is sent before it.
        if must_wait {
            wait_for_approvals(&mut request, &mut response.decision).await;
        }
        response.decision.reject_notice()?;
    } else if must_wait {
        let json = TraceContext::current().instrument(async move {
            wait_for_approvals(&mut request, &mut response.decision).await;
            finalize_response(&mut request, response).await
        });
        // Whitespace before a JSON value is ignored, and keeps the connection alive.
        return Ok(build_response(StatusCode::OK, headers, build_keep_alive_body(futures::stream::once(json), b"\n")));
    }
    Ok(build_response(StatusCode::OK, headers, finalize_response(&mut request, response).await))
}

async fn finalize_response(request: &mut GuardedRequest, response: BufferedResponse) -> Vec<u8> {
    let BufferedResponse { mut body, decision } = response;
    let adapter = request.context.adapter;
    if let Some(chain) = request.chain.take() {
        let response_id = adapter.get_response_id(&body);
        chain.store(&request.context, &request.body, &request.conversation, response_id, &decision).await;
    }
    adapter.finalize_response(&mut body, &decision.to_outputs());
    body["backstop"] = decision.report_as_json();
    serde_json::to_vec(&body).expect("writing JSON to memory cannot fail")
}
