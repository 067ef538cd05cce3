//! Runs each of LiteLLM's two calls through the pipeline, and stores the chat request between them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use backstop_proto::{Caller, GetEntryRequest, Notice, PutEntryRequest, RpcError, now};
use backstop_providers::OpenAiChat;
use bytes::Bytes;
use serde_json::Value;

use super::request::{GuardrailRequest, build_unknown_chat_request};
use super::response::{GuardrailResponse, diff_request, diff_response, extract_allowed_message};
use crate::pipeline::{Phase, Pipeline, RelayOutcome, guard_relayed_request};
use crate::server::{ApiError, Identity, UpstreamResponse, parse_json_object};

/// How long a chat request is stored for its response phase.
const CHAT_REQUEST_TTL_MS: i64 = 30 * 60_000;

#[derive(Clone)]
pub struct Guardrail {
    pub pipeline: Arc<Pipeline>,
}

pub async fn handle_request(
    State(guardrail): State<Guardrail>,
    request: Request,
) -> Result<Json<GuardrailResponse>, ApiError> {
    let server = &guardrail.pipeline.server;
    let (head, body) = request.into_parts();
    let mut identity = server.authenticator.authenticate_request(&head.headers, "proxy").await?;
    let request = GuardrailRequest(parse_json_object(&server.read_body(body).await?)?);
    identity.set_default_user(request.user_id())?;
    identity.set_conversation(request.conversation_id())?;
    let response = match request.input_type() {
        "request" => guardrail.guard_request(identity, &request).await?,
        "response" => guardrail.guard_response(identity, &request).await?,
        _ => return Err(ApiError::invalid("`input_type` is `request` or `response`")),
    };
    Ok(Json(response))
}

impl Guardrail {
    async fn guard_request(
        &self,
        identity: Identity,
        request: &GuardrailRequest,
    ) -> Result<GuardrailResponse, ApiError> {
        if request.has_custom_tools() {
            let reason = "LiteLLM does not show Backstop the calls of custom tools. Offer function tools instead.";
            return Ok(GuardrailResponse::new_blocked(reason));
        }
        let chat_request = request.to_chat_request().to_string();
        let guarded_request = match self.run_phase(Phase::Request, identity.clone(), chat_request.clone().into()).await
        {
            RelayOutcome::Forward { body, .. } => parse_json_object(&body)?,
            RelayOutcome::Answered(response) => {
                let notice = read_allowed_message(response).await.err();
                let reason = notice.unwrap_or_else(|| "Backstop answered without the model".into());
                return Ok(GuardrailResponse::new_blocked(reason));
            }
        };
        self.store_chat_request(identity.caller, request, chat_request).await?;
        Ok(diff_request(request, &guarded_request))
    }

    async fn guard_response(
        &self,
        identity: Identity,
        request: &GuardrailRequest,
    ) -> Result<GuardrailResponse, ApiError> {
        let stored_request = self.load_chat_request(&identity.caller, request).await?;
        let chat_request = stored_request.unwrap_or_else(|| build_unknown_chat_request().to_string().into());
        let policy = self.pipeline.server.policies.get_policy(&identity.caller);
        let response = match self.run_phase(Phase::Response, identity, chat_request.into()).await {
            RelayOutcome::Answered(response) => response,
            RelayOutcome::Forward { pending, .. } => {
                let body = futures::stream::iter([Ok::<Bytes, ()>(request.to_chat_response().to_string().into())]);
                pending.guard_response(UpstreamResponse::new(StatusCode::OK, &HeaderMap::new(), body)).await
            }
        };
        Ok(match read_allowed_message(response).await {
            Ok(message) => diff_response(request, &message, policy.output.litellm_rewrites)
                .unwrap_or_else(|| GuardrailResponse::new_blocked(policy.get_notice(Notice::Blocked, "en"))),
            // LiteLLM ignores a shortened list of calls and releases them all, so a hold blocks the entire response.
            Err(notice) => GuardrailResponse::new_blocked(notice),
        })
    }

    async fn run_phase(&self, phase: Phase, identity: Identity, chat_request: Bytes) -> RelayOutcome {
        guard_relayed_request(self.pipeline.clone(), identity, &OpenAiChat, chat_request, phase).await
    }

    /// A call id that the client chose may be reused, so its entry is deleted when it is read.
    async fn load_chat_request(
        &self,
        caller: &Caller,
        request: &GuardrailRequest,
    ) -> Result<Option<Vec<u8>>, RpcError> {
        let query = GetEntryRequest {
            org: caller.org.clone(),
            name: request.build_entry_name(caller),
            take: request.has_client_call_id(),
        };
        Ok(self.pipeline.server.bus.call(query).await?.value)
    }

    async fn store_chat_request(
        &self,
        caller: Caller,
        request: &GuardrailRequest,
        chat_request: String,
    ) -> Result<(), RpcError> {
        // If two requests with one call id are in flight, neither response can be matched, and both count as tainted.
        let is_duplicate = request.has_client_call_id() && self.load_chat_request(&caller, request).await?.is_some();
        if is_duplicate || request.call_id().is_empty() {
            return Ok(());
        }
        let entry = PutEntryRequest {
            name: request.build_entry_name(&caller),
            caller: Some(caller),
            value: chat_request.into(),
            expires_at: now() + CHAT_REQUEST_TTL_MS,
        };
        self.pipeline.server.bus.call(entry).await?;
        Ok(())
    }
}

async fn read_allowed_message(response: Response) -> Result<Value, String> {
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    extract_allowed_message(parse_json_object(&body).unwrap_or_default())
}
