//! The `api_keys` table. No query returns an expired key.

use backstop_proto::{Key, RpcError, now};
use backstop_store::{MAX_PAGE_SIZE, QueryExt, Store};
use sqlx::AnyConnection;

#[derive(sqlx::FromRow)]
struct KeyRow {
    id: String,
    org: String,
    agent: String,
    person: String,
    /// Separated by spaces.
    scopes: String,
    created_at: i64,
    expires_at: i64,
}

impl From<KeyRow> for Key {
    fn from(row: KeyRow) -> Self {
        Self {
            id: row.id,
            org: row.org,
            agent: row.agent,
            person: row.person,
            scopes: row.scopes.split_whitespace().map(Into::into).collect(),
            created_at: row.created_at,
            expires_at: row.expires_at,
            secret: String::new(),
        }
    }
}

pub async fn insert_key(key: &Key, hash: &str, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let sql = "INSERT INTO api_keys (id, org, hash, agent, person, scopes, created_at, expires_at) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    sqlx::query(sql)
        .bind(&key.id)
        .bind(&key.org)
        .bind(hash)
        .bind(&key.agent)
        .bind(&key.person)
        .bind(key.scopes.join(" "))
        .bind(key.created_at)
        .bind(key.expires_at)
        .execute(connection)
        .with_query_timeout()
        .await?;
    Ok(())
}

pub async fn find_key_by_hash(hash: &str, connection: &mut AnyConnection) -> Result<Option<Key>, RpcError> {
    let sql = "SELECT id, org, agent, person, scopes, created_at, expires_at FROM api_keys \
        WHERE hash = $1 AND (expires_at = 0 OR expires_at > $2)";
    let row: Option<KeyRow> =
        sqlx::query_as(sql).bind(hash).bind(now()).fetch_optional(connection).with_query_timeout().await?;
    Ok(row.map(Key::from))
}

/// An empty `org` matches every organisation.
pub async fn find_key_by_id(org: &str, id: &str, connection: &mut AnyConnection) -> Result<Option<Key>, RpcError> {
    let sql = "SELECT id, org, agent, person, scopes, created_at, expires_at FROM api_keys \
        WHERE id = $1 AND $2 IN ('', org) AND (expires_at = 0 OR expires_at > $3)";
    let query = sqlx::query_as(sql).bind(id).bind(org).bind(now());
    let row: Option<KeyRow> = query.fetch_optional(connection).with_query_timeout().await?;
    Ok(row.map(Key::from))
}

pub async fn list_keys(store: &Store, org: &str, cursor: &str) -> Result<Vec<Key>, RpcError> {
    let sql = "SELECT id, org, agent, person, scopes, created_at, expires_at FROM api_keys \
        WHERE org = $1 AND id > $2 AND (expires_at = 0 OR expires_at > $3) ORDER BY id LIMIT $4";
    let query = sqlx::query_as(sql).bind(org).bind(cursor).bind(now()).bind(MAX_PAGE_SIZE);
    let rows: Vec<KeyRow> = query.fetch_all(&mut *store.connect_for_org(org).await?).with_query_timeout().await?;
    Ok(rows.into_iter().map(Key::from).collect())
}

/// Does nothing if the key expires before `expires_at`.
pub async fn expire_key(id: &str, expires_at: i64, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let sql = "UPDATE api_keys SET expires_at = $2 WHERE id = $1 AND (expires_at = 0 OR expires_at > $2)";
    sqlx::query(sql).bind(id).bind(expires_at).execute(connection).with_query_timeout().await?;
    Ok(())
}
