//! Handlers that list, confirm, delete, revert and erase memories.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_crypto::Keyring;
use backstop_proto::{
    AccessRole, Actor, Caller, ChangeMemoryRequest, ChangeMemoryResponse, DeleteMemoriesByOriginRequest,
    DeleteMemoriesByOriginResponse, EraseMemoriesRequest, EraseMemoriesResponse, Event, ListMemoriesRequest,
    ListMemoriesResponse, Memory, MemoryOperation, MemoryState, RpcError,
};
use backstop_store::QueryExt;
use sqlx::{AnyConnection, Connection};

use crate::access::{can_view, get_required_role, is_subject_to_kill_switch};
use crate::memory_search::find_memories;
use crate::ranking::build_payee_query;
use crate::repository::memories::{self, MemoryQuery};
use crate::repository::{self, search_index};
use crate::service::{AUDIT_LAYER, Keeper, get_next_cursor};

/// Only this many memories of a page are checked for a conflicting memory.
const MAX_CONFLICT_LOOKUP_COUNT: usize = 50;

impl Keeper {
    pub async fn list_memories(self: Arc<Self>, request: ListMemoriesRequest) -> RpcResult<ListMemoriesRequest> {
        let state = request.state();
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Member)?;
        let keys = &self.store.keyring;
        let org = actor.get_org_scope().unwrap_or_default();
        let mut connection = self.store.connect_for_actor(&actor).await?;
        let mut page = if request.versions_of.is_empty() {
            let query = MemoryQuery {
                org,
                state: if state == MemoryState::Unspecified { "" } else { state.label() },
                user: &request.person,
                visible_to: if actor.rank() == AccessRole::Member { actor.name.as_str() } else { "" },
                cursor: &request.after,
            };
            memories::list_memories(keys, &query, &mut connection).await?
        } else {
            memories::list_versions(keys, org, &request.versions_of, &mut connection).await?
        };
        page.retain(|memory| can_view(&actor, &actor.name, memory));
        for memory in page.iter_mut().take(MAX_CONFLICT_LOOKUP_COUNT) {
            let conflicting = find_conflicting_memory(keys, memory, &mut connection).await?;
            memory.beside = conflicting
                .filter(|conflicting| can_view(&actor, &actor.name, conflicting))
                .map(|conflicting| conflicting.text)
                .unwrap_or_default();
        }
        Ok(ListMemoriesResponse { next: get_next_cursor(&page), memories: page })
    }

    pub async fn change_memory(self: Arc<Self>, request: ChangeMemoryRequest) -> RpcResult<ChangeMemoryRequest> {
        let change = request.change();
        let actor = request.actor.unwrap_or_default();
        let user = if actor.rank() <= AccessRole::Agent { &request.person } else { &actor.name };
        let keys = &self.store.keyring;
        let org = actor.get_org_scope().unwrap_or_default();
        let is_stopped =
            is_subject_to_kill_switch(change, actor.rank()) && self.is_memory_org_stopped(&actor, &request.id).await?;
        let mut connection = self.store.connect_for_actor(&actor).await?;
        let mut transaction = connection.begin().with_query_timeout().await?;
        let memory = memories::load_memory(keys, org, &request.id, &mut transaction).await?;
        if !can_view(&actor, user, &memory) {
            return Err(memories::build_not_found_error());
        }
        actor.require_role(get_required_role(change, user, &memory))?;
        if is_stopped {
            return Err(RpcError::stopped());
        }
        let memory = apply_change(keys, change, memory, &actor.name, &mut transaction).await?;
        transaction.commit().with_query_timeout().await?;
        self.record_admin_event(&actor, change.label(), &memory.org, Some(&memory));
        Ok(ChangeMemoryResponse { memory: Some(memory) })
    }

    /// For staff, only the memory itself shows whose kill switch applies.
    async fn is_memory_org_stopped(&self, actor: &Actor, memory_id: &str) -> Result<bool, RpcError> {
        let org = actor.get_org_scope().unwrap_or_default();
        if !org.is_empty() {
            return self.is_kill_switch_on(org).await;
        }
        let mut connection = self.store.connect_for_actor(actor).await?;
        let memory = memories::load_memory(&self.store.keyring, org, memory_id, &mut connection).await?;
        drop(connection);
        self.is_kill_switch_on(&memory.org).await
    }

    pub async fn delete_memories_by_origin(
        self: Arc<Self>,
        request: DeleteMemoriesByOriginRequest,
    ) -> RpcResult<DeleteMemoriesByOriginRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let org = actor.resolve_org(&request.org)?;
        let keys = &self.store.keyring;
        let origin_hash = search_index::hash_origin(keys, &org, &request.origin);
        let mut connection = self.store.connect_for_org(&org).await?;
        let mut deleted_count = 0;
        loop {
            let mut transaction = connection.begin().with_query_timeout().await?;
            let ids = search_index::find_id_batch(origin_hash, &mut transaction).await?;
            for id in &ids {
                let mut memory = memories::load_memory(keys, &org, id, &mut transaction).await?;
                memory.set_state(MemoryState::Forgotten);
                memories::save_memory(keys, memory, &actor.name, &mut transaction).await?;
            }
            transaction.commit().with_query_timeout().await?;
            if ids.is_empty() {
                break;
            }
            deleted_count += ids.len() as i64;
        }
        self.record_admin_event(&actor, "withdraw", &org, None);
        Ok(DeleteMemoriesByOriginResponse { withdrawn: deleted_count })
    }

    pub async fn erase_memories(self: Arc<Self>, request: EraseMemoriesRequest) -> RpcResult<EraseMemoriesRequest> {
        let erasure = request.erasure.unwrap_or_default();
        let actor = erasure.actor.clone().unwrap_or_default();
        let org = actor.resolve_org(&erasure.org)?;
        repository::erase_user_data(&self.store, erasure).await?;
        self.record_admin_event(&actor, "erase", &org, None);
        Ok(EraseMemoriesResponse {})
    }

    /// The event's `plan` field holds the id of `memory`.
    fn record_admin_event(&self, actor: &Actor, kind: &str, org: &str, memory: Option<&Memory>) {
        let user = memory.map(|memory| memory.person.clone()).unwrap_or_default();
        let caller = Caller { org: org.into(), person: user, ..Caller::default() };
        self.bus.record_audit_event(Event {
            plan: memory.map(|memory| memory.id.clone()).unwrap_or_default(),
            decided_by: actor.name.clone(),
            ..Event::new(&caller, AUDIT_LAYER, kind)
        });
    }
}

