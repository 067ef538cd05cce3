//! The `notes` table.

use backstop_proto::{Caller, RpcError, now};
use backstop_store::{QueryExt, Store};

pub fn start_expiry_task(store: &Store) {
    store.spawn_expiry_task("notes", "expires_at < $1", Default::default);
}

pub async fn upsert_entry(
    store: &Store,
    caller: &Caller,
    id: &str,
    ciphertext: Vec<u8>,
    expires_at: i64,
) -> Result<(), RpcError> {
    let sql = "INSERT INTO notes (id, org, person, sealed, expires_at) VALUES ($1, $2, $3, $4, $5) \
        ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed, expires_at = excluded.expires_at";
    let query = sqlx::query(sql).bind(id).bind(&caller.org).bind(&caller.person).bind(ciphertext).bind(expires_at);
    query.execute(&mut *store.connect_for_org(&caller.org).await?).with_query_timeout().await?;
    Ok(())
}

/// Returns the ciphertext of an unexpired entry. With `delete`, only one reader receives it.
pub async fn fetch_entry(store: &Store, org: &str, id: &str, delete: bool) -> Result<Option<Vec<u8>>, RpcError> {
    let sql = if delete {
        "DELETE FROM notes WHERE id = $1 AND expires_at > $2 RETURNING sealed"
    } else {
        "SELECT sealed FROM notes WHERE id = $1 AND expires_at > $2"
    };
    let query = sqlx::query_scalar(sql).bind(id).bind(now());
    let rows: Vec<Vec<u8>> = query.fetch_all(&mut *store.connect_for_org(org).await?).with_query_timeout().await?;
    Ok(rows.into_iter().next())
}
