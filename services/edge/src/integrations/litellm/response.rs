//! Translates the pipeline's output into LiteLLM's guardrail response.

use backstop_providers::json::{get_array, get_str};
use serde::Serialize;
use serde_json::Value;

use super::request::GuardrailRequest;

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "action")]
pub enum GuardrailResponse {
    #[serde(rename = "NONE")]
    Unchanged,
    #[serde(rename = "BLOCKED")]
    Blocked { blocked_reason: String },
    #[serde(rename = "GUARDRAIL_INTERVENED")]
    RequestRewritten {
        #[serde(skip_serializing_if = "Option::is_none")]
        structured_messages: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tools: Option<Value>,
    },
    #[serde(rename = "GUARDRAIL_INTERVENED")]
    TextsRewritten { texts: Vec<Value> },
}

impl GuardrailResponse {
    pub fn new_blocked(reason: impl Into<String>) -> Self {
        Self::Blocked { blocked_reason: reason.into() }
    }
}

/// Returns the message of an allowed chat response. Otherwise the error is the notice or the error message.
pub fn extract_allowed_message(mut chat_response: Value) -> Result<Value, String> {
    let message = chat_response.pointer_mut("/choices/0/message").map(Value::take).unwrap_or_default();
    let verdict = &chat_response["backstop"];
    if verdict["decision"] == "allow" && verdict["support"].is_null() {
        return Ok(message);
    }
    let notice = get_array(&message, "content").last().map_or(&message["content"], |part| &part["text"]);
    Err(notice.as_str().unwrap_or(get_str(&chat_response["error"], "message")).into())
}

/// Reports the fields of `request` that differ in the guarded chat request. Plain texts are never rewritten.
pub fn diff_request(request: &GuardrailRequest, guarded_request: &Value) -> GuardrailResponse {
    if !request.has_structured_messages() {
        return GuardrailResponse::Unchanged;
    }
    let find_change = |original: &Value, guarded: &Value| {
        if guarded.is_array() && guarded != original { Some(guarded.clone()) } else { None }
    };
    let structured_messages = find_change(&request.0["structured_messages"], &guarded_request["messages"]);
    let tools = find_change(&request.0["tools"], &guarded_request["tools"]);
    if structured_messages.is_none() && tools.is_none() {
        return GuardrailResponse::Unchanged;
    }
    GuardrailResponse::RequestRewritten { structured_messages, tools }
}

/// Reports the texts of `request` if they differ in the guarded message.
///
/// Returns `None` if LiteLLM cannot apply the change, and so the response must be blocked.
pub fn diff_response(
    request: &GuardrailRequest,
    guarded_message: &Value,
    allows_rewrites: bool,
) -> Option<GuardrailResponse> {
    let guarded_functions = get_array(guarded_message, "tool_calls").iter().map(|call| &call["function"]);
    if !guarded_functions.eq(request.tool_calls().iter().map(|call| &call["function"])) {
        return None;
    }
    let texts: Vec<_> = get_array(guarded_message, "content").iter().map(|part| part["text"].clone()).collect();
    if texts == request.texts() {
        return Some(GuardrailResponse::Unchanged);
    }
    allows_rewrites.then_some(GuardrailResponse::TextsRewritten { texts })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_allowed_response_yields_its_message() {
        let build_response = |verdict: Value, content: Value| {
            let choice = json!({"message": {"content": content}});
            json!({"choices": [choice], "backstop": verdict})
        };
        let cases = [
            (build_response(json!({"decision": "allow"}), json!("a")), Ok(json!({"content": "a"}))),
            (build_response(json!({"decision": "allow", "support": true}), json!("notice")), Err("notice")),
            (build_response(json!({"decision": "hold"}), json!([{"text": "a"}, {"text": "notice"}])), Err("notice")),
            (json!({"error": {"message": "rate limit"}}), Err("rate limit")),
            (Value::Null, Err("")),
        ];
        for (chat_response, expected) in cases {
            assert_eq!(extract_allowed_message(chat_response), expected.map_err(String::from));
        }
    }

    #[test]
    fn only_changed_request_fields_are_reported() {
        let request = GuardrailRequest(json!({"structured_messages": ["a"], "tools": ["t"]}));
        let cases = [
            (json!({"messages": ["a"], "tools": ["t"]}), json!({"action": "NONE"})),
            (json!({"messages": ["a"]}), json!({"action": "NONE"})),
            (json!({"messages": ["b"]}), json!({"action": "GUARDRAIL_INTERVENED", "structured_messages": ["b"]})),
            (json!({"messages": ["a"], "tools": []}), json!({"action": "GUARDRAIL_INTERVENED", "tools": []})),
        ];
        for (guarded_request, expected) in cases {
            assert_eq!(json!(diff_request(&request, &guarded_request)), expected);
        }
        let unstructured = GuardrailRequest(json!({"texts": ["a"]}));
        assert_eq!(diff_request(&unstructured, &json!({"messages": ["b"]})), GuardrailResponse::Unchanged);
    }

    #[test]
    fn texts_may_be_rewritten_but_tool_calls_may_not() {
        let request = GuardrailRequest(json!({"texts": ["a"], "tool_calls": [{"id": "1", "function": "f"}]}));
        let cases = [
            ("a", "f", false, json!({"action": "NONE"})),
            ("b", "f", true, json!({"action": "GUARDRAIL_INTERVENED", "texts": ["b"]})),
            ("b", "f", false, Value::Null),
            ("a", "g", true, Value::Null),
        ];
        for (text, function, allows_rewrites, expected) in cases {
            let message = json!({"content": [{"text": text}], "tool_calls": [{"id": "2", "function": function}]});
            assert_eq!(json!(diff_response(&request, &message, allows_rewrites)), expected, "{message}");
        }
    }

    #[test]
    fn a_blocked_response_has_its_reason() {
        assert_eq!(json!(GuardrailResponse::new_blocked("a")), json!({"action": "BLOCKED", "blocked_reason": "a"}));
    }
}
