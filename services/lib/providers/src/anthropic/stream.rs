//! The stream of Anthropic's Messages API. Calls are moved to the end, so blocks are renumbered.

use std::collections::BTreeMap;

use backstop_crypto::Keyring;
use backstop_proto::Call;
use serde_json::{Value, json};

use super::calls::{build_call_block, is_call, parse_call, set_stop_reason};
use super::thinking::encrypt_thinking;
use crate::content::build_text_part;
use crate::framing::write_sse_event;
use crate::json::get_str;
use crate::response::{ChoiceOutput, ProposedCalls, count_usage_tokens};
use crate::stream::{StreamCodec, StreamItem, TextRole, TextStreamId};

/// The first index for calls that arrive inside `message_start`, above any that the provider uses.
const FIRST_INITIAL_CALL_INDEX: u64 = 1 << 32;
/// The provider's index, before renumbering, of a block that Backstop writes.
const GENERATED_BLOCK_INDEX: u64 = u64::MAX;

struct PendingCall {
    block: Value,
    partial_input: String,
}

impl PendingCall {
    fn new(block: Value) -> Self {
        Self { block, partial_input: String::new() }
    }

    fn into_call(self) -> Call {
        let Self { mut block, partial_input } = self;
        if !partial_input.is_empty() && block.is_object() {
            // Truncated input stays a string, which makes the call opaque.
            block["input"] = serde_json::from_str(&partial_input).unwrap_or(Value::String(partial_input));
        }
        parse_call(&block)
    }
}

#[derive(Default)]
struct Thinking {
    received: String,
    sent: String,
}

/// The key of every map is the provider's block index.
pub(super) struct AnthropicStream {
    message: Value,
    keyring: Keyring,
    calls: BTreeMap<u64, PendingCall>,
    thinking: BTreeMap<u64, Thinking>,
    /// The client's index of each open block.
    open_blocks: BTreeMap<u64, usize>,
    sent_block_count: usize,
    has_started: bool,
    /// The withheld `message_delta` event.
    finish_event: Option<Value>,
    has_stopped: bool,
}

impl AnthropicStream {
    pub(super) fn new(message: Value, keyring: Keyring) -> Self {
        Self {
            message,
            keyring,
            calls: BTreeMap::new(),
            thinking: BTreeMap::new(),
            open_blocks: BTreeMap::new(),
            sent_block_count: 0,
            has_started: false,
            finish_event: None,
            has_stopped: false,
        }
    }

    fn read_message_start(&mut self, mut event: Value, items: &mut Vec<StreamItem>) {
        // The message may already contain calls.
        if let Value::Array(blocks) = std::mem::replace(&mut event["message"]["content"], json!([])) {
            let calls = blocks.into_iter().filter(is_call).map(PendingCall::new);
            self.calls.extend((FIRST_INITIAL_CALL_INDEX..).zip(calls));
        }
        self.message = event["message"].clone();
        if !self.has_started {
            items.push(StreamItem::Event(event));
        }
    }

    fn read_message_delta(&mut self, event: Value) {
        if let Some(Value::Object(usage)) = self.message.get_mut("usage")
            && let Some(updates) = event["usage"].as_object()
        {
            for (counter, value) in updates.iter().filter(|(_, value)| !value.is_null()) {
                usage.insert(counter.clone(), value.clone());
            }
        }
        self.finish_event = event["delta"].is_object().then_some(event);
    }

    /// Reads the start or a delta of a block that is not a call.
    fn read_content(&mut self, index: u64, mut event: Value, items: &mut Vec<StreamItem>) {
        let is_start = event["type"] == "content_block_start";
        let container = if is_start { "content_block" } else { "delta" };
        let Some(field) = find_text_field(&event[container]) else {
            if event["delta"]["type"] == "signature_delta" {
                items.push(StreamItem::Flush(index));
            }
            items.push(StreamItem::Event(event));
            return;
        };
        let text = get_str(&event[container], field).to_owned();
        event[container][field] = "".into();
        if field == "thinking" {
            self.thinking.entry(index).or_default().received.push_str(&text);
        }
        let mut event = Some(event);
        if is_start {
            items.extend(event.take().map(StreamItem::Event));
        }
        if !text.is_empty() {
            let role = if field == "text" { TextRole::Answer } else { TextRole::Other };
            items.push(StreamItem::Text { id: TextStreamId { index, part_index: 0, field, role }, text, event });
        }
    }

    /// Tracks which blocks are open. Returns `None` if the client has not seen the start of the block `index`.
    fn resolve_client_index(&mut self, index: u64, event_type: &str) -> Option<usize> {
        if event_type == "content_block_stop" {
            return self.open_blocks.remove(&index);
        }
        if event_type == "content_block_start" {
            self.open_blocks.insert(index, self.sent_block_count);
            self.sent_block_count += 1;
        }
        self.open_blocks.get(&index).copied()
    }

    fn write_block(&mut self, block: Value, delta: Option<Value>, output: &mut Vec<u8>) {
        let index = GENERATED_BLOCK_INDEX;
        self.write_event(json!({"type": "content_block_start", "index": index, "content_block": block}), output);
        if let Some(delta) = delta {
            self.write_event(json!({"type": "content_block_delta", "index": index, "delta": delta}), output);
        }
        self.write_event(json!({"type": "content_block_stop", "index": index}), output);
    }

