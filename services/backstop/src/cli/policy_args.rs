//! The arguments that select a policy for the offline commands.

use std::path::PathBuf;
use std::sync::Arc;

use backstop_config::{Config, Policy};
use backstop_proto::DEFAULT_ORG;

#[derive(clap::Args)]
pub struct PolicyArgs {
    #[arg(long, env = "BACKSTOP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Whose policy applies
    #[arg(long, default_value = DEFAULT_ORG)]
    org: String,
    #[arg(long, default_value = "default")]
    agent: String,
}

impl PolicyArgs {
    pub fn load_policy(&self) -> anyhow::Result<Arc<Policy>> {
        Ok(Config::load(self.config.as_deref())?.get_policy(&self.org, &self.agent).clone())
    }
}
