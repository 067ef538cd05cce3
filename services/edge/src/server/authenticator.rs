//! Authenticates a request by its API key or its OIDC token.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use backstop_config::Policies;
use backstop_proto::{Actor, AuthenticateResponse, RpcError};

use super::api_keys::ApiKeys;
use super::error::ApiError;
use super::headers::{FORWARDED_FOR, find_client_address, find_credential};
use super::identity::Identity;
use super::oidc::OidcVerifier;

const API_KEY_PREFIX: &str = "bsk_";
/// `{"` in Base64.
const JWT_PREFIX: &str = "eyJ";

pub struct Authenticator {
    policies: Policies,
    api_keys: ApiKeys,
    oidc: Arc<OidcVerifier>,
}

impl Authenticator {
    pub(super) fn new(policies: &Policies, api_keys: ApiKeys, oidc: Arc<OidcVerifier>) -> Self {
        Self { policies: policies.clone(), api_keys, oidc }
    }

    pub async fn authenticate_request(&self, headers: &HeaderMap, scope: &str) -> Result<Identity, ApiError> {
        let credential = find_credential(headers)
            .ok_or_else(|| new_unauthorized_error("send a Backstop key as `Authorization: Bearer KEY`"))?;
        // A user's token approves plans, so an agent must never call the model with one.
        let is_token =
            credential.starts_with(JWT_PREFIX) && scope != "proxy" && self.policies.config().server.oidc.is_some();
        let actor = if is_token {
            Box::pin(self.authenticate_token(credential)).await?
        } else {
            self.authenticate_key(credential, scope).await?
        };
        Identity::new(actor, headers, self.get_client_address(headers).unwrap_or_default())
    }

    /// Returns the holder of the key with this hash, and the key's scopes.
    pub async fn authenticate_key_hash(&self, hash: blake3::Hash) -> Result<AuthenticateResponse, RpcError> {
        let mut holder = self.api_keys.find_key_owner(hash).await?;
        if let Some(actor) = &mut holder.actor {
            actor.credential = compute_credential_id(hash);
        }
        Ok(holder)
    }

    async fn authenticate_key(&self, key: &str, scope: &str) -> Result<Actor, ApiError> {
        let hash = blake3::hash(key.as_bytes());
        let may_exist = key.starts_with(API_KEY_PREFIX) || self.api_keys.find_environment_actor(hash).is_some();
        let holder = if may_exist { self.authenticate_key_hash(hash).await? } else { AuthenticateResponse::default() };
        let actor = holder.actor.ok_or_else(|| new_unauthorized_error("Backstop does not know this key"))?;
        if !holder.scopes.is_empty() && !holder.scopes.iter().any(|granted| granted == scope) {
            return Err(RpcError::forbidden(format_args!("this key lacks the scope `{scope}`")).into());
        }
        Ok(actor)
    }

    async fn authenticate_token(&self, token: &str) -> Result<Actor, ApiError> {
        let verification = self.oidc.verify_token(token, None).await;
        let user = verification.map_err(|_| new_unauthorized_error("this token is not valid here"))?;
        let actor = self
            .oidc
            .resolve_actor(&user)
            .ok_or_else(|| RpcError::forbidden("none of this person's groups has a role"))?;
        Ok(Actor { credential: compute_credential_id(blake3::hash(token.as_bytes())), ..actor })
    }

    fn get_client_address(&self, headers: &HeaderMap) -> Option<String> {
        if !headers.contains_key(FORWARDED_FOR) {
            return None;
        }
        let config = self.policies.config();
        let trusted_proxies = &config.server.trusted_proxies;
        find_client_address(headers, |address| trusted_proxies.iter().any(|network| network.contains(address)))
    }
}

fn new_unauthorized_error(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
}

/// The hash itself authenticates on the bus, so plans store a hash of it.
fn compute_credential_id(hash: blake3::Hash) -> String {
    blake3::hash(hash.as_bytes()).to_hex()[..32].into()
}
