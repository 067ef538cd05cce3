//! The format-independent view of a streamed response.

use serde_json::Value;

use crate::response::{ChoiceOutput, ProposedCalls};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TextRole {
    Answer,
    Refusal,
    /// Reasoning, or the transcript of audio.
    Other,
}

/// Identifies a text that arrives in deltas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TextStreamId {
    /// The provider's index of the choice, block or item that contains the text.
    pub index: u64,
    pub(crate) part_index: u64,
    /// The format's own name for the text.
    pub(crate) field: &'static str,
    pub(crate) role: TextRole,
}

impl TextStreamId {
    /// Whether this is the answer itself, as opposed to reasoning or a refusal.
    pub fn is_answer(self) -> bool {
        self.role == TextRole::Answer
    }

    pub fn is_refusal(self) -> bool {
        self.role == TextRole::Refusal
    }
}

pub enum StreamItem {
    Event(Value),
    /// A text delta, with the event that it was removed from, unless another item carries that event.
    Text {
        id: TextStreamId,
        text: String,
        event: Option<Value>,
    },
    /// The texts with this [`TextStreamId::index`] have ended.
    Flush(u64),
    /// The provider's own error, which ends the stream.
    Error(Value),
}

/// Rewrites one stream: withholds its calls and its final events, and later writes a well-formed end.
pub trait StreamCodec: Send + Sync {
    /// Appends to `items` the parts of the provider's `event` that need no authorization.
    fn read_event(&mut self, event: Value, items: &mut Vec<StreamItem>);

    /// Puts `text` into `event`, or into a new event.
    fn build_text_event(&mut self, id: TextStreamId, text: String, event: Option<Value>) -> Value;

    /// Whether no more events are needed.
    fn is_finished(&self) -> bool;

    /// Returns the calls of each choice, or `None` if the stream was truncated.
    fn take_calls(&mut self) -> Option<Vec<ProposedCalls>>;

    /// Discards the calls and the final events, so that a second response can continue the same stream.
    fn restart(&mut self);

    /// May be empty before the response is complete.
    fn response_id(&self) -> &str;

    /// Returns `None` until the provider has reported its usage.
    fn count_used_tokens(&self) -> Option<u64>;

    /// The choice that the text `id` belongs to. The default is for formats that have one choice.
    fn get_choice_index(&self, _id: TextStreamId) -> u64 {
        0
    }

    fn write_event(&mut self, event: Value, output: &mut Vec<u8>);

    /// Writes the calls, the notice and the final events, with `decision` as their `backstop` field.
    fn write_end(&mut self, outputs: &[ChoiceOutput], decision: &Value, output: &mut Vec<u8>);

    /// `error` is the provider's own event, or the result of `build_error_body`.
    fn write_error(&mut self, error: Value, output: &mut Vec<u8>) {
        self.write_event(error, output);
    }
}
