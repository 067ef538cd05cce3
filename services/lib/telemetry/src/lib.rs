//! Logs, traces and metrics. None of them ever contains a user's text.

mod logging;
mod otlp;
mod prometheus;
mod propagation;

use metrics_exporter_prometheus::PrometheusHandle;
use opentelemetry_sdk::trace::SdkTracerProvider;

pub use propagation::{TRACEPARENT, TraceContext, get_trace_id, get_traceparent, link_to_trace, with_parent_span};

pub struct Telemetry {
    pub metrics: PrometheusHandle,
    tracer_provider: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Logs are written to standard error.
    pub fn start(service: &str) -> anyhow::Result<Self> {
        let tracer_provider = otlp::build_tracer_provider(service)?;
        logging::install_subscriber(tracer_provider.as_ref())?;
        let metrics = prometheus::install_recorder()?;
        Ok(Self { metrics, tracer_provider })
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.tracer_provider.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}
