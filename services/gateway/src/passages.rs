//! Taint follows text: what a tainted model wrote is untrusted wherever it appears in the same organisation.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_model::{Role, TaintSource};
use backstop_policy::analysis::arguments::Arguments;
use backstop_policy::provenance::Provenance;
use backstop_policy::provenance::passages::{Fingerprints, select_hashes};
use backstop_proto::{RecordOutputRequest, RecordOutputResponse, RpcError, now, to_millis};

use crate::provenance::CONVERSATION_TTL;
use crate::repository::passages;
use crate::service::Gateway;
use crate::session::Session;

const SOURCE_NAME: &str = "text that an agent wrote after reading untrusted content";

impl Gateway {
    fn hash_for_org(&self, session: &Session, hash: u64) -> i64 {
        self.store.keyring.keyed_hash_i64("passage", [session.caller.org.as_bytes(), &hash.to_le_bytes()])
    }

    pub async fn record_output(self: Arc<Self>, request: RecordOutputRequest) -> RpcResult<RecordOutputRequest> {
        let session = self.open_session(request.conversation.unwrap_or_default());
        let mut provenance = Provenance::from_history(&session.policy, &session.conversation);
        if provenance.get_level().is_none() {
            provenance = self.merge_provenance(&session, provenance).await?;
        }
        if provenance.get_level().is_none() {
            self.add_derived_messages(&session, &mut provenance).await?;
        }
        let Some(level) = provenance.get_level() else { return Ok(RecordOutputResponse {}) };

        let arguments: Vec<_> = request.calls.iter().map(|call| Arguments::parse(&call.arguments)).collect();
        let values = arguments.iter().flat_map(|arguments| &arguments.leaves).map(|leaf| leaf.value.as_str());
        let prompts = session.conversation.messages.iter().enumerate().filter(|(index, message)| {
            matches!(message.role, Role::System | Role::User) && provenance.is_authentic(&session.conversation, *index)
        });
        let hashes =
            select_hashes(values.chain([request.text.as_str()]), prompts.map(|(_, message)| message.text.as_str()));
        if !hashes.is_empty() {
            let hashes = hashes.into_iter().map(|hash| self.hash_for_org(&session, hash)).collect();
            let mut connection = self.store.connect_for_org(&session.caller.org).await?;
            passages::save_hashes(&session.caller, hashes, level, now() + to_millis(CONVERSATION_TTL), &mut connection)
                .await?;
        }
        Ok(RecordOutputResponse {})
    }

    /// Finds the messages that repeat a stored passage, and records them as sources of the conversation.
    pub async fn add_derived_messages(&self, session: &Session, provenance: &mut Provenance) -> Result<(), RpcError> {
        // In a tainted conversation, the model's own replies are stored passages and add nothing.
        let checks_replies = provenance.get_level().is_none();
        let mut candidates = Vec::new();
        for (index, message) in session.conversation.messages.iter().enumerate() {
            let is_checked = match message.role {
                Role::System | Role::User => true,
                Role::Assistant | Role::Tool => checks_replies,
            };
            if is_checked && !message.is_text_untrusted() {
                let fingerprints = Fingerprints::compute(&message.text, |hash| self.hash_for_org(session, hash));
                candidates.push((index, message, fingerprints));
            }
        }
        let hashes: Vec<_> = candidates.iter().flat_map(|(.., fingerprints)| fingerprints.get_keys()).collect();
        if hashes.is_empty() {
            return Ok(());
        }
        let levels =
            passages::find_levels(&hashes, now(), &mut self.store.connect_for_org(&session.caller.org).await?).await?;

        let mut derived = Provenance::default();
        for (index, message, fingerprints) in candidates {
            if let Some(level) = fingerprints.find_passage_level(|key| levels.get(&key).copied()) {
                let digest = blake3::hash(message.text.as_bytes()).as_bytes().to_vec();
                derived.sources.push(TaintSource { name: SOURCE_NAME.into(), digest, level, ..TaintSource::default() });
                provenance.derived_messages.push(index);
            }
        }
        if !derived.sources.is_empty() {
            provenance.add_sources(derived.sources.iter().cloned());
            self.merge_provenance(session, derived).await?;
        }
        Ok(())
    }
}
