//! Stores the audit log, which never contains message text, and raises alerts from it.
//!
//! `alert_rules` and `alert_text` are pure. All SQL is in `repository`.

mod alert_rules;
mod alert_text;
mod audit_log;
mod channels;
mod delivery;
mod repository;
mod service;

use std::sync::Arc;

use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_proto::{Event, RpcError};
use backstop_store::Store;

use crate::service::Alerter;

pub async fn start(bus: &Bus, policies: &Policies, store: &Store) -> anyhow::Result<()> {
    for policy in policies.config().policies() {
        channels::validate_settings(&policy.alerts)?;
    }
    let alerter = Arc::new(Alerter {
        bus: bus.clone(),
        policies: policies.clone(),
        store: store.clone(),
        http_client: backstop_bus::get_http_client()?,
    });
    bus.serve(&alerter, Alerter::list_events).await?;
    bus.serve(&alerter, Alerter::count_events).await?;
    bus.serve(&alerter, Alerter::erase_name).await?;
    let policies = policies.clone();
    repository::events::start_expiry_task(store, move || policies.config().server.retention());
    repository::alerts::start_expiry_task(store);
    tokio::spawn(alerter.clone().run_delivery_loop());
    bus.consume_audit_events(move |events| process_events(alerter.clone(), events)).await
}

/// Idempotent, since a batch can be redelivered.
async fn process_events(alerter: Arc<Alerter>, events: Vec<Event>) -> Result<(), RpcError> {
    repository::events::insert_events(&alerter.store, &events).await?;
    for event in events.iter().filter(|event| !event.traceparent.is_empty()) {
        let span = tracing::info_span!(
            "process",
            otel.name = "process backstop.v1.audit",
            otel.kind = "consumer",
            messaging.system = "nats",
            messaging.destination.name = "backstop.v1.audit",
            messaging.operation.name = "process",
            "messaging.operation.type" = "process"
        );
        backstop_telemetry::with_parent_span(span, Some(&event.traceparent), async {}).await;
    }
    alerter.enqueue_alerts(&events).await
}