    fn write_call(&mut self, call: &Call, output: &mut Vec<u8>) {
        let mut block = build_call_block(call);
        let mut delta = None;
        if !call.opaque {
            let input = std::mem::replace(&mut block["input"], json!({}));
            delta = Some(json!({"type": "input_json_delta", "partial_json": input.to_string()}));
        }
        self.write_block(block, delta, output);
    }
}

/// Returns the field that contains the streamed text of a block or a delta.
fn find_text_field(container: &Value) -> Option<&'static str> {
    let container_type = get_str(container, "type");
    let block_type = container_type.strip_suffix("_delta").unwrap_or(container_type);
    ["text", "thinking"].into_iter().find(|field| block_type == *field && container[field].is_string())
}

impl StreamCodec for AnthropicStream {
    fn read_event(&mut self, mut event: Value, items: &mut Vec<StreamItem>) {
        let index = event["index"].as_u64().unwrap_or(0);
        match get_str(&event, "type") {
            "error" => items.push(StreamItem::Error(event)),
            "message_start" if event["message"].is_object() => self.read_message_start(event, items),
            "message_delta" => self.read_message_delta(event),
            "message_stop" => self.has_stopped = true,
            "content_block_start" if is_call(&event["content_block"]) => {
                self.calls.insert(index, PendingCall::new(event["content_block"].take()));
            }
            event_type if event_type.starts_with("content_block") && self.calls.contains_key(&index) => {
                let input = get_str(&event["delta"], "partial_json");
                self.calls.entry(index).and_modify(|call| call.partial_input.push_str(input));
            }
            "content_block_start" | "content_block_delta" => self.read_content(index, event, items),
            "content_block_stop" => items.extend([StreamItem::Flush(index), StreamItem::Event(event)]),
            _ => items.push(StreamItem::Event(event)),
        }
    }

    fn build_text_event(&mut self, id: TextStreamId, text: String, event: Option<Value>) -> Value {
        let TextStreamId { index, field, .. } = id;
        if field == "thinking" {
            self.thinking.entry(index).or_default().sent.push_str(&text);
        }
        let mut event = event.unwrap_or_else(
            || json!({"type": "content_block_delta", "index": index, "delta": {"type": format!("{field}_delta")}}),
        );
        event["delta"][field] = text.into();
        event
    }

    fn is_finished(&self) -> bool {
        self.has_stopped
    }

    fn take_calls(&mut self) -> Option<Vec<ProposedCalls>> {
        self.finish_event.as_ref()?;
        let calls = std::mem::take(&mut self.calls).into_values().map(PendingCall::into_call).collect();
        Some(vec![ProposedCalls { calls }])
    }

    fn restart(&mut self) {
        self.finish_event = None;
        self.has_stopped = false;
        self.thinking.clear();
    }

    fn response_id(&self) -> &str {
        if self.finish_event.is_some() { get_str(&self.message, "id") } else { "" }
    }

    fn count_used_tokens(&self) -> Option<u64> {
        self.finish_event.as_ref()?;
        count_usage_tokens(&self.message["usage"])
    }

    fn write_event(&mut self, mut event: Value, output: &mut Vec<u8>) {
        if !self.has_started && !matches!(get_str(&event, "type"), "message_start" | "error") {
            write_sse_event(Some("message_start"), &json!({"type": "message_start", "message": self.message}), output);
        }
        self.has_started = true;
        if let Some(index) = event["index"].as_u64() {
            let Some(client_index) = self.resolve_client_index(index, get_str(&event, "type")) else { return };
            event["index"] = client_index.into();
            if let Some(thinking) = self.thinking.get(&index)
                && event["delta"]["type"] == "signature_delta"
                && thinking.received != thinking.sent
            {
                let signature = get_str(&event["delta"], "signature");
                event["delta"]["signature"] = encrypt_thinking(&self.keyring, &thinking.received, signature).into();
            }
        }
        write_sse_event(event["type"].as_str(), &event, output);
    }

    fn write_end(&mut self, outputs: &[ChoiceOutput], decision: &Value, output: &mut Vec<u8>) {
        let Some(choice) = outputs.first() else { return };
        let open_indexes: Vec<_> = self.open_blocks.keys().copied().collect();
        for index in open_indexes {
            self.write_event(json!({"type": "content_block_stop", "index": index}), output);
        }
        for call in &choice.calls {
            self.write_call(call, output);
        }
        if let Some(notice) = &choice.notice {
            let separator = if self.sent_block_count > 0 { "\n\n" } else { "" };
            let delta = json!({"type": "text_delta", "text": format!("{separator}{notice}")});
            self.write_block(build_text_part(""), Some(delta), output);
        }
        let mut finish_event = self.finish_event.take().unwrap_or_else(
            || json!({"type": "message_delta", "delta": {"stop_sequence": null}, "usage": {"output_tokens": 0}}),
        );
        set_stop_reason(&mut finish_event["delta"], choice);
        finish_event["backstop"] = decision.clone();
        self.write_event(finish_event, output);
        self.write_event(json!({"type": "message_stop", "backstop": decision}), output);
    }
}
