//! The messages of a request.

use backstop_proto::{Call, Role};
use serde_json::Value;

use super::calls::parse_call;
use crate::content::{Attachment, FileContent, Part, parse_content_field, parse_parts};
use crate::json::{get_str, iter_fields_mut};
use crate::request::{RequestMessage, has_refusal_marker};

pub(super) fn parse_messages(request: &mut Value) -> Vec<RequestMessage<'_>> {
    let mut system = None;
    let mut messages = Vec::new();
    for (field, value) in iter_fields_mut(request) {
        match (field.as_str(), value) {
            ("system", value) => {
                system = Some(RequestMessage::new(None, Role::System, parse_parts(value, parse_attachment)));
            }
            ("messages", Value::Array(history)) => {
                for (index, message) in history.iter_mut().enumerate() {
                    append_messages(index, message, &mut messages);
                }
            }
            (field, value) if refers_to_stored_content(field, value) => {
                messages.insert(0, RequestMessage::new(None, Role::System, vec![Part::new_stored(field, value)]));
            }
            _ => {}
        }
    }
    system.into_iter().chain(messages).collect()
}

fn refers_to_stored_content(field: &str, value: &Value) -> bool {
    (field == "container" && !value.is_null()) || (field == "thread" && value["type"] == "continue")
}

/// Appends one message for each tool result in `source`, and then one for its other blocks.
fn append_messages<'a>(index: usize, source: &'a mut Value, messages: &mut Vec<RequestMessage<'a>>) {
    let role = match get_str(source, "role") {
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "system" => Role::System,
        _ => Role::Tool,
    };
    let mut message = RequestMessage::new(Some(index), role, Vec::new());
    message.is_refusal = has_refusal_marker(source);
    let blocks = match source.get_mut("content") {
        Some(Value::Array(blocks)) => blocks.as_mut_slice(),
        Some(block) => std::slice::from_mut(block),
        None => &mut [],
    };
    let mut has_results = false;
    for block in blocks {
        match get_str(block, "type") {
            "tool_result" => {
                has_results = true;
                messages.push(parse_tool_result(index, block));
            }
            "tool_use" => message.calls.push(Call { wire: String::new(), ..parse_call(block) }),
            "thinking" | "redacted_thinking" | "server_tool_use" | "mcp_tool_use" if role == Role::Assistant => {}
            _ => message.parts.extend(parse_parts(block, parse_attachment)),
        }
    }
    if !has_results || !message.parts.is_empty() {
        messages.push(message);
    }
}

fn parse_tool_result(index: usize, block: &mut Value) -> RequestMessage<'_> {
    let call_id = get_str(block, "tool_use_id").into();
    let is_error = block["is_error"] == true;
    let parts = parse_content_field(block, parse_attachment);
    RequestMessage { call_id, is_error, ..RequestMessage::new(Some(index), Role::Tool, parts) }
}

fn parse_attachment(block: &Value) -> Option<Attachment<'_>> {
    let source = &block["source"];
    let content = match (get_str(block, "type"), get_str(source, "type")) {
        ("image" | "document", "base64") if block["context"].is_null() => FileContent::parse_inline(&source["data"]),
        ("document", "text") if block["context"].is_null() => FileContent::Text(get_str(source, "data").into()),
        ("document", "text" | "content") if !source.to_string().contains("\"image\"") => return None,
        ("image" | "document" | "container_upload", _) => FileContent::Unavailable,
        _ => return None,
    };
    Some(Attachment { name: get_str(block, "title"), content })
}
