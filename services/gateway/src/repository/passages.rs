//! The `passages` table: keyed hashes of what tainted models wrote.
//!
//! The hashes are integers, so they are written into the statement, and their number needs no placeholders.

use std::collections::HashMap;

use backstop_model::TaintLevel;
use backstop_proto::{Caller, RpcError};
use backstop_store::{Connection, QueryExt};
use sqlx::AssertSqlSafe;

use super::columns::read_level;

const HASHES_PER_STATEMENT: usize = 2000;

#[derive(sqlx::FromRow)]
struct PassageRow {
    hash: i64,
    level: i64,
}

/// A passage keeps the highest level under which it was written.
pub async fn save_hashes(
    caller: &Caller,
    mut hashes: Vec<i64>,
    level: TaintLevel,
    expires_at: i64,
    connection: &mut Connection,
) -> Result<(), RpcError> {
    // In one order, concurrent writers cannot deadlock.
    hashes.sort_unstable();
    hashes.dedup();
    for batch in hashes.chunks(HASHES_PER_STATEMENT) {
        let values: Vec<_> = batch.iter().map(|hash| format!("({hash})")).collect();
        let statement = format!(
            "INSERT INTO passages (hash, org, person, level, expires_at)
             SELECT column1, $1, $2, $3, $4 FROM (VALUES {}) AS hashes WHERE TRUE
             ON CONFLICT (hash) DO UPDATE SET expires_at = excluded.expires_at,
                 level = CASE WHEN passages.level > excluded.level THEN passages.level ELSE excluded.level END",
            values.join(",")
        );
        let insert = sqlx::query(AssertSqlSafe(statement)).persistent(false);
        let insert = insert.bind(&caller.org).bind(&caller.person).bind(level as i64).bind(expires_at);
        insert.execute(&mut **connection).with_query_timeout().await?;
    }
    Ok(())
}

/// The level of each of `hashes` that is stored.
pub async fn find_levels(
    hashes: &[i64],
    now: i64,
    connection: &mut Connection,
) -> Result<HashMap<i64, TaintLevel>, RpcError> {
    let mut levels = HashMap::new();
    for batch in hashes.chunks(HASHES_PER_STATEMENT) {
        let list: Vec<_> = batch.iter().map(i64::to_string).collect();
        // The sum keeps the planner on the primary key.
        let statement =
            format!("SELECT hash, level FROM passages WHERE hash IN ({}) AND expires_at + 0 > $1", list.join(","));
        let select = sqlx::query_as(AssertSqlSafe(statement)).persistent(false).bind(now);
        let rows: Vec<PassageRow> = select.fetch_all(&mut **connection).with_query_timeout().await?;
        levels.extend(rows.into_iter().map(|row| (row.hash, read_level(row.level))));
    }
    Ok(levels)
}
