//! Converts query errors and timeouts to RPC errors.

use std::time::Duration;

use backstop_proto::RpcError;
use futures::FutureExt;

/// The server cancels a slow query, but a query to an unreachable server would never complete.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Logs `error`, and returns a generic error that does not reveal it to the caller.
pub fn to_rpc_error(error: impl std::fmt::Display) -> RpcError {
    tracing::warn!(%error, "a query failed");
    RpcError::unavailable("the database is unavailable")
}

pub trait QueryExt<T>: Future<Output = sqlx::Result<T>> + Sized {
    /// Awaits a query for at most `QUERY_TIMEOUT`.
    fn with_query_timeout(self) -> impl Future<Output = Result<T, RpcError>> {
        FutureExt::map(tokio::time::timeout(QUERY_TIMEOUT, self), |result| {
            result.map_err(to_rpc_error)?.map_err(to_rpc_error)
        })
    }
}

impl<T, F: Future<Output = sqlx::Result<T>>> QueryExt<T> for F {}
