//! The state that all requests share.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::clients::classifier::ClassifierClient;
use super::clients::gateway::GatewayClient;
use super::clients::sanitizer::SanitizerClient;
use super::clients::scanner::ScannerClient;
use crate::server::Server;

const MAX_CACHED_MODEL_COUNT: usize = 1000;

pub struct Pipeline {
    pub server: Arc<Server>,
    pub scanner: ScannerClient,
    pub sanitizer: SanitizerClient,
    pub gateway: GatewayClient,
    pub(super) classifier: ClassifierClient,
    /// For each model, the highest output token limit that its provider accepted.
    pub(super) model_token_limits: Cache<String, u64>,
}

impl Pipeline {
    pub fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            scanner: ScannerClient::new(server.bus.clone()),
            sanitizer: SanitizerClient::new(server.bus.clone(), server.policies.clone()),
            gateway: GatewayClient::new(server.bus.clone()),
            classifier: ClassifierClient::new(server.clone()),
            model_token_limits: Cache::new(MAX_CACHED_MODEL_COUNT),
            server,
        })
    }
}
