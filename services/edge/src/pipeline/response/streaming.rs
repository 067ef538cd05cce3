//! A streaming response. Text is sent as it is sanitized. Calls and the end of the stream wait for the gateway.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use backstop_config::Guard;
use backstop_proto::{AuthorizationResult, Notice};
use backstop_providers::{Frame, FrameStream, ProposedCalls, StreamCodec, StreamError, StreamItem};
use backstop_telemetry::TraceContext;
use futures::{FutureExt, Stream, StreamExt};

use super::authorization::{authorize_response, wait_for_approvals};
use super::keep_alive::build_keep_alive_body;
use super::output_sanitization::{OutputSanitizer, check_schema_violation};
use super::stream_writer::{StreamWriter, WriteStatus};
use crate::pipeline::decision::ResponseDecision;
use crate::pipeline::guarded_request::GuardedRequest;
use crate::pipeline::guards::provenance_records::is_output_recorded;
use crate::pipeline::shadow::Enforcement;
use crate::pipeline::upstream_call::{UpstreamOutcome, call_model};
use crate::server::{ApiError, UPSTREAM_IDLE_TIMEOUT, build_response};

/// The maximum number of items that are sanitized together.
const MAX_BATCH_ITEM_COUNT: usize = 256;
/// The guards that can end a response with a notice.
const NOTICE_GUARDS: [Guard; 3] = [Guard::Classifier, Guard::Gateway, Guard::Sanitizer];

pub enum StreamState {
    Reading(FrameStream),
    Ending(ResponseDecision),
    Finished,
}

impl StreamState {
    fn is_finished(&self) -> bool {
        matches!(self, Self::Finished)
    }
}

pub async fn send_response(
    request: Box<GuardedRequest>,
    mut headers: HeaderMap,
    mut state: StreamState,
) -> Result<Response, ApiError> {
    let context = &request.context;
    let framing = context.adapter.framing();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(framing.content_type()));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    // A typed error needs its own status, so nothing is sent until the decision is known.
    let must_buffer = context.requires_structured_response()
        && Enforcement::for_any_guard(&context.policy, &NOTICE_GUARDS).is_enforced();
    let codec = context.adapter.new_stream_codec(context.new_empty_response(), context.to_response_context());
    let writer = StreamWriter::new(codec, is_output_recorded(&request.conversation));
    let mut response = StreamingResponse { request, writer };
    if must_buffer {
        let mut output = Vec::new();
        while !state.is_finished() {
            let result = response.advance(state, &mut output).await;
            state = result.map_err(|error| response.request.context.record_failure(error))?;
        }
        return Ok(build_response(StatusCode::OK, headers, output));
    }
    let body = build_keep_alive_body(response.into_chunks(state), framing.keep_alive_frame());
    Ok(build_response(StatusCode::OK, headers, body))
}

#[derive(Default)]
struct Batch {
    items: Vec<StreamItem>,
    is_last: bool,
    error: Option<StreamError>,
}

/// Reads `frame`, and every further frame that has already arrived.
fn read_batch(
    codec: &mut dyn StreamCodec,
    mut frame: Option<Result<Frame, StreamError>>,
    frames: &mut FrameStream,
) -> Batch {
    let mut batch = Batch::default();
    loop {
        match frame {
            None | Some(Ok(Frame::End)) => batch.is_last = true,
            Some(Ok(Frame::Empty)) => {}
            Some(Ok(Frame::Event(event))) => codec.read_event(event, &mut batch.items),
            Some(Err(error)) => batch.error = Some(error),
        }
        batch.is_last |= codec.is_finished();
        if batch.is_last || batch.error.is_some() || batch.items.len() >= MAX_BATCH_ITEM_COUNT {
            return batch;
        }
        let Some(next_frame) = frames.next().now_or_never() else { return batch };
        frame = next_frame;
    }
}

/// Every future but the wait for a frame is boxed, so that an idle stream uses little memory.
struct StreamingResponse {
    request: Box<GuardedRequest>,
    writer: StreamWriter,
}

