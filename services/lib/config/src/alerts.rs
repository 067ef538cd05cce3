//! Alert thresholds and delivery channels.

use serde::Deserialize;
use smart_default::SmartDefault;
use url::Url;

use crate::env_var::EnvVarName;

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    #[default(5)]
    pub blocks_per_hour: u32,
    /// Also send an alert for each plan that awaits approval.
    pub waiting_plans: bool,
    pub mail: Option<Mail>,
    /// Names the variable that holds an incoming webhook's URL, which is a secret.
    pub slack_url_env: Option<EnvVarName>,
    pub webhook: Option<Webhook>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    /// `smtps://` or `smtp://`, which upgrades with STARTTLS. TLS is optional only for a server on loopback.
    pub server: Url,
    pub user: Option<String>,
    pub password_env: Option<EnvVarName>,
    pub from: String,
    /// Recipients in addition to the organisation's owners and admins.
    #[serde(default)]
    pub to: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Url,
    pub secret_env: EnvVarName,
}
