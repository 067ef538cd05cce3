//! OpenAI's Chat Completions API.

mod calls;
mod messages;
mod stream;

use backstop_crypto::Keyring;
use serde_json::{Value, json};

use crate::adapter::{AuthScheme, ProviderAdapter};
use crate::content::{append_paragraph, join_text};
use crate::error::{ErrorDetails, InvalidRequest};
use crate::json::{get_array, get_array_mut, get_str, get_vec_mut, remove_field};
use crate::openai;
use crate::request::{RequestMessage, ResponseConstraints, require_object_array};
use crate::response::{ChoiceOutput, ProposedCalls, ResponseContext};
use crate::stream::StreamCodec;
use crate::text_fields::{TextField, find_prompt_texts, find_texts};
use crate::tools::ToolDefinition;
use calls::{MessageKind, detect_layout, insert_calls, parse_call_with_wire, parse_field_call, take_call_fields};
use stream::ChatStream;

/// Each request field that enables a hosted tool, with the tool's name.
const IMPLICIT_TOOLS: [(&str, &str); 2] = [("web_search_options", "web_search"), ("data_sources", "file_search")];
/// Each array of tools, with the options that are invalid without it.
const TOOL_ARRAYS: [(&str, &[&str]); 2] =
    [("tools", &["tool_choice", "parallel_tool_calls"]), ("functions", &["function_call"])];

pub struct OpenAiChat;

impl ProviderAdapter for OpenAiChat {
    fn route(&self) -> &'static str {
        "chat/completions"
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
        require_object_array(request, "messages")?;
        if get_array(request, "messages").is_empty() {
            return Err(InvalidRequest::new("`messages` is empty"));
        }
        Ok(())
    }

    fn get_user_id<'a>(&self, request: &'a Value) -> Option<&'a str> {
        openai::get_user_id(request)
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
        let tools = get_array(request, "tools")
            .iter()
            .map(|tool| ToolDefinition::new(get_nested_tool_name(tool), detect_layout(tool).is_none(), tool));
        let functions = get_array(request, "functions")
            .iter()
            .map(|function| ToolDefinition::new(get_str(function, "name"), false, function));
        let implicit_tools = IMPLICIT_TOOLS
            .into_iter()
            .filter(|(field, _)| !request[field].is_null())
            .map(|(_, name)| ToolDefinition::new_implicit(name));
        tools.chain(functions).chain(implicit_tools).collect()
    }

    fn retain_tools(&self, request: &mut Value, predicate: &dyn Fn(&str) -> bool) {
        for (field, options) in TOOL_ARRAYS {
            let Some(tools) = get_vec_mut(request, field) else { continue };
            tools.retain(|tool| predicate(tool["name"].as_str().unwrap_or(get_nested_tool_name(tool))));
            if tools.is_empty() {
                remove_field(request, field);
                for option in options {
                    remove_field(request, option);
                }
            }
        }
    }

    fn append_system_prompt(&self, request: &mut Value, paragraph: &str) {
        let Some(messages) = self.history_mut(request) else { return };
        let is_system = |message: &Value| matches!(get_str(message, "role"), "system" | "developer");
        match messages.iter_mut().take_while(|message| is_system(message)).last() {
            Some(system) => append_paragraph(&mut system["content"], paragraph),
            None => messages.insert(0, json!({"role": "system", "content": paragraph})),
        }
    }

    fn get_response_constraints(&self, request: &Value) -> ResponseConstraints {
        let tool_choice = &request["tool_choice"];
        ResponseConstraints {
            requires_json: get_str(&request["response_format"], "type").starts_with("json"),
            requires_call: tool_choice == "required"
                || (tool_choice.is_object() && tool_choice["allowed_tools"]["mode"] != "auto")
                || request["function_call"].is_object(),
        }
    }

    fn set_response_schema(&self, request: &mut Value, schema: &Value) {
        request["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
    }

    fn get_token_limit_field(&self, request: &Value) -> &'static str {
        if request["max_tokens"].is_null() || !request["max_completion_tokens"].is_null() {
            "max_completion_tokens"
        } else {
            "max_tokens"
        }
    }

    fn new_empty_response(&self, model: &str, id: &str, now_ms: i64) -> Value {
        json!({
            "id": format!("chatcmpl-{id}"),
            "object": "chat.completion",
            "created": now_ms / 1000,
            "model": model,
            "choices": [{
                "index": 0,
                "message": {"role": "assistant", "content": null},
                "logprobs": null,
                "finish_reason": "stop",
            }],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        })
    }

    fn take_calls(&self, response: &mut Value, _context: ResponseContext) -> Option<Vec<ProposedCalls>> {
        get_vec_mut(response, "choices")?.iter_mut().map(take_choice_calls).collect()
    }

    fn text_fields_mut<'a>(&self, response: &'a mut Value) -> Vec<Vec<TextField<'a>>> {
        get_array_mut(response, "choices")
            .iter_mut()
            .map(|choice| find_texts(choice, &["message", "delta", "text"], |name| self.is_metadata_field(name)))
            .collect()
    }

    fn get_answers(&self, response: &Value) -> Vec<Option<String>> {
        get_array(response, "choices").iter().map(|choice| get_answer(&choice["message"])).collect()
    }

    fn finalize_response(&self, response: &mut Value, outputs: &[ChoiceOutput]) {
        for (choice, output) in get_array_mut(response, "choices").iter_mut().zip(outputs) {
            finalize_choice(choice, output);
        }
    }

    fn new_stream_codec(&self, empty_response: Value, _context: ResponseContext) -> Box<dyn StreamCodec> {
        Box::new(ChatStream::new(&empty_response))
    }
}

fn get_nested_tool_name(tool: &Value) -> &str {
    detect_layout(tool).map_or(get_str(tool, "type"), |layout| get_str(&tool[layout.container], "name"))
}

/// Returns `None` if `choice` has no message.
fn take_choice_calls(choice: &mut Value) -> Option<ProposedCalls> {
    let message = choice.get_mut("message").filter(|message| message.is_object())?;
    let mut calls = Vec::new();
    for (field, value) in take_call_fields(message).into_iter().chain(take_call_fields(choice)) {
        match value {
            Value::Array(values) if field == "tool_calls" => calls.extend(values.iter().map(parse_call_with_wire)),
            value => calls.push(parse_field_call(&field, &value)),
        }
    }
    Some(ProposedCalls { calls })
}

fn get_answer(message: &Value) -> Option<String> {
    let answer = join_text(&message["content"]);
    let is_refusal = answer.is_empty() && !get_str(message, "refusal").is_empty();
    (!is_refusal).then_some(answer)
}

fn finalize_choice(choice: &mut Value, output: &ChoiceOutput) {
    if output.omits_model_text {
        choice["message"] = json!({"role": "assistant"});
    }
    if output.is_rewritten || output.notice.is_some() {
        choice["logprobs"] = Value::Null;
    }
    if let Some(notice) = &output.notice {
        append_paragraph(&mut choice["message"]["content"], notice);
        choice["finish_reason"] = "stop".into();
        return;
    }
    let finish_reason = insert_calls(&mut choice["message"], &output.calls, MessageKind::Buffered);
    if output.omits_model_text
        && let Some(finish_reason) = finish_reason
    {
        choice["finish_reason"] = finish_reason.into();
        choice["message"]["content"] = Value::Null;
    }
}
