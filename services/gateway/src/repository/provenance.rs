//! The `provenance` table. A row holds the sources of one scope at one taint level.

use backstop_crypto::Keyring;
use backstop_model::{TaintLevel, TaintSource};
use backstop_proto::{Caller, RpcError, Sources};
use backstop_store::{Connection, QueryExt};

use super::columns::read_level;
use crate::wire;

pub struct ProvenanceRow {
    pub scope: String,
    pub level: TaintLevel,
    pub sources: Vec<TaintSource>,
}

#[derive(sqlx::FromRow)]
struct EncryptedRow {
    scope: String,
    level: i64,
    sealed: Vec<u8>,
}

pub async fn load_rows(
    scopes: [&str; 3],
    now: i64,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<ProvenanceRow>, RpcError> {
    let query =
        sqlx::query_as("SELECT scope, level, sealed FROM provenance WHERE scope IN ($1, $2, $3) AND expires_at > $4");
    let query = scopes.into_iter().fold(query, |query, scope| query.bind(scope)).bind(now);
    let rows: Vec<EncryptedRow> = query.fetch_all(&mut **connection).with_query_timeout().await?;
    let decrypt = |EncryptedRow { scope, level, sealed }| {
        let stored = keyring.decrypt::<Sources>(&format!("{scope}/{level}"), &sealed)?.sources;
        let level = read_level(level);
        let sources = stored.into_iter().map(|source| TaintSource { level, ..wire::read_source(source) }).collect();
        Ok(ProvenanceRow { scope, level, sources })
    };
    rows.into_iter().map(decrypt).collect()
}

/// Writes each row with its expiry time, in one statement.
pub async fn save_rows(
    caller: &Caller,
    rows: &[(ProvenanceRow, i64)],
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<(), RpcError> {
    if rows.is_empty() {
        return Ok(());
    }
    let first_placeholders = (3..).step_by(4).take(rows.len());
    let values: Vec<_> = first_placeholders
        .map(|first| format!("($1, $2, ${first}, ${}, ${}, ${})", first + 1, first + 2, first + 3))
        .collect();
    let statement = format!(
        "INSERT INTO provenance (org, person, scope, level, sealed, expires_at) VALUES {}
         ON CONFLICT (scope, level) DO UPDATE SET sealed = excluded.sealed, expires_at = excluded.expires_at",
        values.join(", ")
    );
    let mut query = sqlx::query(sqlx::AssertSqlSafe(statement)).bind(&caller.org).bind(&caller.person);
    for (row, expires_at) in rows {
        let level = row.level as i64;
        let sources = Sources { sources: row.sources.iter().map(wire::write_source).collect() };
        let ciphertext = keyring.encrypt(&format!("{}/{level}", row.scope), &sources)?;
        query = query.bind(&row.scope).bind(level).bind(ciphertext).bind(expires_at);
    }
    query.execute(&mut **connection).with_query_timeout().await.map(drop)
}
