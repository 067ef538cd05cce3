//! All of this crate's SQL.

pub mod api_keys;
pub mod members;
pub mod orgs;
