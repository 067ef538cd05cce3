//! The state and helpers that the handlers share.

use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_model::DecidedBy;
use backstop_proto::{AuthorizationResult, Caller, Decision, Event, RpcError};
use backstop_store::{Counters, Store};

use crate::record_cache::RecordCache;

/// The `layer` of this service's audit events.
pub const AUDIT_LAYER: &str = "gateway";

pub struct Gateway {
    pub bus: Bus,
    pub policies: Policies,
    pub store: Store,
    pub counters: Counters,
    pub record_cache: RecordCache,
    /// Wakes the plan executor before its next poll.
    pub executor_wakeup: tokio::sync::Notify,
    pub http: reqwest::Client,
}

pub fn build_authorization_event(caller: &Caller, authorization: &AuthorizationResult) -> Event {
    Event {
        class: authorization.notices().next().unwrap_or_default().label().into(),
        rule: authorization.reason.clone(),
        plan: authorization.plan.clone(),
        ..Event::new(caller, AUDIT_LAYER, authorization.decision().label())
    }
}

impl Gateway {
    /// A replica that is disconnected from the bus releases nothing, since it could not be stopped.
    pub fn require_bus(&self) -> Result<(), RpcError> {
        if self.bus.is_connected() { Ok(()) } else { Err(RpcError::unavailable("the gateway has lost the bus")) }
    }

    pub fn record_event(&self, caller: &Caller, kind: &str, plan_id: &str, decided_by: DecidedBy) {
        self.bus.record_audit_event(Event {
            plan: plan_id.into(),
            decided_by: decided_by.label().into(),
            ..Event::new(caller, AUDIT_LAYER, kind)
        });
    }

    /// Audits and counts a decision that is enforced.
    pub fn record_authorization(&self, caller: &Caller, authorization: &AuthorizationResult) {
        if authorization.decision() == Decision::Hold {
            metrics::counter!("backstop_holds_total", "reason" => authorization.hold_reason.clone()).increment(1);
        }
        self.bus.record_audit_event(build_authorization_event(caller, authorization));
    }
}
