//! Chooses between a buffered and a streaming response.

use axum::http::HeaderMap;
use axum::response::Response;

use super::buffered::{self, BufferedResponse};
use super::streaming::{self, StreamState};
use crate::pipeline::decision::ResponseDecision;
use crate::pipeline::guarded_request::GuardedRequest;
use crate::pipeline::upstream_call::{UpstreamOutcome, call_model};
use crate::server::{ApiError, build_response};

pub async fn respond_without_model(
    request: Box<GuardedRequest>,
    decision: ResponseDecision,
) -> Result<Response, ApiError> {
    if request.context.target.is_streaming {
        return streaming::send_response(request, HeaderMap::new(), StreamState::Ending(decision)).await;
    }
    let body = request.context.new_empty_response();
    buffered::send_response(request, HeaderMap::new(), BufferedResponse { body, decision }).await
}

/// Calls the model again if its calls reach a limit.
pub async fn respond_from_upstream(
    mut request: Box<GuardedRequest>,
    mut outcome: Result<UpstreamOutcome, ApiError>,
) -> Result<Response, ApiError> {
    loop {
        let mut response = match outcome.map_err(|error| request.context.record_failure(error))? {
            UpstreamOutcome::Response(response) => response,
            UpstreamOutcome::Refused(refusal) => return respond_without_model(request, refusal).await,
        };
        if !response.status.is_success() {
            request.context.reservation.refund = true;
            // An error may quote the request.
            let body = response.read_body().await?;
            let body = String::from_utf8_lossy(&body).replace(&request.context.server().canary, "");
            return Ok(build_response(response.status, response.headers, body));
        }
        if request.context.target.is_streaming {
            let state = StreamState::Reading(request.context.adapter.framing().decode_frames(response.body));
            return streaming::send_response(request, response.headers, state).await;
        }
        let guarded = buffered::guard_response(&mut request, &mut response).await;
        if let Some(guarded) = guarded.map_err(|error| request.context.record_failure(error))? {
            return buffered::send_response(request, response.headers, guarded).await;
        }
        drop(response);
        outcome = call_model(&mut request).await;
    }
}
