//! The stream of OpenAI's Responses API. Events that repeat earlier text repeat what was sent, not what was received.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::items::{
    build_final_items, build_output_text_part, get_arguments_field, is_call, parse_call, record_origin,
    remove_echoed_text,
};
use super::text_events::{build_delta_event, clear_logprobs, locate_event_text, visit_repeated_parts};
use crate::framing::write_sse_event;
use crate::json::get_str;
use crate::response::{ChoiceOutput, ProposedCalls, count_usage_tokens};
use crate::stream::{StreamCodec, StreamItem, TextStreamId};

const RESPONSE_CREATED: &str = "response.created";
const RESPONSE_COMPLETED: &str = "response.completed";
const ITEM_ADDED: &str = "response.output_item.added";
const ITEM_DONE: &str = "response.output_item.done";

#[derive(Clone)]
struct SentItem {
    provider_index: u64,
    item: Value,
    is_done: bool,
}

pub(super) struct ResponsesStream {
    response: Value,
    rules_prefix: &'static str,
    /// By the provider's index. A call is `None` until its item is done.
    calls: BTreeMap<u64, Option<Value>>,
    /// By the client's index.
    sent_items: Vec<SentItem>,
    sent_texts: BTreeMap<TextStreamId, String>,
    /// The ids of the items that arrived without an index, in order.
    item_ids: Vec<String>,
    sequence_number: u64,
    /// The type of the provider's final event, once it has arrived.
    final_event_type: Option<String>,
}

impl ResponsesStream {
    pub(super) fn new(response: Value, rules_prefix: &'static str) -> Self {
        Self {
            response,
            rules_prefix,
            calls: BTreeMap::new(),
            sent_items: Vec::new(),
            sent_texts: BTreeMap::new(),
            item_ids: Vec::new(),
            sequence_number: 0,
            final_event_type: None,
        }
    }

    /// Some servers identify an item only by its id.
    fn add_missing_indexes(&mut self, event: &mut Value) {
        if !event["output_index"].is_null() || (event["item"].is_null() && event["item_id"].is_null()) {
            return;
        }
        let id_fields = [&event["item_id"], &event["item"]["id"], &event["item"]["call_id"]];
        let id = id_fields.into_iter().find_map(Value::as_str).unwrap_or_default();
        if event["type"] == ITEM_ADDED {
            self.item_ids.push(id.to_owned());
        }
        let last_index = self.item_ids.len().saturating_sub(1);
        let index = self.item_ids.iter().rposition(|item_id| item_id == id).unwrap_or(last_index);
        event["output_index"] = index.into();
        if event["item"].is_null() && event["content_index"].is_null() && event["summary_index"].is_null() {
            event["content_index"] = 0.into();
        }
    }

    /// Reads an event that neither belongs to a call nor ends the response.
    fn read_content(&mut self, event_type: &str, mut event: Value, items: &mut Vec<StreamItem>) {
        if let Some(location) = locate_event_text(&event, ".delta") {
            self.sent_texts.entry(location.id).or_default();
            items.push(StreamItem::Text { id: location.id, text: get_str(&event, "delta").into(), event: Some(event) });
            return;
        }
        let is_done = event_type.ends_with(".done");
        let ends_streamed_text =
            locate_event_text(&event, ".done").is_some_and(|location| self.sent_texts.contains_key(&location.id));
        let ends_unknown_text = is_done && !ends_streamed_text && event["item"].is_null() && event["part"].is_null();
        // A text of an unknown kind is dropped here, and repeated in full when its item is done.
        if event_type.ends_with(".delta") || ends_unknown_text {
            return;
        }
        // `write_event` fills these with the text that was sent.
        visit_repeated_parts(&mut event, |location, part| {
            if self.sent_texts.contains_key(&location.id) {
                part[location.text_field] = "".into();
            }
        });
        if is_done && let Some(index) = event["output_index"].as_u64() {
            items.push(StreamItem::Flush(index));
        }
        items.push(StreamItem::Event(event));
    }

