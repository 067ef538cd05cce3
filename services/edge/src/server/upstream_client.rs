//! Sends requests to the model's provider. Only the edge holds the provider's key.

use std::time::Instant;

use axum::http::{HeaderMap, Method, StatusCode, header};
use backstop_config::{Config, EnvVarName, Glob, Policy};
use backstop_providers::{AuthScheme, detect_upstream_adapter};
use backstop_telemetry::{TRACEPARENT, get_traceparent};
use bytes::Bytes;
use reqwest::RequestBuilder;
use tracing::{Instrument, Span};
use url::Url;

use super::error::ApiError;
use super::settings::Settings;
use super::upstream_response::{UPSTREAM_IDLE_TIMEOUT, UpstreamResponse};

/// A shorter key could match ordinary text in an error body.
const MIN_REDACTED_KEY_BYTES: usize = 12;
const MAX_TRACED_MODEL_BYTES: usize = 64;

pub struct UpstreamRequest<'a> {
    pub method: Method,
    /// Relative to the provider's base URL.
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub model: &'a str,
    pub headers: &'a HeaderMap,
    pub body: Bytes,
}

/// The provider that serves one model.
struct Endpoint<'a> {
    base_url: &'a Url,
    key: Option<String>,
    /// Overrides the adapter's authentication scheme.
    key_header: Option<&'a str>,
}

impl Endpoint<'_> {
    fn add_credential(&self, request: RequestBuilder, scheme: AuthScheme) -> RequestBuilder {
        let Some(key) = &self.key else { return request };
        let default_header = match scheme {
            AuthScheme::Bearer => "authorization",
            AuthScheme::Header(name) => name,
        };
        let name = self.key_header.unwrap_or(default_header);
        if name.eq_ignore_ascii_case("authorization") { request.bearer_auth(key) } else { request.header(name, key) }
    }
}

pub struct UpstreamClient {
    http: reqwest::Client,
    default_url: Option<Url>,
    default_key: Option<String>,
}

impl UpstreamClient {
    /// Fails if the `key_env` variable of any upstream is not set.
    pub(super) fn new(http: &reqwest::Client, config: &Config, settings: &Settings) -> anyhow::Result<Self> {
        let upstreams = config.policies().flat_map(|policy| &policy.upstreams);
        for variable in upstreams.filter_map(|upstream| upstream.key_env.as_ref()) {
            variable.read()?;
        }
        Ok(Self {
            http: http.clone(),
            default_url: settings.upstream.clone(),
            default_key: settings.upstream_key.clone(),
        })
    }

    pub async fn send_request(
        &self,
        policy: &Policy,
        request: UpstreamRequest<'_>,
    ) -> Result<UpstreamResponse, ApiError> {
        let endpoint = self.resolve_endpoint(policy, request.model)?;
        let adapter = detect_upstream_adapter(request.path, request.headers);
        let url = build_url(endpoint.base_url, request.path, request.query);
        let mut builder =
            self.http.request(request.method, url).header(header::CONTENT_TYPE, "application/json").body(request.body);
        for (name, value) in request.headers {
            builder = builder.header(name, value);
        }
        let builder = endpoint.add_credential(builder, adapter.auth_scheme());
        let span = create_span(request.model, adapter.provider_name(), endpoint.base_url);
        let mut received = send_with_telemetry(builder, span).await?;

        let headers = std::mem::take(received.headers_mut());
        let mut response =
            UpstreamResponse::new(received.status(), &headers, received.bytes_stream()).reject_redirect()?;
        // An error body may quote the key, with which the agent could bypass the edge.
        if let Some(key) = &endpoint.key
            && key.len() >= MIN_REDACTED_KEY_BYTES
            && !response.status.is_success()
        {
            let redacted_body = String::from_utf8_lossy(&response.read_body().await?).replace(key, "");
            return Ok(response.with_body(redacted_body));
        }
        Ok(response)
    }

    fn resolve_endpoint<'a>(&'a self, policy: &'a Policy, model: &str) -> Result<Endpoint<'a>, ApiError> {
        if let Some(upstream) = policy.upstreams.iter().find(|upstream| Glob::matches_any(&upstream.models, model)) {
            let key = upstream.key_env.as_ref().map(EnvVarName::read).transpose().map_err(ApiError::provider)?;
            return Ok(Endpoint { base_url: &upstream.url, key, key_header: upstream.key_header.as_deref() });
        }
        let Some(base_url) = &self.default_url else {
            let message = "no provider serves this model: start Backstop with --upstream, or add [[upstreams]]";
            return Err(ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message));
        };
        Ok(Endpoint { base_url, key: self.default_key.clone(), key_header: None })
    }
}

fn build_url(base_url: &Url, path: &str, query: Option<&str>) -> Url {
    let mut url = backstop_text::urls::append_path(base_url, path);
    match (base_url.query(), query) {
        (Some(base_query), Some(query)) => url.set_query(Some(&format!("{base_query}&{query}"))),
        (None, Some(query)) => url.set_query(Some(query)),
        (_, None) => {}
    }
    url
}

fn create_span(model: &str, provider_name: &str, base_url: &Url) -> Span {
    let model = backstop_text::get_prefix(model, MAX_TRACED_MODEL_BYTES);
    tracing::info_span!(
        "provider",
        otel.name = format!("chat {model}"),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.request.model = model,
        gen_ai.provider.name = provider_name,
        server.address = base_url.host_str(),
        "error.type" = tracing::field::Empty,
        otel.status_code = tracing::field::Empty
    )
}

/// The span and the latency metric end when the response's headers arrive.
async fn send_with_telemetry(mut builder: RequestBuilder, span: Span) -> Result<reqwest::Response, ApiError> {
    let start_time = Instant::now();
    if let Some(traceparent) = span.in_scope(get_traceparent) {
        builder = builder.header(TRACEPARENT, traceparent);
    }
    let record_error = |error_type: &str| {
        span.record("error.type", error_type).record("otel.status_code", "ERROR");
    };
    let Ok(result) = tokio::time::timeout(UPSTREAM_IDLE_TIMEOUT, builder.send()).instrument(span.clone()).await else {
        record_error("timeout");
        return Err(ApiError::provider_timeout());
    };
    let status = result.as_ref().ok().map(reqwest::Response::status);
    match status {
        Some(status) if status.is_success() => {}
        Some(status) => record_error(status.as_str()),
        None => record_error("connect"),
    }
    let is_healthy = status.is_some_and(|status| !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS);
    let outcome = if is_healthy { "ok" } else { "error" };
    metrics::histogram!("backstop_provider_seconds", "outcome" => outcome).record(start_time.elapsed());
    result.map_err(|error| {
        let error = format!("{:#}", anyhow::Error::from(error.without_url()));
        tracing::warn!(error, "the provider cannot be reached");
        ApiError::provider("the provider cannot be reached")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_query_follows_the_base_query() {
        for (base_url, query, expected) in [
            ("https://example.com/v1", None, "https://example.com/v1/models"),
            ("https://example.com/v1", Some("b=2"), "https://example.com/v1/models?b=2"),
            ("https://example.com/v1?a=1", None, "https://example.com/v1/models?a=1"),
            ("https://example.com/v1?a=1", Some("b=2"), "https://example.com/v1/models?a=1&b=2"),
        ] {
            assert_eq!(build_url(&base_url.parse().unwrap(), "models", query).as_str(), expected);
        }
    }
}
