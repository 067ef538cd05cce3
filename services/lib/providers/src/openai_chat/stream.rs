//! The stream of OpenAI's Chat Completions API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::calls::{MessageKind, insert_calls, parse_call_with_wire, parse_field_call, take_call_fields};
use crate::framing::{write_sse_end, write_sse_event};
use crate::json::{get_array, get_str, iter_fields_mut, remove_field};
use crate::response::{ChoiceOutput, ProposedCalls, count_usage_tokens};
use crate::stream::{StreamCodec, StreamItem, TextRole, TextStreamId};

/// The fields of a delta whose text is streamed.
const TEXT_FIELDS: [&str; 9] = [
    "content",
    "refusal",
    "reasoning",
    "reasoning_content",
    "reasoning_text",
    "reasoning_summary",
    "thinking",
    "thought",
    "text",
];
/// JSON pointers to the streamed texts that are nested in a delta.
const TEXT_POINTERS: [&str; 6] = [
    "/audio/transcript",
    "/reasoning_details/0/text",
    "/reasoning_details/0/summary",
    "/content/0/text",
    "/content/0/thinking/0/text",
    "/thinking_blocks/0/thinking",
];
/// How many of the most recent calls a delta can continue.
const MAX_SEARCHED_CALL_COUNT: usize = 1024;

#[derive(Default)]
struct ChoiceState {
    tool_calls: Vec<Value>,
    /// The calls outside `tool_calls`, by field name.
    field_calls: BTreeMap<String, Value>,
    /// They repeat the text, so they are withheld until it is known to be unchanged.
    logprobs: Value,
    /// The withheld chunk that has the finish reason.
    finish_chunk: Option<Value>,
    has_sent_chunk: bool,
    has_sent_content: bool,
}

impl ChoiceState {
    /// Moves the calls and `logprobs` out of `choice`, and makes its `delta` an object. Returns whether it had calls.
    fn withhold_fields(&mut self, choice: &mut Value) -> bool {
        // A complete message beside the deltas would repeat them unsanitized.
        remove_field(choice, "message");
        let mut call_fields = take_call_fields(choice);
        if let Some(logprobs) = choice.get_mut("logprobs") {
            merge_delta(&mut self.logprobs, logprobs.take(), "");
        }
        let delta = &mut choice["delta"];
        if !delta.is_object() {
            *delta = json!({});
        }
        call_fields.extend(take_call_fields(delta));
        let has_calls = !call_fields.is_empty();
        for (field, value) in call_fields {
            match value {
                Value::Array(calls) if field == "tool_calls" => calls.into_iter().for_each(|call| self.add_call(call)),
                value => merge_delta(self.field_calls.entry(field).or_default(), value, ""),
            }
        }
        has_calls
    }

    fn add_call(&mut self, delta: Value) {
        let mut recent_calls = self.tool_calls.iter_mut().rev().take(MAX_SEARCHED_CALL_COUNT);
        match recent_calls.find(|call| continues_call(&delta, call)) {
            Some(call) => merge_delta(call, delta, ""),
            None => self.tool_calls.push(delta),
        }
    }

    /// Returns `None` if the choice has not finished.
    fn parse_calls(&self) -> Option<ProposedCalls> {
        self.finish_chunk.as_ref()?;
        let field_calls = self.field_calls.iter().map(|(field, value)| parse_field_call(field, value));
        Some(ProposedCalls { calls: self.tool_calls.iter().map(parse_call_with_wire).chain(field_calls).collect() })
    }
}

/// Some providers give no index, or the same one to every call. A new id starts a new call.
fn continues_call(delta: &Value, call: &Value) -> bool {
    let id = get_str(delta, "id");
    (delta["index"].is_null() || delta["index"] == call["index"]) && (id.is_empty() || id == get_str(call, "id"))
}

/// Adds `delta` to `target`. Both are values of the field `name`.
fn merge_delta(target: &mut Value, delta: Value, name: &str) {
    match (target, delta) {
        (Value::Object(target), Value::Object(delta)) => {
            for (name, delta) in delta {
                merge_delta(target.entry(&name).or_insert(Value::Null), delta, &name);
            }
        }
        (Value::Array(target), Value::Array(delta)) => target.extend(delta),
        (Value::String(target), Value::String(delta)) => {
            // Some providers repeat the name and the id in every delta.
            if target.is_empty() || matches!(name, "arguments" | "input") || (name == "name" && *target != delta) {
                target.push_str(&delta);
            }
        }
        (_, Value::Null) => {}
        (target, delta) => *target = delta,
    }
}

