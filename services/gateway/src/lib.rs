//! Decides what the agent may do. This guard still applies when every detector has missed an attack.
//!
//! The rules are in `backstop_policy`, and a plan's state machine in `backstop_model`. All SQL is in `repository`.

mod approval;
mod authorize;
mod evaluate;
mod gauges;
mod grants;
mod kill_switch;
mod passages;
mod plan_api;
mod plan_executor;
mod plans;
mod provenance;
mod record_cache;
mod releases;
mod repetition_limits;
mod reported_content;
mod repository;
mod schedule;
mod service;
mod session;
mod shadow;
mod tool_client;
mod wire;

use std::sync::Arc;

use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_proto::RpcError;
use backstop_store::{Counters, Store};

use crate::record_cache::RecordCache;
use crate::service::Gateway;

const RECORD_CACHE_CAPACITY: usize = 20_000;

pub async fn start(bus: &Bus, policies: &Policies, store: &Store, counters: &Counters) -> anyhow::Result<()> {
    let gateway = Arc::new(Gateway {
        bus: bus.clone(),
        policies: policies.clone(),
        store: store.clone(),
        counters: counters.clone(),
        record_cache: RecordCache::new(RECORD_CACHE_CAPACITY),
        executor_wakeup: tokio::sync::Notify::new(),
        http: backstop_bus::get_http_client()?,
    });
    bus.serve(&gateway, Gateway::check_conversation).await?;
    bus.serve(&gateway, Gateway::authorize_calls).await?;
    bus.serve(&gateway, Gateway::release_plan).await?;
    bus.serve(&gateway, Gateway::record_content).await?;
    bus.serve(&gateway, Gateway::record_output).await?;
    bus.serve(&gateway, Gateway::get_provenance).await?;
    bus.serve(&gateway, Gateway::erase_plans).await?;
    bus.serve(&gateway, Gateway::create_plan).await?;
    bus.serve(&gateway, Gateway::claim_step).await?;
    bus.serve(&gateway, Gateway::complete_step).await?;
    bus.serve(&gateway, Gateway::list_plans).await?;
    bus.serve(&gateway, |gateway, request| spawn_uncancellable(gateway.review_plan(request))).await?;
    bus.serve(&gateway, Gateway::get_kill_switch).await?;
    bus.serve(&gateway, |gateway, request| spawn_uncancellable(gateway.set_kill_switch(request))).await?;
    let policies = policies.clone();
    repository::start_expiry_tasks(store, move || policies.config().server.retention());
    tokio::spawn(gateway.clone().report_gauges());
    tokio::spawn(gateway.run_executor());
    Ok(())
}

/// A user's decision must be published and audited, even if its request is cancelled.
async fn spawn_uncancellable<T: Send + 'static>(
    handler: impl Future<Output = Result<T, RpcError>> + Send + 'static,
) -> Result<T, RpcError> {
    let result = tokio::spawn(backstop_telemetry::TraceContext::current().instrument(handler)).await;
    result.map_err(|_| RpcError::unavailable("the gateway failed"))?
}
