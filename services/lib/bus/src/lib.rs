//! Requests, broadcasts and audit events, in process or over NATS. No service depends on the transport.

mod cpu_bound;
mod http;
mod in_process;
mod jetstream;
mod nats;
mod outbox;
mod rpc;
mod shutdown;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backstop_proto::rpc_error::Kind;
use backstop_proto::{Broadcast, Event, Rpc, RpcError};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tracing::Instrument;

pub use crate::cpu_bound::run_cpu_bound;
pub use crate::http::get_http_client;
use crate::in_process::InProcess;
use crate::nats::Nats;
use crate::outbox::Outbox;
pub use crate::rpc::RpcResult;
use crate::rpc::{DEFAULT_TIMEOUT, Handler};
use crate::shutdown::Shutdown;

const AUDIT_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const HEALTH_REPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum Transport {
    InProcess(Arc<InProcess>),
    Nats(Nats),
}

#[derive(Clone)]
pub struct Bus {
    transport: Transport,
    outbox: Arc<Outbox>,
    shutdown: Arc<Shutdown>,
}

impl Bus {
    pub fn in_process() -> Self {
        Self { transport: Transport::InProcess(Arc::default()), outbox: Arc::default(), shutdown: Arc::default() }
    }

    /// Replies to this connection arrive under `_INBOX_<service_name>`.
    pub async fn connect(url: &str, service_name: &str) -> anyhow::Result<Self> {
        let shutdown = Arc::<Shutdown>::default();
        let nats = Nats::connect(url, service_name, shutdown.clone()).await?;
        let outbox = Arc::<Outbox>::default();
        let audit_stream = nats.audit_stream();
        outbox.spawn_delivery(move |events| audit_stream.clone().publish_events(events));
        Ok(Self { transport: Transport::Nats(nats), outbox, shutdown })
    }

    pub fn is_connected(&self) -> bool {
        match &self.transport {
            Transport::InProcess(_) => true,
            Transport::Nats(nats) => nats.is_connected(),
        }
    }

    pub async fn call<R: Rpc>(&self, request: R) -> RpcResult<R> {
        self.call_with_timeout(DEFAULT_TIMEOUT, request).await
    }

    pub async fn call_with_timeout<R: Rpc>(&self, timeout: Duration, request: R) -> RpcResult<R> {
        let response = match &self.transport {
            Transport::InProcess(in_process) => in_process.get_handler::<R>()?(request),
            Transport::Nats(nats) => nats.send_request(timeout, request).boxed(),
        };
        let start_time = Instant::now();
        let messaging_system = matches!(self.transport, Transport::Nats(_)).then_some("nats");
        let span = tracing::info_span!(
            "send",
            otel.name = format!("send {}", R::SUBJECT),
            otel.kind = "client",
            messaging.system = messaging_system,
            messaging.destination.name = R::SUBJECT,
            messaging.operation.name = "send",
            "messaging.operation.type" = "send"
        );
        let result = tokio::time::timeout(timeout, response.instrument(span))
            .await
            .unwrap_or_else(|_| Err(RpcError::unavailable(format_args!("{} did not answer in time", R::SUBJECT))));
        let is_unavailable = result.as_ref().is_err_and(|error| error.kind() == Kind::Unavailable);
        let outcome = if is_unavailable { "unavailable" } else { "ok" };
        metrics::histogram!("backstop_call_seconds", "subject" => R::SUBJECT, "outcome" => outcome)
            .record(start_time.elapsed());
        result
    }

    /// Handles requests of type `R`, which are load-balanced across replicas.
    pub async fn serve<S, R, F>(&self, service: &Arc<S>, handle_request: fn(Arc<S>, R) -> F) -> anyhow::Result<()>
    where
        S: Send + Sync + 'static,
        R: Rpc,
        F: Future<Output = RpcResult<R>> + Send + 'static,
    {
        let service = service.clone();
        let handler: Handler<R> = Arc::new(move |request| {
            // A panic fails only its own request, and the caller fails closed.
            AssertUnwindSafe(handle_request(service.clone(), request))
                .catch_unwind()
                .map(|result| {
                    result.unwrap_or_else(|_| Err(RpcError::unavailable(format_args!("{} failed", R::SUBJECT))))
                })
                .boxed()
        });
        match &self.transport {
            Transport::InProcess(in_process) => in_process.register_handler(handler),
            Transport::Nats(nats) => nats.register_handler(handler).await?,
        }
        Ok(())
    }

    /// Publishes to the current subscribers. A broadcast is a hint to query the database, so its loss only adds delay.
    pub async fn publish<A: Broadcast>(&self, message: &A) {
        let payload = message.encode_to_vec().into();
        match &self.transport {
            Transport::InProcess(in_process) => in_process.publish(A::SUBJECT, payload),
            Transport::Nats(nats) => nats.publish(A::SUBJECT, payload).await,
        }
    }

    pub async fn subscribe<A: Broadcast>(&self) -> Result<BoxStream<'static, A>, RpcError> {
        let payloads = match &self.transport {
            Transport::InProcess(in_process) => in_process.subscribe(A::SUBJECT),
            Transport::Nats(nats) => nats.subscribe(A::SUBJECT).await?,
        };
        Ok(payloads.filter_map(async |payload| A::decode(payload).ok()).boxed())
    }

    /// Queues an event for the audit log, without waiting for its delivery.
    pub fn record_audit_event(&self, event: Event) {
        metrics::counter!("backstop_events_total", "layer" => event.layer.clone(), "kind" => event.kind.clone())
            .increment(event.count.max(1) as u64);
        self.outbox.push(Event {
            id: uuid::Uuid::now_v7().to_string(),
            at: backstop_proto::now(),
            trace_id: backstop_telemetry::get_trace_id(),
            traceparent: backstop_telemetry::get_traceparent().unwrap_or_default(),
            ..event
        });
    }

    /// Flushes the queued events, for a user's decision whose event must outlive this process.
    /// An unavailable audit log only delays the response.
    pub async fn flush_audit_events(&self) {
        let _ = tokio::time::timeout(AUDIT_FLUSH_TIMEOUT, self.outbox.flush()).await;
    }

    /// Delivers every recorded event to one consumer, and retries each batch until `handle_batch` succeeds.
    pub async fn consume_audit_events<H, F>(&self, handle_batch: H) -> anyhow::Result<()>
    where
        H: Fn(Vec<Event>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), RpcError>> + Send,
    {
        match &self.transport {
            Transport::InProcess(_) => self.outbox.spawn_delivery(handle_batch),
            Transport::Nats(nats) => nats.audit_stream().spawn_consumer(handle_batch).await?,
        }
        Ok(())
    }

    /// Updates two gauges for ever. A disconnected replica receives no kill switch, and its events accumulate.
    pub async fn report_health(self) {
        loop {
            metrics::gauge!("backstop_bus_connected").set(u8::from(self.is_connected()));
            metrics::gauge!("backstop_events_waiting").set(self.outbox.len() as f64);
            tokio::time::sleep(HEALTH_REPORT_INTERVAL).await;
        }
    }

    /// `drain` waits until the returned token is dropped. Returns `None` if draining has begun.
    pub fn track_task(&self) -> Option<impl Send + use<>> {
        self.shutdown.track_task()
    }

    /// Stops accepting requests, then waits for those in flight and for the delivery of the queued events.
    pub async fn drain(&self) {
        self.shutdown.drain_tasks().await;
        if let Transport::Nats(nats) = &self.transport {
            let _ = nats.flush_to_server().await;
        }
        self.outbox.flush().await;
    }
}