/// Removes the streamed texts from `delta`, and returns each with its field name or JSON pointer.
fn take_texts(delta: &mut Value) -> Vec<(&'static str, String)> {
    let mut texts = Vec::new();
    let mut has_nested_values = false;
    for (name, value) in iter_fields_mut(delta) {
        has_nested_values |= value.is_array() || value.is_object();
        if let Value::String(text) = value
            && !text.is_empty()
            && let Some(field) = TEXT_FIELDS.into_iter().find(|field| field == name)
        {
            texts.push((field, std::mem::take(text)));
        }
    }
    if has_nested_values {
        for pointer in TEXT_POINTERS {
            if let Some(Value::String(text)) = delta.pointer_mut(pointer)
                && !text.is_empty()
            {
                texts.push((pointer, std::mem::take(text)));
            }
        }
    }
    texts
}

/// Writes `text` to `field`, a field name or JSON pointer, and creates any missing containers.
fn insert_text(delta: &mut Value, field: &str, text: String) {
    let mut target = delta;
    for segment in field.trim_start_matches('/').split('/') {
        if segment != "0" {
            target = &mut target[segment];
            continue;
        }
        if !target.is_array() {
            let type_prefix = if field.starts_with("/reasoning_details") { "reasoning." } else { "" };
            let last_segment = field.rsplit('/').next().unwrap_or_default();
            *target = json!([{"type": format!("{type_prefix}{last_segment}")}]);
        }
        target = &mut target[0];
    }
    *target = text.into();
}

fn get_text_role(field: &str) -> TextRole {
    match field {
        "content" | "text" | "/content/0/text" => TextRole::Answer,
        "refusal" => TextRole::Refusal,
        _ => TextRole::Other,
    }
}

fn is_blank(delta: &Value) -> bool {
    delta.as_object().is_some_and(|fields| fields.values().all(|value| value.is_null() || value == ""))
}

pub(super) struct ChatStream {
    /// The fields that every chunk repeats.
    envelope: Value,
    has_provider_envelope: bool,
    choices: BTreeMap<u64, Box<ChoiceState>>,
    /// The chunks without choices that came after the first finish reason, such as usage.
    trailing_chunks: Vec<Value>,
    usage: Value,
}

impl ChatStream {
    pub(super) fn new(empty_response: &Value) -> Self {
        Self {
            envelope: json!({
                "id": empty_response["id"],
                "object": "chat.completion.chunk",
                "created": empty_response["created"],
                "model": empty_response["model"],
            }),
            has_provider_envelope: false,
            choices: BTreeMap::new(),
            trailing_chunks: Vec::new(),
            usage: Value::Null,
        }
    }

    fn build_chunk(&self, index: u64, delta: Value) -> Value {
        let mut chunk = self.envelope.clone();
        chunk["choices"] = json!([{"index": index, "delta": delta, "finish_reason": null}]);
        chunk
    }

    /// Reads a chunk that has exactly one choice.
    fn read_choice(&mut self, mut chunk: Value, items: &mut Vec<StreamItem>) {
        let choice = &mut chunk["choices"][0];
        if !choice.is_object() {
            return;
        }
        let index = choice["index"].as_u64().unwrap_or(0);
        let state = self.choices.entry(index).or_default();
        let has_calls = state.withhold_fields(choice);
        let is_final = !get_str(choice, "finish_reason").is_empty();
        let delta = &mut choice["delta"];
        let texts = take_texts(delta);
        let is_fully_withheld = (is_final || has_calls) && texts.is_empty() && is_blank(delta);
        if is_final {
            let delta = std::mem::replace(delta, json!({}));
            state.finish_chunk = Some(chunk);
            chunk = self.build_chunk(index, delta);
        }
        if is_fully_withheld {
            return;
        }
        let mut event = Some(chunk);
        for (field, text) in texts {
            let id = TextStreamId { index, part_index: 0, field, role: get_text_role(field) };
            items.push(StreamItem::Text { id, text, event: event.take() });
        }
        items.extend(event.map(StreamItem::Event));
    }

    /// Reads a chunk that has several choices as one chunk for each.
    fn read_choices(&mut self, mut chunk: Value, items: &mut Vec<StreamItem>) {
        let Value::Array(choices) = std::mem::replace(&mut chunk["choices"], json!([null])) else { return };
        for choice in choices {
            let mut choice_chunk = chunk.clone();
            choice_chunk["choices"][0] = choice;
            self.read_choice(choice_chunk, items);
        }
    }

    /// Writes the calls and the notice of one choice, and returns its final chunk.
    fn finish_choice(&self, index: u64, state: ChoiceState, choice: &ChoiceOutput, output: &mut Vec<u8>) -> Value {
        let mut delta = if state.has_sent_chunk { json!({}) } else { json!({"role": "assistant"}) };
        let finish_reason = insert_calls(&mut delta, &choice.calls, MessageKind::Delta);
        if let Some(notice) = &choice.notice {
            let separator = if state.has_sent_content { "\n\n" } else { "" };
            delta["content"] = [separator, notice].concat().into();
        }
        if delta != json!({}) {
            write_sse_event(None, &self.build_chunk(index, delta), output);
        }
        let mut finish_chunk = state.finish_chunk.unwrap_or_else(|| self.build_chunk(index, json!({})));
        let final_choice = &mut finish_chunk["choices"][0];
        if choice.notice.is_some() || final_choice["finish_reason"].is_null() {
            final_choice["finish_reason"] = finish_reason.unwrap_or("stop").into();
        } else if !choice.is_rewritten && !state.logprobs.is_null() {
            final_choice["logprobs"] = state.logprobs;
        }
        finish_chunk
    }
}

