//! Secrets, which the configuration references by environment variable so that the file contains none.

use anyhow::Context;

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
pub struct EnvVarName(String);

impl EnvVarName {
    pub fn read(&self) -> anyhow::Result<String> {
        std::env::var(&self.0).with_context(|| format!("the environment variable {} is not set", self.0))
    }
}
