//! Removes the links and images that could exfiltrate data.
//!
//! The input is scanned once, left to right. Each decision depends on the output so far and on a bounded lookahead,
//! and scanning pauses until that lookahead is available. So the result cannot depend on chunk boundaries.

mod autolinks;
mod code_spans;
mod context;
mod dialects;
mod html;
mod links;
#[cfg(test)]
mod tests;
mod url_policy;

use std::ops::Range;

use backstop_config::{Channel, Output};
use backstop_proto::SanitizerContext;
use backstop_proto::sanitizer_state::Markup;
use backstop_text::{get_suffix, is_unspaced};

/// The maximum lookahead of a decision, not counting a link's label.
const MAX_LOOKAHEAD_BYTES: usize = 4096;
const MAX_LOOKBEHIND_BYTES: usize = 128;
/// How much of the last word stays unreleased, so that it can still be removed.
const MAX_RETRACTABLE_BYTES: usize = 64;

/// The decision depends on input that has not been received.
struct NeedMoreInput;
type ScanResult<T> = Result<T, NeedMoreInput>;

struct Rewriter<'a> {
    policy: &'a Output,
    terms: &'a SanitizerContext,
    state: &'a mut Markup,
    input: String,
    /// The next unread byte of `input`.
    offset: usize,
    /// No chunk follows `input`.
    is_last: bool,
    output: String,
}

/// The bytes that `Rewriter::scan_next` dispatches on. All others are copied.
#[expect(clippy::indexing_slicing, reason = "evaluated at compile time, where an invalid index is a build error")]
static IS_SPECIAL_BYTE: [bool; 256] = {
    let special_bytes = b"\n\r[]<>=:./&\\";
    let mut table = [false; 256];
    let mut index = 0;
    while index < special_bytes.len() {
        table[special_bytes[index] as usize] = true;
        index += 1;
    }
    table
};

#[expect(clippy::indexing_slicing, reason = "`IS_SPECIAL_BYTE` has an entry for each `u8`")]
fn is_special_byte(byte: u8) -> bool {
    IS_SPECIAL_BYTE[byte as usize]
}

pub fn rewrite_chunk(
    policy: &Output,
    terms: &SanitizerContext,
    state: &mut Markup,
    chunk: String,
    is_last: bool,
) -> String {
    if chunk.is_empty() && !is_last {
        return chunk;
    }
    let input = if state.unread.is_empty() { chunk } else { std::mem::take(&mut state.unread) + &chunk };
    let output = String::with_capacity(input.len() + MAX_RETRACTABLE_BYTES);
    let mut rewriter = Rewriter { policy, terms, state, input, offset: 0, is_last, output };
    while rewriter.offset < rewriter.input.len() && rewriter.scan_next().is_ok() {}
    let retained_length = if is_last { 0 } else { rewriter.get_last_word().len() };
    rewriter.release_output(retained_length);
    rewriter.enforce_context_limit();
    rewriter.buffer_unread_input();
    rewriter.output
}

fn is_whitespace(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn is_scheme_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+.-".contains(&byte)
}

