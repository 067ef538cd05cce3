//! The arguments of `up`, `serve` and `migrate`. Clap prints the fields' doc comments as help.

use std::path::PathBuf;

use backstop_store::{Secret, Store};
use url::Url;

use crate::listener::TlsFiles;
use crate::secrets::{DataDirectory, read_env_var};

#[derive(clap::Args)]
pub struct ServeArgs {
    #[arg(long, env = "BACKSTOP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7700")]
    pub listen: String,
    /// The provider's base URL, which ends in /v1
    #[arg(long, env = "BACKSTOP_UPSTREAM", value_name = "URL", hide_env_values = true)]
    pub upstream: Option<Url>,
    /// Read again whenever it changes
    #[arg(long, env = "BACKSTOP_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub data_directory: DataDirectory,
    /// One or more, with commas between them [default: in this process]
    #[arg(long, env = "BACKSTOP_NATS", value_name = "URL", hide_env_values = true)]
    pub nats: Option<String>,
    /// PostgreSQL [default: SQLite in the data directory]
    #[arg(long, env = "BACKSTOP_DATABASE", value_name = "URL", hide_env_values = true)]
    pub database: Option<String>,
    /// [default: counters in memory]
    #[arg(long, env = "BACKSTOP_REDIS", value_name = "URL", hide_env_values = true)]
    pub redis: Option<String>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, env = "BACKSTOP_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    #[arg(long, env = "BACKSTOP_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// How long requests in hand may take to finish after SIGTERM
    #[arg(long, env = "BACKSTOP_DRAIN_SECONDS", value_name = "N", default_value_t = 120)]
    pub drain_seconds: u64,
}

impl ServeArgs {
    pub fn tls_files(&self) -> Option<TlsFiles<'_>> {
        Some(TlsFiles { certificate_chain: self.tls_cert.as_deref()?, private_key: self.tls_key.as_deref()? })
    }

    pub async fn open_store(&self, current_secret: String) -> anyhow::Result<Store> {
        let secret = Secret { current: current_secret, previous: read_env_var("BACKSTOP_PREVIOUS_SECRET") };
        match &self.database {
            Some(url) => Store::open(url, &secret).await,
            None => Store::open_in_directory(&self.data_directory.create_if_missing()?, &secret).await,
        }
    }
}
