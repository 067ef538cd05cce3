//! A provider's response, with filtered headers and a size limit.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::error::ApiError;
use super::headers::filter_response_headers;

/// Reasoning models may send nothing for minutes.
pub const UPSTREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_BODY_BYTES: usize = 256 << 20;

pub struct UpstreamResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: BoxStream<'static, Result<Bytes, ApiError>>,
}

impl UpstreamResponse {
    pub fn new<E>(
        status: StatusCode,
        headers: &HeaderMap,
        body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    ) -> Self {
        let mut received_bytes = 0;
        let body = body.map(move |chunk| {
            let chunk = chunk.map_err(|_| ApiError::provider("the provider's reply broke off"))?;
            received_bytes += chunk.len();
            if received_bytes > MAX_BODY_BYTES {
                return Err(ApiError::provider("the provider's reply is too large"));
            }
            Ok(chunk)
        });
        Self { status, headers: filter_response_headers(headers), body: body.boxed() }
    }

    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: stream::iter([Ok(body.into())]).boxed(), ..self }
    }

    /// An agent that followed a redirect would receive an unguarded response.
    pub fn reject_redirect(self) -> Result<Self, ApiError> {
        if self.status.is_redirection() {
            let message = "the provider answered with a redirect: configure the address that it leads to";
            return Err(ApiError::provider(message));
        }
        Ok(self)
    }

    pub async fn read_body(&mut self) -> Result<Vec<u8>, ApiError> {
        let read = (&mut self.body).try_fold(Vec::new(), async |mut buffer, chunk| {
            buffer.extend_from_slice(&chunk);
            Ok(buffer)
        });
        tokio::time::timeout(UPSTREAM_IDLE_TIMEOUT, read).await.map_err(|_| ApiError::provider_timeout())?
    }

    pub fn into_response(self) -> Response {
        build_response(self.status, self.headers, Body::from_stream(self.body))
    }
}

pub fn build_response(status: StatusCode, headers: HeaderMap, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}
