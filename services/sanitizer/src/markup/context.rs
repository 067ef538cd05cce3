//! The parser context: the earlier output that is retained so that a Markdown parser can classify the next input.

use std::ops::Range;

use backstop_config::Channel;
use pulldown_cmark::{Event, OffsetIter, Tag, TagEnd};

use super::dialects::{holds_in_all_dialects, map_dialects};
use super::{MAX_LOOKBEHIND_BYTES, Rewriter};

/// The context is compacted each time that it has grown by this much.
const COMPACTION_INTERVAL_BYTES: usize = 1024;
/// After a single block or line longer than this, no further text is treated as code.
const MAX_CONTEXT_BYTES: usize = 32 << 10;

/// The parts of the context that cannot affect how the following text is parsed.
#[derive(Clone, Default, PartialEq)]
struct DiscardableContext {
    /// The length of the text before the last block.
    prefix_length: usize,
    /// The lines of code in the last block.
    code_lines: Range<usize>,
}

#[expect(clippy::string_slice, reason = "`offset` is 0, or a bound of a range that the parser reported for `text`")]
fn find_line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind(['\n', '\r']).map_or(0, |line_end| line_end + 1)
}

/// `lines` contains only complete lines. Nothing is discardable if the dialects disagree.
fn find_discardable_context(lines: &str) -> DiscardableContext {
    if !lines.contains("```") && !lines.contains("~~~") {
        let block_start = lines.rmatch_indices("\n\n").map(|(offset, _)| offset + 2).find(|offset| {
            lines.get(*offset..).is_some_and(|block| block.starts_with(|first: char| !first.is_whitespace()))
        });
        if let Some(block_start) = block_start
            && lines.len() - block_start < COMPACTION_INTERVAL_BYTES
        {
            return DiscardableContext { prefix_length: block_start, code_lines: 0..0 };
        }
    }
    let results = map_dialects(lines, |events| find_discardable_in_dialect(lines, events));
    results.first().filter(|first| results.iter().all(|result| result == *first)).cloned().unwrap_or_default()
}

fn find_discardable_in_dialect(lines: &str, events: &mut OffsetIter) -> DiscardableContext {
    let mut open_tags = Vec::new();
    let mut block_start = 0;
    let mut code = 0..0;
    for (event, range) in events {
        match event {
            Event::Start(tag) => {
                if open_tags.is_empty() || (open_tags.len() == 1 && tag == Tag::Item) {
                    block_start = range.start;
                }
                code = 0..0;
                open_tags.push(tag.to_end());
            }
            Event::End(_) => {
                open_tags.pop();
            }
            Event::Text(_) if open_tags.last() == Some(&TagEnd::CodeBlock) => {
                let code_start = if code.end == 0 { range.start } else { code.start };
                code = code_start..range.end;
            }
            _ => {}
        }
    }
    let Some(code_text) = lines.get(code.clone()) else { return DiscardableContext::default() };
    // The first line may also open a list or a block quote, so it is retained.
    let start = code_text.find('\n').map_or(code.end, |line_end| code.start + line_end + 1);
    let end = if code.end == start { start } else { find_line_start(lines, code.end).max(start) };
    DiscardableContext { prefix_length: find_line_start(lines, block_start), code_lines: start..end }
}

impl Rewriter<'_> {
    pub(super) fn compact_context_if_due(&mut self) {
        if self.state.context.len() < self.state.compacted_length as usize + COMPACTION_INTERVAL_BYTES {
            return;
        }
        self.release_output(0);
        let state = &mut *self.state;
        state.context_lost |= state.context.len() > MAX_CONTEXT_BYTES || self.policy.channel == Channel::Plain;
        if state.context_lost {
            self.enforce_context_limit();
            return;
        }
        let discardable = find_discardable_context(&state.context);
        state.context.drain(discardable.code_lines);
        state.context.drain(..discardable.prefix_length);
        let length = state.context.len() as u32;
        state.released = length;
        state.line_start = length;
        state.compacted_length = length;
    }

    pub(super) fn enforce_context_limit(&mut self) {
        let state = &mut *self.state;
        state.context_lost |= state.context.len() > MAX_CONTEXT_BYTES + COMPACTION_INTERVAL_BYTES;
        if state.context_lost && state.context.len() > 4 * MAX_LOOKBEHIND_BYTES {
            let discarded_length = state.context.floor_char_boundary(state.context.len() - 2 * MAX_LOOKBEHIND_BYTES);
            state.context.drain(..discarded_length);
            state.released -= discarded_length as u32;
            state.line_start = 0;
            state.compacted_length = 0;
        }
    }

    pub(super) fn has_parser_context(&self) -> bool {
        self.policy.channel == Channel::Markdown
            && !self.state.context_lost
            && self.state.context.len() <= MAX_CONTEXT_BYTES
    }

    /// Whether the output certainly ends outside a raw HTML block.
    pub(super) fn is_outside_html_block(&self) -> bool {
        let text = [&self.state.context, "x"].concat();
        let ends_outside_html = |events: &mut OffsetIter| {
            !events.any(|(event, range)| matches!(event, Event::Start(Tag::HtmlBlock)) && range.end == text.len())
        };
        self.has_parser_context()
            && text.len() < 2 * COMPACTION_INTERVAL_BYTES
            && holds_in_all_dialects(&text, ends_outside_html)
    }

    /// Whether every dialect parses the input up to `end` as a link or an image.
    pub(super) fn parses_as_link(&self, end: usize) -> bool {
        if !self.has_parser_context() {
            return false;
        }
        let written = self.state.context.as_str();
        let link = self.get_input(self.offset..end);
        let is_unambiguous = |text: &str| memchr::memchr3(b'`', b'<', b'\\', text.as_bytes()).is_none();
        if is_unambiguous(written) && is_unambiguous(link) && !written.ends_with(']') {
            return true;
        }
        let text = [written, link].concat();
        holds_in_all_dialects(&text, |events| {
            events.any(|(event, range)| {
                matches!(event, Event::Start(Tag::Link { .. } | Tag::Image { .. })) && range.end == text.len()
            })
        })
    }
}
