//! Connections to SQLite or PostgreSQL.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::pool::PoolConnection;
use sqlx::{AnyConnection, AnyPool, Connection as _, Executor};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;

pub const POSTGRES_SESSION_SETUP: &str = "SET statement_timeout = '8s'; SET client_min_messages = warning";
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that was idle for this long is pinged before use.
const IDLE_PING_THRESHOLD: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Database {
    /// SQLite has one writer, and so one connection. A pool would wake its thread to ping it after every use.
    Sqlite(Arc<Mutex<AnyConnection>>),
    Postgres(AnyPool),
}

/// SQLite has a single connection, so never hold one while acquiring another.
pub enum Connection {
    Exclusive(OwnedMutexGuard<AnyConnection>),
    Pooled(PoolConnection<sqlx::Any>),
}

impl Database {
    pub async fn open(url: &str) -> sqlx::Result<Self> {
        sqlx::any::install_default_drivers();
        if url.starts_with("sqlite:") {
            let mut connection = AnyConnection::connect(url).await?;
            connection
                .execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST")
                .await?;
            return Ok(Self::Sqlite(Arc::new(Mutex::new(connection))));
        }

        let pool = AnyPoolOptions::new()
            .max_connections(10)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            // Without the ping, each connection to a server that has restarted would fail one request.
            .before_acquire(|connection, metadata| {
                let is_recently_used = metadata.idle_for < IDLE_PING_THRESHOLD;
                Box::pin(async move { Ok(is_recently_used || ping_connection(connection).await?) })
            })
            .after_release(|connection, _| Box::pin(ping_connection(connection)))
            .after_connect(|connection, _| {
                Box::pin(async move { connection.execute(POSTGRES_SESSION_SETUP).await.map(drop) })
            });
        pool.connect(url).await.map(Self::Postgres)
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub async fn acquire(&self) -> sqlx::Result<Connection> {
        match self {
            Self::Sqlite(mutex) => timeout(ACQUIRE_TIMEOUT, mutex.clone().lock_owned())
                .await
                .map(Connection::Exclusive)
                .or(Err(sqlx::Error::PoolTimedOut)),
            // Boxed, since it contains the handshake state and every caller's future would be as large.
            Self::Postgres(pool) => Box::pin(pool.acquire()).await.map(Connection::Pooled),
        }
    }
}

/// Without a TCP reset, connections to an unreachable server stay open for minutes. An error closes one immediately.
async fn ping_connection(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let result = timeout(PING_TIMEOUT, connection.ping()).await;
    result.or(Err(sqlx::Error::PoolTimedOut))?.map(|()| true)
}

impl Deref for Connection {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        match self {
            Self::Exclusive(connection) => connection,
            Self::Pooled(connection) => connection,
        }
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        match self {
            Self::Exclusive(connection) => connection,
            Self::Pooled(connection) => connection,
        }
    }
}
