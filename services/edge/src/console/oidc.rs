//! The OpenID Connect authorization code flow. The server does discovery and verifies tokens, as the API accepts them.

use std::sync::Arc;

use anyhow::{Context, ensure};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet, Nonce,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::server::{OidcUser, Server, send_oidc_request};

type DiscoveredClient =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// Stored in a cookie between the redirect to the provider and the callback.
#[derive(Serialize, Deserialize)]
pub struct SignInAttempt {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

pub struct OidcClient {
    server: Arc<Server>,
}

impl OidcClient {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server }
    }

    /// Returns the provider's authorization URL, and the attempt that `finish_sign_in` needs.
    pub async fn start_sign_in(&self) -> anyhow::Result<(Url, SignInAttempt)> {
        let client = self.build_client().await?;
        let scopes = self.server.oidc.get_settings()?.scopes;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scopes(scopes.into_iter().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        Ok((url, SignInAttempt { state, nonce, verifier }))
    }

    pub async fn finish_sign_in(&self, attempt: SignInAttempt, code: String, state: &str) -> anyhow::Result<OidcUser> {
        ensure!(attempt.state.secret() == state, "the callback's `state` does not match the sign-in attempt");
        ensure!(!code.is_empty(), "the callback has no `code`: the provider denied authorization");
        let client = self.build_client().await?;
        let send_request = |request| send_oidc_request(self.server.http.clone(), request);
        let tokens = client
            .exchange_code(AuthorizationCode::new(code))?
            .set_pkce_verifier(attempt.verifier)
            .request_async(&send_request)
            .await
            .context("the token request to the OpenID provider failed")?;
        let id_token = tokens.id_token().context("the token response has no `id_token`")?.to_string();
        self.server.oidc.verify_token(&id_token, Some(&attempt.nonce)).await
    }

    async fn build_client(&self) -> anyhow::Result<DiscoveredClient> {
        let settings = self.server.oidc.get_settings()?;
        let secret = settings.client_secret_env.map(|variable| variable.read().map(ClientSecret::new)).transpose()?;
        let metadata = self.server.oidc.get_metadata().await?;
        let redirect_url = RedirectUrl::new(format!("{}/console/callback", self.server.addresses.get_public_url()))?;
        let client = CoreClient::from_provider_metadata(metadata, ClientId::new(settings.client_id), secret);
        Ok(client.set_redirect_uri(redirect_url))
    }
}
