//! The output items that are calls, and the items that Backstop generates.

use backstop_proto::Call;
use serde_json::{Value, json};

use crate::calls::{parse_wire, serialize_arguments, set_arguments};
use crate::json::{get_str, remove_field};
use crate::response::ChoiceOutput;

/// Marks the id of an item that Backstop generated, which is unknown to the provider.
const GENERATED_ID_MARKER: &str = "_backstop";
/// The field of a call's stored wire form that has the id of the provider's response.
pub(super) const ORIGIN_FIELD: &str = "backstop_response";
/// The types of the tools that the client runs.
pub(super) const CLIENT_TOOL_TYPES: [&str; 8] =
    ["function", "custom", "namespace", "computer", "computer_use_preview", "local_shell", "shell", "apply_patch"];
/// The items that the provider produces for the tools that it runs itself.
const HOSTED_ITEM_TYPES: [&str; 7] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
    "tool_search_output",
];
const INFORMATIONAL_ITEM_TYPES: [&str; 9] = [
    "message",
    "reasoning",
    "compaction",
    "reasoning_deadline",
    "current_time_reminder",
    "configuration_update",
    "additional_tools",
    "clock_call",
    "program",
];

/// Whether the client is expected to act on `item`. Any unknown type might be a call.
pub(super) fn is_call(item: &Value) -> bool {
    let item_type = get_str(item, "type");
    let is_hosted = HOSTED_ITEM_TYPES.contains(&item_type)
        || item_type.starts_with("video_")
        || item_type.ends_with("_output")
        || (item_type == "tool_search_call" && item["execution"] == "server");
    !INFORMATIONAL_ITEM_TYPES.contains(&item_type) && !is_hosted
}

pub(super) fn is_generated(item: &Value) -> bool {
    get_str(item, "id").contains(GENERATED_ID_MARKER)
}

pub(super) fn get_arguments_field(item: &Value) -> Option<&'static str> {
    match get_str(item, "type") {
        "function_call" => Some("arguments"),
        "custom_tool_call" => Some("input"),
        _ => None,
    }
}

/// Two namespaces may each have a tool with the same name, of which only one is trusted.
pub(super) fn qualify_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

pub(super) fn parse_call(item: &Value) -> Call {
    let call = Call { id: get_str(item, "call_id").into(), wire: item.to_string(), ..Call::default() };
    if let Some(field) = get_arguments_field(item) {
        let name = qualify_name(get_str(item, "namespace"), get_str(item, "name"));
        return Call { name, arguments: serialize_arguments(&item[field]), ..call };
    }
    let item_type = get_str(item, "type");
    if let Some(tool) = item_type.strip_suffix("_call").filter(|tool| CLIENT_TOOL_TYPES.contains(tool)) {
        let arguments = json!({"action": item["action"], "actions": item["actions"], "operation": item["operation"]});
        return Call { name: tool.into(), arguments: arguments.to_string(), ..call };
    }
    Call { name: item_type.into(), arguments: call.wire.clone(), opaque: true, ..call }
}

pub(super) fn record_origin(calls: &mut [Call], response_id: &str) {
    for call in calls {
        let mut item = parse_wire(call);
        item[ORIGIN_FIELD] = response_id.into();
        call.wire = item.to_string();
    }
}

/// Builds the items that end a response: the calls, and then the notice.
pub(super) fn build_final_items(output: &ChoiceOutput) -> Vec<Value> {
    let calls = output.calls.iter().map(|call| build_call_item(call, output));
    calls.chain(output.notice.as_deref().map(build_notice_item)).collect()
}

fn build_call_item(call: &Call, output: &ChoiceOutput) -> Value {
    let mut item = parse_wire(call);
    remove_field(&mut item, ORIGIN_FIELD);
    if let Some(field) = get_arguments_field(&item) {
        set_arguments(&mut item, field, call);
        // With the original id, the provider would require the reasoning item, which an approved call no longer has.
        if output.omits_model_text {
            item["id"] = generate_item_id("fc").into();
        }
    }
    item
}

fn build_notice_item(notice: &str) -> Value {
    json!({
        "id": generate_item_id("msg"),
        "type": "message",
        "status": "completed",
        "role": "assistant",
        "content": [build_output_text_part(notice)],
    })
}

pub(super) fn build_output_text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

fn generate_item_id(prefix: &str) -> String {
    format!("{prefix}{GENERATED_ID_MARKER}{}", uuid::Uuid::new_v4().simple())
}

/// Removes what a response repeats: Backstop's part of the instructions, which has the canary, and `output_text`.
pub(super) fn remove_echoed_text(response: &mut Value, rules_prefix: &str) {
    if let Some(Value::String(instructions)) = response.get_mut("instructions")
        && let Some((original, _)) = instructions.split_once(rules_prefix)
    {
        instructions.truncate(original.trim_end().len());
    }
    remove_field(response, "output_text");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_items_are_calls_and_hosted_items_are_not() {
        let cases = [
            (json!({"type": "function_call"}), true),
            (json!({"type": "future"}), true),
            (json!({"type": "tool_search_call", "execution": "client"}), true),
            (json!({"type": "tool_search_call", "execution": "server"}), false),
            (json!({"type": "web_search_call"}), false),
            (json!({"type": "reasoning"}), false),
        ];
        for (item, expected) in cases {
            assert_eq!(is_call(&item), expected, "{item}");
        }
    }

    #[test]
    fn echoed_rules_are_removed() {
        for (instructions, expected) in [("Be brief.\n\nRules: x", "Be brief."), ("Rules: x", ""), ("Other ", "Other ")]
        {
            let mut response = json!({"instructions": instructions, "output_text": "a"});
            remove_echoed_text(&mut response, "Rules: ");
            assert_eq!(response, json!({"instructions": expected}));
        }
    }
}
