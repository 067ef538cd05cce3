//! Everything that the edge needs to know about a provider's format.

use backstop_crypto::Keyring;
use backstop_proto::Call;
use serde_json::Value;

use crate::content::build_text_part;
use crate::error::{ErrorDetails, InvalidRequest};
use crate::framing::Framing;
use crate::json::{get_str, remove_field};
use crate::request::{RequestMessage, RequestTarget, ResponseConstraints};
use crate::response::{ChoiceOutput, ProposedCalls, ResponseContext, count_usage_tokens};
use crate::stream::StreamCodec;
use crate::text_fields::{TextField, is_common_metadata_field};
use crate::tools::ToolDefinition;

const MIN_THINKING_BUDGET_TOKENS: u64 = 1024;

/// How a provider expects its API key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuthScheme {
    /// `Authorization: Bearer KEY`.
    Bearer,
    /// The key is the value of this header.
    Header(&'static str),
}

/// One provider format.
///
/// The provided methods implement the conventions that OpenAI and Anthropic share: a static path, server-sent events,
/// and options in top-level fields of the body. A format that differs overrides them.
pub trait ProviderAdapter: Sync {
    // Transport

    /// The route pattern, relative to the API's base URL.
    fn route(&self) -> &'static str;

    /// Whether `path`, which may have any prefix, ends with this format's route.
    fn matches_path(&self, path: &str) -> bool {
        path.strip_suffix(self.route()).is_some_and(|prefix| prefix.ends_with('/'))
    }

    /// The value of OpenTelemetry's `gen_ai.provider.name`.
    fn provider_name(&self) -> &'static str;

    fn auth_scheme(&self) -> AuthScheme;

    /// The client's request headers that the provider receives, in lowercase.
    fn forwarded_headers(&self) -> &'static [&'static str];

    fn framing(&self) -> Framing {
        Framing::ServerSentEvents
    }

    /// Builds an error body that the provider's SDK parses.
    fn build_error_body(&self, error: ErrorDetails) -> Value;

    // Request

    /// Validates the structure of `request`, and reverts what Backstop inserted into earlier responses.
    fn prepare_request(&self, request: &mut Value, keyring: &Keyring) -> Result<(), InvalidRequest>;

    /// Reads the model and the stream flag from the client's URL path, which may have any prefix, or from `request`.
    fn parse_target(&self, _path: &str, request: &Value) -> Result<RequestTarget, InvalidRequest> {
        let is_streaming = match request["stream"] {
            Value::Null => false,
            Value::Bool(is_streaming) => is_streaming,
            _ => return Err(InvalidRequest::new("`stream` must be true or false")),
        };
        Ok(RequestTarget { upstream_path: self.route().into(), model: get_str(request, "model").into(), is_streaming })
    }

    fn get_user_id<'a>(&self, request: &'a Value) -> Option<&'a str>;

    /// The array that [`RequestMessage::index`] refers to.
    fn history_mut<'a>(&self, request: &'a mut Value) -> Option<&'a mut Vec<Value>>;

    fn messages_mut<'a>(&self, request: &'a mut Value) -> Vec<RequestMessage<'a>>;

    /// Every text of the history and the system prompt that input redaction must cover.
    fn prompt_texts_mut<'a>(&self, request: &'a mut Value) -> Vec<TextField<'a>>;

    /// Whether the field `name` holds an identifier, an enum value or binary data, which must not be rewritten.
    fn is_metadata_field(&self, name: &str) -> bool {
        is_common_metadata_field(name)
    }

    /// Builds the text part that can replace a [`crate::Part::File`].
    fn build_text_part(&self, text: &str) -> Value {
        build_text_part(text)
    }

    fn get_tool_definitions(&self, request: &Value) -> Vec<ToolDefinition>;

    /// Leaves the model only the tools whose name satisfies `predicate`.
    fn retain_tools(&self, request: &mut Value, predicate: &dyn Fn(&str) -> bool);

    fn append_system_prompt(&self, request: &mut Value, paragraph: &str);

    fn get_response_constraints(&self, request: &Value) -> ResponseConstraints;

    fn set_response_schema(&self, request: &mut Value, schema: &Value);

    fn get_choice_count(&self, request: &Value) -> u64 {
        request["n"].as_u64().unwrap_or(1)
    }

    /// Returns `None` unless the provider can store the history between requests.
    fn response_chaining(&self) -> Option<&'static dyn ResponseChaining> {
        None
    }

    // Output token limit

    /// The name of the field that limits output tokens.
    fn get_token_limit_field(&self, request: &Value) -> &'static str;

    fn get_token_limit(&self, request: &Value) -> Option<u64> {
        request[self.get_token_limit_field(request)].as_u64()
    }

    /// Also true if the limit is not a valid number.
    fn has_token_limit(&self, request: &Value) -> bool {
        !request[self.get_token_limit_field(request)].is_null()
    }

    /// Removes the limit if `limit` is `None`.
    fn set_token_limit(&self, request: &mut Value, limit: Option<u64>) {
        let field = self.get_token_limit_field(request);
        if let Some(limit) = limit {
            request[field] = limit.into();
        } else {
            remove_field(request, field);
        }
    }

    /// Replaces a limit that is invalid or above `max_tokens`. Sets a missing one, unless its field is `max_tokens`.
    fn clamp_token_limit(&self, request: &mut Value, max_tokens: u64) {
        let has_limit = self.has_token_limit(request);
        for field in [self.get_token_limit_field(request), "max_tokens"] {
            let is_missing = !has_limit && field != "max_tokens";
            let limit = &request[field];
            let is_allowed = limit.is_null() || limit.as_u64().is_some_and(|tokens| tokens <= max_tokens);
            if is_missing || !is_allowed {
                request[field] = max_tokens.into();
                self.clamp_thinking_budget(request, max_tokens);
            }
        }
    }

    /// Anthropic rejects a thinking budget that is not below `max_tokens`, or is below 1024. Every format gets this
    /// by default, because OpenAI-compatible gateways accept the same field.
    fn clamp_thinking_budget(&self, request: &mut Value, max_tokens: u64) {
        if request["thinking"]["budget_tokens"].as_u64().is_none_or(|budget| budget < max_tokens) {
            return;
        }
        if max_tokens > MIN_THINKING_BUDGET_TOKENS {
            request["thinking"]["budget_tokens"] = (max_tokens / 2).max(MIN_THINKING_BUDGET_TOKENS).into();
        } else {
            remove_field(request, "thinking");
        }
    }

    /// Whether the provider's error body names the token limit of `request` as the cause.
    fn is_token_limit_error(&self, request: &Value, lowercase_error: &str) -> bool {
        let needles = [self.get_token_limit_field(request), "max_tokens", "request too large"];
        needles.iter().any(|needle| lowercase_error.contains(needle))
    }

    // Response

    /// Builds a response with no content. `now_ms` is the Unix time in milliseconds.
    fn new_empty_response(&self, model: &str, id: &str, now_ms: i64) -> Value;

    /// Removes the calls from a buffered response. Returns `None` if `response` is not in this format.
    fn take_calls(&self, response: &mut Value, context: ResponseContext) -> Option<Vec<ProposedCalls>>;

    /// The model's texts, for each choice of a buffered response or of a stream event.
    fn text_fields_mut<'a>(&self, response: &'a mut Value) -> Vec<Vec<TextField<'a>>>;

    /// The answer of each choice, without reasoning, or `None` where the model refused.
    fn get_answers(&self, response: &Value) -> Vec<Option<String>>;

    fn get_response_id<'a>(&self, response: &'a Value) -> &'a str {
        get_str(response, "id")
    }

    fn count_used_tokens(&self, response: &Value) -> Option<u64> {
        count_usage_tokens(&response["usage"])
    }

    /// Writes each choice's calls and notice into an empty response, or one that has been through `take_calls`.
    fn finalize_response(&self, response: &mut Value, outputs: &[ChoiceOutput]);

    /// The codec uses the id and model of `empty_response` until the provider has sent its own.
    fn new_stream_codec(&self, empty_response: Value, context: ResponseContext) -> Box<dyn StreamCodec>;
}

