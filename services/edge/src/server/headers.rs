//! Reads and filters HTTP headers.

use std::net::{IpAddr, SocketAddr};

use axum::http::{HeaderMap, HeaderValue};
use backstop_providers::is_forwarded_header;

pub const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_RESPONSE_PREFIXES: [&str; 7] = [
    "x-ratelimit-",
    "anthropic-ratelimit-",
    "retry-after",
    "x-request-id",
    "request-id",
    "x-should-retry",
    "content-type",
];

/// Returns the trimmed value, or `""` if the header is missing or is not UTF-8.
pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| std::str::from_utf8(value.as_bytes()).ok()).unwrap_or_default().trim()
}

/// Returns the first non-empty credential among a bearer token, `X-Api-Key` and `Api-Key`.
pub fn find_credential(headers: &HeaderMap) -> Option<&str> {
    let bearer_token = get_header(headers, "authorization")
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let api_keys = ["x-api-key", "api-key"].map(|name| get_header(headers, name));
    bearer_token.into_iter().chain(api_keys).find(|credential| !credential.is_empty())
}

/// Returns the last `X-Forwarded-For` hop that is not a trusted proxy. Earlier hops may be forged.
pub fn find_client_address(headers: &HeaderMap, is_trusted_proxy: impl Fn(&IpAddr) -> bool) -> Option<String> {
    let address = headers
        .get_all(FORWARDED_FOR)
        .iter()
        .rev()
        .flat_map(|hops| hops.to_str().unwrap_or_default().rsplit(','))
        .map_while(|hop| parse_hop(hop.trim()))
        .find(|address| !is_trusted_proxy(address))?;
    Some(match address {
        IpAddr::V4(address) => address.to_string(),
        // One subscriber has an entire /64.
        IpAddr::V6(address) => format!("{:x}", address.to_bits() >> 64),
    })
}

fn parse_hop(hop: &str) -> Option<IpAddr> {
    let address = hop.parse::<IpAddr>().or_else(|_| hop.parse::<SocketAddr>().map(|socket| socket.ip()));
    Some(address.ok()?.to_canonical())
}

/// Returns the request headers that the provider receives.
/// The values are deep copies, or an open stream would retain the request's entire buffer.
pub fn copy_forwarded_headers(headers: &HeaderMap) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| is_forwarded_header(name.as_str()))
        .filter_map(|(name, value)| Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?)))
        .collect()
}

/// Returns the provider's response headers that the client receives.
pub fn filter_response_headers(headers: &HeaderMap) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| FORWARDED_RESPONSE_PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix)))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    fn build_headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    fn find_address(hops: &str) -> Option<String> {
        find_client_address(&build_headers(&[(FORWARDED_FOR, hops)]), IpAddr::is_loopback)
    }

    #[test]
    fn a_bearer_token_takes_precedence_over_an_api_key() {
        for (authorization, expected) in [("Bearer a", "a"), ("bearer  a", "a"), ("Basic a", "b"), ("Bearer ", "b")] {
            let headers = build_headers(&[("authorization", authorization), ("api-key", "b")]);
            assert_eq!(find_credential(&headers), Some(expected), "{authorization}");
        }
    }

    #[test]
    fn the_client_is_the_last_untrusted_hop() {
        for (hops, expected) in [
            ("192.0.2.1, 192.0.2.2, 127.0.0.1", Some("192.0.2.2")),
            ("192.0.2.1:443", Some("192.0.2.1")),
            ("::ffff:192.0.2.1", Some("192.0.2.1")),
            ("2001:db8:0:1::7", Some("20010db800000001")),
            ("192.0.2.1, unknown", None),
            ("127.0.0.1", None),
        ] {
            assert_eq!(find_address(hops).as_deref(), expected, "{hops}");
        }
    }

    #[test]
    fn earlier_hops_never_change_the_client_address() {
        let mut rng = fastrand::Rng::with_seed(1);
        let fragments = ["198.51.100.7", "127.0.0.1", "::1", ",", " ", "unknown"];
        for _ in 0..200 {
            let prefix: String = (0..rng.usize(..6)).map(|_| rng.choice(fragments).unwrap()).collect();
            assert_eq!(find_address(&format!("{prefix},192.0.2.1")).as_deref(), Some("192.0.2.1"), "{prefix}");
        }
    }

    #[test]
    fn credentials_are_forwarded_in_neither_direction() {
        let headers = build_headers(&[("authorization", "a"), ("openai-beta", "b"), ("retry-after-ms", "1")]);
        assert_eq!(copy_forwarded_headers(&headers), build_headers(&[("openai-beta", "b")]));
        assert_eq!(filter_response_headers(&headers), build_headers(&[("retry-after-ms", "1")]));
    }
}
