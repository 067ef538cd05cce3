//! The `alerts` table: the delivery queue. A `due_at` of 0 means that no attempt is pending.

use backstop_proto::{RpcError, now};
use backstop_store::{QueryExt, Store};
use sqlx::AnyConnection;

pub struct NewAlert<'a> {
    pub id: &'a str,
    pub org: &'a str,
    pub channel: &'a str,
    pub ciphertext: Vec<u8>,
    pub cooldown_ms: i64,
}

#[derive(sqlx::FromRow)]
pub struct AlertRow {
    pub id: String,
    pub channel: String,
    /// The encrypted event.
    #[sqlx(rename = "sealed")]
    pub ciphertext: Vec<u8>,
    /// Includes the current attempt.
    pub attempts: i64,
}

pub fn start_expiry_task(store: &Store) {
    store.spawn_expiry_task("alerts", "due_at = 0 AND quiet_until < $1", Default::default);
}

/// Does nothing while an alert with the same id is in its cooldown.
pub async fn upsert_alert(alert: NewAlert<'_>, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let sql = "INSERT INTO alerts (id, org, channel, sealed, attempts, due_at, quiet_until) \
        VALUES ($1, $2, $3, $4, 0, $5, $6) ON CONFLICT (id) \
        DO UPDATE SET sealed = excluded.sealed, attempts = 0, due_at = excluded.due_at, \
        quiet_until = excluded.quiet_until WHERE alerts.quiet_until < $5";
    sqlx::query(sql)
        .bind(alert.id)
        .bind(alert.org)
        .bind(alert.channel)
        .bind(alert.ciphertext)
        .bind(now())
        .bind(now() + alert.cooldown_ms)
        .execute(connection)
        .with_query_timeout()
        .await?;
    Ok(())
}

/// Postpones each returned alert by `lease_ms`, so that no other replica claims it meanwhile.
pub async fn claim_due_alerts(store: &Store, lease_ms: i64) -> Result<Vec<AlertRow>, RpcError> {
    let sql = "UPDATE alerts SET due_at = $2, attempts = attempts + 1 WHERE due_at > 0 AND due_at <= $1 \
        AND id IN (SELECT id FROM alerts WHERE due_at > 0 AND due_at <= $1 LIMIT 20) \
        RETURNING id, channel, sealed, attempts";
    let query = sqlx::query_as(sql).bind(now()).bind(now() + lease_ms);
    let mut connection = store.connect_for_all_orgs().await?;
    query.fetch_all(&mut *connection).with_query_timeout().await
}

/// A `retry_at` of `None` ends the delivery.
pub async fn set_retry_time(store: &Store, id: &str, retry_at: Option<i64>) -> Result<(), RpcError> {
    let query = sqlx::query("UPDATE alerts SET due_at = $2 WHERE id = $1").bind(id).bind(retry_at.unwrap_or(0));
    query.execute(&mut *store.connect_for_all_orgs().await?).with_query_timeout().await?;
    Ok(())
}
