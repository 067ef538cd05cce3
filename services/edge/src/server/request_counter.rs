//! Counts requests by organisation. An ordinary request writes no audit event, so each replica records totals.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backstop_bus::Bus;
use backstop_proto::{Caller, Event};
use parking_lot::Mutex;

const FLUSH_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct RequestCounter {
    counts_by_org: Arc<Mutex<HashMap<String, i64>>>,
}

impl RequestCounter {
    /// Spawns a task that records the totals.
    pub fn start(bus: &Bus) -> Self {
        let counter = Self::default();
        tokio::spawn(counter.clone().flush_periodically(bus.clone()));
        counter
    }

    pub fn count_request(&self, org: &str) {
        let mut counts_by_org = self.counts_by_org.lock();
        // `entry` would allocate a key for every request.
        if let Some(count) = counts_by_org.get_mut(org) {
            *count += 1;
        } else {
            counts_by_org.insert(org.to_owned(), 1);
        }
    }

    async fn flush_periodically(self, bus: Bus) {
        loop {
            tokio::time::sleep(FLUSH_INTERVAL).await;
            let counts_by_org = std::mem::take(&mut *self.counts_by_org.lock());
            for (org, count) in counts_by_org {
                bus.record_audit_event(Event { org, count, ..Event::new(&Caller::default(), "edge", "requests") });
            }
        }
    }
}