impl StreamCodec for ChatStream {
    fn read_event(&mut self, mut chunk: Value, items: &mut Vec<StreamItem>) {
        if !chunk["error"].is_null() {
            items.push(StreamItem::Error(json!({"error": chunk["error"]})));
            return;
        }
        if !self.has_provider_envelope && !get_str(&chunk, "id").is_empty() {
            self.has_provider_envelope = true;
            for field in ["id", "created", "model"] {
                self.envelope[field] = chunk[field].clone();
            }
        }
        if chunk["usage"].is_object() {
            self.usage = chunk["usage"].clone();
        }
        remove_field(&mut chunk, "backstop");
        match get_array(&chunk, "choices").len() {
            0 if self.choices.values().any(|state| state.finish_chunk.is_some()) => self.trailing_chunks.push(chunk),
            0 => items.push(StreamItem::Event(chunk)),
            1 => self.read_choice(chunk, items),
            _ => self.read_choices(chunk, items),
        }
    }

    fn build_text_event(&mut self, id: TextStreamId, text: String, event: Option<Value>) -> Value {
        self.choices.entry(id.index).or_default().has_sent_content |= id.field == "content" && !text.is_empty();
        let mut chunk = event.unwrap_or_else(|| self.build_chunk(id.index, json!({})));
        insert_text(&mut chunk["choices"][0]["delta"], id.field, text);
        chunk
    }

    /// Only the framing ends this stream, because usage may follow the finish reason.
    fn is_finished(&self) -> bool {
        false
    }

    fn take_calls(&mut self) -> Option<Vec<ProposedCalls>> {
        if self.choices.is_empty() {
            return None;
        }
        self.choices.values().map(|state| state.parse_calls()).collect()
    }

    fn restart(&mut self) {
        self.trailing_chunks.clear();
        for state in self.choices.values_mut() {
            let ChoiceState { has_sent_chunk, has_sent_content, .. } = **state;
            **state = ChoiceState { has_sent_chunk, has_sent_content, ..ChoiceState::default() };
        }
    }

    fn response_id(&self) -> &str {
        get_str(&self.envelope, "id")
    }

    fn count_used_tokens(&self) -> Option<u64> {
        count_usage_tokens(&self.usage)
    }

    fn get_choice_index(&self, id: TextStreamId) -> u64 {
        id.index
    }

    fn write_event(&mut self, chunk: Value, output: &mut Vec<u8>) {
        if let Some(choice) = get_array(&chunk, "choices").first() {
            self.choices.entry(choice["index"].as_u64().unwrap_or(0)).or_default().has_sent_chunk = true;
        }
        write_sse_event(None, &chunk, output);
    }

    fn write_end(&mut self, outputs: &[ChoiceOutput], decision: &Value, output: &mut Vec<u8>) {
        if self.choices.is_empty() {
            self.choices.insert(0, Box::default());
        }
        // One output applies to all choices when the entire response is blocked.
        for ((index, state), choice) in std::mem::take(&mut self.choices).into_iter().zip(outputs.iter().cycle()) {
            let mut finish_chunk = self.finish_choice(index, *state, choice, output);
            finish_chunk["backstop"] = decision.clone();
            write_sse_event(None, &finish_chunk, output);
        }
        for chunk in &self.trailing_chunks {
            write_sse_event(None, chunk, output);
        }
        write_sse_end(output);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_deltas_are_merged_unless_the_id_changes() {
        let mut state = ChoiceState::default();
        state.add_call(json!({"index": 0, "id": "a", "function": {"name": "read", "arguments": "{"}}));
        state.add_call(json!({"index": 0, "id": "a", "function": {"name": "read", "arguments": "}"}}));
        state.add_call(json!({"index": 0, "id": "b", "function": {"name": "wri"}}));
        state.add_call(json!({"function": {"name": "te"}}));
        let expected = [
            json!({"index": 0, "id": "a", "function": {"name": "read", "arguments": "{}"}}),
            json!({"index": 0, "id": "b", "function": {"name": "write"}}),
        ];
        assert_eq!(state.tool_calls, expected);
    }

    #[test]
    fn every_streamed_text_round_trips() {
        for field in TEXT_FIELDS.into_iter().chain(TEXT_POINTERS) {
            let mut delta = json!({});
            insert_text(&mut delta, field, "a".into());
            assert_eq!(take_texts(&mut delta), [(field, "a".to_owned())]);
        }
    }
}