/// For a proposal, returns the memory that it would replace, or the stored bank details of the same payee.
async fn find_conflicting_memory(
    keys: &Keyring,
    memory: &Memory,
    connection: &mut AnyConnection,
) -> Result<Option<Memory>, RpcError> {
    match memory.state() {
        MemoryState::Proposed if !memory.replaces.is_empty() => {
            Ok(memories::load_memory(keys, &memory.org, &memory.replaces, connection).await.ok())
        }
        MemoryState::Proposed if memory.bank_details => {
            let query = build_payee_query(&memory.text);
            let results = find_memories(keys, &memory.org, &[None], &query, connection).await?;
            Ok(results.into_iter().find(|result| result.bank_details))
        }
        _ => Ok(None),
    }
}

/// Saves and returns the next version of `memory`. Call it in a transaction.
async fn apply_change(
    keys: &Keyring,
    change: MemoryOperation,
    mut memory: Memory,
    changed_by: &str,
    connection: &mut AnyConnection,
) -> Result<Memory, RpcError> {
    match (change, memory.state()) {
        (MemoryOperation::Confirm, MemoryState::Proposed) => {
            set_replaced_memory_state(keys, &memory, MemoryState::Forgotten, changed_by, connection).await?;
            memory.set_state(MemoryState::Stored);
        }
        (MemoryOperation::Forget, MemoryState::Stored | MemoryState::Proposed) => {
            memory.set_state(MemoryState::Forgotten)
        }
        (MemoryOperation::Undo, state) => {
            match memories::load_version(keys, &memory.id, memory.version - 1, connection).await? {
                Some(previous) => memory = Memory { version: memory.version, ..previous },
                None => memory.set_state(MemoryState::Forgotten),
            }
            // Undoing a confirmation also restores the memory that it replaced.
            if state == MemoryState::Stored && memory.state() == MemoryState::Proposed {
                set_replaced_memory_state(keys, &memory, MemoryState::Stored, changed_by, connection).await?;
            }
        }
        (_, state) => return Err(RpcError::conflict(format_args!("the memory is {}", state.label()))),
    }
    memories::save_memory(keys, memory, changed_by, connection).await
}

/// Does nothing if `memory.replaces` cannot be loaded.
async fn set_replaced_memory_state(
    keys: &Keyring,
    memory: &Memory,
    state: MemoryState,
    changed_by: &str,
    connection: &mut AnyConnection,
) -> Result<(), RpcError> {
    let Ok(mut replaced) = memories::load_memory(keys, &memory.org, &memory.replaces, connection).await else {
        return Ok(());
    };
    replaced.set_state(state);
    memories::save_memory(keys, replaced, changed_by, connection).await?;
    Ok(())
}
