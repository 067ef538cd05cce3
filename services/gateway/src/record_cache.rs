//! The provenance that this replica last stored for each conversation, so that most requests need no write.

use backstop_model::TaintLevel;

/// A conversation's scope, with the classes of content that its messages show.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RecordKey {
    pub scope: String,
    pub levels: Vec<TaintLevel>,
    pub has_private_content: bool,
}

/// When this replica last wrote a conversation's rows, and its newest source then.
#[derive(Clone)]
pub struct LastRecord {
    pub written_at: i64,
    pub newest_digest: Vec<u8>,
}

pub type RecordCache = quick_cache::sync::Cache<RecordKey, LastRecord>;
