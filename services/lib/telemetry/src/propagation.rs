//! Propagates the trace context across services, tasks and requests.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub const TRACEPARENT: &str = "traceparent";

fn parse_traceparent(traceparent: &str) -> Context {
    let headers = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn generate_span_context() -> SpanContext {
    let trace_id = fastrand::u128(1..).into();
    let span_id = fastrand::u64(1..).into();
    SpanContext::new(trace_id, span_id, TraceFlags::default(), true, TraceState::NONE)
}

/// Links the current span to an earlier trace.
pub fn link_to_trace(traceparent: &str) {
    Span::current().add_link(parse_traceparent(traceparent).span().span_context().clone());
}

/// Runs `future` in `span`, as part of the trace that `traceparent` identifies, or else of a new trace.
pub fn with_parent_span<F: Future>(
    span: Span,
    traceparent: Option<&str>,
    future: F,
) -> impl Future<Output = F::Output> + use<F> {
    let mut parent = traceparent.map_or_else(Context::new, parse_traceparent);
    if !span.is_disabled() {
        let _ = span.set_parent(parent.clone());
    } else if !parent.span().span_context().is_valid() {
        // No span is exported, but audit events and the provider still share one trace id.
        parent = parent.with_remote_span_context(generate_span_context());
    }
    future.instrument(span).with_context(parent)
}

/// A captured trace context, to be restored in another task or in a response's body.
#[derive(Clone)]
pub struct TraceContext {
    span: Span,
    context: Context,
}

impl TraceContext {
    pub fn current() -> Self {
        Self { span: Span::current(), context: Context::current() }
    }

    pub fn instrument<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        future.instrument(self.span).with_context(self.context)
    }
}

/// Returns `None` outside a trace.
pub(crate) fn format_current_span(format: impl FnOnce(&SpanContext) -> String) -> Option<String> {
    Context::map_current(|context| {
        let span = context.span();
        let span_context = span.span_context();
        span_context.is_valid().then(|| format(span_context))
    })
}

pub fn get_traceparent() -> Option<String> {
    format_current_span(|span| format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags()))
}

pub fn get_trace_id() -> String {
    format_current_span(|span| span.trace_id().to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{self, Poll, Waker};

    use super::*;

    const HEADER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn poll_once<F: Future>(future: F) -> F::Output {
        let future = pin!(future);
        match future.poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => panic!("the future is pending"),
        }
    }

    #[test]
    fn a_captured_context_restores_the_traceparent() {
        let context = poll_once(with_parent_span(Span::none(), Some(HEADER), async { TraceContext::current() }));
        assert_eq!(get_traceparent(), None);
        assert_eq!(poll_once(context.instrument(async { get_traceparent() })).as_deref(), Some(HEADER));
    }

    #[test]
    fn a_missing_or_invalid_traceparent_starts_a_new_trace() {
        for header in [None, Some(""), Some("invalid")] {
            assert_eq!(
                poll_once(with_parent_span(Span::none(), header, async { get_trace_id() })).len(),
                32,
                "{header:?}"
            );
        }
    }
}
