//! The state that the console's handlers share.

use std::sync::Arc;

use super::oidc::OidcClient;
use super::session::Sessions;
use crate::pipeline::Pipeline;
use crate::server::Server;

pub struct Console {
    pub server: Arc<Server>,
    pub pipeline: Arc<Pipeline>,
    pub sessions: Sessions,
    pub oidc_client: OidcClient,
}

impl Console {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        let server = pipeline.server.clone();
        Self { sessions: Sessions::new(server.clone()), oidc_client: OidcClient::new(server.clone()), server, pipeline }
    }
}
