//! The MCP proxy, and the execution of approved plan steps on MCP servers.
//!
//! `pin_rules` and `tool_calls` are pure.

mod authorization;
mod client_pool;
mod pin_rules;
mod pinning;
mod server;
mod tool_calls;
mod tool_runner;

use std::sync::Arc;

use axum::Router;
use axum::routing::any;

use crate::pipeline::Pipeline;
use client_pool::ClientPool;

pub async fn start(pipeline: Arc<Pipeline>) -> anyhow::Result<Router> {
    let pool = Arc::new(ClientPool::new(pipeline));
    pool.pipeline.server.bus.serve(&pool, tool_runner::run_tool).await?;
    Ok(Router::new().route("/mcp/{server}", any(server::handle_request)).with_state(pool))
}
