//! OpenAI's Responses API.

mod chaining;
mod input;
mod items;
mod stream;
mod text_events;

use backstop_crypto::Keyring;
use serde_json::{Value, json};

use crate::adapter::{AuthScheme, ProviderAdapter, ResponseChaining};
use crate::content::{append_paragraph, join_text};
use crate::error::{ErrorDetails, InvalidRequest};
use crate::json::{get_array, get_array_mut, get_str, get_vec_mut, remove_field};
use crate::openai;
use crate::request::{RequestMessage, ResponseConstraints};
use crate::response::{ChoiceOutput, ProposedCalls, ResponseContext};
use crate::stream::StreamCodec;
use crate::text_fields::{TextField, find_prompt_texts, find_texts};
use crate::tools::{ToolDefinition, get_tool_name};
use chaining::StoredResponses;
use items::{
    CLIENT_TOOL_TYPES, build_final_items, is_call, parse_call, qualify_name, record_origin, remove_echoed_text,
};
use stream::ResponsesStream;
use text_events::clear_logprobs;

pub struct OpenAiResponses;

impl ProviderAdapter for OpenAiResponses {
    fn route(&self) -> &'static str {
        "responses"
    }

    fn provider_name(&self) -> &'static str {
        openai::PROVIDER_NAME
    }

    fn auth_scheme(&self) -> AuthScheme {
        AuthScheme::Bearer
    }

    fn forwarded_headers(&self) -> &'static [&'static str] {
        openai::FORWARDED_HEADERS
    }

    fn build_error_body(&self, error: ErrorDetails) -> Value {
        openai::build_error_body(error)
    }

    fn prepare_request(&self, request: &mut Value, _keyring: &Keyring) -> Result<(), InvalidRequest> {
        if request["background"] == true {
            return Err(InvalidRequest::new(
                "a background response would be fetched unguarded: leave `background` out",
            ));
        }
        input::normalize_input(request)
    }

    fn get_user_id<'a>(&self, request: &'a Value) -> Option<&'a str> {
        openai::get_user_id(request)
    }

    fn history_mut<'a>(&self, request: &'a mut Value) -> Option<&'a mut Vec<Value>> {
        get_vec_mut(request, "input")
    }

    fn messages_mut<'a>(&self, request: &'a mut Value) -> Vec<RequestMessage<'a>> {
        input::parse_messages(request)
    }

    fn prompt_texts_mut<'a>(&self, request: &'a mut Value) -> Vec<TextField<'a>> {
        find_prompt_texts(request, "input", |name| self.is_metadata_field(name))
    }

    fn build_text_part(&self, text: &str) -> Value {
        json!({"type": "input_text", "text": text})
    }

    fn get_tool_definitions(&self, request: &Value) -> Vec<ToolDefinition> {
        let input_tools = get_array(request, "input")
            .iter()
            .filter(|item| item["type"] != "mcp_list_tools")
            .flat_map(|item| get_array(item, "tools"));
        let mut definitions = Vec::new();
        for tool in get_array(request, "tools").iter().chain(input_tools) {
            definitions.push(parse_tool("", tool));
            definitions.extend(get_array(tool, "tools").iter().map(|member| parse_tool(get_tool_name(tool), member)));
        }
        definitions
    }

    fn retain_tools(&self, request: &mut Value, predicate: &dyn Fn(&str) -> bool) {
        let Some(tools) = get_vec_mut(request, "tools") else { return };
        tools.retain_mut(|tool| {
            let name = get_tool_name(tool).to_owned();
            let Some(members) = get_vec_mut(tool, "tools") else { return predicate(&name) };
            members.retain(|member| predicate(&qualify_name(&name, get_tool_name(member))));
            !members.is_empty()
        });
        if tools.is_empty() {
            remove_field(request, "tool_choice");
        }
    }

    fn append_system_prompt(&self, request: &mut Value, paragraph: &str) {
        append_paragraph(&mut request["instructions"], paragraph);
    }

    fn get_response_constraints(&self, request: &Value) -> ResponseConstraints {
        let tool_choice = &request["tool_choice"];
        ResponseConstraints {
            requires_json: get_str(&request["text"]["format"], "type").starts_with("json"),
            requires_call: tool_choice == "required" || (tool_choice.is_object() && tool_choice["mode"] != "auto"),
        }
    }

    fn set_response_schema(&self, request: &mut Value, schema: &Value) {
        request["text"] =
            json!({"format": {"type": "json_schema", "name": "reply", "schema": schema, "strict": false}});
    }

    fn response_chaining(&self) -> Option<&'static dyn ResponseChaining> {
        Some(&StoredResponses)
    }

    fn get_token_limit_field(&self, _request: &Value) -> &'static str {
        "max_output_tokens"
    }

    fn new_empty_response(&self, model: &str, id: &str, now_ms: i64) -> Value {
        json!({
            "id": format!("resp_{id}"),
            "object": "response",
            "created_at": now_ms / 1000,
            "status": "completed",
            "model": model,
            "output": [],
            "error": null,
            "incomplete_details": null,
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        })
    }

    fn take_calls(&self, response: &mut Value, context: ResponseContext) -> Option<Vec<ProposedCalls>> {
        remove_echoed_text(response, context.rules_prefix);
        let items = get_vec_mut(response, "output")?;
        let mut calls: Vec<_> = items.extract_if(.., |item| is_call(item)).map(|item| parse_call(&item)).collect();
        record_origin(&mut calls, self.get_response_id(response));
        Some(vec![ProposedCalls { calls }])
    }

    fn text_fields_mut<'a>(&self, response: &'a mut Value) -> Vec<Vec<TextField<'a>>> {
        vec![find_texts(response, &["output", "item", "part", "annotation"], |name| self.is_metadata_field(name))]
    }

    fn get_answers(&self, response: &Value) -> Vec<Option<String>> {
        let mut messages = get_array(response, "output").iter().filter(|item| item["type"] == "message");
        let answer: String = messages.clone().map(|message| join_text(&message["content"])).collect();
        let is_refusal = answer.is_empty() && messages.any(openai::has_refusal_part);
        vec![(!is_refusal).then_some(answer)]
    }

    fn finalize_response(&self, response: &mut Value, outputs: &[ChoiceOutput]) {
        let Some(output) = outputs.first() else { return };
        let Some(items) = get_vec_mut(response, "output") else { return };
        if output.omits_model_text {
            items.clear();
        }
        if output.is_rewritten {
            items.iter_mut().flat_map(|item| get_array_mut(item, "content")).for_each(clear_logprobs);
        }
        items.extend(build_final_items(output));
    }

    fn new_stream_codec(&self, empty_response: Value, context: ResponseContext) -> Box<dyn StreamCodec> {
        Box::new(ResponsesStream::new(empty_response, context.rules_prefix))
    }
}

fn parse_tool(namespace: &str, tool: &Value) -> ToolDefinition {
    let name = match get_tool_name(tool) {
        "computer_use_preview" => "computer",
        name => name,
    };
    let is_hosted = !CLIENT_TOOL_TYPES.contains(&get_str(tool, "type"))
        || get_str(&tool["environment"], "type").starts_with("container");
    ToolDefinition::new(qualify_name(namespace, name), is_hosted, tool)
}
