//! The RPC handler, which also records audit events.

use std::sync::Arc;

use backstop_bus::{Bus, RpcResult, run_cpu_bound};
use backstop_config::{Guard, Policies};
use backstop_proto::{Event, SanitizeRequest, SanitizeResponse, TextKind};

use crate::canary::Canary;
use crate::sanitizer::Sanitizer;

struct Service {
    bus: Bus,
    policies: Policies,
    canary: Canary,
}

pub async fn start(bus: &Bus, policies: &Policies, canary: &str) -> anyhow::Result<()> {
    let service = Arc::new(Service { bus: bus.clone(), policies: policies.clone(), canary: Canary::new(canary) });
    bus.serve(&service, Service::handle_request).await
}

impl Service {
    async fn handle_request(self: Arc<Self>, request: SanitizeRequest) -> RpcResult<SanitizeRequest> {
        run_cpu_bound(request.text.len(), move || self.sanitize_request(request)).await
    }

    fn sanitize_request(&self, request: SanitizeRequest) -> SanitizeResponse {
        let form = request.form();
        let caller = request.caller.unwrap_or_default();
        let terms = request.terms.unwrap_or_default();
        let mut state = request.carry.unwrap_or_default();
        let was_truncated = state.cut;
        let policy = self.policies.get_policy(&caller);
        let sanitizer = Sanitizer { policy: &policy, terms: &terms, canary: &self.canary };
        let text = match form {
            TextKind::Unspecified => sanitizer.sanitize_chunk(&mut state, &request.text, request.last),
            TextKind::Json => sanitizer.sanitize_json(&mut state, &request.text),
            TextKind::Arguments => sanitizer.sanitize_arguments(&mut state, &request.text),
        };
        state.bytes_read += request.text.len() as u64;
        state.bytes_written += text.len() as u64;

        let record_event = |kind| {
            let event = Event::new(&caller, "sanitizer", kind);
            self.bus.record_audit_event(Event { shadow: policy.is_shadowed(Guard::Sanitizer), ..event })
        };
        if state.cut && !was_truncated {
            record_event("leak");
        } else if request.last && !state.cut && form != TextKind::Arguments && state.bytes_read != state.bytes_written {
            record_event("rewrite");
        }
        SanitizeResponse { text, cut: state.cut, carry: Some(state) }
    }
}
