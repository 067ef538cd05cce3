//! The addresses at which Backstop itself is reached.

use std::net::SocketAddr;

use backstop_config::Policies;
use backstop_model::APPROVAL_PATH;

use super::settings::Settings;

pub struct OwnAddresses {
    policies: Policies,
    scheme: &'static str,
    listen_address: SocketAddr,
}

impl OwnAddresses {
    pub(super) fn new(policies: &Policies, settings: &Settings) -> Self {
        let scheme = if settings.tls { "https" } else { "http" };
        Self { policies: policies.clone(), scheme, listen_address: settings.listening }
    }

    /// Returns the base URL, without a trailing slash.
    pub fn get_public_url(&self) -> String {
        match &self.policies.config().server.public_url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => format!("{}://{}", self.scheme, self.listen_address),
        }
    }

    pub fn build_approval_url(&self, plan_id: &str) -> String {
        format!("{}{APPROVAL_PATH}{plan_id}", self.get_public_url())
    }

    /// `host` is the request's `Host` header, which is the address that the agent uses.
    pub fn list_all(&self, host: &str) -> Vec<String> {
        vec![self.get_public_url(), self.listen_address.to_string(), host.into()]
    }
}
