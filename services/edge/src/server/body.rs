//! Reads and parses request bodies.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use serde_json::Value;

use super::error::ApiError;

const READ_TIMEOUT: Duration = Duration::from_secs(120);
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    let new_size_error = || {
        let message = format!("the body is larger than {} MiB, or was cut short", max_bytes >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    // A body of up to twice the limit is read, or its sender would see a connection reset in place of the error.
    if body.size_hint().lower() / 2 > max_bytes as u64 {
        return Err(new_size_error());
    }
    match tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, max_bytes)).await {
        Ok(result) => result.map_err(|_| new_size_error()),
        Err(_) => {
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body took too long to arrive"))
        }
    }
}

pub fn parse_json_object(bytes: &[u8]) -> Result<Value, ApiError> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let value: Value = serde_json::from_slice(bytes)
        .map_err(|error| ApiError::invalid(format_args!("the body is not valid JSON: {error}")))?;
    if value.is_object() { Ok(value) } else { Err(ApiError::invalid("the body must be a JSON object")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_json_object_is_accepted() {
        for (body, expected) in [("{}", true), ("\u{feff}{\"a\": 1}", true), ("[]", false), ("{", false), ("", false)] {
            assert_eq!(parse_json_object(body.as_bytes()).is_ok(), expected, "{body}");
        }
    }
}
