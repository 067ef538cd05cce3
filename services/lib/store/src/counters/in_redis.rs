//! Counters that all replicas share. An operation returns `None` while Redis is unavailable.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Context;
use backstop_proto::to_millis;
use parking_lot::Mutex;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, RedisError, RedisResult, Script, ScriptInvocation};

use super::bucket::Bucket;

static ACQUIRE_TOKENS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("acquire_tokens.lua")));
static UPDATE_SET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("update_set.lua")));

const REDIS_TIMEOUT: Duration = Duration::from_millis(500);
/// After a failure Redis is skipped for this long, so that requests do not each wait for the timeout.
const BACKOFF_MILLIS: i64 = 1000;

pub struct RedisCounters {
    client: Client,
    connection: Mutex<ConnectionManager>,
    backoff_until: AtomicI64,
}

impl RedisCounters {
    pub fn connect(url: &str) -> anyhow::Result<Self> {
        let client = Client::open(url).context("bad Redis URL")?;
        let connection = Mutex::new(create_connection(&client)?);
        Ok(Self { client, connection, backoff_until: AtomicI64::new(0) })
    }

    /// Returns the milliseconds until every bucket has enough tokens.
    pub async fn acquire_tokens(&self, buckets: &[Bucket], force: bool, now: i64) -> Option<i64> {
        let invocation = self.run_script(&ACQUIRE_TOKENS, |script| {
            script.arg(now).arg(force);
            for bucket in buckets {
                script.key(format!("backstop:{}", bucket.key));
                script.arg(bucket.capacity).arg(to_millis(bucket.period)).arg(bucket.cost);
            }
        });
        invocation.await
    }

    /// Returns the number of unexpired members.
    pub async fn update_set(&self, key: &str, member: &str, expires_at: i64, now: i64) -> Option<i64> {
        let invocation = self.run_script(&UPDATE_SET, |script| {
            script.key(format!("backstop:{key}")).arg(now).arg(member).arg(expires_at);
        });
        invocation.await
    }

    async fn run_script(&self, script: &'static Script, bind_args: impl FnOnce(&mut ScriptInvocation)) -> Option<i64> {
        if backstop_proto::now() < self.backoff_until.load(Ordering::Relaxed) {
            return None;
        }
        let mut connection = self.connection.lock().clone();
        let mut invocation = script.prepare_invoke();
        bind_args(&mut invocation);
        let result: RedisResult<i64> = invocation.invoke_async(&mut connection).await;
        result.inspect_err(|error| self.handle_failure(error)).ok()
    }

    fn handle_failure(&self, error: &RedisError) {
        tracing::warn!(%error, "Redis is unavailable: counting in memory");
        metrics::counter!("backstop_degraded_total", "guard" => "counters").increment(1);
        self.backoff_until.store(backstop_proto::now() + BACKOFF_MILLIS, Ordering::Relaxed);
        // The manager does not replace a connection that times out, or whose server has become a replica.
        if let Ok(connection) = create_connection(&self.client) {
            *self.connection.lock() = connection;
        }
    }
}

fn create_connection(client: &Client) -> RedisResult<ConnectionManager> {
    let config = ConnectionManagerConfig::new()
        .set_connection_timeout(Some(REDIS_TIMEOUT))
        .set_response_timeout(Some(REDIS_TIMEOUT))
        .set_number_of_retries(0);
    ConnectionManager::new_lazy_with_config(client.clone(), config)
}
