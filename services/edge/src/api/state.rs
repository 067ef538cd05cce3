//! The state that the API's handlers share.

use std::sync::Arc;

use crate::pipeline::Pipeline;
use crate::server::Server;

pub struct Api {
    pub server: Arc<Server>,
    pub pipeline: Arc<Pipeline>,
}

impl Api {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { server: pipeline.server.clone(), pipeline }
    }
}
