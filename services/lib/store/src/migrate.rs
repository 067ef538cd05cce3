//! Applies pending schema migrations, if the database role has the privileges.

use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, Executor};

use crate::database::POSTGRES_SESSION_SETUP;

pub async fn apply_migrations(connection: &mut AnyConnection, is_postgres: bool) -> anyhow::Result<()> {
    let mut migrations: Vec<_> = sqlx::migrate!("migrations/portable").iter().cloned().collect();
    if is_postgres {
        migrations.extend(sqlx::migrate!("migrations/postgres").iter().cloned());
    }
    migrations.sort_by_key(|migration| migration.version);
    // A service's own role may read the schema's version, and may not change it.
    let applied_versions = sqlx::query_scalar::<_, i64>("SELECT version FROM _sqlx_migrations WHERE success")
        .fetch_all(&mut *connection)
        .await;
    if applied_versions.is_ok_and(|versions| migrations.iter().all(|migration| versions.contains(&migration.version))) {
        return Ok(());
    }
    // Indexing a large table takes longer than the statement timeout for requests.
    if is_postgres {
        connection.execute("SET statement_timeout = 0").await?;
    }
    // With `run`, the compiler cannot prove that the future is `Send`.
    Migrator::with_migrations(migrations).run_direct(None, connection, false).await?;
    if is_postgres {
        connection.execute(POSTGRES_SESSION_SETUP).await?;
    }
    Ok(())
}
