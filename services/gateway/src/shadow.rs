//! Shadow mode, in which a guard's decision is audited and not enforced. No other module reads the setting.

use backstop_config::{Guard, Policy};
use backstop_model::Limit;
use backstop_proto::{AuthorizationResult, Caller, Decision, Event, ScanResponse};

use crate::service::{AUDIT_LAYER, Gateway, build_authorization_event};
use crate::session::Session;

/// Whether the gateway's holds and refusals take effect. The kill switch always does.
pub fn is_enforced(policy: &Policy) -> bool {
    !policy.is_shadowed(Guard::Gateway)
}

impl Gateway {
    /// In shadow mode, audits a hold or a refusal, and allows the calls.
    pub fn apply_shadow_mode(&self, session: &Session, authorization: AuthorizationResult) -> AuthorizationResult {
        if is_enforced(&session.policy) || authorization.decision() == Decision::Allow {
            return authorization;
        }
        let event = build_authorization_event(&session.caller, &authorization);
        self.bus.record_audit_event(Event { shadow: true, ..event });
        AuthorizationResult::allow()
    }

    /// Audits `limit`, and returns it unless limits are in shadow mode.
    pub fn enforce_limit(&self, session: &Session, limit: Limit) -> Option<Limit> {
        let is_shadowed = session.policy.is_shadowed(Guard::Limits);
        self.bus.record_audit_event(Event {
            rule: limit.to_string(),
            shadow: is_shadowed,
            ..Event::new(&session.caller, AUDIT_LAYER, "limit")
        });
        (!is_shadowed).then_some(limit)
    }

    pub fn record_scan_events(&self, caller: &Caller, policy: &Policy, scan: &ScanResponse) {
        for event in scan.build_audit_events(caller, policy.is_shadowed(Guard::Scanner)) {
            self.bus.record_audit_event(event);
        }
    }
}
