//! The routes that replace a provider's.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::response::Response;
use axum::routing::{get, post};
use backstop_providers::json::get_str;
use backstop_providers::{ADAPTERS, ProviderAdapter, detect_client_adapter};
use serde_json::Value;

use super::context::Upstream;
use super::request::{IncomingRequest, RequestOutcome, guard_request};
use super::response::{respond_from_upstream, respond_without_model};
use super::state::Pipeline;
use super::upstream_call::call_model;
use crate::server::{ApiError, UpstreamRequest, copy_forwarded_headers, parse_json_object};

/// These generate no text, so they are forwarded unguarded, as model lists are.
const PASSTHROUGH_PATHS: [&str; 3] = ["/embeddings", "/messages/count_tokens", "/responses/input_tokens"];

pub fn build_router(pipeline: Arc<Pipeline>) -> Router {
    let mut router =
        Router::new().route("/v1/models", get(handle_passthrough)).route("/v1/models/{model}", get(handle_passthrough));
    for path in PASSTHROUGH_PATHS {
        router = router.route(&format!("/v1{path}"), post(handle_passthrough));
    }
    for adapter in ADAPTERS {
        let handler = move |State(pipeline), request| async move {
            proxy_request(pipeline, adapter, request).await.unwrap_or_else(|error| error.into_response_for(adapter))
        };
        router = router.route(&format!("/v1/{}", adapter.route()), post(handler));
    }
    router.with_state(pipeline)
}

/// For an external proxy's routes, so `path` may have any prefix.
pub fn is_passthrough_route(method: &str, path: &str) -> bool {
    match method {
        "GET" => {
            !path.contains("..") && !path.contains('%') && path.rsplit('/').take(2).any(|segment| segment == "models")
        }
        "POST" => PASSTHROUGH_PATHS.iter().any(|suffix| path.ends_with(suffix)),
        _ => false,
    }
}

async fn proxy_request(
    pipeline: Arc<Pipeline>,
    adapter: &'static dyn ProviderAdapter,
    request: Request,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let identity = pipeline.server.authenticator.authenticate_request(&head.headers, "proxy").await?;
    let body = pipeline.server.read_body(body).await?;
    let upstream = Upstream::Direct(copy_forwarded_headers(&head.headers));
    let incoming = IncomingRequest { identity, adapter, path: head.uri.path(), body: &body, upstream };
    match guard_request(pipeline, incoming).await? {
        RequestOutcome::Answered(request, decision) => respond_without_model(request, decision).await,
        RequestOutcome::Forward(mut request) => {
            let outcome = call_model(&mut request).await;
            respond_from_upstream(request, outcome).await
        }
    }
}

async fn handle_passthrough(State(pipeline): State<Arc<Pipeline>>, request: Request) -> Response {
    let adapter = detect_client_adapter(request.headers());
    forward_unguarded(&pipeline, request).await.unwrap_or_else(|error| error.into_response_for(adapter))
}

async fn forward_unguarded(pipeline: &Pipeline, request: Request) -> Result<Response, ApiError> {
    let server = &pipeline.server;
    let (head, body) = request.into_parts();
    let identity = server.authenticator.authenticate_request(&head.headers, "proxy").await?;
    let policy = server.policies.get_policy(&identity.caller);
    let body = server.read_body(body).await?;
    let path = head.uri.path().trim_start_matches("/v1/");
    let json = if head.method == Method::POST { parse_json_object(&body)? } else { Value::Null };
    let model_in_path = path.strip_prefix("models/");
    if model_in_path.is_some_and(contains_path_traversal) {
        return Err(ApiError::invalid("that is not the name of a model"));
    }
    let reservation = server.rate_limiter.reserve_passthrough_quota(&identity.caller, path, &body).await?;
    let upstream_request = UpstreamRequest {
        method: head.method.clone(),
        path,
        query: head.uri.query(),
        model: model_in_path.unwrap_or(get_str(&json, "model")),
        headers: &copy_forwarded_headers(&head.headers),
        body,
    };
    let response = server.upstream.send_request(&policy, upstream_request).await;
    reservation.finalize_passthrough(response.as_ref().is_ok_and(|response| response.status.is_success()));
    Ok(response?.into_response())
}

fn contains_path_traversal(model: &str) -> bool {
    model.contains('\\') || model.replace("%2e", ".").replace("%2E", ".").contains("..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_routes_that_generate_no_text_are_passed_through() {
        for (method, path, expected) in [
            ("GET", "/openai/v1/models", true),
            ("GET", "/v1/models/small", true),
            ("GET", "/v1/models/..", false),
            ("GET", "/v1/responses/1", false),
            ("POST", "/openai/v1/embeddings", true),
            ("POST", "/v1/completions", false),
            ("DELETE", "/v1/models/small", false),
        ] {
            assert_eq!(is_passthrough_route(method, path), expected, "{method} {path}");
        }
    }

    #[test]
    fn path_traversal_is_detected_in_any_encoding() {
        for (model, expected) in [("small-1.5", false), ("..", true), ("%2e%2E", true), ("a\\b", true)] {
            assert_eq!(contains_path_traversal(model), expected, "{model}");
        }
    }
}
