//! The `memories` and `memory_versions` tables.

use backstop_crypto::Keyring;
use backstop_proto::{Caller, Memory, RpcError, now};
use backstop_store::{MAX_PAGE_SIZE, QueryExt, SelectBuilder};
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::ranking::MAX_CANDIDATE_COUNT;
use crate::repository::search_index::index_memory;

const COLUMNS: &str = "id, version, sealed";

#[derive(sqlx::FromRow)]
struct MemoryRow {
    id: String,
    version: i64,
    #[sqlx(rename = "sealed")]
    ciphertext: Vec<u8>,
}

/// An empty field sets no condition.
pub struct MemoryQuery<'a> {
    pub org: &'a str,
    pub state: &'a str,
    pub user: &'a str,
    /// Selects this user's memories and the shared ones.
    pub visible_to: &'a str,
    pub cursor: &'a str,
}

/// Also returned for a memory that the caller may not view.
pub fn build_not_found_error() -> RpcError {
    RpcError::not_found("there is no such memory")
}

fn format_associated_data(id: &str, version: i64) -> String {
    format!("{id}/{version}")
}

fn decrypt_row(keys: &Keyring, row: MemoryRow) -> Result<Memory, RpcError> {
    keys.decrypt(&format_associated_data(&row.id, row.version), &row.ciphertext)
}

fn decrypt_rows(keys: &Keyring, rows: Vec<MemoryRow>) -> Result<Vec<Memory>, RpcError> {
    rows.into_iter().map(|row| decrypt_row(keys, row)).collect()
}

/// An empty `org` matches every organisation.
pub async fn load_memory(
    keys: &Keyring,
    org: &str,
    id: &str,
    connection: &mut AnyConnection,
) -> Result<Memory, RpcError> {
    let sql = "SELECT id, version, sealed FROM memories WHERE id = $1 AND $2 IN ('', org)";
    let row: Option<MemoryRow> =
        sqlx::query_as(sql).bind(id).bind(org).fetch_optional(connection).with_query_timeout().await?;
    decrypt_row(keys, row.ok_or_else(build_not_found_error)?)
}

pub async fn load_version(
    keys: &Keyring,
    id: &str,
    version: i64,
    connection: &mut AnyConnection,
) -> Result<Option<Memory>, RpcError> {
    let sql = "SELECT id, version, sealed FROM memory_versions WHERE id = $1 AND version = $2";
    let row: Option<MemoryRow> =
        sqlx::query_as(sql).bind(id).bind(version).fetch_optional(connection).with_query_timeout().await?;
    row.map(|row| decrypt_row(keys, row)).transpose()
}

/// `ids` is padded to `MAX_CANDIDATE_COUNT`, so that one prepared statement serves every search.
pub async fn load_candidates(
    keys: &Keyring,
    ids: &[String],
    connection: &mut AnyConnection,
) -> Result<Vec<Memory>, RpcError> {
    let placeholders: Vec<_> = (1..=MAX_CANDIDATE_COUNT).map(|number| format!("${number}")).collect();
    let sql = format!("SELECT id, version, sealed FROM memories WHERE id IN ({})", placeholders.join(","));
    let mut query = sqlx::query_as(AssertSqlSafe(sql));
    for index in 0..MAX_CANDIDATE_COUNT {
        query = query.bind(ids.get(index).map_or("", String::as_str));
    }
    let rows: Vec<MemoryRow> = query.fetch_all(connection).with_query_timeout().await?;
    decrypt_rows(keys, rows)
}

/// Returns a page of the caller's own and shared stored memories, newest first.
pub async fn list_stored_memories(
    keys: &Keyring,
    caller: &Caller,
    cursor: &str,
    connection: &mut AnyConnection,
) -> Result<Vec<Memory>, RpcError> {
    let mut rows: Vec<MemoryRow> = Vec::new();
    // Each condition has its own index, and `||` prevents the planner from using the index on `state`.
    for owner_condition in ["person = ?", "shared = 1 AND person <> ?"] {
        let select = SelectBuilder::new("memories", COLUMNS)
            .and_where("org = ? AND state || '' = 'stored'", &caller.org)
            .and_where(owner_condition, &caller.person)
            .and_where_if_set("id < ?", cursor);
        rows.extend(select.fetch_as::<MemoryRow>("id DESC", MAX_PAGE_SIZE, connection).await?);
    }
    rows.sort_by(|left, right| right.id.cmp(&left.id));
    rows.truncate(MAX_PAGE_SIZE as usize);
    decrypt_rows(keys, rows)
}

pub async fn list_memories(
    keys: &Keyring,
    query: &MemoryQuery<'_>,
    connection: &mut AnyConnection,
) -> Result<Vec<Memory>, RpcError> {
    let select = SelectBuilder::new("memories", COLUMNS)
        .and_where_if_set("state = ?", query.state)
        .and_where_if_set("person = ?", query.user)
        .and_where_if_set("person = ? OR shared = 1", query.visible_to)
        .and_where_if_set("id < ?", query.cursor)
        .and_where_if_set("org = ?", query.org);
    decrypt_rows(keys, select.fetch_as("id DESC", MAX_PAGE_SIZE, connection).await?)
}

/// An empty `org` matches every organisation.
pub async fn list_versions(
    keys: &Keyring,
    org: &str,
    id: &str,
    connection: &mut AnyConnection,
) -> Result<Vec<Memory>, RpcError> {
    let select =
        SelectBuilder::new("memory_versions", COLUMNS).and_where("id = ?", id).and_where_if_set("org = ?", org);
    decrypt_rows(keys, select.fetch_as("version DESC", MAX_PAGE_SIZE, connection).await?)
}

/// Writes version `memory.version + 1`, retains it for undo, and indexes it. Call it in a transaction.
pub async fn save_memory(
    keys: &Keyring,
    memory: Memory,
    changed_by: &str,
    connection: &mut AnyConnection,
) -> Result<Memory, RpcError> {
    let memory = Memory { version: memory.version + 1, changed_by: changed_by.into(), changed_at: now(), ..memory };
    let ciphertext = keys.encrypt(&format_associated_data(&memory.id, memory.version), &memory)?;
    let sql = "INSERT INTO memory_versions (id, version, org, sealed) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    let query = sqlx::query(sql).bind(&memory.id).bind(memory.version).bind(&memory.org).bind(&ciphertext);
    if query.execute(&mut *connection).with_query_timeout().await?.rows_affected() == 0 {
        return Err(RpcError::conflict("the memory was changed by someone else at the same time"));
    }
    let sql = "INSERT INTO memories (id, org, person, shared, state, version, sealed) \
        VALUES ($1, $2, $3, $4, $5, $6, $7) \
        ON CONFLICT (id) DO UPDATE SET state = excluded.state, version = excluded.version, sealed = excluded.sealed";
    sqlx::query(sql)
        .bind(&memory.id)
        .bind(&memory.org)
        .bind(&memory.person)
        .bind(i64::from(memory.shared))
        .bind(memory.state().label())
        .bind(memory.version)
        .bind(&ciphertext)
        .execute(&mut *connection)
        .with_query_timeout()
        .await?;
    index_memory(keys, &memory, connection).await?;
    Ok(memory)
}
