//! Builders for the pipeline's tests.

use std::sync::Arc;

use backstop_config::{Config, Policy};
use backstop_proto::Call;
use serde_json::{Value, json};

pub fn build_policy(toml: &str) -> Arc<Policy> {
    Config::parse(toml).unwrap().get_policy("", "").clone()
}

pub fn build_call(name: &str, arguments: &str) -> Call {
    Call { name: name.into(), arguments: arguments.into(), ..Call::default() }
}

/// Returns a Chat Completions message that calls `tool`, with the id `1`.
pub fn build_call_message(tool: &str) -> Value {
    json!({"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": tool, "arguments": "{}"}}]})
}

/// Returns a Chat Completions message. With the role `tool`, it is the result of the call `1`.
pub fn build_message(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into(), "tool_call_id": "1"})
}
