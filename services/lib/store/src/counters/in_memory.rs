//! The equivalent of the two Lua scripts, for one replica.

use std::collections::HashMap;

use backstop_proto::to_millis;

use super::bucket::Bucket;

const EVICTION_INTERVAL_MILLIS: i64 = 10_000;

#[derive(Default)]
pub struct InMemoryCounters {
    /// For each bucket, the time at which it will be full again.
    full_at: HashMap<String, f64>,
    /// For each set, the expiry time of each member.
    sets: HashMap<String, HashMap<String, i64>>,
    evicted_at: i64,
}

impl InMemoryCounters {
    /// Returns 0 if it charged the buckets, or else the milliseconds until each has enough tokens.
    pub fn acquire_tokens(&mut self, buckets: &[Bucket], force: bool, now: i64) -> i64 {
        self.evict_expired(now);
        if !force {
            let retry_after = buckets.iter().map(|bucket| self.compute_retry_after(bucket, now)).fold(0, i64::max);
            if retry_after > 0 {
                return retry_after;
            }
        }
        for bucket in buckets {
            if let Some(full_at) = self.full_at.get_mut(&bucket.key) {
                *full_at = compute_refill_time(bucket, Some(*full_at), now);
            } else {
                self.full_at.insert(bucket.key.clone(), compute_refill_time(bucket, None, now));
            }
        }
        0
    }

    /// Returns the number of unexpired members.
    pub fn update_set(&mut self, key: &str, member: &str, expires_at: i64, now: i64) -> i64 {
        self.evict_expired(now);
        let is_insertion = expires_at > now;
        if is_insertion {
            self.sets.entry(key.into()).or_default().insert(member.into(), expires_at);
        }
        let Some(set) = self.sets.get_mut(key) else { return 0 };
        set.retain(|stored_member, expiry| *expiry > now && (is_insertion || stored_member != member));
        let member_count = set.len();
        if member_count == 0 {
            self.sets.remove(key);
        }
        member_count as i64
    }

    fn compute_retry_after(&self, bucket: &Bucket, now: i64) -> i64 {
        let full_at = compute_refill_time(bucket, self.full_at.get(&bucket.key).copied(), now);
        full_at as i64 - to_millis(bucket.period) - now
    }

    fn evict_expired(&mut self, now: i64) {
        if now - self.evicted_at >= EVICTION_INTERVAL_MILLIS {
            self.evicted_at = now;
            self.full_at.retain(|_, full_at| *full_at > now as f64);
            self.sets.retain(|_, set| set.values().any(|expiry| *expiry > now));
        }
    }
}

/// Returns the time at which `bucket` will be full again once its cost is charged.
fn compute_refill_time(bucket: &Bucket, previous_full_at: Option<f64>, now: i64) -> f64 {
    let refill_millis = bucket.cost as f64 * to_millis(bucket.period) as f64 / bucket.capacity as f64;
    previous_full_at.map_or(now as f64, |full_at| full_at.max(now as f64)) + refill_millis
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn create_bucket(capacity: u64, cost: i64) -> Bucket {
        Bucket { key: "bucket".into(), capacity, period: Duration::from_secs(60), cost }
    }

    #[test]
    fn retry_after_is_the_exact_time_until_a_charge_succeeds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut counters = InMemoryCounters::default();
        let mut now = 0;
        let mut rejection_count = 0;
        for _ in 0..1000 {
            now += rng.i64(0..20_000);
            let buckets = [create_bucket(10, rng.i64(1..=10))];
            let retry_after = counters.acquire_tokens(&buckets, false, now);
            if retry_after > 0 {
                rejection_count += 1;
                now += retry_after;
                assert_eq!(counters.acquire_tokens(&buckets, false, now - 1), 1);
                assert_eq!(counters.acquire_tokens(&buckets, false, now), 0);
            }
        }
        assert!(rejection_count > 100, "only {rejection_count} charges were rejected");
    }

    #[test]
    fn full_buckets_and_expired_sets_are_evicted() {
        let mut counters = InMemoryCounters::default();
        counters.acquire_tokens(&[create_bucket(2, 1)], false, 0);
        counters.update_set("set", "member", 30_000, 0);
        for (now, expected_count) in [(20_000, 1), (30_000, 0)] {
            counters.evict_expired(now);
            assert_eq!(counters.full_at.len(), expected_count, "buckets at {now} ms");
            assert_eq!(counters.sets.len(), expected_count, "sets at {now} ms");
        }
    }
}