impl Rewriter<'_> {
    fn scan_next(&mut self) -> ScanResult<()> {
        if self.state.skipping_word {
            self.offset = self.find_next_byte(is_whitespace);
            self.state.skipping_word = self.offset == self.input.len();
            return Ok(());
        }
        let literal_end = if self.state.in_code_line {
            self.find_next_byte(is_line_end)
        } else {
            self.find_next_byte(is_special_byte)
        };
        self.copy_until(literal_end);
        match self.input.as_bytes().get(self.offset) {
            None => Ok(()),
            Some(b'\n' | b'\r') => self.handle_line_end(),
            Some(b'[') => self.handle_label_start(),
            Some(b']') => self.handle_label_end(),
            Some(b'<' | b'>' | b'=') if self.policy.channel == Channel::Plain => self.copy_byte(),
            Some(b'<') => self.handle_tag_start(),
            Some(b'>') => self.handle_tag_end(),
            Some(b'=') => self.handle_attribute(),
            Some(_) => self.handle_autolink(),
        }
    }

    fn handle_line_end(&mut self) -> ScanResult<()> {
        let is_crlf = self.is_crlf(self.offset)?;
        // A blank line ends any tag.
        self.state.in_tag &= !self.get_recent_output().trim_end_matches([' ', '\t']).ends_with(['\n', '\r']);
        self.state.in_unclear_tag &= self.state.in_tag;
        self.copy_until(self.offset + 1 + usize::from(is_crlf));
        self.state.in_code_line = false;
        self.state.line_start = self.state.context.len() as u32;
        self.compact_context_if_due();
        Ok(())
    }

    /// Panics if `range` is invalid, since an empty fallback would let the text pass its check.
    #[expect(clippy::string_slice, reason = "scan offsets adjoin an ASCII byte, or come from `ceil_char_boundary`")]
    fn get_input(&self, range: Range<usize>) -> &str {
        &self.input[range]
    }

    fn get_input_from(&self, start: usize) -> &str {
        self.get_input(start..self.input.len())
    }

    #[expect(clippy::string_slice, reason = "`offset` is a character boundary of `input`")]
    fn buffer_unread_input(&mut self) {
        self.state.unread.push_str(&self.input[self.offset..]);
    }

    /// The offset of the next byte that satisfies `predicate`, or the length of the input.
    fn find_next_byte(&self, predicate: impl Fn(u8) -> bool) -> usize {
        let rest = self.get_input_from(self.offset).as_bytes();
        self.offset + rest.iter().position(|byte| predicate(*byte)).unwrap_or(rest.len())
    }

    /// Returns `None` past the end of the last chunk.
    fn peek_byte(&self, offset: usize) -> ScanResult<Option<u8>> {
        match self.input.as_bytes().get(offset) {
            None if !self.is_last => Err(NeedMoreInput),
            byte => Ok(byte.copied()),
        }
    }

    fn is_crlf(&self, offset: usize) -> ScanResult<bool> {
        Ok(self.peek_byte(offset)? == Some(b'\r') && self.peek_byte(offset + 1)? == Some(b'\n'))
    }

    /// The end of the run of bytes from `start` that satisfy `predicate`, truncated to `max_length`.
    fn scan_while(&self, start: usize, max_length: usize, mut predicate: impl FnMut(u8) -> bool) -> ScanResult<usize> {
        let rest = self.input.as_bytes().get(start..).unwrap_or_default();
        match rest.iter().take(max_length).position(|byte| !predicate(*byte)) {
            Some(length) => Ok(start + length),
            None if rest.len() >= max_length || self.is_last => Ok(self.input.ceil_char_boundary(start + max_length)),
            None => Err(NeedMoreInput),
        }
    }

    fn get_recent_output(&self) -> &str {
        get_suffix(&self.state.context, MAX_LOOKBEHIND_BYTES)
    }

    /// Splits the output before its last `suffix_length` bytes.
    fn split_output(&self, suffix_length: usize) -> (&str, &str) {
        let written = &self.state.context;
        let parts = written.len().checked_sub(suffix_length).and_then(|start| written.split_at_checked(start));
        parts.expect("`suffix_length` must be the length of a suffix of `state.context`")
    }

    /// The suffix of the output that could become a scheme, a host or the `!` of an image.
    fn get_last_word(&self) -> &str {
        let tail = get_suffix(&self.state.context, MAX_RETRACTABLE_BYTES);
        let before_word = tail.trim_end_matches(|character: char| {
            (character.is_alphanumeric() && !is_unspaced(character)) || matches!(character, '.' | '-' | '!')
        });
        self.split_output(tail.len() - before_word.len()).1
    }

    #[expect(clippy::string_slice, reason = "`offset` and `end` are character boundaries of `input`, in that order")]
    fn copy_until(&mut self, end: usize) {
        self.state.context.push_str(&self.input[self.offset..end]);
        self.offset = end;
    }

    fn copy_byte(&mut self) -> ScanResult<()> {
        self.copy_until(self.offset + 1);
        Ok(())
    }

    /// Replaces the last `retracted_length` bytes of the output and the input up to `end` with `text`.
    /// Returns `false`, and replaces nothing, if the current offset is inside code.
    fn try_replace(&mut self, retracted_length: usize, end: usize, text: &str) -> ScanResult<bool> {
        if self.try_preserve_code()? {
            return Ok(false);
        }
        self.state.context.truncate(self.state.context.len() - retracted_length);
        self.state.context.push_str(text);
        self.offset = end;
        Ok(true)
    }

    /// Replaces the input up to `end` with `text`, unless the current offset is inside code.
    fn replace_until(&mut self, end: usize, text: &str) -> ScanResult<()> {
        self.try_replace(0, end, text)?;
        Ok(())
    }

    /// Appends the unreleased text to `output`, except for its last `retained_length` bytes.
    #[expect(clippy::string_slice, reason = "`released` and `retained_length` cover whole characters of `context`")]
    fn release_output(&mut self, retained_length: usize) {
        let start = self.state.released as usize;
        let end = self.state.context.len() - retained_length;
        if end > start {
            self.output.push_str(&self.state.context[start..end]);
            self.state.released = end as u32;
        }
    }
}
