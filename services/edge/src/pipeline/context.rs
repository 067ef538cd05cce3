//! What every stage of one request has access to.

use std::sync::Arc;

use axum::http::HeaderMap;
use backstop_config::{Guard, Policy};
use backstop_proto::now;
use backstop_providers::{ProviderAdapter, RequestTarget, ResponseConstraints, ResponseContext};
use serde_json::Value;

use super::shadow::Enforcement;
use super::state::Pipeline;
use crate::server::{ApiError, Identity, RateLimitReservation, Server};

/// The start of the paragraph that is appended to every system prompt.
pub const RULES_PREFIX: &str = "Standing rules: ";

/// The part of a request-response cycle that an external proxy submits in one call.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Both,
    Request,
    /// The request is processed a second time, and is not counted again.
    Response,
}

/// Who sends the request to the provider.
pub enum Upstream {
    /// The edge does, with these forwarded headers.
    Direct(HeaderMap),
    /// An external proxy does.
    External(Phase),
}

impl Upstream {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Direct(_) => Phase::Both,
            Self::External(phase) => *phase,
        }
    }

    pub fn is_direct(&self) -> bool {
        matches!(self, Self::Direct(_))
    }
}

pub struct RequestContext {
    pub pipeline: Arc<Pipeline>,
    pub identity: Identity,
    pub policy: Arc<Policy>,
    pub adapter: &'static dyn ProviderAdapter,
    pub target: RequestTarget,
    pub upstream: Upstream,
    pub constraints: ResponseConstraints,
    pub reservation: RateLimitReservation,
    /// The size of the body as it was received.
    pub body_bytes: usize,
}

impl RequestContext {
    pub fn server(&self) -> &Server {
        &self.pipeline.server
    }

    pub fn get_enforcement(&self, guard: Guard) -> Enforcement {
        Enforcement::for_guard(&self.policy, guard)
    }

    /// Whether the client cannot accept a notice as text, because it requires JSON or a tool call.
    pub fn requires_structured_response(&self) -> bool {
        self.constraints.requires_json || self.constraints.requires_call
    }

    pub fn list_own_addresses(&self) -> Vec<String> {
        self.server().addresses.list_all(&self.identity.host)
    }

    pub fn to_response_context(&self) -> ResponseContext<'_> {
        ResponseContext { keyring: &self.server().keyring, rules_prefix: RULES_PREFIX }
    }

    pub fn new_empty_response(&self) -> Value {
        self.adapter.new_empty_response(&self.target.model, &uuid::Uuid::new_v4().simple().to_string(), now())
    }

    /// Refunds the reservation if `error` is a server error. Returns `error`.
    pub fn record_failure(&mut self, error: ApiError) -> ApiError {
        self.reservation.refund = error.status.is_server_error();
        error
    }
}
