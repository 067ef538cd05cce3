//! The state that the handlers and the delivery loop share.

use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_store::Store;

pub struct Alerter {
    pub bus: Bus,
    pub policies: Policies,
    pub store: Store,
    pub http_client: reqwest::Client,
}
