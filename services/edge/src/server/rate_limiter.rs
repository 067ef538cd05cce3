//! Enforces the limits on requests and tokens, before any model is called.

use std::iter;
use std::time::Duration;

use axum::http::StatusCode;
use backstop_bus::Bus;
use backstop_config::{Guard, Policies, Policy};
use backstop_proto::{Caller, Event, now, to_millis};
use backstop_store::{Bucket, Counters};
use futures::future::join_all;

use super::error::ApiError;
use super::quota::{Quota, compute_request_cost};
use super::request_counter::RequestCounter;
use super::reservation::RateLimitReservation;

/// If its replica crashes, a request stops counting as concurrent after this long.
const PERMIT_TTL: Duration = Duration::from_secs(300);
/// How long one hostile verdict raises the cost of the caller's requests.
const PENALTY_TTL: Duration = Duration::from_secs(3600);
/// The sets of recent hostile verdicts. No other service reads or writes them.
const PENALTY_COUNTER: &str = "hostile";

struct LimitExceeded {
    /// Appears in the error message and in the audit event.
    limit_name: &'static str,
    retry_after: Duration,
}

struct SubjectUsage {
    exceeds_concurrency: bool,
    request_cost: u64,
}

pub struct RateLimiter {
    bus: Bus,
    policies: Policies,
    counters: Counters,
    request_counter: RequestCounter,
}

impl RateLimiter {
    pub(super) fn start(bus: &Bus, policies: &Policies, counters: &Counters) -> Self {
        Self {
            bus: bus.clone(),
            policies: policies.clone(),
            counters: counters.clone(),
            request_counter: RequestCounter::start(bus),
        }
    }

    pub fn new_empty_reservation(&self) -> RateLimitReservation {
        RateLimitReservation::new(&self.counters)
    }

    /// `max_tokens` is the upper bound of the request's token usage.
    pub async fn reserve_quota(
        &self,
        caller: &Caller,
        policy: &Policy,
        max_tokens: u64,
    ) -> Result<RateLimitReservation, ApiError> {
        self.request_counter.count_request(&caller.org);
        let quota = Quota::new(caller, &policy.limits, max_tokens);
        let mut reservation = self.new_empty_reservation();
        let Err(exceeded) = self.charge_quota(&quota, &mut reservation).await else { return Ok(reservation) };

        let shadow = policy.is_shadowed(Guard::Limits);
        let event = Event { rule: exceeded.limit_name.into(), shadow, ..Event::new(caller, "edge", "limit") };
        self.bus.record_audit_event(event);
        if shadow {
            return Ok(reservation);
        }
        let message = format!("the limit on {} has been reached", exceeded.limit_name);
        let error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message);
        Err(ApiError { retry_after: Some(exceeded.retry_after.as_secs() + 1), ..error })
    }

    /// For a route that generates no text. Only embeddings cost tokens.
    pub async fn reserve_passthrough_quota(
        &self,
        caller: &Caller,
        path: &str,
        body: &[u8],
    ) -> Result<RateLimitReservation, ApiError> {
        let max_tokens = if path.ends_with("embeddings") { body.len() as u64 / 4 } else { 0 };
        self.reserve_quota(caller, &self.policies.get_policy(caller), max_tokens).await
    }

    /// Raises the cost of later requests from the caller's user and address.
    pub async fn record_hostile_verdict(&self, caller: &Caller) {
        let now = now();
        let verdict_id = uuid::Uuid::now_v7().to_string();
        let record_penalty = async |(kind, name): (&str, &str)| {
            let key = caller.build_counter_key(PENALTY_COUNTER, kind, name);
            self.counters.add_set_member(&key, &verdict_id, now + to_millis(PENALTY_TTL), now).await
        };
        let mut writes = Vec::new();
        for subject in caller.get_limit_subjects() {
            writes.push(record_penalty(subject));
        }
        futures::future::join_all(writes).await;
    }

    /// Charges the usual cost while it reads each subject's usage, so that most requests take one Redis round trip.
    /// If the usage rules that charge out, it is refunded.
    async fn charge_quota(
        &self,
        quota: &Quota<'_>,
        reservation: &mut RateLimitReservation,
    ) -> Result<(), LimitExceeded> {
        let now = now();
        // The token budget is shared, so a request that may be refused must not hold any of it, even briefly.
        let has_budget = quota.has_token_budget();
        let mut buckets = if has_budget { Vec::new() } else { quota.build_buckets(iter::repeat(1)) };
        let (usages, mut result) =
            tokio::join!(self.acquire_permits(quota, reservation, now), self.counters.acquire_tokens(&buckets, now));

        let exceeds_concurrency = usages.iter().any(|usage| usage.exceeds_concurrency);
        if exceeds_concurrency || has_budget || usages.iter().any(|usage| usage.request_cost > 1) {
            if result.is_ok() {
                let refunds: Vec<_> = buckets.into_iter().map(Bucket::into_refund).collect();
                self.counters.adjust_tokens(&refunds, now).await;
            }
            if exceeds_concurrency {
                return Err(LimitExceeded { limit_name: "concurrent requests", retry_after: Duration::ZERO });
            }
            buckets = quota.build_buckets(usages.iter().map(|usage| usage.request_cost));
            result = self.counters.acquire_tokens(&buckets, now).await;
        }
        let limit_name =
            if has_budget { "requests, or the organisation's tokens," } else { "requests a minute or a day" };
        result.map_err(|retry_after| LimitExceeded { limit_name, retry_after })?;

        if has_budget {
            reservation.token_budget = buckets.pop();
        }
        reservation.day_buckets = buckets.split_off(quota.count_minute_buckets());
        Ok(())
    }

    /// Adds the request to each subject's set of concurrent requests, even beyond the limit.
    async fn acquire_permits(
        &self,
        quota: &Quota<'_>,
        reservation: &mut RateLimitReservation,
        now: i64,
    ) -> Vec<SubjectUsage> {
        let caller = quota.caller;
        reservation.permit_id = format!("{:x}", fastrand::u64(..));
        reservation.concurrency_keys =
            quota.subjects.iter().map(|subject| caller.build_counter_key("open", subject.kind, subject.name)).collect();
        let permit_id = &reservation.permit_id;
        let usages = quota.subjects.iter().zip(&reservation.concurrency_keys).map(|(subject, key)| async move {
            let penalty_key = caller.build_counter_key(PENALTY_COUNTER, subject.kind, subject.name);
            let (concurrent_count, hostile_verdict_count) = tokio::join!(
                self.counters.add_set_member(key, permit_id, now + to_millis(PERMIT_TTL), now),
                self.counters.count_set_members(&penalty_key, now)
            );
            SubjectUsage {
                exceeds_concurrency: subject.max_concurrent.is_some_and(|limit| concurrent_count > limit.get()),
                request_cost: compute_request_cost(hostile_verdict_count),
            }
        });
        join_all(usages).await
    }
}
