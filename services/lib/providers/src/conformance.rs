//! The checks that every adapter must pass.
//!
//! `golden/FORMAT/` has one conversation in each format: a request, a buffered response, and the same response as a
//! stream. All must parse to `golden/expected.json`. Their `x_unknown` fields stand for future additions to a format.

use std::path::Path;
use std::sync::LazyLock;

use backstop_crypto::Keyring;
use backstop_proto::Call;
use http::StatusCode;
use serde_json::{Value, json};

use crate::framing::decode_in_chunks;
use crate::json::{get_array, get_str};
use crate::{
    ADAPTERS, ChoiceOutput, ErrorDetails, FileContent, Frame, Part, ProviderAdapter, RequestMessage,
    ResponseConstraints, ResponseContext, StreamCodec, StreamItem, find_adapter,
};

/// In the order of [`ADAPTERS`].
const DIRECTORIES: [&str; ADAPTERS.len()] = ["openai_chat", "anthropic", "openai_responses"];
const NOTICE: &str = "The call needs approval.";

static KEYRING: LazyLock<Keyring> = LazyLock::new(|| Keyring::new("test"));
static EXPECTED: LazyLock<Value> = LazyLock::new(|| read_json("expected.json"));

struct Fixture {
    adapter: &'static dyn ProviderAdapter,
    /// Already prepared.
    request: Value,
    response: Value,
    events: Vec<Value>,
}

fn read_golden(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(path)).unwrap()
}

fn read_json(path: &str) -> Value {
    serde_json::from_slice(&read_golden(path)).unwrap()
}

fn for_each_format(check: impl Fn(Fixture)) {
    for (adapter, directory) in ADAPTERS.into_iter().zip(DIRECTORIES) {
        // The test harness shows this when an assertion fails.
        println!("format: {directory}");
        let mut request = read_json(&format!("{directory}/request.json"));
        adapter.prepare_request(&mut request, &KEYRING).unwrap();
        let response = read_json(&format!("{directory}/response.json"));
        let events = decode_events(adapter, &read_golden(&format!("{directory}/stream.sse")));
        check(Fixture { adapter, request, response, events });
    }
}

fn build_context() -> ResponseContext<'static> {
    ResponseContext { keyring: &KEYRING, rules_prefix: "Rules: " }
}

fn decode_events(adapter: &dyn ProviderAdapter, bytes: &[u8]) -> Vec<Value> {
    let frames = decode_in_chunks(adapter.framing(), bytes, 7).into_iter().map(Result::unwrap);
    frames.filter_map(|frame| if let Frame::Event(event) = frame { Some(event) } else { None }).collect()
}

fn summarize_calls(calls: &[Call]) -> Value {
    assert!(calls.iter().all(|call| !call.opaque));
    calls.iter().map(|call| json!({"id": call.id, "name": call.name, "arguments": call.arguments})).collect()
}

fn summarize_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!(text),
        Part::File { name, content: FileContent::Base64(data), .. } => json!({"file": name, "base64": data}),
        Part::File { name, .. } | Part::Unknown { name, .. } => json!({"other": name}),
    }
}

/// Omits empty fields.
fn summarize_message(message: &RequestMessage) -> Value {
    let mut summary = json!({
        "role": format!("{:?}", message.role),
        "parts": message.parts.iter().map(summarize_part).collect::<Value>(),
        "calls": summarize_calls(&message.calls),
        "call_id": message.call_id,
    });
    summary.as_object_mut().unwrap().retain(|_, value| value != "" && *value != json!([]));
    summary
}

fn summarize_messages(adapter: &dyn ProviderAdapter, request: &mut Value) -> Value {
    adapter.messages_mut(request).iter().map(summarize_message).collect()
}