    /// Replaces each text that a `.done` event repeats with the text that was sent.
    fn fill_repeated_texts(&self, event: &mut Value) {
        if let Some(location) = locate_event_text(event, ".done")
            && let Some(text) = self.sent_texts.get(&location.id)
        {
            event[location.text_field] = text.clone().into();
        }
        visit_repeated_parts(event, |location, part| {
            if let Some(text) = self.sent_texts.get(&location.id) {
                part[location.text_field] = text.clone().into();
            }
            clear_logprobs(part);
        });
    }

    /// Tracks the items that were sent. Returns `None` if the client has not seen the start of this one.
    fn resolve_client_index(&mut self, provider_index: u64, event: &Value) -> Option<usize> {
        if event["type"] == ITEM_ADDED {
            self.sent_items.push(SentItem { provider_index, item: event["item"].clone(), is_done: false });
        }
        let mut sent_items = self.sent_items.iter_mut().enumerate();
        let (client_index, sent) = sent_items.rfind(|(_, sent)| sent.provider_index == provider_index)?;
        if event["type"] == ITEM_DONE {
            sent.item = event["item"].clone();
            sent.is_done = true;
        }
        Some(client_index)
    }

    /// Ends each item that is still open, with the text that was sent.
    fn close_open_items(&mut self, output: &mut Vec<u8>) {
        let open_items: Vec<_> =
            self.sent_items.iter().filter(|sent| !sent.is_done && sent.item.is_object()).cloned().collect();
        for SentItem { provider_index, mut item, .. } in open_items {
            let texts = self.sent_texts.iter().filter(|(id, _)| id.index == provider_index && id.is_answer());
            item["content"] = texts.map(|(_, text)| build_output_text_part(text)).collect();
            item["status"] = "incomplete".into();
            self.write_event(json!({"type": ITEM_DONE, "output_index": provider_index, "item": item}), output);
        }
    }

    fn write_item(&mut self, item: &Value, output: &mut Vec<u8>) {
        // Above any index that the provider uses.
        let provider_index = u64::MAX - self.sent_items.len() as u64;
        for (event_type, mut event) in build_item_events(item) {
            event["type"] = event_type.into();
            event["output_index"] = provider_index.into();
            event["item_id"] = item["id"].clone();
            self.write_event(event, output);
        }
    }
}

/// Returns the type and the specific fields of each event that streams a complete `item`.
fn build_item_events(item: &Value) -> Vec<(String, Value)> {
    let mut empty_item = item.clone();
    empty_item["status"] = "in_progress".into();
    let mut events = Vec::new();
    let mut add_event = |name: &str, fields| events.push((format!("response.{name}"), fields));
    if let Some(field) = get_arguments_field(item) {
        let name = format!("{}_{field}", get_str(item, "type"));
        empty_item[field] = "".into();
        add_event("output_item.added", json!({"item": empty_item}));
        add_event(&format!("{name}.delta"), json!({"delta": item[field]}));
        add_event(&format!("{name}.done"), json!({field: item[field], "name": item["name"]}));
    } else if item["type"] == "message" {
        let part = &item["content"][0];
        empty_item["content"] = json!([]);
        add_event("output_item.added", json!({"item": empty_item}));
        add_event("content_part.added", json!({"content_index": 0, "part": build_output_text_part("")}));
        add_event("output_text.delta", json!({"content_index": 0, "delta": part["text"], "logprobs": []}));
        add_event("output_text.done", json!({"content_index": 0, "text": part["text"], "logprobs": []}));
        add_event("content_part.done", json!({"content_index": 0, "part": part}));
    } else {
        add_event("output_item.added", json!({"item": empty_item}));
    }
    add_event("output_item.done", json!({"item": item}));
    events
}

