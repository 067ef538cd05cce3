//! The model providers and MCP servers that the edge connects to.

use serde::Deserialize;
use url::Url;

use crate::env_var::EnvVarName;
use crate::tools::Glob;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub models: Vec<Glob>,
    /// A base URL. Its query, such as Azure's `api-version`, is kept.
    pub url: Url,
    pub key_env: Option<EnvVarName>,
    /// The header that carries the key, if not the format's own.
    pub key_header: Option<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    pub url: Option<Url>,
    pub key_env: Option<EnvVarName>,
    /// The program and arguments of a server that uses the stdio transport.
    pub command: Vec<String>,
    /// The environment variables that the program inherits, in addition to `PATH` and `HOME`.
    pub env: Vec<String>,
}
