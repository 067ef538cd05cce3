//! The errors that adapters return, and the error that they format for a client.

use std::fmt::{self, Display, Formatter};

use http::StatusCode;

/// The client's request cannot be guarded. The message is for the client.
#[derive(Debug)]
pub struct InvalidRequest(String);

impl InvalidRequest {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl Display for InvalidRequest {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for InvalidRequest {}

/// The provider's stream cannot be decoded. The message is for the client.
#[derive(Debug)]
pub enum StreamError {
    /// Reading the response body failed.
    Body(Box<dyn std::error::Error + Send + Sync>),
    InvalidFrame,
    InvalidJson,
}

impl Display for StreamError {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self {
            Self::Body(error) => error.fmt(formatter),
            Self::InvalidFrame => formatter.write_str("the provider's stream is not valid"),
            Self::InvalidJson => formatter.write_str("the provider's stream holds an event that is not JSON"),
        }
    }
}

impl std::error::Error for StreamError {}

/// An error of Backstop's own, to be written in a provider's format.
#[derive(Clone, Copy)]
pub struct ErrorDetails<'a> {
    pub status: StatusCode,
    pub code: &'a str,
    pub message: &'a str,
}
