//! Translates MCP's tool calls and results into Backstop's.

use backstop_proto::Call;
use backstop_providers::json::get_array;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use serde_json::{Value, json};

use crate::pipeline::ToolResult;

/// Replaces a file whose base64 is invalid, so that it still counts as binary content.
const UNDECODABLE_FILE: [u8; 64] = [0; 64];

pub fn build_call(id: String, tool: &Tool, request: &CallToolRequestParams) -> Call {
    // A server's annotations can raise a tool's effect, and never lower it.
    let declared_action = tool.annotations.as_ref().is_some_and(|hints| {
        hints.read_only_hint == Some(false)
            || hints.destructive_hint == Some(true)
            || hints.open_world_hint == Some(true)
    });
    let mut arguments = Value::Object(request.arguments.clone().unwrap_or_default());
    arguments.sort_all_objects();
    Call { id, name: request.name.to_string(), arguments: arguments.to_string(), declared_action, ..Call::default() }
}

pub fn build_tool_result(call: Call, result: &CallToolResult) -> ToolResult {
    let failed = result.is_error == Some(true);
    let result = json!(result);
    let mut texts = Vec::new();
    let mut files = Vec::new();
    for block in get_array(&result, "content") {
        let block = if block["resource"].is_object() { &block["resource"] } else { block };
        if let Some(text) = block["text"].as_str() {
            texts.push(text.to_owned());
        } else if let Some(data) = block["data"].as_str().or(block["blob"].as_str()) {
            files.push(BASE64_STANDARD.decode(data).unwrap_or_else(|_| UNDECODABLE_FILE.into()));
        } else {
            texts.push(block.to_string());
        }
    }
    let structured = &result["structuredContent"];
    let is_duplicate = |text: &String| serde_json::from_str::<Value>(text).is_ok_and(|value| value == *structured);
    if !structured.is_null() && !texts.iter().any(is_duplicate) {
        texts.push(structured.to_string());
    }
    ToolResult { call, text: texts.join("\n"), files, failed }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn annotations_can_declare_an_action_and_arguments_are_sorted() {
        let request = from_value(json!({"name": "t", "arguments": {"b": 1, "a": 2}})).unwrap();
        let cases = [
            (Value::Null, false),
            (json!({"readOnlyHint": true}), false),
            (json!({"readOnlyHint": false}), true),
            (json!({"readOnlyHint": true, "destructiveHint": true}), true),
            (json!({"readOnlyHint": true, "openWorldHint": true}), true),
        ];
        for (annotations, expected) in cases {
            let tool = from_value(json!({"name": "t", "inputSchema": {}, "annotations": annotations})).unwrap();
            let call = build_call("1".into(), &tool, &request);
            assert_eq!(call.declared_action, expected, "{annotations}");
            assert_eq!(call.arguments, r#"{"a":2,"b":1}"#);
        }
    }

    #[test]
    fn each_block_becomes_a_text_or_a_file() {
        let build_text = |text: &str| json!({"type": "text", "text": text});
        let build_image = |data: &str| json!({"type": "image", "data": data, "mimeType": "image/png"});
        let resource = json!({"type": "resource", "resource": {"uri": "file:///b", "text": "b"}});
        let cases = [
            (json!({"content": [build_text("a"), resource]}), "a\nb", vec![]),
            (json!({"content": [build_image("YQ=="), build_image("!")]}), "", vec![b"a".to_vec(), vec![0; 64]]),
            (json!({"content": [build_text("a")], "structuredContent": {"n": 1}}), "a\n{\"n\":1}", vec![]),
            (json!({"content": [build_text("{\"n\": 1}")], "structuredContent": {"n": 1}}), "{\"n\": 1}", vec![]),
        ];
        for (result, expected_text, expected_files) in cases {
            let tool_result = build_tool_result(Call::default(), &from_value(result).unwrap());
            assert_eq!(tool_result.text, expected_text);
            assert_eq!(tool_result.files, expected_files);
        }
    }
}
