//! The database and the rate-limit counters.

mod counters;
mod data_key;
mod database;
mod error;
mod migrate;
mod query_builder;
mod store;

pub use counters::{Bucket, Counters};
pub use data_key::Secret;
pub use database::Connection;
pub use error::{QueryExt, to_rpc_error};
pub use query_builder::{MAX_PAGE_SIZE, SelectBuilder};
pub use sqlx;
pub use store::Store;
