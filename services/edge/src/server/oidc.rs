//! OpenID Connect discovery and token verification, for the API and for the console's sign-in.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use backstop_config::{Oidc, Policies};
use backstop_proto::{AccessRole, Actor, now};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openidconnect::core::{CoreIdToken, CoreIdTokenVerifier, CoreJwsSigningAlgorithm, CoreProviderMetadata};
use openidconnect::{ClientId, HttpRequest, HttpResponse, IssuerUrl, Nonce};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The provider's signing keys are fetched again after this long.
const METADATA_TTL: Duration = Duration::from_secs(600);
/// The TTL for a token that no cached key verifies, since the provider may have rotated its keys.
const METADATA_RETRY_TTL: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLOCK_SKEW_SECONDS: i64 = 60;

#[derive(Serialize, Deserialize)]
pub struct OidcUser {
    name: String,
    /// Only the groups that the configuration names, since a cookie is small.
    groups: Vec<String>,
}

struct CachedMetadata {
    fetched_at: Instant,
    metadata: CoreProviderMetadata,
}

pub struct OidcVerifier {
    policies: Policies,
    http: reqwest::Client,
    cache: tokio::sync::Mutex<Option<CachedMetadata>>,
}

impl OidcVerifier {
    pub(super) fn new(policies: &Policies, http: &reqwest::Client) -> Self {
        Self { policies: policies.clone(), http: http.clone(), cache: Default::default() }
    }

    pub fn get_settings(&self) -> anyhow::Result<Oidc> {
        self.policies.config().server.oidc.clone().context("no OpenID provider is configured")
    }

    pub async fn get_metadata(&self) -> anyhow::Result<CoreProviderMetadata> {
        self.get_or_fetch_metadata(METADATA_TTL).await
    }

    async fn get_or_fetch_metadata(&self, ttl: Duration) -> anyhow::Result<CoreProviderMetadata> {
        let issuer = IssuerUrl::new(self.get_settings()?.issuer)?;
        let mut cache = self.cache.lock().await;
        if let Some(cached) = cache.as_ref()
            && cached.fetched_at.elapsed() < ttl
            && *cached.metadata.issuer() == issuer
        {
            return Ok(cached.metadata.clone());
        }
        let metadata =
            CoreProviderMetadata::discover_async(issuer, &|request| send_oidc_request(self.http.clone(), request))
                .await
                .context("the OpenID provider cannot be reached")?;
        *cache = Some(CachedMetadata { fetched_at: Instant::now(), metadata: metadata.clone() });
        Ok(metadata)
    }

    /// Checks a token's signature, issuer, audience and expiry. `nonce` is that of a sign-in, or `None` on the API.
    pub async fn verify_token(&self, token: &str, nonce: Option<&Nonce>) -> anyhow::Result<OidcUser> {
        let settings = self.get_settings()?;
        let id_token = token.parse::<CoreIdToken>().ok().context("the token is malformed")?;
        let is_valid = |metadata: CoreProviderMetadata| is_token_valid(&id_token, nonce, &settings, &metadata);
        ensure!(
            is_valid(self.get_metadata().await?) || is_valid(self.get_or_fetch_metadata(METADATA_RETRY_TTL).await?),
            "the token is not valid"
        );
        let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap_or_default())?;
        parse_user(&serde_json::from_slice(&payload)?, &settings, now())
    }

    pub fn resolve_actor(&self, user: &OidcUser) -> Option<Actor> {
        resolve_actor(user, self.policies.config().server.oidc.as_ref()?)
    }
}

pub async fn send_oidc_request(client: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let (parts, body) = request.into_parts();
    let request = client.request(parts.method, parts.uri.to_string()).headers(parts.headers).body(body);
    let received = request.timeout(REQUEST_TIMEOUT).send().await?;
    let mut response = HttpResponse::default();
    *response.status_mut() = received.status();
    *response.headers_mut() = received.headers().clone();
    *response.body_mut() = received.bytes().await?.into();
    Ok(response)
}

