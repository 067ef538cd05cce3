//! What one request has reserved from the rate limits, and its reconciliation when the request ends.

use std::mem;

use backstop_proto::now;
use backstop_store::{Bucket, Counters};
use futures::FutureExt;
use futures::future::join_all;

/// Dropping it releases its concurrency permits, and refunds what the request did not use.
pub struct RateLimitReservation {
    counters: Counters,
    /// The request's member in each set of `concurrency_keys`.
    pub(super) permit_id: String,
    pub(super) concurrency_keys: Vec<String>,
    pub(super) day_buckets: Vec<Bucket>,
    pub(super) token_budget: Option<Bucket>,
    /// Set if Backstop or the provider failed, which costs the caller nothing.
    pub refund: bool,
    /// `None` if the provider reported no usage, in which case all the reserved tokens are charged.
    pub tokens_used: Option<u64>,
}

impl RateLimitReservation {
    pub(super) fn new(counters: &Counters) -> Self {
        Self {
            counters: counters.clone(),
            permit_id: String::new(),
            concurrency_keys: Vec::new(),
            day_buckets: Vec::new(),
            token_budget: None,
            refund: false,
            tokens_used: Some(0),
        }
    }

    /// Ends a request to a route that generates no text.
    pub fn finalize_passthrough(mut self, succeeded: bool) {
        self.refund = !succeeded;
        self.tokens_used = None;
    }

    fn take_adjustments(&mut self) -> Vec<Bucket> {
        let mut adjustments = Vec::new();
        if self.refund {
            adjustments.extend(self.day_buckets.drain(..).map(Bucket::into_refund));
        }
        if let Some(budget) = self.token_budget.take()
            && let Some(tokens_used) = self.tokens_used.or(self.refund.then_some(0))
        {
            adjustments.push(Bucket { cost: tokens_used.min(budget.capacity) as i64 - budget.cost, ..budget });
        }
        adjustments
    }
}

impl Drop for RateLimitReservation {
    fn drop(&mut self) {
        let adjustments = self.take_adjustments();
        if self.concurrency_keys.is_empty() && adjustments.is_empty() {
            return;
        }
        let counters = self.counters.clone();
        let permit_id = mem::take(&mut self.permit_id);
        let concurrency_keys = mem::take(&mut self.concurrency_keys);
        let mut release = Box::pin(async move {
            // An expiry time in the past removes the member.
            join_all(concurrency_keys.iter().map(|key| counters.add_set_member(key, &permit_id, 0, now()))).await;
            counters.adjust_tokens(&adjustments, now()).await;
        });
        // With in-memory counters the first poll completes, so the permit is free for the caller's next request.
        if release.as_mut().now_or_never().is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn adjustments_charge_the_usage_and_refund_a_failure() {
        let build_bucket = |cost| Bucket { key: String::new(), capacity: 1000, period: Duration::from_secs(1), cost };
        for (refund, tokens_used, expected_costs) in [
            (false, Some(30), vec![-70]),
            (false, Some(5000), vec![900]),
            (false, None, vec![]),
            (true, None, vec![-1, -100]),
            (true, Some(30), vec![-1, -70]),
        ] {
            let mut reservation = RateLimitReservation::new(&Counters::default());
            reservation.day_buckets = vec![build_bucket(1)];
            reservation.token_budget = Some(build_bucket(100));
            reservation.refund = refund;
            reservation.tokens_used = tokens_used;
            let costs: Vec<i64> = reservation.take_adjustments().iter().map(|bucket| bucket.cost).collect();
            assert_eq!(costs, expected_costs, "refund: {refund}, tokens_used: {tokens_used:?}");
        }
    }
}
