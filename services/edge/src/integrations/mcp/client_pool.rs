//! Connections to MCP servers, each with a cache of its admitted tools.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use backstop_config::McpServer;
use backstop_proto::{Call, Caller, RpcError};
use rmcp::model::{CallToolRequestParams, CallToolResult, ProtocolVersion, Tool};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientCacheConfig, RoleClient, ServiceError};
use tokio::sync::Mutex;

use super::pinning::admit_tool;
use crate::pipeline::Pipeline;

/// The maximum age of the tool list that a call is checked against.
pub const TOOL_LIST_TTL: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const LIST_TOOLS_TIMEOUT: Duration = Duration::from_secs(30);

type McpClient = RunningService<RoleClient, ()>;

/// No two organisations or agents share a process or a session.
#[derive(PartialEq, Eq, Hash)]
struct ConnectionKey {
    org: String,
    agent: String,
    server_name: String,
}

#[derive(Default)]
struct McpConnection {
    config: Option<McpServer>,
    client: Option<Arc<McpClient>>,
    tool_cache: Option<ToolCache>,
}

struct ToolCache {
    listed_at: Instant,
    tools: Arc<Vec<Tool>>,
}

pub struct ClientPool {
    pub pipeline: Arc<Pipeline>,
    connections: parking_lot::Mutex<HashMap<ConnectionKey, Arc<Mutex<McpConnection>>>>,
}

impl ClientPool {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, connections: Default::default() }
    }

    /// Lists the tools that pinning admits. The result is cached, and is younger than `max_age`.
    pub async fn list_admitted_tools(
        &self,
        caller: &Caller,
        server_name: &str,
        max_age: Duration,
    ) -> Result<Arc<Vec<Tool>>, RpcError> {
        let client = self.get_or_connect_client(caller, server_name).await?;
        let connection = self.get_connection(caller, server_name);
        if let Some(cache) = &connection.lock().await.tool_cache
            && cache.listed_at.elapsed() < max_age
        {
            return Ok(cache.tools.clone());
        }
        let Ok(Ok(listed_tools)) = tokio::time::timeout(LIST_TOOLS_TIMEOUT, client.list_all_tools()).await else {
            connection.lock().await.client = None;
            return Err(RpcError::unavailable("the MCP server did not list its tools"));
        };
        let mut admitted_tools = Vec::new();
        for tool in listed_tools {
            if admit_tool(&self.pipeline, caller, server_name, &tool).await? {
                admitted_tools.push(tool);
            }
        }
        let tools = Arc::new(admitted_tools);
        let mut connection = connection.lock().await;
        connection.tool_cache = Some(ToolCache { listed_at: Instant::now(), tools: tools.clone() });
        Ok(tools)
    }

    /// The outer error means that `call` was not sent.
    pub async fn call_tool(
        &self,
        caller: &Caller,
        server_name: &str,
        call: &Call,
    ) -> Result<Result<CallToolResult, ServiceError>, RpcError> {
        let arguments = serde_json::from_str(&call.arguments)
            .map_err(|_| RpcError::invalid("a tool's arguments must be an object"))?;
        let mut request = CallToolRequestParams::new(call.name.clone());
        request.arguments = Some(arguments);
        let client = self.get_or_connect_client(caller, server_name).await?;
        Ok(client.call_tool(request).await)
    }

    fn get_connection(&self, caller: &Caller, server_name: &str) -> Arc<Mutex<McpConnection>> {
        let key =
            ConnectionKey { org: caller.org.clone(), agent: caller.agent.clone(), server_name: server_name.into() };
        self.connections.lock().entry(key).or_default().clone()
    }

    /// Reconnects if the transport has closed or the server's configuration has changed.
    async fn get_or_connect_client(&self, caller: &Caller, server_name: &str) -> Result<Arc<McpClient>, RpcError> {
        let server = &self.pipeline.server;
        let config = server.policies.get_policy(caller).mcp.get(server_name).cloned();
        let config = config.ok_or_else(new_unknown_server_error)?;
        let mut connection = self.get_connection(caller, server_name).lock_owned().await;
        if let Some(client) = &connection.client
            && !client.is_transport_closed()
            && connection.config.as_ref() == Some(&config)
        {
            return Ok(client.clone());
        }
        let result = tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(connect_client(&config, &server.http))).await;
        let client = result.unwrap_or_else(|elapsed| Err(elapsed.into())).map(Arc::new).map_err(|error| {
            tracing::warn!(%error, server = server_name, "an MCP server cannot be reached");
            RpcError::unavailable("the MCP server cannot be reached")
        })?;
        // A tool list cached by the client would hide a changed definition.
        client.peer().set_response_cache_config(ClientCacheConfig::disabled()).await;
        *connection = McpConnection { config: Some(config), client: Some(client.clone()), tool_cache: None };
        Ok(client)
    }
}

pub fn new_unknown_server_error() -> RpcError {
    RpcError::not_found("there is no such MCP server")
}

async fn connect_client(config: &McpServer, http: &reqwest::Client) -> anyhow::Result<McpClient> {
    let lifecycle =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
    let Some(url) = &config.url else {
        let process = spawn_server_process(config)?;
        return Ok(().serve_with_lifecycle(process, lifecycle).await?);
    };
    let mut transport_config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    transport_config.auth_header = config.key_env.as_ref().map(|key| key.read()).transpose()?;
    let transport = StreamableHttpClientTransport::with_client(http.clone(), transport_config);
    Ok(().serve_with_lifecycle(transport, lifecycle).await?)
}

/// The process inherits none of Backstop's secrets. Its stderr is discarded, because it may hold users' text.
fn spawn_server_process(config: &McpServer) -> anyhow::Result<TokioChildProcess> {
    let (program, arguments) = config.command.split_first().context("the MCP server's `command` is empty")?;
    let variable_names = ["PATH", "HOME"].into_iter().chain(config.env.iter().map(String::as_str));
    let variables = variable_names.filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).env_clear().envs(variables);
    let (process, _) = TokioChildProcess::builder(command).stderr(Stdio::null()).spawn()?;
    Ok(process)
}
