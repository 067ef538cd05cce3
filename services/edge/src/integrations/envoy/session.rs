//! The state machine of one stream. Each transition requires the previous state:
//! `RequestHead` -> `AuthenticatedRequest` -> `ForwardedRequest` -> the response phase.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use backstop_providers::{OpenAiChat, ProviderAdapter};
use backstop_telemetry::{TRACEPARENT, with_parent_span};
use bytes::Bytes;
use envoy_types::pb::envoy::service::ext_proc::v3::{HttpHeaders, TrailersResponse};

use super::channel::{EnvoyReceiver, EnvoySender, new_misconfigured_error};
use super::messages::{
    Incoming, Outgoing, build_buffered_body, build_headers_response, build_immediate_response, build_streamed_body,
    get_pseudo_header, to_header_map,
};
use super::request_head::{BodyMode, RequestHead, build_request_mutation};
use super::response::relay_response;
use crate::pipeline::{PendingResponse, Phase, Pipeline, RelayOutcome, guard_relayed_request, is_passthrough_route};
use crate::server::{ApiError, Identity, RateLimitReservation, get_header};

pub struct Session {
    pipeline: Arc<Pipeline>,
    metadata: HeaderMap,
    receiver: EnvoyReceiver,
    sender: EnvoySender,
    /// Formats errors for Envoy's client.
    error_adapter: &'static dyn ProviderAdapter,
}

struct AuthenticatedRequest {
    identity: Identity,
    /// `None` for a passthrough route.
    adapter: Option<&'static dyn ProviderAdapter>,
    /// The response to the request's headers. It has not been sent yet.
    headers_message: Outgoing,
}

/// A request that Envoy has been told to send to the provider.
enum ForwardedRequest {
    Guarded(PendingResponse),
    Passthrough(RateLimitReservation),
}

#[derive(Default)]
struct RequestBody {
    bytes: Bytes,
    /// Whether trailers ended the body.
    has_trailers: bool,
}

impl Session {
    pub fn new(pipeline: Arc<Pipeline>, metadata: HeaderMap, receiver: EnvoyReceiver, sender: EnvoySender) -> Self {
        Self { pipeline, metadata, receiver, sender, error_adapter: &OpenAiChat }
    }

    /// Fails only if an error could not be sent to Envoy as an immediate response.
    pub async fn run(mut self) -> Result<(), ApiError> {
        let Err(error) = self.process_stream().await else { return Ok(()) };
        // If the stream ended with status OK and no response, Envoy would continue without Backstop.
        self.send_immediate_response(error.into_response_for(self.error_adapter)).await
    }

    async fn process_stream(&mut self) -> Result<(), ApiError> {
        let envelope = self.receiver.receive_envelope().await?;
        let head = RequestHead::from_envelope(envelope).ok_or_else(new_misconfigured_error)?;
        let headers = to_header_map(&head.headers);
        let traceparent = get_header(&headers, TRACEPARENT).to_owned();
        let span = tracing::info_span!("request", otel.name = "ext_proc", otel.kind = "server");
        with_parent_span(span, Some(&traceparent), Box::pin(self.process_request(head, headers))).await
    }

    async fn process_request(&mut self, head: RequestHead, headers: HeaderMap) -> Result<(), ApiError> {
        let authenticated = self.authenticate_request(&head, headers).await?;
        let Some(forwarded) = self.forward_request(&head, authenticated).await? else { return Ok(()) };
        let response_headers = self.receive_response_headers().await?;
        let pending = match forwarded {
            ForwardedRequest::Guarded(pending) => Some(pending),
            ForwardedRequest::Passthrough(reservation) => {
                reservation.finalize_passthrough(get_pseudo_header(&response_headers, ":status").starts_with('2'));
                None
            }
        };
        relay_response(&mut self.receiver, &mut self.sender, &response_headers, pending).await
    }

    async fn authenticate_request(
        &mut self,
        head: &RequestHead,
        mut headers: HeaderMap,
    ) -> Result<AuthenticatedRequest, ApiError> {
        let adapter = head.find_adapter();
        self.error_adapter = adapter.unwrap_or(&OpenAiChat);
        let metadata_key = self.metadata.get("authorization");
        if let Some(key) = metadata_key {
            headers.insert("authorization", key.clone());
        }
        let identity = self.pipeline.server.authenticator.authenticate_request(&headers, "proxy").await?;
        if adapter.is_none() && !is_passthrough_route(head.method(), head.path()) {
            return Err(ApiError::unknown_route());
        }
        let mutation = build_request_mutation(&headers, metadata_key.is_some());
        let headers_message = Outgoing::RequestHeaders(build_headers_response(mutation));
        Ok(AuthenticatedRequest { identity, adapter, headers_message })
    }

