//! The gauges of waiting plans and of the kill switch.

use std::sync::Arc;
use std::time::Duration;

use backstop_proto::{RpcError, now};

use crate::repository::statistics::load_statistics;
use crate::service::Gateway;

const UPDATE_INTERVAL: Duration = Duration::from_secs(2);

impl Gateway {
    pub async fn report_gauges(self: Arc<Self>) {
        loop {
            // A failure shows as an old read timestamp.
            let _ = self.update_gauges().await;
            tokio::time::sleep(UPDATE_INTERVAL).await;
        }
    }

    async fn update_gauges(&self) -> Result<(), RpcError> {
        self.require_bus()?;
        let statistics = load_statistics(&self.store).await?;
        let oldest_wait_seconds = (now() - statistics.oldest_created_at) / 1000;
        metrics::gauge!("backstop_plans_waiting").set(statistics.waiting_count as f64);
        metrics::gauge!("backstop_plan_oldest_wait_seconds").set(oldest_wait_seconds as f64);
        metrics::gauge!("backstop_switches_on").set(statistics.stopped_count as f64);
        metrics::gauge!("backstop_switch_read_timestamp_seconds").set((now() / 1000) as f64);
        Ok(())
    }
}
