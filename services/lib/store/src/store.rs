//! Opens the database, and provides connections that are scoped to an organisation.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use backstop_crypto::Keyring;
use backstop_proto::{AccessRole, Actor, Erasure, RpcError};
use sqlx::Executor;

use crate::data_key::{Secret, load_data_key};
use crate::database::{Connection, Database};
use crate::error::QueryExt;
use crate::migrate::apply_migrations;

const ALL_ORGS: &str = "*";
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// Deleting a backlog in one statement would exceed the statement timeout.
const EXPIRY_BATCH_SIZE: usize = 5000;

/// SQLite or PostgreSQL. Every query is written once and runs on both.
#[derive(Clone)]
pub struct Store {
    database: Database,
    pub keyring: Keyring,
}

impl Store {
    /// Opens or creates the SQLite database in `directory`.
    pub async fn open_in_directory(directory: &Path, secret: &Secret) -> anyhow::Result<Self> {
        Self::open(&build_sqlite_url(directory)?, secret).await
    }

    pub async fn open(url: &str, secret: &Secret) -> anyhow::Result<Self> {
        let database = Database::open(url).await.context("cannot open the database")?;
        let mut connection = database.acquire().await?;
        apply_migrations(&mut connection, database.is_postgres()).await.context("cannot migrate the database")?;
        let keyring = load_data_key(&mut connection, secret).await?;
        Ok(Self { database, keyring })
    }

    pub async fn grant_roles(&self) -> anyhow::Result<()> {
        if self.database.is_postgres() {
            self.database
                .acquire()
                .await?
                .execute(include_str!("roles.sql"))
                .await
                .context("cannot grant the services' roles their tables")?;
        }
        Ok(())
    }

    /// Returns a connection for the rows of `org`. PostgreSQL's row-level security enforces that for every query.
    pub async fn connect_for_org(&self, org: &str) -> Result<Connection, RpcError> {
        if org == ALL_ORGS {
            return Err(RpcError::invalid("`*` is not an organisation"));
        }
        self.acquire_connection(org).await
    }

    /// Returns a connection for the rows of all organisations, for platform staff and for maintenance tasks.
    pub async fn connect_for_all_orgs(&self) -> Result<Connection, RpcError> {
        self.acquire_connection(ALL_ORGS).await
    }

    /// Returns a connection for the rows that `actor` may access.
    pub async fn connect_for_actor(&self, actor: &Actor) -> Result<Connection, RpcError> {
        match actor.get_org_scope() {
            Some(org) => self.connect_for_org(org).await,
            None => self.connect_for_all_orgs().await,
        }
    }

    async fn acquire_connection(&self, org: &str) -> Result<Connection, RpcError> {
        let mut connection = self.database.acquire().with_query_timeout().await?;
        if self.database.is_postgres() {
            sqlx::query("SELECT set_config('backstop.org', $1, false)")
                .bind(org)
                .execute(&mut *connection)
                .with_query_timeout()
                .await?;
        }
        Ok(connection)
    }

    /// Executes `statements` with the organisation as `$1` and the user as `$2`.
    pub async fn erase_user_data(&self, erasure: Erasure, statements: &[&'static str]) -> Result<(), RpcError> {
        let actor = erasure.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        if erasure.person.is_empty() {
            return Err(RpcError::invalid("name the person whose data is to be erased"));
        }
        let org = actor.resolve_org(&erasure.org)?;
        let mut connection = self.connect_for_org(&org).await?;
        for statement in statements {
            sqlx::query(*statement)
                .bind(&org)
                .bind(&erasure.person)
                .execute(&mut *connection)
                .with_query_timeout()
                .await?;
        }
        Ok(())
    }

    /// Spawns a task that periodically deletes the rows matching `condition`, whose `$1` is now minus `get_ttl()`.
    pub fn spawn_expiry_task(
        &self,
        table: &'static str,
        condition: &'static str,
        get_ttl: impl Fn() -> Duration + Send + 'static,
    ) {
        let store = self.clone();
        let row_id = if self.database.is_postgres() { "ctid" } else { "rowid" };
        let statement = format!(
            "DELETE FROM {table} WHERE {row_id} IN \
             (SELECT {row_id} FROM {table} WHERE {condition} LIMIT {EXPIRY_BATCH_SIZE})"
        );
        tokio::spawn(async move {
            loop {
                let cutoff = backstop_proto::now() - backstop_proto::to_millis(get_ttl());
                while store.delete_batch(&statement, cutoff).await.is_ok_and(|row_count| row_count > 0) {}
                tokio::time::sleep(EXPIRY_INTERVAL).await;
            }
        });
    }

    /// Returns the number of deleted rows.
    async fn delete_batch(&self, statement: &str, cutoff: i64) -> Result<u64, RpcError> {
        let mut connection = self.connect_for_all_orgs().await?;
        let query = sqlx::query(sqlx::AssertSqlSafe(statement.to_owned())).bind(cutoff);
        let result = query.execute(&mut *connection).with_query_timeout().await?;
        Ok(result.rows_affected())
    }

    /// Whether the database responds to a query.
    pub async fn is_ready(&self) -> bool {
        async { self.database.acquire().await?.execute("SELECT 1").await }.with_query_timeout().await.is_ok()
    }
}

fn build_sqlite_url(directory: &Path) -> anyhow::Result<String> {
    let path = directory.join("backstop.db");
    let path = path.to_str().context("the data folder's name is not UTF-8")?;
    let escaped_path = path.replace('%', "%25").replace('?', "%3F").replace('#', "%23");
    Ok(format!("sqlite:{escaped_path}?mode=rwc"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sqlite_url_escapes_reserved_characters() {
        for (directory, expected) in [
            ("/data", "sqlite:/data/backstop.db?mode=rwc"),
            ("/a?b#c%3F", "sqlite:/a%3Fb%23c%253F/backstop.db?mode=rwc"),
        ] {
            assert_eq!(build_sqlite_url(Path::new(directory)).unwrap(), expected);
        }
    }
}
