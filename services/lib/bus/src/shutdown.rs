//! Graceful shutdown: signals the subscriptions to drain, and waits for the tasks in flight.

use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Default)]
pub struct Shutdown {
    cancellation: CancellationToken,
    tasks: TaskTracker,
}

impl Shutdown {
    /// Spawns a task that `drain_tasks` waits for, even if draining has begun.
    pub fn spawn_task<F>(&self, task: F)
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.tasks.spawn(task);
    }

    /// `drain_tasks` waits until the token is dropped. Returns `None` if draining has begun.
    pub fn track_task(&self) -> Option<TaskTrackerToken> {
        // The token is taken before the check, or a concurrent drain could finish between the two.
        let token = self.tasks.token();
        if self.cancellation.is_cancelled() { None } else { Some(token) }
    }

    pub fn wait_for_signal(&self) -> WaitForCancellationFuture<'_> {
        self.cancellation.cancelled()
    }

    pub async fn drain_tasks(&self) {
        self.cancellation.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn draining_rejects_new_tasks_and_waits_for_those_in_flight() {
        let shutdown = Shutdown::default();
        let token = shutdown.track_task().unwrap();
        assert!(shutdown.wait_for_signal().now_or_never().is_none());

        let mut drain = pin!(shutdown.drain_tasks());
        assert!(drain.as_mut().now_or_never().is_none());
        assert!(shutdown.wait_for_signal().now_or_never().is_some());
        assert!(shutdown.track_task().is_none());

        drop(token);
        assert!(drain.now_or_never().is_some());
    }
}
