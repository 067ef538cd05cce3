//! The HTTP entry point for agents and users. It parses their formats, and calls the guard services.

mod api;
mod console;
mod integrations;
mod pipeline;
mod server;

use axum::Router;
use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_store::Counters;

pub use api::build_openapi_document;
use pipeline::Pipeline;
use server::Server;
pub use server::Settings;

/// Starts the edge's background tasks and bus handlers, and returns its routes.
pub async fn start(bus: &Bus, policies: &Policies, counters: &Counters, settings: Settings) -> anyhow::Result<Router> {
    let server = Server::start(bus, policies, counters, settings).await?;
    let pipeline = Pipeline::new(server);
    let router = pipeline::build_router(pipeline.clone())
        .merge(api::build_router(pipeline.clone()))
        .merge(integrations::start(pipeline.clone()).await?)
        .merge(console::build_router(pipeline));
    Ok(server::add_middleware(router, policies.config().server.open_requests))
}
