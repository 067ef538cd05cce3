//! The secret and the API keys that a process starts with.

use anyhow::{bail, ensure};

use super::context::Service;
use crate::secrets::{ADMIN_KEY_VAR, AGENT_KEY_VAR, DataDirectory, SECRET_VAR, read_env_var};

pub struct Credentials {
    pub secret: String,
    pub agent_key: Option<String>,
    pub admin_key: Option<String>,
}

impl Credentials {
    /// A `selected` service reads only the environment. Without one, missing values are generated.
    pub fn load(selected: Option<Service>, data_directory: &DataDirectory) -> anyhow::Result<Self> {
        let read_credential = |variable: &str| match selected {
            Some(_) => Ok(read_env_var(variable)),
            None => data_directory.read_or_generate_secret(variable).map(Some),
        };
        let secret = match read_credential(SECRET_VAR)? {
            Some(secret) => secret,
            // The scanner parses untrusted files, so it holds no secret.
            None if selected == Some(Service::Scanner) => String::new(),
            None => bail!("set {SECRET_VAR}, to the same value for every service"),
        };
        let agent_key = read_credential(AGENT_KEY_VAR)?;
        let admin_key = read_credential(ADMIN_KEY_VAR)?;
        ensure!(
            agent_key.is_none() || agent_key != admin_key,
            "{AGENT_KEY_VAR} and {ADMIN_KEY_VAR} must differ, or the agent could approve its own plans"
        );
        Ok(Self { secret, agent_key, admin_key })
    }
}
