//! The totals that the gauges report.

use backstop_proto::{RpcError, now};
use backstop_store::{QueryExt, Store};

#[derive(sqlx::FromRow)]
pub struct Statistics {
    pub waiting_count: i64,
    /// Of the waiting plans. It is the current time if there are none.
    pub oldest_created_at: i64,
    /// The number of kill switches that are on.
    pub stopped_count: i64,
}

pub async fn load_statistics(store: &Store) -> Result<Statistics, RpcError> {
    let sql = "SELECT COUNT(*) AS waiting_count, COALESCE(MIN(created_at), $1) AS oldest_created_at, \
        (SELECT COUNT(*) FROM switches WHERE stopped = 1) AS stopped_count \
        FROM plans WHERE state = 'waiting' AND expires_at > $1";
    let query = sqlx::query_as(sql).bind(now());
    query.fetch_one(&mut *store.connect_for_all_orgs().await?).with_query_timeout().await
}
