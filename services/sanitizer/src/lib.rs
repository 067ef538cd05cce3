//! Sanitizes model output, so that a reply exfiltrates no data however its stream is chunked.
//!
//! Each step takes the stream state and a chunk, updates the state, and returns the text that is safe to send.

#![warn(clippy::indexing_slicing, clippy::string_slice)]

mod canary;
mod leak_check;
mod markup;
mod prompt_leak;
mod redaction;
mod sanitizer;
mod service;

pub use canary::Canary;
pub use sanitizer::Sanitizer;
pub use service::start;
