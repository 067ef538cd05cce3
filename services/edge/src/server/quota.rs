//! Computes the limits that apply to a request, and the buckets to charge for it.

use std::num::NonZeroU64;
use std::time::Duration;

use backstop_config::Limits;
use backstop_proto::Caller;
use backstop_store::Bucket;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
const MAX_COST_DOUBLINGS: u64 = 4;

/// A user, an address or a key, with its request limits.
pub struct Subject<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub max_concurrent: Option<NonZeroU64>,
    max_per_minute: Option<NonZeroU64>,
    max_per_day: Option<NonZeroU64>,
}

pub struct Quota<'a> {
    pub caller: &'a Caller,
    pub subjects: Vec<Subject<'a>>,
    org_tokens_per_day: Option<NonZeroU64>,
    max_tokens: u64,
}

impl<'a> Quota<'a> {
    /// `max_tokens` is the upper bound of the request's token usage.
    pub fn new(caller: &'a Caller, limits: &Limits, max_tokens: u64) -> Self {
        let user_subjects = caller.get_limit_subjects().into_iter().map(|(kind, name)| Subject {
            kind,
            name,
            max_concurrent: Some(limits.concurrent_requests),
            max_per_minute: Some(limits.requests_per_minute),
            max_per_day: Some(limits.requests_per_day),
        });
        let key = Subject {
            kind: "key",
            name: &caller.agent,
            max_concurrent: limits.key_concurrent_requests,
            max_per_minute: limits.key_requests_per_minute,
            max_per_day: limits.key_requests_per_day,
        };
        let is_key_limited = key.max_concurrent.or(key.max_per_minute).or(key.max_per_day).is_some();
        let subjects = user_subjects.chain(is_key_limited.then_some(key)).collect();
        Self { caller, subjects, org_tokens_per_day: limits.org_tokens_per_day, max_tokens }
    }

    pub fn has_token_budget(&self) -> bool {
        self.org_tokens_per_day.is_some()
    }

    pub fn count_minute_buckets(&self) -> usize {
        self.subjects.iter().filter(|subject| subject.max_per_minute.is_some()).count()
    }

    /// Returns the per-minute buckets, then the per-day buckets, then the token budget.
    /// `costs` has one item for each subject.
    pub fn build_buckets(&self, costs: impl Iterator<Item = u64>) -> Vec<Bucket> {
        let mut buckets = Vec::new();
        let mut day_buckets = Vec::new();
        for (subject, cost) in self.subjects.iter().zip(costs) {
            let build_key = |counter| self.caller.build_counter_key(counter, subject.kind, subject.name);
            buckets.extend(subject.max_per_minute.map(|limit| build_bucket(build_key("minute"), limit, MINUTE, cost)));
            day_buckets.extend(subject.max_per_day.map(|limit| build_bucket(build_key("day"), limit, DAY, cost)));
        }
        buckets.append(&mut day_buckets);
        if let Some(limit) = self.org_tokens_per_day {
            let key = self.caller.build_counter_key("tokens", "org", "all");
            buckets.push(build_bucket(key, limit, DAY, self.max_tokens));
        }
        buckets
    }
}

fn build_bucket(key: String, capacity: NonZeroU64, period: Duration, cost: u64) -> Bucket {
    Bucket { key, capacity: capacity.get(), period, cost: cost.min(capacity.get()) as i64 }
}

/// Each recent hostile verdict doubles the cost of a request.
pub fn compute_request_cost(hostile_verdict_count: u64) -> u64 {
    1 << hostile_verdict_count.min(MAX_COST_DOUBLINGS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_doubles_up_to_sixteen() {
        assert_eq!([0, 1, 4, 5, u64::MAX].map(compute_request_cost), [1, 2, 16, 16, 16]);
    }

    #[test]
    fn buckets_are_ordered_by_period_and_costs_are_capped() {
        let caller = Caller { org: "acme".into(), agent: "bot".into(), person: "ana".into(), ..Caller::default() };
        let limits = Limits {
            key_requests_per_minute: NonZeroU64::new(3),
            org_tokens_per_day: NonZeroU64::new(100),
            ..Limits::default()
        };
        let quota = Quota::new(&caller, &limits, 500);
        let buckets = quota.build_buckets([2, 8].into_iter());
        let charges: Vec<_> = buckets.iter().map(|bucket| (bucket.key.as_str(), bucket.cost)).collect();
        let expected = [
            ("acme:minute:person:ana", 2),
            ("acme:minute:key:bot", 3),
            ("acme:day:person:ana", 2),
            ("acme:tokens:org:all", 100),
        ];
        assert_eq!(charges, expected);
        assert_eq!(quota.count_minute_buckets(), 2);
    }

    #[test]
    fn an_anonymous_caller_has_no_default_limits() {
        assert!(Quota::new(&Caller::default(), &Limits::default(), 1).subjects.is_empty());
    }
}
