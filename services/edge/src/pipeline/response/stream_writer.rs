//! Sanitizes the text in a stream's items, and writes them as events.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};

use backstop_proto::{SanitizerState, TextKind};
use backstop_providers::{StreamCodec, StreamItem, TextStreamId};
use serde_json::Value;

use super::output_sanitization::{OutputSanitizer, SanitizationOutcome};
use crate::server::ApiError;

/// The state of one text that arrives in chunks.
#[derive(Default)]
struct TextStreamState {
    sanitizer_state: Option<SanitizerState>,
    /// The input so far, if it is only sanitized when complete.
    buffered_text: String,
    /// The output so far, if the gateway records it.
    sent_text: String,
    /// The two hashes differ if the sanitizer rewrote the text.
    input_hasher: DefaultHasher,
    output_hasher: DefaultHasher,
}

impl TextStreamState {
    fn with_random_key() -> Box<Self> {
        let hasher = RandomState::new().build_hasher();
        Box::new(Self { input_hasher: hasher.clone(), output_hasher: hasher, ..Self::default() })
    }
}

#[derive(PartialEq)]
pub enum WriteStatus {
    Open,
    /// The provider's own error event ended the stream.
    ProviderError,
}

pub struct StreamWriter {
    pub codec: Box<dyn StreamCodec>,
    pub outcome: SanitizationOutcome,
    text_streams: BTreeMap<TextStreamId, Box<TextStreamState>>,
    /// If JSON is required, the answer of each choice. `None` if the model refused.
    answers: BTreeMap<u64, Option<String>>,
    /// The `sent_text` of every text stream that has ended. `None` if the gateway does not record it.
    sent_text: Option<String>,
}

impl StreamWriter {
    pub fn new(codec: Box<dyn StreamCodec>, is_output_recorded: bool) -> Self {
        Self {
            codec,
            outcome: SanitizationOutcome::default(),
            text_streams: BTreeMap::new(),
            answers: BTreeMap::new(),
            sent_text: is_output_recorded.then(String::new),
        }
    }

    pub fn take_answers(&mut self) -> BTreeMap<u64, Option<String>> {
        std::mem::take(&mut self.answers)
    }

    pub fn take_sent_text(&mut self) -> String {
        self.sent_text.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The items after a leak are discarded.
    pub async fn write_items(
        &mut self,
        sanitizer: OutputSanitizer<'_>,
        items: Vec<StreamItem>,
        output: &mut Vec<u8>,
    ) -> Result<WriteStatus, ApiError> {
        let mut items = items.into_iter().peekable();
        let mut pending_text = String::new();
        while !self.outcome.has_leak
            && let Some(item) = items.next()
        {
            match item {
                StreamItem::Error(error) => {
                    self.codec.write_error(error, output);
                    return Ok(WriteStatus::ProviderError);
                }
                StreamItem::Flush(index) => self.flush_text_streams(sanitizer, Some(index), output).await?,
                StreamItem::Event(mut event) => {
                    self.sanitize_event(sanitizer, &mut event).await?;
                    self.codec.write_event(event, output);
                }
                StreamItem::Text { id, text, mut event } => {
                    pending_text.push_str(&text);
                    if let Some(event) = &mut event {
                        self.sanitize_event(sanitizer, event).await?;
                    }
                    // The last of consecutive events of one text stream carries the text of all of them.
                    let is_merged = matches!(items.peek(), Some(StreamItem::Text { id: next_id, .. }) if *next_id == id)
                        && !sanitizer.is_observed();
                    let sanitized_text = if is_merged || self.outcome.has_leak {
                        String::new()
                    } else {
                        self.sanitize_chunk(sanitizer, id, std::mem::take(&mut pending_text), false).await?
                    };
                    let event = self.codec.build_text_event(id, sanitized_text, event);
                    self.codec.write_event(event, output);
                }
            }
        }
        Ok(WriteStatus::Open)
    }

    /// Ends the text streams of the choice or block `index`, or all of them if it is `None`.
    pub async fn flush_text_streams(
        &mut self,
        sanitizer: OutputSanitizer<'_>,
        index: Option<u64>,
        output: &mut Vec<u8>,
    ) -> Result<(), ApiError> {
        let ids: Vec<_> =
            self.text_streams.keys().copied().filter(|id| index.is_none_or(|index| index == id.index)).collect();
        for id in ids {
            let remaining_text = self.sanitize_chunk(sanitizer, id, String::new(), true).await?;
            self.text_streams.remove(&id);
            if !remaining_text.is_empty() {
                let event = self.codec.build_text_event(id, remaining_text, None);
                self.codec.write_event(event, output);
            }
        }
        Ok(())
    }

    /// Sanitizes the fields that arrive complete, such as annotations.
    async fn sanitize_event(&mut self, sanitizer: OutputSanitizer<'_>, event: &mut Value) -> Result<(), ApiError> {
        for fields in sanitizer.context.adapter.text_fields_mut(event) {
            if !fields.is_empty() {
                self.outcome.merge(Box::pin(sanitizer.sanitize_fields(fields)).await?);
            }
        }
        Ok(())
    }

    /// Returns the text that can be sent now.
    async fn sanitize_chunk(
        &mut self,
        sanitizer: OutputSanitizer<'_>,
        id: TextStreamId,
        mut text: String,
        is_last: bool,
    ) -> Result<String, ApiError> {
        let stream = self.text_streams.entry(id).or_insert_with(TextStreamState::with_random_key);
        let kind = sanitizer.get_text_kind(id.is_answer());
        let is_observed = sanitizer.is_observed();
        if is_observed || kind == TextKind::Json {
            stream.buffered_text.push_str(&text);
            if !is_last {
                return Ok(if is_observed { text } else { String::new() });
            }
            text = std::mem::take(&mut stream.buffered_text);
        }
        let response = sanitizer.sanitize_text(&text, stream.sanitizer_state.as_ref(), is_last, kind).await?;
        if id.is_answer()
            && let Some(sent_text) = &mut self.sent_text
        {
            stream.sent_text.push_str(&response.text);
            if is_last {
                sent_text.extend([&stream.sent_text, "\n"]);
            }
        }
        stream.input_hasher.write(text.as_bytes());
        stream.output_hasher.write(response.text.as_bytes());
        stream.sanitizer_state = response.carry;
        self.outcome.is_rewritten |= is_last && stream.input_hasher.finish() != stream.output_hasher.finish();
        self.outcome.has_leak |= response.cut;
        if kind == TextKind::Json || id.is_refusal() {
            let answer = self.answers.entry(self.codec.get_choice_index(id)).or_default();
            if kind == TextKind::Json {
                answer.get_or_insert_default().push_str(&response.text);
            }
        }
        // In shadow mode, every chunk has already been sent.
        Ok(if is_observed { String::new() } else { response.text })
    }
}
