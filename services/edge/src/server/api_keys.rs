//! Finds the holder of an API key: in the environment's keys, in a cache, or from the keeper.

use std::sync::Arc;

use backstop_bus::Bus;
use backstop_proto::{
    AccessRole, Actor, AuthenticateRequest, AuthenticateResponse, DEFAULT_ORG, KeysChanged, RpcError, now,
};
use futures::StreamExt;
use quick_cache::sync::Cache;

use super::settings::Settings;

/// A revocation is broadcast, so this matters only if the broadcast is lost.
const CACHE_TTL_MILLIS: i64 = 2000;
/// While the keeper is unavailable, an agent's cached key stays valid for this long.
const FALLBACK_TTL_MILLIS: i64 = 300_000;
const CACHE_CAPACITY: usize = 10_000;

struct EnvironmentKey {
    hash: blake3::Hash,
    actor: Actor,
}

impl EnvironmentKey {
    fn new(key: &str, name: &str, role: AccessRole) -> Self {
        let actor = Actor { org: DEFAULT_ORG.into(), name: name.into(), rank: role.into(), ..Actor::default() };
        Self { hash: blake3::hash(key.as_bytes()), actor }
    }
}

#[derive(Clone)]
struct CacheEntry {
    fetched_at: i64,
    holder: AuthenticateResponse,
}

impl CacheEntry {
    fn is_valid_as_fallback(&self, now: i64) -> bool {
        let is_agent = self.holder.actor.as_ref().is_some_and(|actor| actor.rank() == AccessRole::Agent);
        is_agent && now - self.fetched_at < FALLBACK_TTL_MILLIS
    }
}

pub struct ApiKeys {
    bus: Bus,
    environment_keys: Vec<EnvironmentKey>,
    cache: Arc<Cache<blake3::Hash, CacheEntry>>,
}

impl ApiKeys {
    /// Spawns a task that clears the cache whenever a key changes.
    pub async fn start(bus: &Bus, settings: &Settings) -> Result<Self, RpcError> {
        let agent_key = settings.agent_key.as_ref().map(|key| EnvironmentKey::new(key, "default", AccessRole::Agent));
        let admin_key = settings.admin_key.as_ref().map(|key| EnvironmentKey::new(key, "admin", AccessRole::Staff));
        let api_keys = Self {
            bus: bus.clone(),
            environment_keys: agent_key.into_iter().chain(admin_key).collect(),
            cache: Arc::new(Cache::new(CACHE_CAPACITY)),
        };
        let cache = api_keys.cache.clone();
        let mut changes = bus.subscribe::<KeysChanged>().await?;
        tokio::spawn(async move {
            while changes.next().await.is_some() {
                cache.clear();
            }
        });
        Ok(api_keys)
    }

    pub fn find_environment_actor(&self, hash: blake3::Hash) -> Option<&Actor> {
        self.environment_keys.iter().find(|key| key.hash == hash).map(|key| &key.actor)
    }

    pub async fn find_key_owner(&self, hash: blake3::Hash) -> Result<AuthenticateResponse, RpcError> {
        if let Some(actor) = self.find_environment_actor(hash) {
            return Ok(AuthenticateResponse { actor: Some(actor.clone()), scopes: Vec::new() });
        }
        let expired_entry = match self.cache.get(&hash) {
            Some(entry) if now() - entry.fetched_at < CACHE_TTL_MILLIS => return Ok(entry.holder),
            entry => entry,
        };
        match self.bus.call(AuthenticateRequest { hash: hash.to_hex().to_string() }).await {
            Ok(holder) => {
                self.cache.insert(hash, CacheEntry { fetched_at: now(), holder: holder.clone() });
                Ok(holder)
            }
            Err(error) => {
                expired_entry.filter(|entry| entry.is_valid_as_fallback(now())).map(|entry| entry.holder).ok_or(error)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_agent_key_survives_a_keeper_outage() {
        for (role, age_millis, expected) in [
            (Some(AccessRole::Agent), 299_999, true),
            (Some(AccessRole::Agent), 300_000, false),
            (Some(AccessRole::Admin), 3000, false),
            (None, 3000, false),
        ] {
            let actor = role.map(|role| Actor { rank: role.into(), ..Actor::default() });
            let entry = CacheEntry { fetched_at: 0, holder: AuthenticateResponse { actor, scopes: Vec::new() } };
            assert_eq!(entry.is_valid_as_fallback(age_millis), expected, "{role:?} after {age_millis} ms");
        }
    }
}
