//! The edge's settings from the command line and the environment. A reload does not change them.

use std::net::SocketAddr;

use url::Url;

pub struct Settings {
    pub listening: SocketAddr,
    pub tls: bool,
    /// The provider of the models that no `[[upstreams]]` entry matches.
    pub upstream: Option<Url>,
    pub upstream_key: Option<String>,
    pub agent_key: Option<String>,
    pub admin_key: Option<String>,
    pub secret: String,
}
