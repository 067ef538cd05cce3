//! The two directions of a gRPC stream with Envoy.

use axum::http::StatusCode;
use envoy_types::pb::envoy::service::ext_proc::v3::{ProcessingRequest, ProcessingResponse};
use futures::SinkExt;
use futures::channel::mpsc;
use tonic::Streaming;

use super::messages::{Incoming, Outgoing};
use crate::server::ApiError;

/// In messages or body chunks.
pub const CHANNEL_CAPACITY: usize = 16;

pub struct EnvoyReceiver(pub Streaming<ProcessingRequest>);

impl EnvoyReceiver {
    /// Receives a message with its envelope, which holds the protocol configuration.
    pub async fn receive_envelope(&mut self) -> Result<ProcessingRequest, ApiError> {
        let envelope = self.0.message().await.ok().flatten();
        envelope.ok_or_else(|| ApiError::provider("Envoy hung up, or sent a message that is too large"))
    }

    pub async fn receive_message(&mut self) -> Result<Incoming, ApiError> {
        self.receive_envelope().await?.request.ok_or_else(new_misconfigured_error)
    }
}

pub struct EnvoySender(pub mpsc::Sender<ProcessingResponse>);

impl EnvoySender {
    pub async fn send_message(&mut self, message: Outgoing) -> Result<(), ApiError> {
        let mut envelope = ProcessingResponse::default();
        envelope.response = Some(message);
        self.0.send(envelope).await.map_err(|_| ApiError::provider("Envoy hung up"))
    }
}

/// The error for an unsupported processing mode, and for a message that is out of order.
pub fn new_misconfigured_error() -> ApiError {
    let message = "Envoy must send both kinds of headers, the request's body BUFFERED or FULL_DUPLEX_STREAMED, \
                   and the response's body FULL_DUPLEX_STREAMED";
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "misconfigured", message)
}