impl StreamingResponse {
    /// An error becomes the stream's last event.
    fn into_chunks(self, state: StreamState) -> impl Stream<Item = Vec<u8>> + Send + 'static {
        let trace_context = TraceContext::current();
        futures::stream::unfold((self, state), move |(mut response, mut state)| {
            trace_context.clone().instrument(async move {
                let mut output = Vec::new();
                while output.is_empty() && !state.is_finished() {
                    let result = response.advance(state, &mut output).await;
                    state = result.unwrap_or_else(|error| response.write_error(error, &mut output));
                }
                (!output.is_empty()).then_some((output, (response, state)))
            })
        })
    }

    fn write_error(&mut self, error: ApiError, output: &mut Vec<u8>) -> StreamState {
        let error = self.request.context.record_failure(error);
        self.writer.codec.write_error(error.to_json(self.request.context.adapter), output);
        StreamState::Finished
    }

    async fn advance(&mut self, state: StreamState, output: &mut Vec<u8>) -> Result<StreamState, ApiError> {
        let mut frames = match state {
            StreamState::Reading(frames) => frames,
            StreamState::Ending(decision) => return Box::pin(self.write_end(decision, output)).await,
            StreamState::Finished => return Ok(StreamState::Finished),
        };
        let is_classifying = self.request.classification.is_pending();
        let frame = tokio::select! {
            biased;
            () = self.request.classification.wait_for_refusal(), if is_classifying => {
                let refusal = self.request.check_classification(Duration::ZERO).await?;
                return Ok(refusal.map_or(StreamState::Finished, StreamState::Ending));
            }
            frame = tokio::time::timeout(UPSTREAM_IDLE_TIMEOUT, frames.next()) => {
                frame.map_err(|_| ApiError::provider_timeout())?
            }
        };
        let batch = read_batch(self.writer.codec.as_mut(), frame, &mut frames);
        let sanitizer = OutputSanitizer::new(&self.request);
        if Box::pin(self.writer.write_items(sanitizer, batch.items, output)).await? == WriteStatus::ProviderError {
            self.request.context.reservation.refund = true;
            return Ok(StreamState::Finished);
        }
        if !self.writer.outcome.has_leak {
            if let Some(error) = batch.error {
                return Err(ApiError::provider(error));
            }
            if !batch.is_last {
                return Ok(StreamState::Reading(frames));
            }
        }
        // Reading to the end of the body lets the connection be reused.
        let _ = frames.next().now_or_never();
        drop(frames);
        Box::pin(self.authorize_calls(output)).await
    }

    /// Runs when the provider's stream has ended, or has leaked.
    async fn authorize_calls(&mut self, output: &mut Vec<u8>) -> Result<StreamState, ApiError> {
        let choices = match self.writer.codec.take_calls() {
            _ if self.writer.outcome.has_leak => vec![ProposedCalls::default()],
            Some(choices) => choices,
            None => return Err(ApiError::provider("the provider's stream ended before the reply did")),
        };
        self.writer.flush_text_streams(OutputSanitizer::new(&self.request), None, output).await?;
        self.request.context.reservation.tokens_used = self.writer.codec.count_used_tokens();
        let outcome = self.writer.outcome;
        if !outcome.has_leak && self.has_malformed_answer(&choices) {
            return Ok(self.end_with_refusal(Notice::Malformed));
        }
        let text = self.writer.take_sent_text();
        let Some(mut decision) = authorize_response(&mut self.request, text, choices, outcome.has_leak).await? else {
            return self.restart_without_tools().await;
        };
        for choice in &mut decision.choices {
            choice.output.is_rewritten = outcome.is_rewritten;
        }
        if self.request.must_wait_for_approval(&decision) {
            return Ok(StreamState::Ending(decision));
        }
        // With nothing to wait for, the end is sent in one chunk with the last text.
        self.write_end(decision, output).await
    }

    fn has_malformed_answer(&mut self, choices: &[ProposedCalls]) -> bool {
        let answers = self.writer.take_answers();
        if answers.is_empty() && choices.iter().all(|choice| choice.calls.is_empty()) {
            return check_schema_violation(&self.request, "");
        }
        answers.into_values().flatten().any(|answer| check_schema_violation(&self.request, &answer))
    }

    /// Continues the stream with a second response from the model.
    async fn restart_without_tools(&mut self) -> Result<StreamState, ApiError> {
        self.writer.codec.restart();
        Ok(match call_model(&mut self.request).await? {
            UpstreamOutcome::Response(response) if response.status.is_success() => {
                StreamState::Reading(self.request.context.adapter.framing().decode_frames(response.body))
            }
            UpstreamOutcome::Response(_) => self.end_with_refusal(Notice::Limit),
            UpstreamOutcome::Refused(refusal) => StreamState::Ending(refusal),
        })
    }

    fn end_with_refusal(&self, notice: Notice) -> StreamState {
        StreamState::Ending(self.request.build_notice_decision(AuthorizationResult::refuse(notice)))
    }

    async fn write_end(
        &mut self,
        mut decision: ResponseDecision,
        output: &mut Vec<u8>,
    ) -> Result<StreamState, ApiError> {
        let request = &mut *self.request;
        if request.must_wait_for_approval(&decision) {
            wait_for_approvals(request, &mut decision).await;
        }
        if request.context.requires_structured_response() {
            decision.reject_notice()?;
        }
        if let Some(chain) = request.chain.take() {
            let response_id = self.writer.codec.response_id();
            chain.store(&request.context, &request.body, &request.conversation, response_id, &decision).await;
        }
        self.writer.codec.write_end(&decision.to_outputs(), &decision.report_as_json(), output);
        Ok(StreamState::Finished)
    }
}
