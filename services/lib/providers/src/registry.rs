//! The list of adapters, and the selection of one for an HTTP request.

use http::HeaderMap;

use crate::adapter::ProviderAdapter;
use crate::anthropic::{Anthropic, VERSION_HEADER};
use crate::openai_chat::OpenAiChat;
use crate::openai_responses::OpenAiResponses;

pub const ADAPTERS: [&dyn ProviderAdapter; 3] = [&OpenAiChat, &Anthropic, &OpenAiResponses];

/// Returns the adapter for a URL path that has any prefix and no query.
pub fn find_adapter(path: &str) -> Option<&'static dyn ProviderAdapter> {
    ADAPTERS.into_iter().find(|adapter| adapter.matches_path(path))
}

/// Returns the adapter whose error bodies the client parses, for a route that belongs to no format.
pub fn detect_client_adapter(headers: &HeaderMap) -> &'static dyn ProviderAdapter {
    if headers.contains_key(VERSION_HEADER) { &Anthropic } else { &OpenAiChat }
}

/// Returns an adapter of the provider that serves `path`, which is relative to the base URL and may be in no format.
pub fn detect_upstream_adapter(path: &str, headers: &HeaderMap) -> &'static dyn ProviderAdapter {
    if path.starts_with(Anthropic.route()) { &Anthropic } else { detect_client_adapter(headers) }
}

/// Whether providers receive the client's header `name`, which is in lowercase.
pub fn is_forwarded_header(name: &str) -> bool {
    ADAPTERS.iter().any(|adapter| adapter.forwarded_headers().contains(&name))
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;
    use crate::adapter::AuthScheme;

    #[test]
    fn path_matches_only_whole_trailing_segments() {
        let cases = [
            ("/v1/chat/completions", Some("chat/completions")),
            ("/team/anthropic/v1/messages", Some("messages")),
            ("/responses", Some("responses")),
            ("/v1/my_messages", None),
            ("/v1/messages/count_tokens", None),
        ];
        for (path, expected) in cases {
            assert_eq!(find_adapter(path).map(|adapter| adapter.route()), expected, "{path}");
        }
    }

    #[test]
    fn auth_scheme_follows_the_path_or_the_version_header() {
        let api_key = AuthScheme::Header("x-api-key");
        let mut headers = HeaderMap::new();
        assert_eq!(detect_upstream_adapter("models", &headers).auth_scheme(), AuthScheme::Bearer);
        assert_eq!(detect_upstream_adapter("messages/count_tokens", &headers).auth_scheme(), api_key);
        headers.insert(VERSION_HEADER, HeaderValue::from_static("2023-06-01"));
        assert_eq!(detect_upstream_adapter("models", &headers).auth_scheme(), api_key);
    }

    #[test]
    fn credentials_are_not_forwarded() {
        assert!(["anthropic-version", "anthropic-beta", "openai-beta"].into_iter().all(is_forwarded_header));
        assert!(!["authorization", "x-api-key", "cookie"].into_iter().any(is_forwarded_header));
    }
}
