//! Anthropic's Messages API.

mod calls;
mod messages;
mod stream;
mod thinking;

use backstop_crypto::Keyring;
use serde_json::{Value, json};

use crate::adapter::{AuthScheme, ProviderAdapter};
use crate::content::{append_paragraph, build_text_part, join_text};
use crate::error::{ErrorDetails, InvalidRequest};
use crate::json::{get_array, get_array_mut, get_str, get_vec_mut, remove_field};
use crate::request::{RequestMessage, ResponseConstraints, require_object_array};
use crate::response::{ChoiceOutput, ProposedCalls, ResponseContext};
use crate::stream::StreamCodec;
use crate::text_fields::{TextField, collect_texts, find_prompt_texts, find_texts};
use crate::tools::{ToolDefinition, get_tool_name};
use calls::{build_call_block, is_call, is_result, parse_call, set_stop_reason};
use stream::AnthropicStream;
use thinking::{encrypt_thinking, restore_thinking};

pub(crate) const VERSION_HEADER: &str = "anthropic-version";
/// The type prefixes of the tools that the client runs.
const CLIENT_TOOL_PREFIXES: [&str; 6] = ["custom", "browser_", "bash_", "text_editor_", "computer_", "memory_"];
/// A temporary field of a thinking block, which `take_calls` sets and `finalize_response` removes.
const ENCRYPTED_SIGNATURE_FIELD: &str = "sealed_signature";

pub struct Anthropic;

impl ProviderAdapter for Anthropic {
    fn route(&self) -> &'static str {
        "messages"
    }

    fn provider_name(&self) -> &'static str {
        "anthropic"
    }

    fn auth_scheme(&self) -> AuthScheme {
        AuthScheme::Header("x-api-key")
    }

    fn forwarded_headers(&self) -> &'static [&'static str] {
        &[VERSION_HEADER, "anthropic-beta"]
    }

    fn build_error_body(&self, error: ErrorDetails) -> Value {
        let error_type = match error.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": error_type, "message": error.message}})
    }

    fn prepare_request(&self, request: &mut Value, keyring: &Keyring) -> Result<(), InvalidRequest> {
        require_object_array(request, "messages")?;
        for message in get_array_mut(request, "messages") {
            for block in get_array_mut(message, "content") {
                restore_thinking(keyring, block);
            }
        }
        Ok(())
    }

    fn get_user_id<'a>(&self, request: &'a Value) -> Option<&'a str> {
        request["metadata"]["user_id"].as_str()
    }

    fn history_mut<'a>(&self, request: &'a mut Value) -> Option<&'a mut Vec<Value>> {
        get_vec_mut(request, "messages")
    }

    fn messages_mut<'a>(&self, request: &'a mut Value) -> Vec<RequestMessage<'a>> {
        messages::parse_messages(request)
    }

    fn prompt_texts_mut<'a>(&self, request: &'a mut Value) -> Vec<TextField<'a>> {
        find_prompt_texts(request, "messages", |name| self.is_metadata_field(name))
    }

    fn get_tool_definitions(&self, request: &Value) -> Vec<ToolDefinition> {
        let tools = get_array(request, "tools").iter();
        let tools = tools.map(|tool| ToolDefinition::new(get_tool_name(tool), is_hosted(tool), tool));
        let mcp_servers = get_array(request, "mcp_servers").iter().map(|_| ToolDefinition::new_implicit("mcp"));
        tools.chain(mcp_servers).collect()
    }

    fn retain_tools(&self, request: &mut Value, predicate: &dyn Fn(&str) -> bool) {
        let Some(tools) = get_vec_mut(request, "tools") else { return };
        if tools.iter().any(|tool| predicate(get_tool_name(tool))) {
            tools.retain(|tool| predicate(get_tool_name(tool)));
        } else if !tools.is_empty() {
            // A history with calls needs their definitions, so the tools are disabled, not removed.
            request["tool_choice"] = json!({"type": "none"});
        }
    }

    fn append_system_prompt(&self, request: &mut Value, paragraph: &str) {
        append_paragraph(&mut request["system"], paragraph);
    }

    fn get_response_constraints(&self, request: &Value) -> ResponseConstraints {
        ResponseConstraints {
            requires_json: request["output_config"]["format"].is_object() || request["output_format"].is_object(),
            requires_call: matches!(get_str(&request["tool_choice"], "type"), "any" | "tool"),
        }
    }

    fn set_response_schema(&self, request: &mut Value, schema: &Value) {
        if !request["output_config"].is_object() {
            request["output_config"] = json!({});
        }
        request["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }

    fn get_token_limit_field(&self, _request: &Value) -> &'static str {
        "max_tokens"
    }

    fn new_empty_response(&self, model: &str, id: &str, _now_ms: i64) -> Value {
        json!({
            "id": format!("msg_{id}"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": null,
            "stop_sequence": null,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        })
    }

    fn take_calls(&self, response: &mut Value, context: ResponseContext) -> Option<Vec<ProposedCalls>> {
        let blocks = get_vec_mut(response, "content")?;
        let calls = blocks.extract_if(.., |block| is_call(block)).map(|block| parse_call(&block)).collect();
        for block in blocks.iter_mut().filter(|block| block["type"] == "thinking") {
            let encrypted = encrypt_thinking(context.keyring, get_str(block, "thinking"), get_str(block, "signature"));
            block[ENCRYPTED_SIGNATURE_FIELD] = encrypted.into();
        }
        Some(vec![ProposedCalls { calls }])
    }

    fn text_fields_mut<'a>(&self, response: &'a mut Value) -> Vec<Vec<TextField<'a>>> {
        let is_metadata = |name: &str| self.is_metadata_field(name);
        let mut texts = Vec::new();
        if response["content"].is_array() {
            for block in get_array_mut(response, "content").iter_mut().filter(|block| !is_result(block)) {
                collect_texts("", block, &is_metadata, &mut texts);
            }
        } else if !is_result(&response["content_block"]) && response["delta"]["type"] != "input_json_delta" {
            texts = find_texts(response, &["content_block", "delta"], is_metadata);
        }
        vec![texts]
    }

    fn get_answers(&self, response: &Value) -> Vec<Option<String>> {
        let answer = join_text(&response["content"]);
        let is_refusal = answer.is_empty() && response["stop_reason"] == "refusal";
        vec![(!is_refusal).then_some(answer)]
    }

    fn finalize_response(&self, response: &mut Value, outputs: &[ChoiceOutput]) {
        let Some(output) = outputs.first() else { return };
        let Some(blocks) = get_vec_mut(response, "content") else { return };
        if output.omits_model_text {
            blocks.clear();
        }
        for block in blocks.iter_mut() {
            if let Some(encrypted) = remove_field(block, ENCRYPTED_SIGNATURE_FIELD)
                && output.is_rewritten
            {
                block["signature"] = encrypted;
            }
        }
        blocks.extend(output.calls.iter().map(build_call_block));
        blocks.extend(output.notice.as_deref().map(build_text_part));
        set_stop_reason(response, output);
    }

    fn new_stream_codec(&self, empty_response: Value, context: ResponseContext) -> Box<dyn StreamCodec> {
        Box::new(AnthropicStream::new(empty_response, context.keyring.clone()))
    }
}

fn is_hosted(tool: &Value) -> bool {
    let Some(tool_type) = tool["type"].as_str() else { return false };
    !CLIENT_TOOL_PREFIXES.iter().any(|prefix| tool_type.starts_with(prefix))
}
