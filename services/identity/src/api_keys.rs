//! Handlers for the API keys of agents and members. Only a hash of each secret is stored.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_crypto::generate_token;
use backstop_proto::{
    AccessRole, Actor, AuthenticateRequest, AuthenticateResponse, CreateKeyRequest, CreateKeyResponse, Event, Key,
    KeysChanged, ListKeysRequest, ListKeysResponse, RevokeKeyRequest, RevokeKeyResponse, RpcError, now,
};
use sqlx::AnyConnection;

use crate::repository::{api_keys, members, orgs};
use crate::service::{Identity, build_audit_event, get_next_cursor};
use crate::validation::validate_key;

/// A member's key has the member's current role. Returns `None` if the member does not exist.
async fn find_key_role(key: &Key, connection: &mut AnyConnection) -> Result<Option<AccessRole>, RpcError> {
    if key.person.is_empty() {
        return Ok(Some(AccessRole::Agent));
    }
    members::find_role(&key.org, &key.person, connection).await
}

impl Identity {
    pub async fn authenticate_key(self: Arc<Self>, request: AuthenticateRequest) -> RpcResult<AuthenticateRequest> {
        let mut connection = self.store.connect_for_all_orgs().await?;
        let stored_hash = self.compute_stored_hash(&request.hash);
        let Some(key) = api_keys::find_key_by_hash(&stored_hash, &mut connection).await? else {
            return Ok(AuthenticateResponse::default());
        };
        let role = find_key_role(&key, &mut connection).await?;
        let actor = role.map(|role| Actor {
            org: key.org,
            name: key.agent + &key.person,
            rank: role.into(),
            ..Actor::default()
        });
        Ok(AuthenticateResponse { actor, scopes: key.scopes })
    }

    pub async fn create_key(self: Arc<Self>, request: CreateKeyRequest) -> RpcResult<CreateKeyRequest> {
        let actor = request.actor.unwrap_or_default();
        let mut key = request.key.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        key.org = actor.resolve_org(&key.org)?;
        validate_key(&key)?;
        let mut connection = self.store.connect_for_org(&key.org).await?;
        orgs::require_org(&key.org, &mut connection).await?;
        let role = find_key_role(&key, &mut connection).await?;
        actor.require_role(role.ok_or_else(|| RpcError::not_found("there is no such member"))?)?;
        Ok(CreateKeyResponse { key: Some(self.issue_key(&actor, key, &mut connection).await?) })
    }

    pub async fn revoke_key(self: Arc<Self>, request: RevokeKeyRequest) -> RpcResult<RevokeKeyRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let org = actor.get_org_scope().unwrap_or_default();
        let mut connection = self.store.connect_for_actor(&actor).await?;
        let Some(key) = api_keys::find_key_by_id(org, &request.id, &mut connection).await? else {
            return Err(RpcError::not_found("there is no such key, or it has expired"));
        };
        let role = find_key_role(&key, &mut connection).await?;
        actor.require_role(role.unwrap_or_default())?;
        let successor =
            if request.rotate { Some(self.issue_key(&actor, key.clone(), &mut connection).await?) } else { None };
        let expires_at = now() + i64::from(request.grace_seconds) * 1000;
        api_keys::expire_key(&key.id, expires_at, &mut connection).await?;
        self.bus.publish(&KeysChanged {}).await;
        self.record_key_event(&actor, "revoke_key", &key);
        Ok(RevokeKeyResponse { successor })
    }

    pub async fn list_keys(self: Arc<Self>, request: ListKeysRequest) -> RpcResult<ListKeysRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let org = actor.resolve_org(&request.org)?;
        let page = api_keys::list_keys(&self.store, &org, &request.after).await?;
        Ok(ListKeysResponse { next: get_next_cursor(&page, |key| &key.id), keys: page })
    }

    /// Stores and returns a copy of `template` with a new id and secret.
    async fn issue_key(&self, actor: &Actor, template: Key, connection: &mut AnyConnection) -> Result<Key, RpcError> {
        let key = Key {
            id: uuid::Uuid::now_v7().simple().to_string(),
            secret: format!("bsk_{}", generate_token()),
            created_at: now(),
            ..template
        };
        let stored_hash = self.compute_stored_hash(blake3::hash(key.secret.as_bytes()).to_hex().as_str());
        api_keys::insert_key(&key, &stored_hash, connection).await?;
        self.record_key_event(actor, "create_key", &key);
        Ok(key)
    }

    /// `secret_hash` is the secret's BLAKE3 hash in hexadecimal.
    fn compute_stored_hash(&self, secret_hash: &str) -> String {
        self.store.keyring.keyed_hash("key", [secret_hash])
    }

    /// The event's `plan` field holds the id of `key`.
    fn record_key_event(&self, actor: &Actor, kind: &str, key: &Key) {
        self.bus.record_audit_event(Event {
            plan: key.id.clone(),
            ..build_audit_event(actor, kind, &key.org, &key.person)
        });
    }
}
