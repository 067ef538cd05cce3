//! Keyword search, and an agent's recall of memories.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_crypto::Keyring;
use backstop_proto::{
    Memory, MemoryState, Message, RecordContentRequest, Role, RpcError, SearchMemoriesRequest, SearchMemoriesResponse,
    Source, UntrustedContent,
};
use backstop_text::normalize_text;
use sqlx::AnyConnection;

use crate::access::get_owner;
use crate::ranking::{MAX_RESULT_COUNT, Ranking, select_query_stems};
use crate::repository::{memories, search_index};
use crate::service::{Keeper, get_next_cursor};

/// Of the memories that contain a stem, only this many of the newest are candidates by that stem alone.
const MAX_MATCHES_PER_STEM: usize = 50;

/// Returns the best matches first. An owner of `None` selects the shared memories.
pub async fn find_memories(
    keys: &Keyring,
    org: &str,
    owners: &[Option<&str>],
    query: &str,
    connection: &mut AnyConnection,
) -> Result<Vec<Memory>, RpcError> {
    let normalized = normalize_text(query);
    let stems = select_query_stems(&normalized);
    let mut ranking = Ranking::default();
    for &owner in owners {
        let mut frequent_hashes = Vec::new();
        for &stem in &stems {
            let hash = search_index::hash_stem(keys, org, owner, stem);
            let ids = search_index::find_newest_ids(hash, MAX_MATCHES_PER_STEM, connection).await?;
            if ids.len() == MAX_MATCHES_PER_STEM {
                frequent_hashes.push(hash);
            }
            ranking.add_stem_matches(stem, ids);
        }
        // Frequent stems may be rare in combination, in a memory too old to be a candidate by any one of them.
        if let [first, second, ..] = frequent_hashes[..] {
            let stem_count = frequent_hashes.len().min(3);
            let hashes = [first, second, frequent_hashes[stem_count - 1]];
            let ids = search_index::find_ids_matching_all(hashes, MAX_RESULT_COUNT, connection).await?;
            ranking.add_score(ids, stem_count as f32);
        }
    }
    let candidate_ids = ranking.take_candidate_ids();
    let mut candidates = memories::load_candidates(keys, &candidate_ids, connection).await?;
    // The encrypted record is authoritative; the index is not.
    candidates.retain(|memory| {
        memory.state() == MemoryState::Stored && memory.org == org && owners.contains(&get_owner(memory))
    });
    Ok(ranking.rank_memories(candidates))
}

fn to_untrusted_content(memory: &Memory) -> UntrustedContent {
    let source = Source {
        name: format!("a memory from {}", memory.origins.first().map_or("a document", String::as_str)),
        digest: memory.id.clone().into(),
        ..Source::default()
    };
    UntrustedContent { source: Some(source), text: memory.text.clone() }
}

impl Keeper {
    pub async fn search_memories(self: Arc<Self>, request: SearchMemoriesRequest) -> RpcResult<SearchMemoriesRequest> {
        let caller = request.caller.unwrap_or_default();
        let keys = &self.store.keyring;
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let results = if request.words.trim().is_empty() {
            memories::list_stored_memories(keys, &caller, &request.after, &mut connection).await?
        } else {
            let owners = [Some(caller.person.as_str()), None];
            find_memories(keys, &caller.org, &owners, &request.words, &mut connection).await?
        };
        drop(connection);
        // The gateway must record the taint before the agent receives the text.
        let readings: Vec<_> = results.iter().filter(|memory| memory.untrusted).map(to_untrusted_content).collect();
        if !readings.is_empty() {
            let messages = vec![Message { untrusted: readings, ..Message::new(Role::Tool, "") }];
            self.bus.call(RecordContentRequest { caller: Some(caller), sources: Vec::new(), messages }).await?;
        }
        Ok(SearchMemoriesResponse { next: get_next_cursor(&results), memories: results })
    }
}
