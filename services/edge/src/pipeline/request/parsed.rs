//! Stage 1: a valid request that is within its rate limits. Next, its refused turns are dropped.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use backstop_config::Guard;
use backstop_proto::{Action, ClassifyResponse, Role};
use backstop_providers::ProviderAdapter;
use backstop_providers::json::remove_field;
use backstop_telemetry::TraceContext;
use futures::StreamExt;
use serde_json::Value;
use tokio::time::Instant;

use super::filtered::FilteredRequest;
use crate::pipeline::classification::Classification;
use crate::pipeline::clients::classifier::{ClassifierInput, ClassifierLookup, MessageKind};
use crate::pipeline::context::{Phase, RequestContext, Upstream};
use crate::pipeline::guards::refused_turns::{self, MessageSummary};
use crate::pipeline::guards::token_limit::get_max_output_tokens;
use crate::pipeline::state::Pipeline;
use crate::server::{ApiError, Identity, parse_json_object};

const BYTES_PER_TOKEN: u64 = 4;
const MAX_CONCURRENT_CLASSIFICATION_COUNT: usize = 32;
/// For classifying all earlier messages.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct IncomingRequest<'a> {
    pub identity: Identity,
    pub adapter: &'static dyn ProviderAdapter,
    pub path: &'a str,
    pub body: &'a [u8],
    pub upstream: Upstream,
}

pub struct ParsedRequest {
    context: Box<RequestContext>,
    body: Value,
}

impl ParsedRequest {
    pub async fn parse_and_admit(pipeline: Arc<Pipeline>, incoming: IncomingRequest<'_>) -> Result<Self, ApiError> {
        let IncomingRequest { mut identity, adapter, path, body: bytes, upstream } = incoming;
        let server = &pipeline.server;
        let mut body = parse_json_object(bytes)?;
        adapter.prepare_request(&mut body, &server.keyring)?;
        let target = adapter.parse_target(path, &body)?;
        identity.set_default_user(adapter.get_user_id(&body).unwrap_or_default())?;
        let policy = server.policies.get_policy(&identity.caller);

        let input_tokens = bytes.len() as u64 / BYTES_PER_TOKEN;
        let output_tokens = get_max_output_tokens(&policy, adapter.get_token_limit(&body))
            .saturating_mul(adapter.get_choice_count(&body));
        let reserved_tokens = match upstream.phase() {
            Phase::Both => Some(input_tokens.saturating_add(output_tokens)),
            // The usage is never reported, so only the input can be counted.
            Phase::Request => Some(input_tokens),
            Phase::Response => None,
        };
        let reservation = match reserved_tokens {
            Some(tokens) => server.rate_limiter.reserve_quota(&identity.caller, &policy, tokens).await?,
            None => server.rate_limiter.new_empty_reservation(),
        };
        let context = Box::new(RequestContext {
            pipeline,
            identity,
            policy,
            adapter,
            target,
            upstream,
            constraints: adapter.get_response_constraints(&body),
            reservation,
            body_bytes: bytes.len(),
        });
        Ok(Self { context, body })
    }

    /// Also starts the classification of the latest user message.
    pub async fn drop_refused_turns(self) -> Result<FilteredRequest, ApiError> {
        let Self { context, mut body } = self;
        let adapter = context.adapter;
        let tool_definitions = adapter.get_tool_definitions(&body);
        let messages = summarize_history(&context, &mut body)?;
        // The application's marker is for Backstop, and providers reject unknown fields.
        for message in adapter.history_mut(&mut body).into_iter().flatten() {
            remove_field(message, "backstop");
        }
        let Some(latest_index) = messages.iter().rposition(|message| message.role == Role::User) else {
            return Ok(FilteredRequest { context, body, tool_definitions, classification: Classification::Skipped });
        };
        let is_dropped = if context.get_enforcement(Guard::Classifier).is_enforced() {
            let blocked_indices = find_blocked_messages(&context, &messages[..latest_index]).await;
            refused_turns::find_dropped_messages(&messages, latest_index, blocked_indices)
        } else {
            vec![false; messages.len()]
        };
        let classification = start_classification(&context, &messages, latest_index, &is_dropped);
        if is_dropped.contains(&true)
            && let Some(history) = adapter.history_mut(&mut body)
        {
            refused_turns::remove_dropped_items(history, &messages, &is_dropped);
        }
        Ok(FilteredRequest { context, body, tool_definitions, classification })
    }
}

fn summarize_history(context: &RequestContext, body: &mut Value) -> Result<Vec<MessageSummary>, ApiError> {
    let messages = context.adapter.messages_mut(body);
    let max_bytes = context.policy.limits.message_bytes;
    if context.get_enforcement(Guard::Limits).is_enforced()
        && messages.iter().any(|message| refused_turns::count_text_bytes(message) > max_bytes)
    {
        let message = format!("a message is longer than {max_bytes} bytes");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "message_too_long", message));
    }
    Ok(refused_turns::summarize_messages(&messages, &context.policy))
}

/// The application may have dropped a refusal, so the earlier messages are classified again, usually from the cache.
async fn find_blocked_messages(context: &RequestContext, history: &[MessageSummary]) -> Vec<usize> {
    let is_blocked = |response: &ClassifyResponse| response.action() == Action::Block;
    let mut blocked_indices = Vec::new();
    let mut pending = Vec::new();
    for (index, message) in history.iter().enumerate() {
        if message.role != Role::User || message.text.is_empty() {
            continue;
        }
        let previous_reply = refused_turns::get_previous_reply(history, index);
        let input = ClassifierInput { text: &message.text, previous_reply, kind: MessageKind::History };
        match context.pipeline.classifier.classify(&context.identity.caller, &context.policy, input) {
            ClassifierLookup::Cached(response) if is_blocked(&response) => blocked_indices.push(index),
            ClassifierLookup::Cached(_) => {}
            ClassifierLookup::Pending(future) => {
                pending
                    .push(async move { future.await.is_some_and(|response| is_blocked(&response)).then_some(index) });
            }
        }
    }
    let results = futures::stream::iter(pending)
        .buffer_unordered(MAX_CONCURRENT_CLASSIFICATION_COUNT)
        .take_until(tokio::time::sleep(HISTORY_TIMEOUT));
    let results: Vec<_> = results.collect().await;
    blocked_indices.extend(results.into_iter().flatten());
    blocked_indices
}

fn start_classification(
    context: &RequestContext,
    messages: &[MessageSummary],
    latest_index: usize,
    is_dropped: &[bool],
) -> Classification {
    let text = refused_turns::join_latest_user_messages(messages, latest_index, is_dropped);
    if text.trim().is_empty() {
        return Classification::Skipped;
    }
    let kind = if context.upstream.phase() == Phase::Response {
        MessageKind::History
    } else if messages[latest_index..].iter().any(|message| message.has_calls) {
        MessageKind::Repeated
    } else {
        MessageKind::New
    };
    let previous_reply = refused_turns::get_previous_reply(messages, latest_index);
    let input = ClassifierInput { text: &text, previous_reply, kind };
    let lookup = context.pipeline.classifier.classify(&context.identity.caller, &context.policy, input);
    if context.get_enforcement(Guard::Classifier).is_observed() {
        if let ClassifierLookup::Pending(future) = lookup {
            tokio::spawn(TraceContext::current().instrument(future));
        }
        return Classification::Skipped;
    }
    match lookup {
        ClassifierLookup::Cached(response) => Classification::Complete(response),
        ClassifierLookup::Pending(future) => Classification::Pending { started_at: Instant::now(), future },
    }
}
