//! Constructors of `RpcError`.

use std::fmt::{self, Display};

use crate::RpcError;
use crate::rpc_error::Kind;

impl RpcError {
    fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind: kind.into(), message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Kind::Invalid, message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(Kind::Forbidden, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(Kind::NotFound, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(Kind::Conflict, message)
    }

    pub fn stopped() -> Self {
        Self::new(Kind::Stopped, "the kill switch is on")
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(Kind::Unavailable, message)
    }
}

impl Display for RpcError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for RpcError {}
