//! Secrets come from the environment. `up` generates the missing ones once, and stores them in the data directory.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

pub const AGENT_KEY_VAR: &str = "BACKSTOP_AGENT_KEY";
pub const ADMIN_KEY_VAR: &str = "BACKSTOP_ADMIN_KEY";
/// Overrides the key that the command line sends.
pub const CLIENT_KEY_VAR: &str = "BACKSTOP_KEY";
pub const SECRET_VAR: &str = "BACKSTOP_SECRET";

/// Returns the trimmed value, or `None` if the variable is unset or blank.
pub fn read_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[derive(Clone, clap::Args)]
pub struct DataDirectory {
    /// Where the database and generated keys are kept [default: ~/.local/share/backstop]
    #[arg(long, env = "BACKSTOP_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

impl DataDirectory {
    pub fn path(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| get_xdg_data_home().join("backstop"))
    }

    pub fn create_if_missing(&self) -> anyhow::Result<PathBuf> {
        let path = self.path();
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    pub fn get_secret_path(&self, variable: &str) -> PathBuf {
        self.path().join(variable.trim_start_matches("BACKSTOP_").to_lowercase().replace('_', "-"))
    }

    /// Reads the environment variable `variable`, or else its file.
    pub fn read_secret(&self, variable: &str) -> anyhow::Result<String> {
        match read_env_var(variable) {
            Some(secret) => Ok(secret),
            None => read_secret_file(&self.get_secret_path(variable)).with_context(|| format!("set {variable}")),
        }
    }

    pub fn read_or_generate_secret(&self, variable: &str) -> anyhow::Result<String> {
        let path = self.get_secret_path(variable);
        if read_env_var(variable).is_none() && !path.exists() {
            let prefix = if variable == SECRET_VAR { "" } else { "bsk_" };
            // A temporary file has mode 0600, and is persisted atomically.
            let mut file = tempfile::NamedTempFile::new_in(self.create_if_missing()?)?;
            writeln!(file, "{prefix}{}", backstop_crypto::generate_token())?;
            file.as_file().sync_all()?;
            let _ = file.persist_noclobber(path);
        }
        self.read_secret(variable)
    }
}

fn get_xdg_data_home() -> PathBuf {
    match read_env_var("XDG_DATA_HOME") {
        Some(path) => PathBuf::from(path),
        None => std::env::home_dir().unwrap_or_default().join(".local/share"),
    }
}

fn read_secret_file(path: &Path) -> anyhow::Result<String> {
    let text = backstop_text::read_file(path).with_context(|| format!("cannot read {}", path.display()))?;
    let secret = text.trim();
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    Ok(secret.to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn missing_key_is_generated_once_in_a_private_file() {
        let parent = tempfile::tempdir().unwrap();
        let directory = DataDirectory { data_dir: Some(parent.path().join("data")) };
        assert!(directory.read_secret("BACKSTOP_UNIT_TEST_KEY").is_err());

        let key = directory.read_or_generate_secret("BACKSTOP_UNIT_TEST_KEY").unwrap();
        assert!(key.starts_with("bsk_"));
        assert_eq!(directory.read_or_generate_secret("BACKSTOP_UNIT_TEST_KEY").unwrap(), key);
        let metadata = parent.path().join("data/unit-test-key").metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    }
}
