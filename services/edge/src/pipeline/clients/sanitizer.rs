//! Calls the sanitizer.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use backstop_bus::Bus;
use backstop_config::{Guard, Policies};
use backstop_proto::{Call, Caller, SanitizeRequest, SanitizeResponse, TextKind};
use backstop_telemetry::TraceContext;

use crate::pipeline::shadow::Enforcement;
use crate::server::ApiError;

/// The sanitizer is stateless, so if a replica is lost another can take the request.
const RETRY_POLICY: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(1);

pub struct SanitizerClient {
    bus: Bus,
    policies: Policies,
}

impl SanitizerClient {
    pub fn new(bus: Bus, policies: Policies) -> Self {
        Self { bus, policies }
    }

    /// `build_request` is called for each attempt, so that the first one needs no clone.
    pub async fn sanitize(&self, build_request: impl Fn() -> SanitizeRequest) -> Result<SanitizeResponse, ApiError> {
        let send_request = move || {
            let request = build_request();
            let timeout = Duration::from_millis(2000 + request.text.len() as u64 / 1000);
            self.bus.call_with_timeout(timeout, request)
        };
        send_request.retry(RETRY_POLICY).await.map_err(|error| {
            metrics::counter!("backstop_degraded_total", "guard" => "sanitizer").increment(1);
            error.into()
        })
    }

    /// For shadow mode: the sanitizer records its events, and its response is discarded.
    pub fn sanitize_in_background(&self, request: SanitizeRequest) {
        let bus = self.bus.clone();
        tokio::spawn(TraceContext::current().instrument(async move { bus.call(request).await }));
    }

    /// For a call that did not come through the model proxy. Returns `false` in shadow mode.
    pub async fn contains_canary(&self, caller: &Caller, call: &Call) -> Result<bool, ApiError> {
        let build_request = || SanitizeRequest {
            caller: Some(caller.clone()),
            text: call.arguments.clone(),
            last: true,
            form: TextKind::Arguments.into(),
            ..SanitizeRequest::default()
        };
        let response = self.sanitize(build_request).await?;
        Ok(response.cut && Enforcement::for_guard(&self.policies.get_policy(caller), Guard::Sanitizer).is_enforced())
    }
}
