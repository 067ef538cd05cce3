//! The stages after the model: its text goes through the sanitizer, and its calls through the gateway.

mod authorization;
mod buffered;
mod dispatch;
mod keep_alive;
mod output_sanitization;
mod stream_writer;
mod streaming;

pub use dispatch::{respond_from_upstream, respond_without_model};
