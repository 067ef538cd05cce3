//! The messages and subjects that Backstop's services exchange, which are their only interface to each other.

mod access;
mod error;
mod labels;
mod messages;
mod scan;
mod subjects;
mod time;

pub use access::{DEFAULT_ORG, SCOPES};
pub use subjects::{Broadcast, Rpc};
pub use time::{now, to_millis};

include!(concat!(env!("OUT_DIR"), "/backstop.v1.rs"));
