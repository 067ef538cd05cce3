//! Small encrypted key-value entries with an expiry, which every replica of the edge needs.
//!
//! It runs in the keeper's process, under the keeper's subjects and database role.

mod repository;

use std::sync::Arc;

use backstop_bus::{Bus, RpcResult};
use backstop_proto::{GetEntryRequest, GetEntryResponse, PutEntryRequest, PutEntryResponse};
use backstop_store::Store;

struct KeyValueStore {
    store: Store,
}

pub async fn start(bus: &Bus, store: &Store) -> anyhow::Result<()> {
    let service = Arc::new(KeyValueStore { store: store.clone() });
    bus.serve(&service, KeyValueStore::put_entry).await?;
    bus.serve(&service, KeyValueStore::get_entry).await?;
    repository::start_expiry_task(store);
    Ok(())
}

impl KeyValueStore {
    async fn put_entry(self: Arc<Self>, request: PutEntryRequest) -> RpcResult<PutEntryRequest> {
        let caller = request.caller.unwrap_or_default();
        let id = self.compute_entry_id(&caller.org, &request.name);
        let ciphertext = self.store.keyring.encrypt(&id, &request.value)?;
        repository::upsert_entry(&self.store, &caller, &id, ciphertext, request.expires_at).await?;
        Ok(PutEntryResponse {})
    }

    async fn get_entry(self: Arc<Self>, request: GetEntryRequest) -> RpcResult<GetEntryRequest> {
        let id = self.compute_entry_id(&request.org, &request.name);
        let ciphertext = repository::fetch_entry(&self.store, &request.org, &id, request.take).await?;
        let value = ciphertext.map(|ciphertext| self.store.keyring.decrypt(&id, &ciphertext)).transpose()?;
        Ok(GetEntryResponse { value })
    }

    fn compute_entry_id(&self, org: &str, name: &str) -> String {
        self.store.keyring.keyed_hash("note", [org, name])
    }
}
