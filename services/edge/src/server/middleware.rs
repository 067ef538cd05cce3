//! What applies to every request, whatever its route: load shedding, tracing, the latency metric and the fallbacks.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use backstop_providers::detect_client_adapter;
use backstop_telemetry::{TRACEPARENT, with_parent_span};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;

/// These statuses may be sent before the body is read, in which case the connection cannot be reused.
const EARLY_STATUSES: [u16; 6] = [401, 403, 404, 405, 413, 503];

/// `router` must already have all its routes.
pub fn add_middleware(router: Router, max_open_requests: NonZeroUsize) -> Router {
    let permits = Arc::new(Semaphore::new(max_open_requests.get().min(Semaphore::MAX_PERMITS)));
    router
        .fallback(reject_unknown_route)
        .method_not_allowed_fallback(reject_method)
        .layer(middleware::from_fn_with_state(permits, handle_request))
        // Builds the fallbacks' services now, instead of for each request.
        .with_state(())
}

async fn reject_unknown_route(headers: HeaderMap) -> Response {
    ApiError::unknown_route().into_response_for(detect_client_adapter(&headers))
}

async fn reject_method(headers: HeaderMap) -> Response {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route does not take that method")
        .into_response_for(detect_client_adapter(&headers))
}

async fn handle_request(State(permits): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let is_http1_with_body = request.version() <= Version::HTTP_11 && !request.body().is_end_stream();
    let mut response = match permits.try_acquire_owned() {
        Ok(permit) => trace_request(request, next).await.map(|body| hold_permit_while_streaming(body, permit)),
        Err(_) => shed_request(request.headers()),
    };
    if is_http1_with_body && EARLY_STATUSES.contains(&response.status().as_u16()) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A streamed response counts as open until its last byte.
fn hold_permit_while_streaming(body: Body, permit: OwnedSemaphorePermit) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::new(body.map_frame(move |frame| {
        let _captured_permit = &permit;
        frame
    }))
}

fn shed_request(headers: &HeaderMap) -> Response {
    metrics::counter!("backstop_shed_total").increment(1);
    let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", "Backstop is overloaded");
    ApiError { retry_after: Some(1), ..error }.into_response_for(detect_client_adapter(headers))
}

/// Starts the request's trace, or joins the caller's.
async fn trace_request(request: Request, next: Next) -> Response {
    let start_time = Instant::now();
    let matched_path = request.extensions().get::<MatchedPath>().cloned();
    let route = matched_path.as_ref().map_or("unknown", MatchedPath::as_str);
    let span = tracing::info_span!(
        "request",
        otel.name = route,
        otel.kind = "server",
        http.route = route,
        http.request.method = request.method().as_str(),
        http.response.status_code = tracing::field::Empty
    );
    let traceparent_header = request.headers().get(TRACEPARENT).cloned();
    let traceparent = traceparent_header.as_ref().and_then(|value| value.to_str().ok());
    let response = with_parent_span(span.clone(), traceparent, next.run(request)).await;
    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    metrics::histogram!("backstop_request_seconds", "route" => route.to_owned(), "status" => status.as_str().to_owned())
        .record(start_time.elapsed());
    response
}
