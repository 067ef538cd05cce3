//! The `memory_words` table. Memories are encrypted, so it holds keyed hashes of their stems and origins.

use std::collections::BTreeSet;

use backstop_crypto::Keyring;
use backstop_proto::{Memory, MemoryState, RpcError};
use backstop_store::{MAX_PAGE_SIZE, QueryExt};
use backstop_text::{normalize_text, stems};
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::access::get_owner;

/// A stem has a different hash for each organisation and owner. `owner` is `None` for shared memories.
pub fn hash_stem(keys: &Keyring, org: &str, owner: Option<&str>, stem: &str) -> i64 {
    let scope = if owner.is_some() { "personal" } else { "shared" };
    keys.keyed_hash_i64("word", [org, scope, owner.unwrap_or_default(), stem])
}

pub fn hash_origin(keys: &Keyring, org: &str, origin: &str) -> i64 {
    keys.keyed_hash_i64("origin", [org, origin])
}

/// Only a stored memory is indexed by its stems, so a search never returns a proposal.
fn compute_index_hashes(keys: &Keyring, memory: &Memory) -> BTreeSet<i64> {
    let mut hashes = BTreeSet::new();
    if memory.state() != MemoryState::Forgotten {
        hashes.extend(memory.origins.iter().map(|origin| hash_origin(keys, &memory.org, origin)));
    }
    if memory.state() == MemoryState::Stored {
        let normalized = normalize_text(&memory.text);
        let owner = get_owner(memory);
        hashes.extend(
            stems::extract_search_stems(&normalized).into_iter().map(|stem| hash_stem(keys, &memory.org, owner, stem)),
        );
    }
    hashes
}

pub async fn index_memory(keys: &Keyring, memory: &Memory, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let hashes = compute_index_hashes(keys, memory);
    if memory.version > 1 {
        let query = sqlx::query("DELETE FROM memory_words WHERE id = $1").bind(&memory.id);
        query.execute(&mut *connection).with_query_timeout().await?;
    }
    if hashes.is_empty() {
        return Ok(());
    }
    let rows: Vec<_> = (0..hashes.len()).map(|index| format!("(${}, $1, $2)", index + 3)).collect();
    let sql = format!("INSERT INTO memory_words (word, id, org) VALUES {}", rows.join(","));
    let mut query = sqlx::query(AssertSqlSafe(sql)).bind(&memory.id).bind(&memory.org);
    for hash in hashes {
        query = query.bind(hash);
    }
    query.execute(connection).with_query_timeout().await?;
    Ok(())
}

pub async fn find_newest_ids(hash: i64, limit: usize, connection: &mut AnyConnection) -> Result<Vec<String>, RpcError> {
    let sql = "SELECT id FROM memory_words WHERE word = $1 ORDER BY id DESC LIMIT $2";
    sqlx::query_scalar(sql).bind(hash).bind(limit as i64).fetch_all(connection).with_query_timeout().await
}

/// Returns the newest ids that are indexed under all three `hashes`.
pub async fn find_ids_matching_all(
    hashes: [i64; 3],
    limit: usize,
    connection: &mut AnyConnection,
) -> Result<Vec<String>, RpcError> {
    let sql = "SELECT id FROM memory_words AS one WHERE word = $1 \
        AND EXISTS (SELECT 1 FROM memory_words WHERE word = $2 AND id = one.id) \
        AND EXISTS (SELECT 1 FROM memory_words WHERE word = $3 AND id = one.id) ORDER BY id DESC LIMIT $4";
    let query = sqlx::query_scalar(sql).bind(hashes[0]).bind(hashes[1]).bind(hashes[2]).bind(limit as i64);
    query.fetch_all(connection).with_query_timeout().await
}

/// Returns up to `PAGE` ids, in no particular order.
pub async fn find_id_batch(hash: i64, connection: &mut AnyConnection) -> Result<Vec<String>, RpcError> {
    let sql = "SELECT id FROM memory_words WHERE word = $1 LIMIT $2";
    sqlx::query_scalar(sql).bind(hash).bind(MAX_PAGE_SIZE).fetch_all(connection).with_query_timeout().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexed_hashes_depend_on_state() {
        let keys = Keyring::new("test");
        let origin = hash_origin(&keys, "acme", "report.pdf");
        let stem = hash_stem(&keys, "acme", Some("ana"), "tax");
        for (state, expected) in [
            (MemoryState::Stored, BTreeSet::from([origin, stem])),
            (MemoryState::Proposed, BTreeSet::from([origin])),
            (MemoryState::Forgotten, BTreeSet::new()),
        ] {
            let memory = Memory {
                org: "acme".into(),
                person: "ana".into(),
                text: "Tax".into(),
                origins: vec!["report.pdf".into()],
                state: state.into(),
                ..Memory::default()
            };
            assert_eq!(compute_index_hashes(&keys, &memory), expected, "{state:?}");
        }
    }
}
