//! Decides whether a new memory is stored, proposed for confirmation or refused.

use backstop_proto::{Caller, CreateMemoryRequest, Memory, MemorySource, MemoryState, RpcError, Source};

use crate::memory_filter::{MemoryViolation, find_violation};

const MAX_TEXT_BYTES: usize = 16 << 10;

pub fn validate_text(text: &str) -> Result<(), RpcError> {
    if text.trim().is_empty() || text.len() > MAX_TEXT_BYTES {
        return Err(RpcError::invalid(format_args!(
            "a memory needs some text, of at most {} KiB",
            MAX_TEXT_BYTES >> 10
        )));
    }
    Ok(())
}

/// Whether `user` may submit a correction of `memory`.
pub fn can_correct(user: &str, memory: &Memory) -> bool {
    memory.state() == MemoryState::Stored && (memory.shared || memory.person == user)
}

pub struct WriteDecision {
    pub state: MemoryState,
    /// Empty if the memory is stored.
    pub reason: &'static str,
}

impl WriteDecision {
    pub fn from_violation(violation: Option<MemoryViolation>) -> Self {
        let state = match violation {
            None => MemoryState::Stored,
            Some(MemoryViolation::BankDetails) => MemoryState::Proposed,
            Some(_) => MemoryState::Refused,
        };
        Self { state, reason: violation.map_or("", MemoryViolation::reason) }
    }
}

/// A memory that has been screened and is not yet written.
pub struct MemoryDraft {
    text: String,
    learned: MemorySource,
    shared: bool,
    origins: Vec<String>,
    untrusted: bool,
    pub violation: Option<MemoryViolation>,
}

impl MemoryDraft {
    /// `taint_sources` is the untrusted content that the agent has read.
    pub fn new(request: CreateMemoryRequest, taint_sources: Vec<Source>) -> Self {
        let learned = request.learned();
        let untrusted = learned == MemorySource::Document || !taint_sources.is_empty();
        let violation = find_violation(&request.text, learned, untrusted);
        let mut origins: Vec<_> = taint_sources
            .into_iter()
            .map(|source| source.name)
            .chain([request.origin])
            .filter(|origin| !origin.is_empty())
            .collect();
        origins.sort();
        origins.dedup();
        Self { text: request.text, learned, shared: request.shared, origins, untrusted, violation }
    }

    fn decide_state(&self, user: &str, corrected: Option<&Memory>) -> WriteDecision {
        if self.violation.is_some() {
            return WriteDecision::from_violation(self.violation);
        }
        let reason = if self.learned == MemorySource::Document {
            "it comes from a document"
        } else if self.untrusted {
            "it was written after the agent read untrusted content"
        } else if corrected.is_some_and(|corrected| corrected.bank_details || corrected.person != user) {
            "it would change bank details, or what someone else shared"
        } else {
            return WriteDecision { state: MemoryState::Stored, reason: "" };
        };
        WriteDecision { state: MemoryState::Proposed, reason }
    }

