//! Adapters between each provider's format and one conversation model: no guard logic, no IO, and no clock.
//!
//! Bodies stay `serde_json::Value`, so that unknown fields are forwarded. To add a format, implement
//! [`ProviderAdapter`] and [`StreamCodec`], list the adapter in [`ADAPTERS`], and add its files to `golden/`.

// `indexing_slicing` stays off: it also reports reading `value["field"]`, which cannot panic.
#![warn(clippy::string_slice)]

mod adapter;
mod anthropic;
mod calls;
#[cfg(test)]
mod conformance;
mod content;
mod error;
mod framing;
pub mod json;
mod openai;
mod openai_chat;
mod openai_responses;
mod registry;
mod request;
mod response;
mod stream;
mod text_fields;
mod tools;

pub use adapter::{AuthScheme, ProviderAdapter, ResponseChaining};
pub use anthropic::Anthropic;
pub use content::{FileContent, Part};
pub use error::{ErrorDetails, InvalidRequest, StreamError};
pub use framing::{Frame, FrameStream, Framing};
pub use openai_chat::OpenAiChat;
pub use openai_responses::OpenAiResponses;
pub use registry::{ADAPTERS, detect_client_adapter, detect_upstream_adapter, find_adapter, is_forwarded_header};
pub use request::{RequestMessage, RequestTarget, ResponseConstraints};
pub use response::{ChoiceOutput, ProposedCalls, ResponseContext};
pub use stream::{StreamCodec, StreamItem, TextStreamId};
pub use text_fields::TextField;
pub use tools::ToolDefinition;