    /// Returns `None` if Backstop responded in place of the provider.
    async fn forward_request(
        &mut self,
        head: &RequestHead,
        request: AuthenticatedRequest,
    ) -> Result<Option<ForwardedRequest>, ApiError> {
        let mut deferred_headers = None;
        let mut body = RequestBody::default();
        if head.has_body() {
            self.sender.send_message(request.headers_message).await?;
            body = self.receive_request_body(head.body_mode).await?;
        } else {
            // The provider would respond to the headers alone, so they are deferred until the rate limits have passed.
            deferred_headers = Some(request.headers_message);
        }
        let forwarded = if let Some(adapter) = request.adapter {
            let pipeline = self.pipeline.clone();
            match guard_relayed_request(pipeline, request.identity, adapter, body.bytes, Phase::Both).await {
                RelayOutcome::Answered(response) => return self.send_immediate_response(response).await.map(|()| None),
                RelayOutcome::Forward { body: guarded_body, pending } => {
                    body.bytes = guarded_body;
                    ForwardedRequest::Guarded(pending)
                }
            }
        } else {
            let rate_limiter = &self.pipeline.server.rate_limiter;
            let caller = &request.identity.caller;
            let reservation = rate_limiter.reserve_passthrough_quota(caller, head.path(), &body.bytes).await?;
            ForwardedRequest::Passthrough(reservation)
        };
        match deferred_headers {
            Some(message) => self.sender.send_message(message).await?,
            None => self.send_request_body(head.body_mode, body).await?,
        }
        Ok(Some(forwarded))
    }

    async fn receive_request_body(&mut self, mode: BodyMode) -> Result<RequestBody, ApiError> {
        let max_body_bytes = self.pipeline.server.policies.config().server.body_bytes();
        let mut buffer = Vec::new();
        let has_trailers = loop {
            let chunk = match self.receiver.receive_message().await? {
                Incoming::RequestBody(chunk) => chunk,
                Incoming::RequestTrailers(_) => break true,
                // The provider already has the request's headers, and may reject them.
                Incoming::ResponseHeaders(headers) => return Err(new_early_response_error(&headers)),
                _ => return Err(new_misconfigured_error()),
            };
            // Moving the first chunk avoids a copy of a buffered body.
            if buffer.is_empty() {
                buffer = chunk.body;
            } else {
                buffer.extend_from_slice(&chunk.body);
            }
            if chunk.end_of_stream || mode == BodyMode::Buffered || buffer.len() > max_body_bytes {
                break false;
            }
        };
        let bytes = self.pipeline.server.read_body(buffer.into()).await?;
        Ok(RequestBody { bytes, has_trailers })
    }

    async fn send_request_body(&mut self, mode: BodyMode, body: RequestBody) -> Result<(), ApiError> {
        let response = match mode {
            BodyMode::Buffered => build_buffered_body(body.bytes.into()),
            BodyMode::FullDuplexStreamed => build_streamed_body(body.bytes.into(), !body.has_trailers),
        };
        self.sender.send_message(Outgoing::RequestBody(response)).await?;
        if body.has_trailers {
            self.acknowledge_request_trailers().await?;
        }
        Ok(())
    }

    async fn acknowledge_request_trailers(&mut self) -> Result<(), ApiError> {
        self.sender.send_message(Outgoing::RequestTrailers(TrailersResponse::default())).await
    }

    async fn receive_response_headers(&mut self) -> Result<HttpHeaders, ApiError> {
        loop {
            match self.receiver.receive_message().await? {
                Incoming::ResponseHeaders(headers) => return Ok(headers),
                // The trailers of a buffered body arrive only after the response to that body.
                Incoming::RequestTrailers(_) => self.acknowledge_request_trailers().await?,
                _ => return Err(new_misconfigured_error()),
            }
        }
    }

    async fn send_immediate_response(&mut self, response: Response) -> Result<(), ApiError> {
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.map_err(ApiError::provider)?;
        let response = build_immediate_response(head.status, &head.headers, body.into());
        self.sender.send_message(Outgoing::ImmediateResponse(response)).await
    }
}

/// Has the provider's status, if that is an error status.
fn new_early_response_error(headers: &HttpHeaders) -> ApiError {
    let mut error = ApiError::provider("the provider answered before it had the request");
    if let Ok(status) = get_pseudo_header(headers, ":status").parse::<StatusCode>()
        && status >= StatusCode::BAD_REQUEST
    {
        error.status = status;
    }
    error
}
