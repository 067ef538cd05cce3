//! Settings of the deployment, which no organisation or agent overrides.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;
use smart_default::SmartDefault;
use url::Url;

use crate::env_var::EnvVarName;

const fn to_nonzero(count: usize) -> NonZeroUsize {
    NonZeroUsize::new(count).expect("a default is not zero")
}

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// The base URL at which users reach Backstop. Defaults to the listening address.
    pub public_url: Option<Url>,
    /// Proxies in front of the edge whose `X-Forwarded-For` names the end user.
    pub trusted_proxies: Vec<ipnet::IpNet>,
    #[default(to_nonzero(96))]
    pub body_megabytes: NonZeroUsize,
    /// Beyond this many requests in flight, new ones receive status 503.
    #[default(to_nonzero(20_000))]
    pub open_requests: NonZeroUsize,
    #[default(to_nonzero(90))]
    pub audit_days: NonZeroUsize,
    /// The URL template of a trace viewer, which contains `{trace_id}`.
    pub trace_url: Option<String>,
    pub oidc: Option<Oidc>,
}

#[derive(Clone, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret_env: Option<EnvVarName>,
    /// Other audiences whose tokens the API accepts.
    pub audiences: Vec<String>,
    #[default(vec!["email".into(), "profile".into()])]
    pub scopes: Vec<String>,
    /// The claim that holds the user name that applications send.
    #[default("email")]
    pub person_claim: String,
    #[default("groups")]
    pub groups_claim: String,
    pub groups: Vec<Group>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub group: String,
    pub org: String,
    pub role: String,
}

impl Server {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            self.public_url.iter().all(|url| url.path() == "/" && url.scheme().starts_with("http")),
            "`public_url` is a scheme and a host, with no path"
        );
        if let Some(oidc) = &self.oidc {
            ensure!(
                Url::parse(&oidc.issuer).is_ok() && !oidc.client_id.is_empty(),
                "`oidc` needs the provider's `issuer` URL and a `client_id`"
            );
            let is_valid = |group: &Group| {
                ["member", "admin", "owner", "staff"].contains(&&*group.role) && !["", "*"].contains(&&*group.org)
            };
            ensure!(
                oidc.groups.iter().all(is_valid),
                "a group needs an `org`, and the role `member`, `admin`, `owner` or `staff`"
            );
        }
        Ok(())
    }

    pub fn body_bytes(&self) -> usize {
        self.body_megabytes.get().saturating_mul(1 << 20)
    }

    /// How long audit events and finished plans are retained.
    pub fn retention(&self) -> Duration {
        Duration::from_secs((self.audit_days.get() as u64).saturating_mul(86_400))
    }
}
