//! Guards a request that an external proxy sends to the provider, and then the response that it receives.

use std::sync::Arc;

use axum::response::Response;
use backstop_providers::ProviderAdapter;
use bytes::Bytes;

use super::classification::TEXT_TIMEOUT;
use super::context::{Phase, Upstream};
use super::guarded_request::GuardedRequest;
use super::request::{IncomingRequest, RequestOutcome, guard_request};
use super::response::{respond_from_upstream, respond_without_model};
use super::state::Pipeline;
use super::upstream_call::{prepare_external_body, resolve_outcome};
use crate::server::{ApiError, Identity, UpstreamResponse};

pub enum RelayOutcome {
    /// Backstop responded without the model.
    Answered(Response),
    /// Send `body` to the provider, and pass its response to `pending`.
    Forward { body: Bytes, pending: PendingResponse },
}

/// A guarded request that waits for the provider's response.
pub struct PendingResponse(Box<GuardedRequest>);

impl PendingResponse {
    pub async fn guard_response(self, response: UpstreamResponse) -> Response {
        self.complete(Ok(response)).await
    }

    /// Fails the request, which refunds its reservation.
    pub async fn abort(self) {
        self.complete(Err(ApiError::provider_timeout())).await;
    }

    async fn complete(self, result: Result<UpstreamResponse, ApiError>) -> Response {
        let mut request = self.0;
        let adapter = request.context.adapter;
        let outcome = resolve_outcome(&mut request, result).await;
        Box::pin(respond_from_upstream(request, outcome)).await.unwrap_or_else(|error| error.into_response_for(adapter))
    }
}

pub async fn guard_relayed_request(
    pipeline: Arc<Pipeline>,
    identity: Identity,
    adapter: &'static dyn ProviderAdapter,
    body: Bytes,
    phase: Phase,
) -> RelayOutcome {
    let upstream = Upstream::External(phase);
    let incoming = IncomingRequest { identity, adapter, path: adapter.route(), body: &body, upstream };
    let outcome = Box::pin(relay_request(pipeline, incoming)).await;
    outcome.unwrap_or_else(|error| RelayOutcome::Answered(error.into_response_for(adapter)))
}

async fn relay_request(pipeline: Arc<Pipeline>, incoming: IncomingRequest<'_>) -> Result<RelayOutcome, ApiError> {
    let mut request = match guard_request(pipeline, incoming).await? {
        RequestOutcome::Forward(request) => request,
        RequestOutcome::Answered(request, decision) => {
            return respond_without_model(request, decision).await.map(RelayOutcome::Answered);
        }
    };
    // An external proxy's request cannot be cancelled, so the classification comes first.
    let refusal = request.check_classification(TEXT_TIMEOUT).await;
    if let Some(refusal) = refusal.map_err(|error| request.context.record_failure(error))? {
        return respond_without_model(request, refusal).await.map(RelayOutcome::Answered);
    }
    let body = prepare_external_body(&mut request.context, &mut request.body)?;
    Ok(RelayOutcome::Forward { body, pending: PendingResponse(request) })
}
