//! Tests that link the crates: shared suites, property tests and the corpus. `tests/run` starts their servers.
#![cfg(test)]

mod audit;
mod bus;
mod corpus;
mod counters;
mod dependencies;
mod docs;
mod fuzz_seeds;
mod interleavings;
mod sanitizer;
mod store;

use std::path::{Path, PathBuf};

use backstop_config::{Config, Policies};
use backstop_store::{Secret, Store};

fn get_server_url(name: &str) -> String {
    #[expect(deprecated, reason = "the binary uses it too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use tests/run"))
}

fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn build_policies(text: &str) -> Policies {
    Policies::new(Config::parse(text).unwrap())
}

fn build_secret(current: &str) -> Secret {
    Secret { current: current.into(), previous: None }
}

async fn create_postgres_database() -> String {
    sqlx::any::install_default_drivers();
    let url = get_server_url("TEST_POSTGRES");
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    let pool = sqlx::AnyPool::connect(&url).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&pool).await.unwrap();
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

/// The URLs of a new SQLite database and a new PostgreSQL one.
async fn create_databases() -> (tempfile::TempDir, [String; 2]) {
    let directory = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite:{}/test.db?mode=rwc", directory.path().display());
    (directory, [sqlite, create_postgres_database().await])
}

async fn open_store(url: &str) -> Store {
    Store::open(url, &build_secret("test")).await.unwrap()
}

/// Subjects are global, so tests that use the NATS server run one at a time.
static NATS_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
