//! The input items of a request.

use backstop_proto::{Call, Role};
use serde_json::{Value, json};

use super::items::{is_call, is_generated, parse_call};
use crate::content::{Attachment, FileContent, Part, parse_parts};
use crate::error::InvalidRequest;
use crate::json::{get_str, get_vec_mut, iter_fields_mut, remove_field};
use crate::openai::{has_refusal_part, parse_role};
use crate::request::{RequestMessage, has_refusal_marker, require_object_array};

/// Makes `input` an array of objects that the provider accepts.
pub(super) fn normalize_input(request: &mut Value) -> Result<(), InvalidRequest> {
    request["input"] = match request["input"].take() {
        Value::String(text) => json!([{"role": "user", "content": text}]),
        Value::Null => json!([]),
        input => input,
    };
    require_object_array(request, "input")?;
    let Some(items) = get_vec_mut(request, "input") else { return Ok(()) };
    if items.iter().any(|item| item["type"] == "item_reference" && is_generated(item)) {
        return Err(InvalidRequest::new(
            "the provider does not hold Backstop's own items: send this one whole, or set `store` to false",
        ));
    }
    detach_generated_items(items);
    Ok(())
}

/// Removes the id of each generated item, and the reasoning items directly before it: the provider rejects
/// reasoning that led to a held call without that call.
fn detach_generated_items(items: &mut Vec<Value>) {
    let mut orphan_flags = Vec::with_capacity(items.len());
    let mut precedes_generated = false;
    for item in items.iter_mut().rev() {
        let is_reasoning = item["type"] == "reasoning";
        if is_generated(item) {
            remove_field(item, "id");
            precedes_generated = true;
        } else if !is_reasoning {
            precedes_generated = false;
        }
        orphan_flags.push(precedes_generated && is_reasoning);
    }
    items.retain(|_| orphan_flags.pop() != Some(true));
}

pub(super) fn parse_messages(request: &mut Value) -> Vec<RequestMessage<'_>> {
    let mut system_parts = Vec::new();
    let mut messages = Vec::new();
    for (field, value) in iter_fields_mut(request).filter(|(_, value)| !value.is_null()) {
        match (field.as_str(), value) {
            ("instructions", value) => system_parts.extend(parse_parts(value, parse_attachment)),
            ("conversation" | "prompt", value) => system_parts.push(Part::new_stored(field, value)),
            ("input", Value::Array(items)) => {
                messages.extend(items.iter_mut().enumerate().filter_map(|(index, item)| parse_item(index, item)));
            }
            _ => {}
        }
    }
    let system = (!system_parts.is_empty()).then(|| RequestMessage::new(None, Role::System, system_parts));
    system.into_iter().chain(messages).collect()
}

/// Returns `None` for reasoning.
fn parse_item(index: usize, item: &mut Value) -> Option<RequestMessage<'_>> {
    let mut message = RequestMessage::new(Some(index), Role::Tool, Vec::new());
    match get_str(item, "type") {
        "reasoning" => return None,
        "message" | "" if item.get("content").is_some() => {
            message.role = parse_role(item);
            message.is_refusal = has_refusal_marker(item) || has_refusal_part(item);
            message.parts = parse_parts(&mut item["content"], parse_attachment);
        }
        item_type if item_type.ends_with("_call_output") && item.get("output").is_some() => {
            message.call_id = get_str(item, "call_id").into();
            message.parts = parse_parts(&mut item["output"], parse_attachment);
        }
        item_type if item_type.ends_with("_call") && is_call(item) => {
            message.role = Role::Assistant;
            message.calls = vec![Call { wire: String::new(), ..parse_call(item) }];
        }
        // These refer to content that the provider stores.
        item_type @ ("" | "item_reference" | "compaction" | "web_search_call" | "file_search_call") => {
            message.parts = vec![Part::File { name: item_type.into(), content: FileContent::Unavailable, value: item }];
        }
        _ => message.parts = vec![Part::new_unknown(item)],
    }
    Some(message)
}

fn parse_attachment(part: &Value) -> Option<Attachment<'_>> {
    let parse_content = |field| {
        if part["file_id"].is_null() && part["file_url"].is_null() {
            FileContent::parse_inline(&part[field])
        } else {
            FileContent::Unavailable
        }
    };
    match get_str(part, "type") {
        "input_image" | "computer_screenshot" => {
            Some(Attachment { name: "image", content: parse_content("image_url") })
        }
        "input_file" => Some(Attachment { name: get_str(part, "filename"), content: parse_content("file_data") }),
        "input_audio" => Some(Attachment { name: "", content: FileContent::Unavailable }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_before_a_generated_item_is_removed() {
        let mut items = vec![
            json!({"type": "reasoning", "id": "rs_1"}),
            json!({"type": "message", "id": "msg_1"}),
            json!({"type": "reasoning", "id": "rs_2"}),
            json!({"type": "reasoning", "id": "rs_3"}),
            json!({"type": "message", "id": "msg_backstop1"}),
        ];
        detach_generated_items(&mut items);
        let ids: Vec<_> = items.iter().map(|item| item["id"].as_str()).collect();
        assert_eq!(ids, [Some("rs_1"), Some("msg_1"), None]);
    }
}
