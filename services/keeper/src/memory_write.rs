//! The only path by which text enters memory.

use std::sync::Arc;

use backstop_bus::{RpcResult, run_cpu_bound};
use backstop_proto::{
    Caller, CheckMemoryRequest, CheckMemoryResponse, CreateMemoryRequest, CreateMemoryResponse, Event,
    GetProvenanceRequest, Memory, MemorySource, MemoryState, RpcError,
};
use backstop_store::QueryExt;
use sqlx::{AnyConnection, Connection};

use crate::memory_filter::{MemoryViolation, find_violation, is_memory_request};
use crate::repository::memories;
use crate::service::{AUDIT_LAYER, Keeper};
use crate::write_rules::{MemoryDraft, WriteDecision, can_correct, validate_text};

fn build_refusal(reason: String) -> CreateMemoryResponse {
    CreateMemoryResponse { outcome: MemoryState::Refused.into(), reason, memory: None }
}

impl Keeper {
    /// Screens a memory that an agent's own tool would store.
    pub async fn check_memory(self: Arc<Self>, request: CheckMemoryRequest) -> RpcResult<CheckMemoryRequest> {
        let learned = if is_memory_request(&request.said) { MemorySource::User } else { MemorySource::Background };
        let violation =
            run_cpu_bound(request.text.len(), move || find_violation(&request.text, learned, request.tainted)).await?;
        let decision = WriteDecision::from_violation(violation);
        Ok(CheckMemoryResponse { outcome: decision.state.into(), reason: decision.reason.into() })
    }

    pub async fn create_memory(self: Arc<Self>, mut request: CreateMemoryRequest) -> RpcResult<CreateMemoryRequest> {
        validate_text(&request.text)?;
        let caller = request.caller.take().unwrap_or_default();
        let corrected_id = std::mem::take(&mut request.corrects);
        let provenance = self.bus.call(GetProvenanceRequest { caller: Some(caller.clone()) }).await?;
        let draft = MemoryDraft::new(request, provenance.sources);
        let event_class = draft.violation.map_or("untrusted", MemoryViolation::label);
        let screening = WriteDecision::from_violation(draft.violation);
        if screening.state == MemoryState::Refused {
            self.bus.record_audit_event(Event {
                class: event_class.into(),
                decided_by: "rules".into(),
                ..Event::new(&caller, AUDIT_LAYER, "refuse")
            });
            return Ok(build_refusal(screening.reason.into()));
        }

        if self.is_kill_switch_on(&caller.org).await? {
            return Ok(build_refusal(RpcError::stopped().message));
        }
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let mut transaction = connection.begin().with_query_timeout().await?;
        let corrected = self.load_corrected_memory(&caller, &corrected_id, &mut transaction).await?;
        let memory = draft.into_memory(uuid::Uuid::now_v7().simple().to_string(), &caller, corrected);
        let memory = memories::save_memory(&self.store.keyring, memory, &caller.agent, &mut transaction).await?;
        transaction.commit().with_query_timeout().await?;
        if memory.state() == MemoryState::Proposed {
            self.bus.record_audit_event(Event {
                class: event_class.into(),
                plan: memory.id.clone(),
                ..Event::new(&caller, AUDIT_LAYER, "propose")
            });
        }
        Ok(CreateMemoryResponse { outcome: memory.state, reason: memory.reason.clone(), memory: Some(memory) })
    }

    /// Returns `None` if `id` is empty.
    async fn load_corrected_memory(
        &self,
        caller: &Caller,
        id: &str,
        connection: &mut AnyConnection,
    ) -> Result<Option<Memory>, RpcError> {
        if id.is_empty() {
            return Ok(None);
        }
        let memory = memories::load_memory(&self.store.keyring, &caller.org, id, connection).await?;
        if !can_correct(&caller.person, &memory) {
            return Err(memories::build_not_found_error());
        }
        Ok(Some(memory))
    }
}
