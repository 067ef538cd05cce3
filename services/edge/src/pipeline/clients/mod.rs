//! The guard services' clients, each with its own cache, timeouts and retries.

pub mod classifier;
pub mod gateway;
pub mod sanitizer;
pub mod scanner;
