//! The queue of a process's outgoing audit events. They are batched, and retried until they are delivered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use backstop_proto::{Event, RpcError};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

/// About 100 MB of events. Beyond it, new events are dropped and counted.
const CAPACITY: usize = 250_000;
const MAX_BATCH_SIZE: usize = 500;
/// How long the first event waits for others to join its batch.
const BATCH_DELAY: Duration = Duration::from_millis(10);
pub const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<VecDeque<Event>>,
    event_pushed: Notify,
    flush_requested: Notify,
    delivered_count: watch::Sender<usize>,
}

impl Outbox {
    pub fn push(&self, event: Event) {
        let mut queue = self.queue.lock();
        if queue.len() < CAPACITY {
            queue.push_back(event);
            self.event_pushed.notify_one();
        } else {
            metrics::counter!("backstop_events_dropped_total").increment(1);
        }
    }

    pub fn spawn_delivery<D, F>(self: &Arc<Self>, deliver_batch: D)
    where
        D: Fn(Vec<Event>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), RpcError>> + Send,
    {
        let outbox = self.clone();
        tokio::spawn(async move {
            loop {
                let batch: Vec<_> = outbox.queue.lock().iter().take(MAX_BATCH_SIZE).cloned().collect();
                let batch_size = batch.len();
                if batch_size == 0 {
                    outbox.event_pushed.notified().await;
                    let _ = tokio::time::timeout(BATCH_DELAY, outbox.flush_requested.notified()).await;
                } else if let Err(error) = deliver_batch(batch).await {
                    tracing::warn!(%error, "audit events are waiting");
                    sleep(RETRY_DELAY).await;
                } else {
                    let mut queue = outbox.queue.lock();
                    queue.drain(..batch_size);
                    outbox.delivered_count.send_modify(|count| *count += batch_size);
                }
            }
        });
    }

    pub fn len(&self) -> usize {
        self.queue.lock().len()
    }

    /// Returns once the events that are queued now have been delivered.
    pub async fn flush(&self) {
        let target_count = {
            let queue = self.queue.lock();
            queue.len() + *self.delivered_count.borrow()
        };
        self.flush_requested.notify_one();
        let _ = self.delivered_count.subscribe().wait_for(|count| *count >= target_count).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn events_beyond_the_capacity_are_dropped_and_the_others_are_delivered_in_order() {
        let outbox = Arc::<Outbox>::default();
        for timestamp in 0..2 * CAPACITY as i64 {
            outbox.push(Event { at: timestamp, ..Event::default() });
        }
        let timestamps = Arc::<Mutex<Vec<i64>>>::default();
        let sink = timestamps.clone();
        outbox.spawn_delivery(move |events: Vec<Event>| {
            sink.lock().extend(events.iter().map(|event| event.at));
            std::future::ready(Ok(()))
        });
        outbox.flush().await;
        assert!(timestamps.lock().iter().copied().eq(0..CAPACITY as i64));
        assert_eq!(outbox.len(), 0);
    }
}
