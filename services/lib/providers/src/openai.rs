//! What OpenAI's two formats share.

use backstop_proto::Role;
use serde_json::{Value, json};

use crate::error::ErrorDetails;
use crate::json::{get_array, get_str};

pub(crate) const PROVIDER_NAME: &str = "openai";
pub(crate) const FORWARDED_HEADERS: &[&str] = &["openai-beta"];

pub(crate) fn build_error_body(error: ErrorDetails) -> Value {
    let error_type = if error.status.is_server_error() { "server_error" } else { "invalid_request_error" };
    json!({"error": {"message": error.message, "type": error_type, "param": null, "code": error.code}})
}

pub(crate) fn get_user_id(request: &Value) -> Option<&str> {
    request["safety_identifier"].as_str().or(request["user"].as_str()).or(request["metadata"]["user_id"].as_str())
}

/// An unknown role counts as a tool, which is the least trusted.
pub(crate) fn parse_role(message: &Value) -> Role {
    match get_str(message, "role") {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        _ => Role::Tool,
    }
}

pub(crate) fn has_refusal_part(message: &Value) -> bool {
    get_array(message, "content").iter().any(|part| part["type"] == "refusal")
}
