//! Queues alerts in the database and delivers each once, however many replicas run.

use std::sync::Arc;
use std::time::Duration;

use backstop_proto::{Event, RpcError, now};

use crate::alert_rules::{Alert, BLOCK_WINDOW_MS, compute_retry_delay_ms, select_alerts};
use crate::channels::send_alert;
use crate::repository;
use crate::repository::alerts::{AlertRow, NewAlert};
use crate::service::Alerter;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long other replicas skip an alert that one replica has claimed.
const LEASE_MS: i64 = 60_000;

impl Alerter {
    pub async fn enqueue_alerts(&self, events: &[Event]) -> Result<(), RpcError> {
        let config = self.policies.config();
        let alerts = select_alerts(events, |event| &config.get_policy(&event.org, &event.agent).alerts);
        for alert in &alerts {
            self.enqueue_alert(alert).await?;
        }
        Ok(())
    }

    async fn enqueue_alert(&self, alert: &Alert<'_>) -> Result<(), RpcError> {
        let event = alert.event;
        let mut connection = self.store.connect_for_all_orgs().await?;
        if let Some(min_block_count) = alert.min_block_count {
            let since = event.at - BLOCK_WINDOW_MS;
            let block_count =
                repository::events::count_blocks(&event.org, &event.person, since, &mut connection).await?;
            if block_count < min_block_count {
                return Ok(());
            }
        }
        for channel in &alert.channels {
            let id =
                self.store.keyring.keyed_hash("alert", [event.org.as_str(), &alert.deduplication_key, channel.label()]);
            let new_alert = NewAlert {
                id: &id,
                org: &event.org,
                channel: channel.label(),
                ciphertext: self.store.keyring.encrypt(&id, event)?,
                cooldown_ms: alert.cooldown_ms,
            };
            repository::alerts::upsert_alert(new_alert, &mut connection).await?;
        }
        Ok(())
    }

    pub async fn run_delivery_loop(self: Arc<Self>) {
        loop {
            for alert in repository::alerts::claim_due_alerts(&self.store, LEASE_MS).await.unwrap_or_default() {
                tokio::spawn(self.clone().attempt_delivery(alert));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn attempt_delivery(self: Arc<Self>, alert: AlertRow) -> Result<(), RpcError> {
        let result = self.decrypt_and_send(&alert).await;
        let outcome = if result.is_ok() { "sent" } else { "failed" };
        metrics::counter!("backstop_alerts_total", "channel" => alert.channel.clone(), "outcome" => outcome)
            .increment(1);
        let retry_at = match result {
            Ok(()) => None,
            Err(error) => {
                let attempts = alert.attempts;
                tracing::warn!(%error, channel = alert.channel.as_str(), attempts, "an alert was not delivered");
                compute_retry_delay_ms(attempts).map(|delay_ms| now() + delay_ms)
            }
        };
        repository::alerts::set_retry_time(&self.store, &alert.id, retry_at).await
    }

    async fn decrypt_and_send(&self, alert: &AlertRow) -> anyhow::Result<()> {
        let event: Event = self.store.keyring.decrypt(&alert.id, &alert.ciphertext)?;
        send_alert(self, &alert.channel, &event).await
    }
}