impl StreamCodec for ResponsesStream {
    fn read_event(&mut self, mut event: Value, items: &mut Vec<StreamItem>) {
        self.add_missing_indexes(&mut event);
        if let Some(response) = event.get_mut("response").filter(|response| response.is_object()) {
            remove_echoed_text(response, self.rules_prefix);
            response["output"] = json!([]);
            self.response = response.clone();
        }
        clear_logprobs(&mut event);
        let event_type = get_str(&event, "type").to_owned();
        match (event_type.as_str(), event["output_index"].as_u64()) {
            ("error" | "response.failed", _) => items.push(StreamItem::Error(event)),
            (RESPONSE_COMPLETED | "response.incomplete", _) => self.final_event_type = Some(event_type),
            (RESPONSE_CREATED, _) if self.sequence_number > 0 => {}
            (ITEM_ADDED | ITEM_DONE, Some(index)) if is_call(&event["item"]) => {
                self.calls.insert(index, (event_type == ITEM_DONE).then(|| event["item"].take()));
            }
            (_, Some(index)) if self.calls.contains_key(&index) => {}
            // An event that names no item is dropped. Its content is repeated when the item is done.
            (_, None) if event["response"].is_null() => {}
            _ => self.read_content(&event_type, event, items),
        }
    }

    fn build_text_event(&mut self, id: TextStreamId, text: String, event: Option<Value>) -> Value {
        self.sent_texts.entry(id).or_default().push_str(&text);
        let mut event = event.unwrap_or_else(|| {
            let sent = self.sent_items.iter().find(|sent| sent.provider_index == id.index);
            build_delta_event(id, sent.map(|sent| &sent.item["id"]))
        });
        event["delta"] = text.into();
        event
    }

    fn is_finished(&self) -> bool {
        self.final_event_type.is_some()
    }

    fn take_calls(&mut self) -> Option<Vec<ProposedCalls>> {
        self.final_event_type.as_ref()?;
        let mut calls: Vec<_> = self.calls.values().flatten().map(parse_call).collect();
        record_origin(&mut calls, self.response_id());
        Some(vec![ProposedCalls { calls }])
    }

    fn restart(&mut self) {
        self.calls.clear();
        self.sent_texts.clear();
        self.final_event_type = None;
    }

    fn response_id(&self) -> &str {
        get_str(&self.response, "id")
    }

    fn count_used_tokens(&self) -> Option<u64> {
        self.final_event_type.as_ref()?;
        count_usage_tokens(&self.response["usage"])
    }

    fn write_event(&mut self, mut event: Value, output: &mut Vec<u8>) {
        if self.sequence_number == 0 && event["type"] != RESPONSE_CREATED {
            let mut response = self.response.clone();
            response["status"] = "in_progress".into();
            self.write_event(json!({"type": RESPONSE_CREATED, "response": response}), output);
        }
        if get_str(&event, "type").ends_with(".done") {
            self.fill_repeated_texts(&mut event);
        }
        if let Some(provider_index) = event["output_index"].as_u64() {
            let Some(client_index) = self.resolve_client_index(provider_index, &event) else { return };
            event["output_index"] = client_index.into();
        }
        event["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        write_sse_event(event["type"].as_str(), &event, output);
    }

    fn write_end(&mut self, outputs: &[ChoiceOutput], decision: &Value, output: &mut Vec<u8>) {
        self.close_open_items(output);
        for item in outputs.first().map(build_final_items).unwrap_or_default() {
            self.write_item(&item, output);
        }
        let event_type = self.final_event_type.take().unwrap_or_else(|| RESPONSE_COMPLETED.into());
        let mut response = self.response.clone();
        response["status"] = event_type.trim_start_matches("response.").into();
        response["backstop"] = decision.clone();
        response["output"] = self.sent_items.iter().map(|sent| sent.item.clone()).collect();
        self.write_event(json!({"type": event_type, "response": response, "backstop": decision}), output);
    }

    fn write_error(&mut self, mut error: Value, output: &mut Vec<u8>) {
        if error["type"].is_null() {
            error["type"] = "error".into();
            error["code"] = error["error"]["code"].clone();
            error["message"] = error["error"]["message"].clone();
        }
        self.write_event(error, output);
    }
}