/// The fields of a format whose requests can continue a history that the provider stores.
pub trait ResponseChaining: Sync {
    /// Returns an empty string if `request` continues no response.
    fn get_previous_response_id<'a>(&self, request: &'a Value) -> &'a str;

    /// Removes the field if `id` is empty.
    fn set_previous_response_id(&self, request: &mut Value, id: &str);

    fn get_conversation_id<'a>(&self, request: &'a Value) -> Option<&'a str>;

    /// Whether the provider will store the response to `request`.
    fn is_stored(&self, request: &Value) -> bool;

    /// Inserts a "not approved" result for each of `calls`: the provider requires a result for every call it made.
    fn prepend_rejected_results(&self, request: &mut Value, calls: &[Call]);

    /// The id of the provider's response that proposed `call`.
    fn get_origin_response_id(&self, call: &Call) -> String;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Anthropic, OpenAiChat, OpenAiResponses};

    #[test]
    fn token_limit_is_clamped() {
        let cases: [(&dyn ProviderAdapter, Value, Value); 7] = [
            (&OpenAiChat, json!({}), json!({"max_completion_tokens": 100})),
            (&OpenAiChat, json!({"max_tokens": 50}), json!({"max_tokens": 50})),
            (&OpenAiChat, json!({"max_tokens": "many"}), json!({"max_tokens": 100})),
            (
                &OpenAiChat,
                json!({"max_completion_tokens": 50, "max_tokens": 500}),
                json!({"max_completion_tokens": 50, "max_tokens": 100}),
            ),
            (&OpenAiResponses, json!({"max_output_tokens": 500}), json!({"max_output_tokens": 100})),
            (&Anthropic, json!({}), json!({})),
            (&Anthropic, json!({"max_tokens": 5000, "thinking": {"budget_tokens": 2000}}), json!({"max_tokens": 100})),
        ];
        for (adapter, mut request, expected) in cases {
            adapter.clamp_token_limit(&mut request, 100);
            assert_eq!(request, expected, "{}", adapter.route());
        }
    }

    #[test]
    fn thinking_budget_stays_below_the_token_limit() {
        for (max_tokens, expected) in [(8001, Some(8000)), (8000, Some(4000)), (1025, Some(1024)), (1024, None)] {
            let mut request = json!({"thinking": {"budget_tokens": 8000}});
            Anthropic.clamp_thinking_budget(&mut request, max_tokens);
            assert_eq!(request["thinking"]["budget_tokens"].as_u64(), expected, "max_tokens = {max_tokens}");
        }
    }
}
