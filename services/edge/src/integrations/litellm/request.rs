//! Translates LiteLLM's guardrail request into OpenAI's chat format.

use backstop_proto::Caller;
use backstop_providers::json::{get_array, get_str};
use serde_json::{Value, json};

pub struct GuardrailRequest(pub Value);

impl GuardrailRequest {
    pub fn input_type(&self) -> &str {
        get_str(&self.0, "input_type")
    }

    pub fn call_id(&self) -> &str {
        get_str(&self.0, "litellm_call_id")
    }

    /// Whether LiteLLM's client chose `call_id`, which is then not necessarily unique.
    pub fn has_client_call_id(&self) -> bool {
        !self.0["request_headers"]["x-litellm-call-id"].is_null()
    }

    pub fn user_id(&self) -> &str {
        let key_data = &self.0["request_data"];
        key_data["user_api_key_end_user_id"].as_str().unwrap_or(get_str(key_data, "user_api_key_user_id"))
    }

    /// LiteLLM sends a placeholder for a header's value unless the header is listed under `extra_headers`.
    pub fn conversation_id(&self) -> &str {
        match get_str(&self.0["request_headers"], "x-backstop-conversation") {
            "[present]" => "",
            conversation_id => conversation_id,
        }
    }

    pub fn texts(&self) -> &[Value] {
        get_array(&self.0, "texts")
    }

    pub fn tool_calls(&self) -> &[Value] {
        get_array(&self.0, "tool_calls")
    }

    pub fn has_custom_tools(&self) -> bool {
        get_array(&self.0, "tools").iter().any(|tool| tool["type"] == "custom")
    }

    pub fn has_structured_messages(&self) -> bool {
        !get_array(&self.0, "structured_messages").is_empty()
    }

    /// The name of the key-value entry that holds the chat request between the two phases.
    pub fn build_entry_name(&self, caller: &Caller) -> String {
        format!("litellm {} {} {}", caller.agent, caller.person, self.call_id())
    }

    pub fn to_chat_request(&self) -> Value {
        let messages = if self.has_structured_messages() {
            self.0["structured_messages"].clone()
        } else {
            // Plain texts have no author, so they count as tool results.
            let results = self.texts().iter().map(|text| json!({"role": "tool", "content": text}));
            results.chain([json!({"role": "tool"})]).collect()
        };
        json!({"messages": messages, "tools": self.0["tools"]})
    }

    pub fn to_chat_response(&self) -> Value {
        let parts: Value = self.texts().iter().map(|text| json!({"type": "text", "text": text})).collect();
        json!({"choices": [{"message": {"role": "assistant", "content": parts, "tool_calls": self.tool_calls()}}]})
    }
}

/// Replaces a chat request that was not stored. An unknown history could hold anything, so it is an unscanned file.
pub fn build_unknown_chat_request() -> Value {
    let part = json!({"type": "file", "file": {"filename": "an unknown history", "file_id": ""}});
    json!({"messages": [{"role": "tool", "content": [part]}]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_without_structured_messages_become_tool_results() {
        let user_message = json!({"role": "user", "content": "a"});
        let cases = [
            (
                json!({"structured_messages": [user_message], "texts": ["a"], "tools": []}),
                json!({"messages": [user_message], "tools": []}),
            ),
            (
                json!({"structured_messages": [], "texts": ["a"]}),
                json!({"messages": [{"role": "tool", "content": "a"}, {"role": "tool"}], "tools": null}),
            ),
            (json!({}), json!({"messages": [{"role": "tool"}], "tools": null})),
        ];
        for (body, expected) in cases {
            assert_eq!(GuardrailRequest(body).to_chat_request(), expected);
        }
    }

    #[test]
    fn texts_and_tool_calls_become_one_assistant_message() {
        let request = GuardrailRequest(json!({"texts": ["a"], "tool_calls": [{"id": "1"}]}));
        let expected =
            json!({"role": "assistant", "content": [{"type": "text", "text": "a"}], "tool_calls": [{"id": "1"}]});
        assert_eq!(request.to_chat_response(), json!({"choices": [{"message": expected}]}));
    }

    #[test]
    fn the_end_user_takes_precedence_over_the_key_owner() {
        let cases = [
            (json!({"user_api_key_end_user_id": "ann", "user_api_key_user_id": "bob"}), "ann"),
            (json!({"user_api_key_end_user_id": null, "user_api_key_user_id": "bob"}), "bob"),
            (Value::Null, ""),
        ];
        for (key_data, expected) in cases {
            assert_eq!(GuardrailRequest(json!({"request_data": key_data})).user_id(), expected);
        }
    }

    #[test]
    fn a_header_placeholder_is_not_a_conversation_id() {
        for (value, expected) in [(json!("c1"), "c1"), (json!("[present]"), ""), (Value::Null, "")] {
            let request = GuardrailRequest(json!({"request_headers": {"x-backstop-conversation": value}}));
            assert_eq!(request.conversation_id(), expected);
        }
    }
}
