//! The state and helpers that the handlers share.

use backstop_bus::Bus;
use backstop_proto::{GetKillSwitchRequest, Memory, RpcError};
use backstop_store::{MAX_PAGE_SIZE, Store};

/// The `layer` of this service's audit events.
pub const AUDIT_LAYER: &str = "keeper";

pub struct Keeper {
    pub bus: Bus,
    pub store: Store,
}

impl Keeper {
    /// Fails if the gateway is unreachable. Call it without a connection: on SQLite the gateway needs the only one.
    pub async fn is_kill_switch_on(&self, org: &str) -> Result<bool, RpcError> {
        Ok(self.bus.call(GetKillSwitchRequest { org: org.into() }).await?.stopped)
    }
}

/// Returns the last id of a full page, or an empty string if `page` is the last one.
pub fn get_next_cursor(page: &[Memory]) -> String {
    page.get(MAX_PAGE_SIZE as usize - 1).map(|memory| memory.id.clone()).unwrap_or_default()
}
