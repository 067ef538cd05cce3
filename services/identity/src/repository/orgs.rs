//! The `orgs` table.

use backstop_proto::{Actor, RpcError, now};
use backstop_store::{MAX_PAGE_SIZE, QueryExt, Store};
use sqlx::AnyConnection;

/// Does nothing if `org` exists.
pub async fn insert_org(store: &Store, org: &str) -> Result<(), RpcError> {
    let sql = "INSERT INTO orgs (org, created_at) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    sqlx::query(sql)
        .bind(org)
        .bind(now())
        .execute(&mut *store.connect_for_org(org).await?)
        .with_query_timeout()
        .await?;
    Ok(())
}

/// Fails if `org` does not exist.
pub async fn require_org(org: &str, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let query = sqlx::query("SELECT 1 FROM orgs WHERE org = $1").bind(org);
    if query.fetch_optional(connection).with_query_timeout().await?.is_none() {
        return Err(RpcError::not_found("there is no such organisation"));
    }
    Ok(())
}

/// Returns a page of the organisations that `actor` may view.
pub async fn list_orgs(store: &Store, actor: &Actor, cursor: &str) -> Result<Vec<String>, RpcError> {
    let sql = "SELECT org FROM orgs WHERE $1 IN ('', org) AND org > $2 ORDER BY org LIMIT $3";
    let query =
        sqlx::query_scalar(sql).bind(actor.get_org_scope().unwrap_or_default()).bind(cursor).bind(MAX_PAGE_SIZE);
    let mut connection = store.connect_for_actor(actor).await?;
    query.fetch_all(&mut *connection).with_query_timeout().await
}