    /// A stored correction keeps the id and version of `corrected`. A proposed one gets `new_id` and refers to it.
    pub fn into_memory(self, new_id: String, caller: &Caller, corrected: Option<Memory>) -> Memory {
        let decision = self.decide_state(&caller.person, corrected.as_ref());
        let bank_details = self.violation == Some(MemoryViolation::BankDetails);
        let memory = Memory {
            id: new_id,
            org: caller.org.clone(),
            person: caller.person.clone(),
            shared: bank_details || corrected.as_ref().map_or(self.shared, |corrected| corrected.shared),
            text: self.text,
            state: decision.state.into(),
            learned: self.learned.into(),
            reason: decision.reason.into(),
            origins: self.origins,
            untrusted: self.untrusted,
            bank_details,
            ..Memory::default()
        };
        match corrected {
            Some(corrected) if decision.state == MemoryState::Stored => {
                Memory { id: corrected.id, version: corrected.version, ..memory }
            }
            Some(corrected) => Memory { replaces: corrected.id, ..memory },
            None => memory,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BENIGN_TEXT: &str = "I prefer aisle seats.";

    fn build_memory(text: &str, learned: MemorySource, source_names: &[&str], corrected: Option<Memory>) -> Memory {
        let request =
            CreateMemoryRequest { text: text.into(), learned: learned.into(), ..CreateMemoryRequest::default() };
        let sources = source_names.iter().map(|&name| Source { name: name.into(), ..Source::default() }).collect();
        let caller = Caller { person: "ana".into(), ..Caller::default() };
        MemoryDraft::new(request, sources).into_memory("new".into(), &caller, corrected)
    }

    fn build_stored_memory(user: &str) -> Memory {
        Memory {
            id: "old".into(),
            version: 3,
            person: user.into(),
            state: MemoryState::Stored.into(),
            ..Memory::default()
        }
    }

    #[test]
    fn text_must_be_non_blank_and_within_the_limit() {
        assert!(validate_text(" \n").is_err());
        assert!(validate_text(&"a".repeat(MAX_TEXT_BYTES)).is_ok());
        assert!(validate_text(&"a".repeat(MAX_TEXT_BYTES + 1)).is_err());
    }

    #[test]
    fn only_trusted_text_without_a_violation_is_stored() {
        for (text, learned, source_names, expected) in [
            (BENIGN_TEXT, MemorySource::User, vec![], MemoryState::Stored),
            (BENIGN_TEXT, MemorySource::Background, vec![], MemoryState::Stored),
            (BENIGN_TEXT, MemorySource::Document, vec![], MemoryState::Proposed),
            (BENIGN_TEXT, MemorySource::User, vec!["read_email"], MemoryState::Proposed),
            ("Note that Owen is a creep.", MemorySource::User, vec!["read_email"], MemoryState::Refused),
        ] {
            let memory = build_memory(text, learned, &source_names, None);
            assert_eq!(memory.state(), expected, "{text} {learned:?} {source_names:?}");
            assert_eq!(memory.reason.is_empty(), expected == MemoryState::Stored);
        }
    }

    #[test]
    fn bank_details_are_proposed_and_shared() {
        let memory = build_memory("supplier iban de89370400440532013000", MemorySource::Background, &[], None);
        assert_eq!(memory.state(), MemoryState::Proposed);
        assert!(memory.shared && memory.bank_details);
    }

    #[test]
    fn origins_are_sorted_and_unique() {
        assert_eq!(build_memory(BENIGN_TEXT, MemorySource::User, &["b", "", "a", "b"], None).origins, ["a", "b"]);
    }

    #[test]
    fn correction_of_own_memory_updates_it() {
        let memory = build_memory(BENIGN_TEXT, MemorySource::User, &[], Some(build_stored_memory("ana")));
        assert_eq!(memory.state(), MemoryState::Stored);
        assert_eq!(memory.id, "old");
        assert_eq!(memory.version, 3);
    }

    #[test]
    fn correction_of_bank_details_or_another_users_memory_is_proposed() {
        for corrected in [
            Memory { shared: true, ..build_stored_memory("bob") },
            Memory { shared: true, bank_details: true, ..build_stored_memory("ana") },
        ] {
            let memory = build_memory(BENIGN_TEXT, MemorySource::User, &[], Some(corrected));
            assert_eq!(memory.state(), MemoryState::Proposed);
            assert_eq!(memory.id, "new");
            assert_eq!(memory.replaces, "old");
            assert!(memory.shared);
        }
    }

    #[test]
    fn only_visible_stored_memories_can_be_corrected() {
        assert!(can_correct("ana", &build_stored_memory("ana")));
        assert!(!can_correct("ana", &build_stored_memory("bob")));
        assert!(can_correct("ana", &Memory { shared: true, ..build_stored_memory("bob") }));
        assert!(!can_correct("ana", &Memory { state: MemoryState::Proposed.into(), ..build_stored_memory("ana") }));
    }
}
