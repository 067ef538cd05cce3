//! The content blocks that are calls.

use backstop_proto::Call;
use serde_json::{Value, json};

use crate::calls::parse_wire;
use crate::json::get_str;
use crate::response::ChoiceOutput;

const NON_CALL_TYPES: [&str; 9] = [
    "text",
    "thinking",
    "redacted_thinking",
    "server_tool_use",
    "mcp_tool_use",
    "container_upload",
    "compaction",
    "fallback",
    "mcp_tool_listing",
];

/// Whether the client is expected to act on `block`. Any unknown type might be a call.
pub(super) fn is_call(block: &Value) -> bool {
    !NON_CALL_TYPES.contains(&get_str(block, "type")) && !is_result(block)
}

pub(super) fn is_result(block: &Value) -> bool {
    get_str(block, "type").ends_with("_result")
}

pub(super) fn parse_call(block: &Value) -> Call {
    let opaque = block["type"] != "tool_use" || !block["input"].is_object();
    let name_field = if opaque { "type" } else { "name" };
    let arguments = if opaque { block } else { &block["input"] };
    Call {
        id: get_str(block, "id").into(),
        name: get_str(block, name_field).into(),
        arguments: arguments.to_string(),
        opaque,
        wire: block.to_string(),
        ..Call::default()
    }
}

pub(super) fn build_call_block(call: &Call) -> Value {
    let mut block = parse_wire(call);
    if !call.opaque {
        block["input"] = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
    }
    block
}

/// Keeps the provider's stop reason, unless there is none or `output` has a notice.
pub(super) fn set_stop_reason(container: &mut Value, output: &ChoiceOutput) {
    if output.notice.is_some() || container["stop_reason"].is_null() {
        container["stop_reason"] = if output.calls.is_empty() { "end_turn" } else { "tool_use" }.into();
    }
}
