//! All of the keeper's SQL.

pub mod memories;
pub mod search_index;

use backstop_proto::{Erasure, RpcError};
use backstop_store::Store;

/// Deletes a user's memories, and the entries of `backstop_kv`, which has no erasure RPC of its own.
///
/// `Store::erase_user_data` authorizes the actor.
pub async fn erase_user_data(store: &Store, erasure: Erasure) -> Result<(), RpcError> {
    let statements = [
        "DELETE FROM memory_words WHERE id IN (SELECT id FROM memories WHERE org = $1 AND person = $2)",
        "DELETE FROM memory_versions WHERE id IN (SELECT id FROM memories WHERE org = $1 AND person = $2)",
        "DELETE FROM memories WHERE org = $1 AND person = $2",
        "DELETE FROM notes WHERE org = $1 AND person = $2",
    ];
    store.erase_user_data(erasure, &statements).await
}
