//! The liveness, readiness and metrics routes of every process.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use backstop_bus::Bus;
use backstop_store::Store;
use backstop_telemetry::Telemetry;

use super::context::ServiceContext;

pub fn add_health_routes(routes: Router, context: &ServiceContext, telemetry: &Telemetry) -> Router {
    let bus = context.bus.clone();
    let store = context.store.clone();
    let metrics = telemetry.metrics.clone();
    routes
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(move || check_readiness(bus, store)))
        .route("/metrics", get(async move || metrics.render()))
}

async fn check_readiness(bus: Bus, store: Option<Store>) -> (StatusCode, &'static str) {
    let is_bus_connected = bus.is_connected();
    let is_database_ready = match &store {
        Some(store) => store.is_ready().await,
        None => true,
    };
    if !is_bus_connected {
        (StatusCode::SERVICE_UNAVAILABLE, "the bus is not connected\n")
    } else if !is_database_ready {
        (StatusCode::SERVICE_UNAVAILABLE, "the database does not answer\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
