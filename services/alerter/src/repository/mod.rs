//! All of the alerter's SQL.

pub mod alerts;
pub mod events;