fn assert_has_unknown_fields(serialized: &str, values: &[&str]) {
    for value in values {
        assert!(serialized.contains(&format!(r#""x_unknown":"{value}""#)), "`{value}` is missing from {serialized}");
    }
}

/// A stream that has been through a codec, up to its withheld end.
struct RelayedStream {
    codec: Box<dyn StreamCodec>,
    answer: String,
    output: Vec<u8>,
}

impl RelayedStream {
    /// `rewrite` takes the role of the sanitizer.
    fn new(adapter: &dyn ProviderAdapter, events: Vec<Value>, rewrite: fn(&str) -> String) -> Self {
        let mut codec = adapter.new_stream_codec(adapter.new_empty_response("model", "1", 0), build_context());
        let mut items = Vec::new();
        for event in events {
            codec.read_event(event, &mut items);
        }
        let mut answer = String::new();
        let mut output = Vec::new();
        for item in items {
            let event = match item {
                StreamItem::Event(event) => event,
                StreamItem::Text { id, text, event } => {
                    assert!(id.is_answer());
                    answer.push_str(&text);
                    codec.build_text_event(id, rewrite(&text), event)
                }
                StreamItem::Flush(_) => continue,
                StreamItem::Error(error) => panic!("unexpected error event: {error}"),
            };
            codec.write_event(event, &mut output);
        }
        Self { codec, answer, output }
    }

    fn take_calls(&mut self) -> Vec<Call> {
        self.codec.take_calls().unwrap().remove(0).calls
    }

    fn finish(mut self, choice: ChoiceOutput) -> String {
        self.codec.write_end(&[choice], &json!({"decision": "test"}), &mut self.output);
        String::from_utf8(self.output).unwrap()
    }
}

/// Parses the codec's own output, as a client would.
fn reparse_stream(adapter: &dyn ProviderAdapter, output: &str) -> RelayedStream {
    RelayedStream::new(adapter, decode_events(adapter, output.as_bytes()), str::to_owned)
}

fn take_buffered_calls(adapter: &dyn ProviderAdapter, response: &mut Value) -> Vec<Call> {
    adapter.take_calls(response, build_context()).unwrap().remove(0).calls
}

fn get_buffered_answer(adapter: &dyn ProviderAdapter, response: &Value) -> String {
    adapter.get_answers(response).remove(0).unwrap()
}

fn build_notice_output() -> ChoiceOutput {
    ChoiceOutput { notice: Some(NOTICE.into()), ..ChoiceOutput::default() }
}

#[test]
fn request_parses_to_the_expected_values() {
    for_each_format(|Fixture { adapter, mut request, .. }| {
        let path = format!("/v1/{}", adapter.route());
        assert_eq!(find_adapter(&path).unwrap().route(), adapter.route());
        let target = adapter.parse_target(&path, &request).unwrap();
        assert_eq!(target.model, EXPECTED["model"]);
        assert!(target.is_streaming);
        assert_eq!(adapter.get_user_id(&request), EXPECTED["user_id"].as_str());
        assert_eq!(adapter.get_token_limit(&request), EXPECTED["token_limit"].as_u64());
        assert_eq!(adapter.get_response_constraints(&request), ResponseConstraints::default());
        assert_eq!(summarize_messages(adapter, &mut request), EXPECTED["messages"]);

        let tools = adapter.get_tool_definitions(&request).into_iter();
        let tools =
            tools.map(|tool| json!({"name": tool.name, "description": tool.description, "is_hosted": tool.is_hosted}));
        assert_eq!(tools.collect::<Value>(), EXPECTED["tools"]);
    });
}

#[test]
fn redaction_covers_the_text_of_every_message() {
    for_each_format(|Fixture { adapter, mut request, .. }| {
        for field in adapter.prompt_texts_mut(&mut request) {
            *field.text = "redacted".into();
        }
        let messages = summarize_messages(adapter, &mut request);
        let parts = messages.as_array().unwrap().iter().flat_map(|message| get_array(message, "parts"));
        assert_eq!(parts.filter_map(Value::as_str).collect::<Vec<_>>(), ["redacted"; 4]);
    });
}

#[test]
fn request_edits_apply_and_preserve_unknown_fields() {
    for_each_format(|Fixture { adapter, mut request, .. }| {
        adapter.append_system_prompt(&mut request, "Rules: none");
        adapter.retain_tools(&mut request, &|name| name == "get_weather");
        adapter.set_response_schema(&mut request, &json!({"type": "object"}));
        adapter.clamp_token_limit(&mut request, 100);

        let system_prompt = EXPECTED["messages"][0]["parts"][0].as_str().unwrap();
        assert_eq!(summarize_messages(adapter, &mut request)[0]["parts"][0], format!("{system_prompt}\n\nRules: none"));
        let client_tools = adapter.get_tool_definitions(&request).into_iter().filter(|tool| !tool.is_hosted);
        assert_eq!(client_tools.map(|tool| tool.name).collect::<Vec<_>>(), ["get_weather"]);
        assert!(adapter.get_response_constraints(&request).requires_json);
        assert_eq!(adapter.get_token_limit(&request), Some(100));
        assert_has_unknown_fields(&request.to_string(), &["request", "message", "tool"]);

        adapter.set_token_limit(&mut request, None);
        assert!(!adapter.has_token_limit(&request));
    });
}

#[test]
fn history_with_a_non_object_is_rejected() {
    for_each_format(|Fixture { adapter, mut request, .. }| {
        adapter.history_mut(&mut request).unwrap().push(json!(1));
        assert!(adapter.prepare_request(&mut request, &KEYRING).is_err());
    });
}

#[test]
fn buffered_response_parses_to_the_expected_values() {
    for_each_format(|Fixture { adapter, mut response, .. }| {
        assert_eq!(summarize_calls(&take_buffered_calls(adapter, &mut response)), EXPECTED["calls"]);
        assert_eq!(get_buffered_answer(adapter, &response), EXPECTED["text"]);
        assert_eq!(adapter.get_response_id(&response), EXPECTED["response_id"]);
        assert_eq!(adapter.count_used_tokens(&response), EXPECTED["used_tokens"].as_u64());

        let fields = adapter.text_fields_mut(&mut response).remove(0);
        let texts: Vec<_> = fields.iter().map(|field| field.text.as_str()).collect();
        assert_eq!(texts, [get_str(&EXPECTED, "text"), "text"], "the answer, and the unknown field beside it");
    });
}

#[test]
fn allowed_buffered_response_is_unchanged() {
    for_each_format(|Fixture { adapter, response: original, .. }| {
        let mut response = original.clone();
        let calls = take_buffered_calls(adapter, &mut response);
        adapter.finalize_response(&mut response, &[ChoiceOutput { calls, ..ChoiceOutput::default() }]);
        assert_eq!(response, original);
        assert_has_unknown_fields(&response.to_string(), &["response", "text", "call"]);
    });
}

#[test]
fn blocked_buffered_response_has_only_the_notice() {
    for_each_format(|Fixture { adapter, mut response, .. }| {
        take_buffered_calls(adapter, &mut response);
        for mut response in [response, adapter.new_empty_response("model", "1", 0)] {
            let output = ChoiceOutput { omits_model_text: true, ..build_notice_output() };
            adapter.finalize_response(&mut response, &[output]);
            assert_eq!(get_buffered_answer(adapter, &response), NOTICE);
            assert!(!response.to_string().contains("send_email"), "{response}");
        }
    });
}

#[test]
fn stream_parses_to_the_same_values_as_the_buffered_response() {
    for_each_format(|Fixture { adapter, mut response, events, .. }| {
        let mut stream = RelayedStream::new(adapter, events, str::to_owned);
        let buffered_calls = take_buffered_calls(adapter, &mut response);
        assert_eq!(summarize_calls(&stream.take_calls()), summarize_calls(&buffered_calls));
        assert_eq!(stream.answer, get_buffered_answer(adapter, &response));
        assert_eq!(stream.codec.response_id(), adapter.get_response_id(&response));
        assert_eq!(stream.codec.count_used_tokens(), adapter.count_used_tokens(&response));
    });
}

#[test]
fn allowed_stream_preserves_text_calls_usage_and_unknown_fields() {
    for_each_format(|Fixture { adapter, events, .. }| {
        let mut stream = RelayedStream::new(adapter, events, str::to_owned);
        let calls = stream.take_calls();
        let output = stream.finish(ChoiceOutput { calls, ..ChoiceOutput::default() });
        assert_has_unknown_fields(&output, &["response", "text", "call"]);
        assert!(output.contains(r#""backstop":{"decision":"test"}"#), "{output}");

        let mut received = reparse_stream(adapter, &output);
        assert_eq!(received.answer, EXPECTED["text"]);
        assert_eq!(summarize_calls(&received.take_calls()), EXPECTED["calls"]);
        assert_eq!(received.codec.count_used_tokens(), EXPECTED["used_tokens"].as_u64());
    });
}

#[test]
fn held_stream_contains_neither_the_calls_nor_the_original_text() {
    for_each_format(|Fixture { adapter, events, .. }| {
        let stream = RelayedStream::new(adapter, events, str::to_uppercase);
        let output = stream.finish(ChoiceOutput { is_rewritten: true, ..build_notice_output() });
        for withheld in ["send_email", "example.com", "sunny"] {
            assert!(!output.contains(withheld), "`{withheld}` is in {output}");
        }

        let mut received = reparse_stream(adapter, &output);
        assert!(received.take_calls().is_empty());
        let answer = received.answer.strip_suffix(NOTICE).unwrap();
        assert_eq!(answer.trim_end(), get_str(&EXPECTED, "text").to_uppercase());
    });
}

#[test]
fn stream_truncated_before_its_finish_event_yields_no_calls() {
    for_each_format(|Fixture { adapter, events, .. }| {
        // The finish event may be followed by one more, with the usage or the end of the message.
        for event_count in 0..events.len() - 1 {
            let mut stream = RelayedStream::new(adapter, events[..event_count].to_vec(), str::to_owned);
            assert!(stream.codec.take_calls().is_none(), "after {event_count} events");
        }
    });
}

#[test]
fn written_error_parses_as_an_error_event() {
    for_each_format(|Fixture { adapter, .. }| {
        let details = ErrorDetails { status: StatusCode::BAD_GATEWAY, code: "provider_error", message: "failed" };
        let mut stream = RelayedStream::new(adapter, Vec::new(), str::to_owned);
        stream.codec.write_error(adapter.build_error_body(details), &mut stream.output);

        let mut items = Vec::new();
        for event in decode_events(adapter, &stream.output) {
            stream.codec.read_event(event, &mut items);
        }
        assert!(matches!(items.last(), Some(StreamItem::Error(error)) if error["error"]["message"] == "failed"));
    });
}
