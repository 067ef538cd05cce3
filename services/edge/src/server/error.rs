//! HTTP errors, in the format that the caller's client library parses.

use std::fmt::{self, Display};

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use backstop_proto::RpcError;
use backstop_proto::rpc_error::Kind;
use backstop_providers::{ErrorDetails, InvalidRequest, OpenAiChat, ProviderAdapter, StreamError};
use serde_json::Value;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    /// In seconds.
    pub retry_after: Option<u64>,
    /// The `backstop` object, if this error reports a hold, a refusal or a block.
    pub verdict: Option<Box<Value>>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), retry_after: None, verdict: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn provider(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "provider_error", message)
    }

    pub fn provider_timeout() -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "provider_timeout", "the provider did not answer in time")
    }

    pub fn unknown_route() -> Self {
        RpcError::not_found("Backstop has no such route, and forwards none that it cannot guard").into()
    }

    /// Returns the error body, without the verdict.
    pub fn to_json(&self, adapter: &dyn ProviderAdapter) -> Value {
        adapter.build_error_body(ErrorDetails { status: self.status, code: self.code, message: &self.message })
    }

    pub fn into_response_for(self, adapter: &dyn ProviderAdapter) -> Response {
        let mut body = self.to_json(adapter);
        if let Some(verdict) = self.verdict {
            // The SDKs expose only the inner object.
            body["error"]["backstop"] = Value::clone(&verdict);
            body["backstop"] = *verdict;
        }
        let mut response = (self.status, Json(body)).into_response();
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        response
    }
}

impl Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<RpcError> for ApiError {
    fn from(error: RpcError) -> Self {
        let (status, code) = match error.kind() {
            Kind::Invalid => (StatusCode::BAD_REQUEST, "invalid_request"),
            Kind::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Kind::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Kind::Conflict => (StatusCode::CONFLICT, "conflict"),
            Kind::Stopped => (StatusCode::CONFLICT, "stopped"),
            Kind::Unavailable | Kind::Unspecified => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        Self::new(status, code, error.message)
    }
}

impl From<InvalidRequest> for ApiError {
    fn from(error: InvalidRequest) -> Self {
        Self::invalid(error)
    }
}

impl From<StreamError> for ApiError {
    fn from(error: StreamError) -> Self {
        Self::provider(error)
    }
}

/// Backstop's own routes use OpenAI's error format.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.into_response_for(&OpenAiChat)
    }
}
