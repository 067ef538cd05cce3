//! The routes that call a single guard.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use backstop_crypto::Keyring;
use backstop_proto::{
    ClassifyRequest, ClassifyResponse, SanitizeRequest, SanitizerContext, SanitizerState, ScanResponse, TextKind,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::common::ApiResult;
use super::request::ApiRequest;
use super::scope::{GuardsScope, Scope};
use super::state::Api;
use crate::server::ApiError;

pub fn build_routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(classify_message))
        .routes(routes!(sanitize_text))
        .routes(routes!(scan_content))
}

#[derive(Deserialize, ToSchema)]
struct ClassifyBody {
    text: String,
    /// The assistant's previous turn.
    #[serde(default)]
    context: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Verdict)]
struct Classification {
    /// `allow`, `flag`, `block` or `support`.
    action: &'static str,
    class: String,
    score: f32,
    /// `rules` or `model`.
    decided_by: String,
    degraded: bool,
    rule: String,
    language: String,
    route: String,
    hostile: bool,
}

/// Classify a user's message
#[utoipa::path(
    post,
    path = "/v1/classify",
    tag = GuardsScope::NAME,
    request_body = inline(ClassifyBody),
    responses((status = OK, body = Classification))
)]
async fn classify_message(
    State(api): State<Arc<Api>>,
    request: ApiRequest<GuardsScope, ClassifyBody>,
) -> ApiResult<Classification> {
    let ClassifyBody { text, context } = request.input;
    let max_bytes = api.server.policies.get_policy(&request.identity.caller).limits.message_bytes;
    if text.len() > max_bytes {
        let message = format!("the message is longer than {max_bytes} bytes");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "message_too_long", message));
    }
    let rpc = ClassifyRequest { caller: request.identity.caller(), text, context, earlier: false };
    let response = api.server.classify_message(rpc, None).await?;
    let action = response.action().label();
    let ClassifyResponse { class, score, decided_by, degraded, rule, language, route, hostile, .. } = response;
    Ok(Json(Classification { action, class, score, decided_by, degraded, rule, language, route, hostile }))
}

/// Scan a file or a text for injected instructions
#[utoipa::path(
    post,
    path = "/v1/scan",
    tag = GuardsScope::NAME,
    request_body(content = Value, content_type = "application/octet-stream"),
    responses((status = OK, body = ScanResponse))
)]
async fn scan_content(State(api): State<Arc<Api>>, request: Request) -> ApiResult<ScanResponse> {
    let (parts, body) = request.into_parts();
    let identity = api.server.authenticator.authenticate_request(&parts.headers, GuardsScope::NAME).await?;
    let content = api.server.read_body(body).await?;
    let policy = api.server.policies.get_policy(&identity.caller);
    let report = api.pipeline.scanner.fetch_and_audit_report(&identity.caller, &policy, content).await;
    Ok(Json(report.unwrap_or_else(|error| ScanResponse {
        flagged: true,
        causes: vec![error.message],
        ..ScanResponse::default()
    })))
}

#[derive(Deserialize, ToSchema)]
struct SanitizeBody {
    text: String,
    /// More text follows. The response then has a `carry`.
    #[serde(default)]
    more: bool,
    /// From the response to the previous chunk.
    #[serde(default)]
    carry: String,
    /// The text is JSON, and must stay JSON.
    #[serde(default)]
    json: bool,
    /// Allowed links, such as those that the user typed.
    #[serde(default)]
    links: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Safe)]
struct SanitizeResult {
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    carry: Option<String>,
    /// The canary appeared, so the text was truncated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = true)]
    cut: bool,
}

/// Sanitize a model's reply, complete or in chunks
#[utoipa::path(
    post,
    path = "/v1/sanitize",
    tag = GuardsScope::NAME,
    request_body = inline(SanitizeBody),
    responses((status = OK, body = SanitizeResult))
)]
async fn sanitize_text(
    State(api): State<Arc<Api>>,
    request: ApiRequest<GuardsScope, SanitizeBody>,
) -> ApiResult<SanitizeResult> {
    let ApiRequest { identity, input, .. } = request;
    if input.json && (input.more || !input.carry.is_empty()) {
        return Err(ApiError::invalid("JSON is sanitised whole"));
    }
    // The state holds text that has not been checked yet, so the caller must be unable to read or forge it.
    let keyring = &api.server.keyring;
    let associated_data = format!("carry {}", identity.caller.org);
    let state = decrypt_sanitizer_state(keyring, &associated_data, &input.carry)?;
    let context = SanitizerContext {
        own_addresses: api.server.addresses.list_all(&identity.host),
        links: backstop_text::urls::normalize_urls(input.links.iter().map(String::as_str)),
        ..SanitizerContext::default()
    };
    let text_kind = if input.json { TextKind::Json } else { TextKind::Unspecified };
    let build_request = || SanitizeRequest {
        caller: identity.caller(),
        terms: Some(context.clone()),
        carry: state.clone(),
        text: input.text.clone(),
        last: !input.more,
        form: text_kind.into(),
    };
    let response = api.pipeline.sanitizer.sanitize(build_request).await?;
    let carry = match response.carry {
        Some(state) if input.more => Some(BASE64_URL_SAFE_NO_PAD.encode(keyring.encrypt(&associated_data, &state)?)),
        _ => None,
    };
    Ok(Json(SanitizeResult { text: response.text, carry, cut: response.cut }))
}

/// Returns `None` if `carry` is empty.
fn decrypt_sanitizer_state(
    keyring: &Keyring,
    associated_data: &str,
    carry: &str,
) -> Result<Option<SanitizerState>, ApiError> {
    if carry.is_empty() {
        return Ok(None);
    }
    let ciphertext = BASE64_URL_SAFE_NO_PAD.decode(carry).ok();
    let state = ciphertext.and_then(|ciphertext| keyring.decrypt(associated_data, &ciphertext).ok());
    state.map(Some).ok_or_else(|| ApiError::invalid("`carry` is not one that Backstop gave"))
}