fn is_token_valid(
    token: &CoreIdToken,
    nonce: Option<&Nonce>,
    settings: &Oidc,
    metadata: &CoreProviderMetadata,
) -> bool {
    let supported_algorithms = metadata.id_token_signing_alg_values_supported();
    let algorithms = supported_algorithms.iter().filter(|algorithm| **algorithm != CoreJwsSigningAlgorithm::None);
    let verify_nonce = |received: Option<&Nonce>| match nonce {
        Some(expected) if received.map(Nonce::secret) != Some(expected.secret()) => Err("wrong nonce".to_owned()),
        _ => Ok(()),
    };
    // A sign-in accepts only Backstop's own client ID.
    let api_audiences: &[String] = if nonce.is_none() { &settings.audiences } else { &[] };
    std::iter::once(&settings.client_id).chain(api_audiences).any(|audience| {
        let client_id = ClientId::new(audience.clone());
        let verifier =
            CoreIdTokenVerifier::new_public_client(client_id, metadata.issuer().clone(), metadata.jwks().clone())
                .set_allowed_algs(algorithms.clone().cloned())
                .allow_all_jose_types()
                .set_other_audience_verifier_fn(|_| true);
        token.claims(&verifier, verify_nonce).is_ok()
    })
}

fn parse_user(claims: &Value, settings: &Oidc, now: i64) -> anyhow::Result<OidcUser> {
    ensure!(
        settings.person_claim != "email" || claims["email_verified"] != false,
        "the provider has not verified the address"
    );
    let max_not_before = (now / 1000 + MAX_CLOCK_SKEW_SECONDS) as f64;
    ensure!(claims["nbf"].as_f64().is_none_or(|not_before| not_before <= max_not_before), "the token is not valid yet");
    let name = claims[&settings.person_claim]
        .as_str()
        .filter(|name| !name.is_empty() && !name.contains(char::is_control))
        .context("the token names no person")?;
    let groups_claim = &claims[&settings.groups_claim];
    let claimed_groups = groups_claim.as_array().map_or(std::slice::from_ref(groups_claim), Vec::as_slice);
    let configured_groups = settings.groups.iter().map(|mapping| &mapping.group);
    let groups = configured_groups.filter(|group| claimed_groups.iter().any(|claimed| claimed == *group));
    Ok(OidcUser { name: name.into(), groups: groups.cloned().collect() })
}

/// Returns the highest role that the user's groups give, and the first on a tie. The group `*` matches every user.
fn resolve_actor(user: &OidcUser, settings: &Oidc) -> Option<Actor> {
    let (role, org) = settings
        .groups
        .iter()
        .rev()
        .filter(|mapping| mapping.group == "*" || user.groups.contains(&mapping.group))
        .filter_map(|mapping| Some((AccessRole::from_label(&mapping.role)?, &mapping.org)))
        .max_by_key(|(role, _)| *role)?;
    Some(Actor { org: org.clone(), name: user.name.clone(), rank: role.into(), ..Actor::default() })
}

#[cfg(test)]
mod tests {
    use backstop_config::Group;
    use serde_json::json;

    use super::*;

    #[test]
    fn valid_claims_give_the_highest_role() {
        let groups = [("*", "first", "member"), ("sales", "second", "member"), ("it", "third", "admin")]
            .map(|(group, org, role)| Group { group: group.into(), org: org.into(), role: role.into() });
        let settings = Oidc { groups: groups.into(), ..Oidc::default() };
        let email = "ana@example.com";
        for (claims, expected_org) in [
            (json!({"email": email, "groups": ["sales"]}), Some("first")),
            (json!({"email": email, "groups": ["sales", "it"]}), Some("third")),
            (json!({"email": email, "groups": "it", "nbf": 60}), Some("third")),
            (json!({"email": email, "nbf": 61}), None),
            (json!({"email": email, "email_verified": false}), None),
            (json!({"email": ""}), None),
        ] {
            let actor = parse_user(&claims, &settings, 0).ok().and_then(|user| resolve_actor(&user, &settings));
            assert_eq!(actor.map(|actor| actor.org).as_deref(), expected_org, "{claims}");
        }
    }
}
