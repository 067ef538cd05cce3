//! The first message of a stream, and the changes to its headers.

use axum::http::HeaderMap;
use backstop_providers::{ProviderAdapter, find_adapter};
use envoy_types::pb::envoy::extensions::filters::http::ext_proc::v3::processing_mode::BodySendMode;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    HeaderMutation, HttpHeaders, ProcessingRequest, ProtocolConfiguration,
};

use super::messages::{Incoming, build_header_mutation, get_pseudo_header};

const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyMode {
    Buffered,
    FullDuplexStreamed,
}

pub struct RequestHead {
    pub headers: HttpHeaders,
    pub body_mode: BodyMode,
}

impl RequestHead {
    /// Returns `None` if `envelope` holds no request headers, or names an unsupported processing mode.
    pub fn from_envelope(envelope: ProcessingRequest) -> Option<Self> {
        let Some(Incoming::RequestHeaders(headers)) = envelope.request else { return None };
        Some(Self { headers, body_mode: parse_body_mode(envelope.protocol_config)? })
    }

    pub fn method(&self) -> &str {
        get_pseudo_header(&self.headers, ":method")
    }

    /// Without the query.
    pub fn path(&self) -> &str {
        get_pseudo_header(&self.headers, ":path").split('?').next().unwrap_or_default()
    }

    pub fn has_body(&self) -> bool {
        !self.headers.end_of_stream
    }

    /// Returns `None` if the request is not for a guarded route.
    pub fn find_adapter(&self) -> Option<&'static dyn ProviderAdapter> {
        if self.method() == "POST" { find_adapter(self.path()) } else { None }
    }
}

/// Returns the request's body mode, or `None` if the mode of either body is unsupported.
fn parse_body_mode(config: Option<ProtocolConfiguration>) -> Option<BodyMode> {
    let Some(config) = config else { return Some(BodyMode::Buffered) };
    match (config.request_body_mode(), config.response_body_mode()) {
        (BodySendMode::Buffered, BodySendMode::FullDuplexStreamed) => Some(BodyMode::Buffered),
        (BodySendMode::FullDuplexStreamed, BodySendMode::FullDuplexStreamed) => Some(BodyMode::FullDuplexStreamed),
        _ => None,
    }
}

/// A gateway that manages its own keys sends Backstop's key in the gRPC metadata (`has_metadata_key`).
/// Otherwise the key is in `headers`, and must not reach the provider.
pub fn build_request_mutation(headers: &HeaderMap, has_metadata_key: bool) -> HeaderMutation {
    let backstop_headers = headers.keys().map(|name| name.as_str()).filter(|name| name.starts_with("x-backstop-"));
    let credential_headers: &[&str] = if has_metadata_key { &[] } else { &CREDENTIAL_HEADERS };
    let remove_headers = backstop_headers.chain(["content-length"]).chain(credential_headers.iter().copied());
    build_header_mutation([("accept-encoding", &b"identity"[..])], remove_headers)
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn only_supported_body_modes_are_accepted() {
        use BodySendMode::{Buffered, BufferedPartial, FullDuplexStreamed, Streamed};
        let cases = [
            (Buffered, FullDuplexStreamed, Some(BodyMode::Buffered)),
            (FullDuplexStreamed, FullDuplexStreamed, Some(BodyMode::FullDuplexStreamed)),
            (Streamed, FullDuplexStreamed, None),
            (BufferedPartial, FullDuplexStreamed, None),
            (BodySendMode::None, FullDuplexStreamed, None),
            (Buffered, Buffered, None),
        ];
        for (request_mode, response_mode, expected) in cases {
            let mut config = ProtocolConfiguration::default();
            config.set_request_body_mode(request_mode);
            config.set_response_body_mode(response_mode);
            assert_eq!(parse_body_mode(Some(config)), expected, "{config:?}");
        }
        assert_eq!(parse_body_mode(None), Some(BodyMode::Buffered));
    }

    #[test]
    fn credentials_are_removed_unless_the_key_is_in_the_metadata() {
        let mut headers = HeaderMap::new();
        headers.insert("x-backstop-person", HeaderValue::from_static("ann"));
        headers.insert("accept", HeaderValue::from_static("*/*"));
        assert_eq!(build_request_mutation(&headers, true).remove_headers, ["x-backstop-person", "content-length"]);
        assert_eq!(
            build_request_mutation(&headers, false).remove_headers,
            ["x-backstop-person", "content-length", "authorization", "x-api-key", "api-key"]
        );
    }
}
