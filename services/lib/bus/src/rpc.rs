//! The types and errors that the transports share.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use backstop_proto::{Rpc, RpcError};
use futures::future::BoxFuture;

pub type RpcResult<R> = Result<<R as Rpc>::Reply, RpcError>;
pub type Handler<R> = Arc<dyn Fn(R) -> BoxFuture<'static, RpcResult<R>> + Send + Sync>;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8);

pub fn to_bus_error(error: impl Display) -> RpcError {
    RpcError::unavailable(format_args!("the bus failed: {error}"))
}
