//! The state that every route shares.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_crypto::Keyring;
use backstop_proto::{ClassifyRequest, ClassifyResponse, RpcError};
use backstop_store::Counters;
use bytes::Bytes;

use super::addresses::OwnAddresses;
use super::api_keys::ApiKeys;
use super::authenticator::Authenticator;
use super::error::ApiError;
use super::oidc::OidcVerifier;
use super::rate_limiter::RateLimiter;
use super::settings::Settings;
use super::upstream_client::UpstreamClient;
use super::{body, classifier_client};

pub struct Server {
    pub bus: Bus,
    pub policies: Policies,
    pub keyring: Keyring,
    pub canary: String,
    pub http: reqwest::Client,
    pub addresses: OwnAddresses,
    pub authenticator: Authenticator,
    pub oidc: Arc<OidcVerifier>,
    pub rate_limiter: Arc<RateLimiter>,
    pub upstream: UpstreamClient,
}

impl Server {
    pub async fn start(
        bus: &Bus,
        policies: &Policies,
        counters: &Counters,
        settings: Settings,
    ) -> anyhow::Result<Arc<Self>> {
        let keyring = Keyring::new(&settings.secret);
        let http = backstop_bus::get_http_client()?;
        let upstream = UpstreamClient::new(&http, &policies.config(), &settings)?;
        let oidc = Arc::new(OidcVerifier::new(policies, &http));
        let api_keys = ApiKeys::start(bus, &settings).await?;
        Ok(Arc::new(Self {
            bus: bus.clone(),
            policies: policies.clone(),
            canary: keyring.derive_canary(),
            keyring,
            http,
            addresses: OwnAddresses::new(policies, &settings),
            authenticator: Authenticator::new(policies, api_keys, oidc.clone()),
            oidc,
            rate_limiter: Arc::new(RateLimiter::start(bus, policies, counters)),
            upstream,
        }))
    }

    /// Reads a request's body, up to the configured `body_megabytes`.
    pub async fn read_body(&self, body: Body) -> Result<Bytes, ApiError> {
        let max_bytes = self.policies.config().server.body_bytes();
        body::read_body(body, max_bytes).await
    }

    /// Calls the classifier, and reports a hostile verdict to the rate limiter. `None` is the bus's default timeout.
    pub async fn classify_message(
        &self,
        request: ClassifyRequest,
        timeout: Option<Duration>,
    ) -> Result<ClassifyResponse, RpcError> {
        classifier_client::classify_message(&self.bus, &self.rate_limiter, request, timeout).await
    }
}
