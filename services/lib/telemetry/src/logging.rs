//! The `tracing` subscriber: JSON logs, and spans if they are exported.

use std::io::{self, Write};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::propagation::format_current_span;

pub fn install_subscriber(tracer_provider: Option<&SdkTracerProvider>) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt::layer().json().flatten_event(true).with_writer(|| TraceIdWriter);
    let mut layers = vec![logs.with_filter(filter_fn(|metadata| metadata.is_event() && is_enabled(metadata))).boxed()];
    if let Some(provider) = tracer_provider {
        let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("backstop")).with_location(false);
        layers.push(spans.with_filter(filter_fn(is_enabled)).boxed());
    }
    tracing_subscriber::registry().with(layers).try_init()?;
    Ok(())
}

/// Dependencies may log their input, so only their warnings and errors are enabled.
fn is_enabled(metadata: &Metadata) -> bool {
    let max_level = if metadata.target().starts_with("backstop") { Level::INFO } else { Level::WARN };
    *metadata.level() <= max_level
}

/// Writes a line of JSON to standard error, with the current `trace_id` as its first field.
struct TraceIdWriter;

impl Write for TraceIdWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(fields) = line.strip_prefix(b"{")
            && let Some(prefix) = format_current_span(|span| format!(r#"{{"trace_id":"{}","#, span.trace_id()))
        {
            io::stderr().write_all(&[prefix.as_bytes(), fields].concat())?;
        } else {
            io::stderr().write_all(line)?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
