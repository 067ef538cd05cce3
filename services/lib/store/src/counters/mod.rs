//! Token buckets and sets of expiring members, in Redis or in memory.
//!
//! No operation fails: while Redis is unavailable, each replica falls back to its own in-memory counters.

mod bucket;
mod in_memory;
mod in_redis;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use bucket::Bucket;
use in_memory::InMemoryCounters;
use in_redis::RedisCounters;

#[derive(Clone, Default)]
pub struct Counters {
    in_memory: Arc<Mutex<InMemoryCounters>>,
    redis: Option<Arc<RedisCounters>>,
}

impl Counters {
    pub fn connect(url: &str) -> anyhow::Result<Self> {
        Ok(Self { redis: Some(Arc::new(RedisCounters::connect(url)?)), ..Self::default() })
    }

    /// Charges every bucket or none. The error is the time until all of them have enough tokens.
    pub async fn acquire_tokens(&self, buckets: &[Bucket], now: i64) -> Result<(), Duration> {
        match self.charge_buckets(buckets, false, now).await {
            0 => Ok(()),
            retry_after_millis => Err(Duration::from_millis(retry_after_millis as u64)),
        }
    }

    /// Refunds tokens, or charges them even if the balance becomes negative.
    pub async fn adjust_tokens(&self, buckets: &[Bucket], now: i64) {
        self.charge_buckets(buckets, true, now).await;
    }

    async fn charge_buckets(&self, buckets: &[Bucket], force: bool, now: i64) -> i64 {
        if buckets.is_empty() {
            return 0;
        }
        if let Some(redis) = &self.redis
            && let Some(retry_after_millis) = redis.acquire_tokens(buckets, force, now).await
        {
            return retry_after_millis;
        }
        self.in_memory.lock().acquire_tokens(buckets, force, now)
    }

    /// Stores `member` in the set `key` until `expires_at`, and returns the set's size. A past time removes `member`.
    pub async fn add_set_member(&self, key: &str, member: &str, expires_at: i64, now: i64) -> u64 {
        if let Some(redis) = &self.redis
            && let Some(member_count) = redis.update_set(key, member, expires_at, now).await
        {
            return member_count as u64;
        }
        self.in_memory.lock().update_set(key, member, expires_at, now) as u64
    }

    /// Returns the number of unexpired members in the set `key`.
    pub async fn count_set_members(&self, key: &str, now: i64) -> u64 {
        self.add_set_member(key, "", 0, now).await
    }
}
