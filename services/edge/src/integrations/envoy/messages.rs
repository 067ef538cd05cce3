//! Reads and builds the messages of `envoy.service.ext_proc.v3`.
//!
//! The generated structs are `non_exhaustive`, so they are built by assignment. Bodies are moved in, not copied.

use axum::http::{HeaderMap, HeaderName, StatusCode};
use envoy_types::pb::envoy::config::core::v3::header_value_option::HeaderAppendAction;
use envoy_types::pb::envoy::config::core::v3::{HeaderValue, HeaderValueOption};
use envoy_types::pb::envoy::service::ext_proc::v3::body_mutation::Mutation;
pub use envoy_types::pb::envoy::service::ext_proc::v3::processing_request::Request as Incoming;
pub use envoy_types::pb::envoy::service::ext_proc::v3::processing_response::Response as Outgoing;
use envoy_types::pb::envoy::service::ext_proc::v3::{
    BodyMutation, BodyResponse, CommonResponse, HeaderMutation, HeadersResponse, HttpHeaders, ImmediateResponse,
    StreamedBodyResponse,
};
use envoy_types::pb::envoy::r#type::v3::HttpStatus;

/// A header's name and value.
type HeaderPair<'a> = (&'a str, &'a [u8]);

fn iter_envoy_headers(headers: &HttpHeaders) -> impl Iterator<Item = HeaderPair<'_>> {
    headers.headers.iter().flat_map(|map| &map.headers).map(|header| {
        let value = if header.raw_value.is_empty() { header.value.as_bytes() } else { &header.raw_value };
        (header.key.as_str(), value)
    })
}

pub fn iter_http_headers(headers: &HeaderMap) -> impl Iterator<Item = HeaderPair<'_>> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))
}

/// `name` includes the leading colon. Returns an empty string if the header is absent or is not UTF-8.
pub fn get_pseudo_header<'a>(headers: &'a HttpHeaders, name: &str) -> &'a str {
    iter_envoy_headers(headers)
        .find(|(key, _)| *key == name)
        .and_then(|(_, value)| std::str::from_utf8(value).ok())
        .unwrap_or_default()
}

/// Omits pseudo-headers and invalid headers.
pub fn to_header_map(headers: &HttpHeaders) -> HeaderMap {
    iter_envoy_headers(headers)
        .filter_map(|(key, value)| Some((HeaderName::try_from(key).ok()?, value.try_into().ok()?)))
        .collect()
}

fn build_header_option((name, value): HeaderPair) -> HeaderValueOption {
    let mut header = HeaderValue::default();
    header.key = name.into();
    header.raw_value = value.into();
    let mut option = HeaderValueOption::default();
    option.header = Some(header);
    option.set_append_action(HeaderAppendAction::OverwriteIfExistsOrAdd);
    option
}

pub fn build_header_mutation<'a>(
    set_headers: impl IntoIterator<Item = HeaderPair<'a>>,
    remove_headers: impl IntoIterator<Item = &'a str>,
) -> HeaderMutation {
    let mut mutation = HeaderMutation::default();
    mutation.set_headers = set_headers.into_iter().map(build_header_option).collect();
    mutation.remove_headers = remove_headers.into_iter().map(Into::into).collect();
    mutation
}

pub fn build_headers_response(mutation: HeaderMutation) -> HeadersResponse {
    let mut common = CommonResponse::default();
    common.header_mutation = Some(mutation);
    let mut response = HeadersResponse::default();
    response.response = Some(common);
    response
}

fn build_body_response(mutation: Mutation) -> BodyResponse {
    let mut body_mutation = BodyMutation::default();
    body_mutation.mutation = Some(mutation);
    let mut common = CommonResponse::default();
    common.body_mutation = Some(body_mutation);
    let mut response = BodyResponse::default();
    response.response = Some(common);
    response
}

/// Replaces a `BUFFERED` body.
pub fn build_buffered_body(body: Vec<u8>) -> BodyResponse {
    build_body_response(Mutation::Body(body))
}

/// One chunk of a `FULL_DUPLEX_STREAMED` body.
pub fn build_streamed_body(chunk: Vec<u8>, end_of_stream: bool) -> BodyResponse {
    let mut streamed = StreamedBodyResponse::default();
    streamed.body = chunk;
    streamed.end_of_stream = end_of_stream;
    build_body_response(Mutation::StreamedResponse(streamed))
}

/// Makes Envoy respond to its client without the provider.
pub fn build_immediate_response(status: StatusCode, headers: &HeaderMap, body: Vec<u8>) -> ImmediateResponse {
    let mut http_status = HttpStatus::default();
    http_status.code = status.as_u16().into();
    let mut response = ImmediateResponse::default();
    response.status = Some(http_status);
    response.headers = Some(build_header_mutation(iter_http_headers(headers), []));
    response.body = body;
    response
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn messages_have_the_expected_wire_encoding() {
        let mutation = build_header_mutation([("a", &b"b"[..])], ["c"]);
        let immediate = build_immediate_response(StatusCode::OK, &HeaderMap::new(), b"x".into());
        let cases: [(Vec<u8>, &[u8]); 5] = [
            (
                build_headers_response(mutation).encode_to_vec(),
                b"\x0a\x11\x12\x0f\x0a\x0a\x0a\x06\x0a\x01a\x1a\x01b\x18\x02\x12\x01c",
            ),
            (build_buffered_body(b"x".into()).encode_to_vec(), b"\x0a\x05\x1a\x03\x0a\x01x"),
            (build_buffered_body(Vec::new()).encode_to_vec(), b"\x0a\x04\x1a\x02\x0a\x00"),
            (build_streamed_body(b"x".into(), true).encode_to_vec(), b"\x0a\x09\x1a\x07\x1a\x05\x0a\x01x\x10\x01"),
            (immediate.encode_to_vec(), b"\x0a\x03\x08\xc8\x01\x12\x00\x1a\x01x"),
        ];
        for (encoded, expected) in cases {
            assert_eq!(encoded, expected);
        }
    }

    #[test]
    fn a_header_is_read_from_raw_value_or_else_value() {
        let mut headers = HttpHeaders::default();
        for (key, value, raw_value) in [(":path", "", "/v1"), ("a", "text", ""), ("b", "text", "raw")] {
            let mut header = HeaderValue::default();
            header.key = key.into();
            header.value = value.into();
            header.raw_value = raw_value.into();
            headers.headers.get_or_insert_default().headers.push(header);
        }
        assert_eq!(get_pseudo_header(&headers, ":path"), "/v1");
        assert_eq!(get_pseudo_header(&headers, ":method"), "");
        let map = to_header_map(&headers);
        assert_eq!(iter_http_headers(&map).collect::<Vec<_>>(), [("a", &b"text"[..]), ("b", &b"raw"[..])]);
    }
}
