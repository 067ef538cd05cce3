//! Entry points other than the providers' own routes: Envoy, LiteLLM and MCP.

mod envoy;
mod litellm;
mod mcp;

use std::sync::Arc;

use axum::Router;

use crate::pipeline::Pipeline;

/// Builds the integrations' routes, and serves `RunTool` on the bus.
pub async fn start(pipeline: Arc<Pipeline>) -> anyhow::Result<Router> {
    let mcp_router = mcp::start(pipeline.clone()).await?;
    Ok(litellm::build_router(pipeline.clone()).merge(envoy::build_router(pipeline)).merge(mcp_router))
}
