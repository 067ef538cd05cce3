//! Where stream events contain text: in a delta, and again when its part and its item are done.

use serde_json::{Value, json};

use crate::json::{get_str, iter_fields_mut};
use crate::stream::{TextRole, TextStreamId};

/// One kind of streamed text.
pub(super) struct TextKind {
    /// As in the event type `response.NAME.delta`.
    name: &'static str,
    /// The event's field for the index of the part.
    index_field: &'static str,
    /// The field for the complete text, in a part and in a `.done` event.
    text_field: &'static str,
    role: TextRole,
}

static TEXT_KINDS: [TextKind; 4] = [
    TextKind { name: "output_text", index_field: "content_index", text_field: "text", role: TextRole::Answer },
    TextKind { name: "refusal", index_field: "content_index", text_field: "refusal", role: TextRole::Refusal },
    TextKind { name: "reasoning_text", index_field: "content_index", text_field: "text", role: TextRole::Other },
    TextKind {
        name: "reasoning_summary_text",
        index_field: "summary_index",
        text_field: "text",
        role: TextRole::Other,
    },
];

impl TextKind {
    fn locate_text(&self, index: u64, part_index: u64) -> TextLocation {
        let id = TextStreamId { index, part_index, field: self.name, role: self.role };
        TextLocation { id, text_field: self.text_field }
    }
}

pub(super) struct TextLocation {
    pub id: TextStreamId,
    /// The field for the complete text.
    pub text_field: &'static str,
}

/// Returns `None` unless the type of `event` is `response.`, a known kind of text, and `suffix`.
pub(super) fn locate_event_text(event: &Value, suffix: &str) -> Option<TextLocation> {
    let name = get_str(event, "type").strip_prefix("response.")?.strip_suffix(suffix)?;
    let kind = TEXT_KINDS.iter().find(|kind| kind.name == name)?;
    Some(kind.locate_text(event["output_index"].as_u64().unwrap_or(0), event[kind.index_field].as_u64().unwrap_or(0)))
}

/// Calls `visit` for each text part that `event` repeats, in its `part` or its `item`.
pub(super) fn visit_repeated_parts(event: &mut Value, mut visit: impl FnMut(TextLocation, &mut Value)) {
    let index = event["output_index"].as_u64().unwrap_or(0);
    let event_part_index = event["content_index"].as_u64().or(event["summary_index"].as_u64()).unwrap_or(0);
    let mut visit_if_text = |part_index, part: &mut Value| {
        if let Some(kind) = find_part_kind(get_str(part, "type")) {
            visit(kind.locate_text(index, part_index), part);
        }
    };
    if let Some(part) = event.get_mut("part") {
        visit_if_text(event_part_index, part);
    }
    let Some(item) = event.get_mut("item") else { return };
    for parts in iter_fields_mut(item).filter_map(|(_, value)| value.as_array_mut()) {
        for (part_index, part) in (0..).zip(parts) {
            visit_if_text(part_index, part);
        }
    }
}

/// A part's type is the name of its kind, with or without the prefix `reasoning_`.
fn find_part_kind(part_type: &str) -> Option<&'static TextKind> {
    TEXT_KINDS.iter().find(|kind| matches!(kind.name.strip_suffix(part_type), Some("" | "reasoning_")))
}

/// Builds a delta event that has no text yet.
pub(super) fn build_delta_event(id: TextStreamId, item_id: Option<&Value>) -> Value {
    let kind = TEXT_KINDS.iter().find(|kind| kind.name == id.field);
    let index_field = kind.map_or("content_index", |kind| kind.index_field);
    json!({
        "type": format!("response.{}.delta", id.field),
        "item_id": item_id,
        "output_index": id.index,
        index_field: id.part_index,
        "logprobs": [],
    })
}

/// `logprobs` repeat the text as the model wrote it.
pub(super) fn clear_logprobs(container: &mut Value) {
    if let Some(Value::Array(logprobs)) = container.get_mut("logprobs") {
        logprobs.clear();
    }
}
