//! Code is preserved. Text counts as code only if a Markdown parser classifies it so in every dialect.

use pulldown_cmark::{Event, Tag};

use super::dialects::holds_in_all_dialects;
use super::{MAX_LOOKAHEAD_BYTES, Rewriter, ScanResult, is_line_end};

/// How many runs of backticks are tried as the closing delimiter of a code span.
const MAX_DELIMITER_CANDIDATES: usize = 4;
const MAX_DELIMITER_BYTES: usize = 64;

impl Rewriter<'_> {
    /// If the current offset is inside code, arranges for that code to be copied unchanged and returns `true`.
    pub(super) fn try_preserve_code(&mut self) -> ScanResult<bool> {
        if !self.has_parser_context() || self.state.in_unclear_tag {
            return Ok(false);
        }
        let line = self.get_current_line();
        if self.is_in_code_block(line) {
            self.state.in_code_line = true;
            return Ok(true);
        }
        let Some(end) = self.find_code_span_end(line)? else { return Ok(false) };
        self.copy_until(end);
        Ok(true)
    }

    #[expect(clippy::string_slice, reason = "`line_start` is 0, or follows a line ending in `context`")]
    fn get_current_line(&self) -> &str {
        &self.state.context[self.state.line_start as usize..]
    }

    /// `line` is the output of the current line.
    fn is_in_code_block(&self, line: &str) -> bool {
        let written = self.state.context.as_str();
        let content =
            line.trim_start_matches(|character: char| character.is_ascii_digit() || " \t>-+*.)".contains(character));
        let Some(line_prefix) = line.get(..line.len() - content.len()) else { return false };
        let is_indented = line_prefix.contains("    ") || line_prefix.contains('\t');
        if !(is_indented || written.contains("```") || written.contains("~~~")) {
            return false;
        }
        holds_in_all_dialects(&[written, "x"].concat(), |events| {
            let mut is_block_open = false;
            events.any(|(event, range)| {
                is_block_open = matches!(event, Event::Start(Tag::CodeBlock(_)))
                    || (is_block_open && !matches!(event, Event::End(_)));
                is_block_open && matches!(event, Event::Text(_)) && range.contains(&written.len())
            })
        })
    }

    /// The end of the code span that contains the current offset. The span must start and end on the current `line`.
    fn find_code_span_end(&self, line: &str) -> ScanResult<Option<usize>> {
        if !line.contains('`') {
            return Ok(None);
        }
        let mut end = self.offset;
        for _ in 0..MAX_DELIMITER_CANDIDATES {
            let max_length = (self.offset + MAX_LOOKAHEAD_BYTES).saturating_sub(end);
            let delimiter_start = self.scan_while(end, max_length, |byte| byte != b'`' && !is_line_end(byte))?;
            if self.peek_byte(delimiter_start)? != Some(b'`') {
                break;
            }
            end = self.scan_while(delimiter_start, MAX_DELIMITER_BYTES, |byte| byte == b'`')?;
            let span_tail = self.get_input(self.offset..end);
            if end < delimiter_start + MAX_DELIMITER_BYTES && self.closes_code_span(span_tail) {
                // The following input could still make this line a link reference definition or a table header.
                let may_be_definition = span_tail.contains("]:") && self.state.context.contains('[');
                let has_pipe = line.contains('|') || span_tail.contains('|');
                if may_be_definition || (has_pipe && self.may_be_table_header(end)?) {
                    return Ok(None);
                }
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    /// Whether appending `span_tail` to the output closes a code span that starts on the current line.
    fn closes_code_span(&self, span_tail: &str) -> bool {
        let written = self.state.context.as_str();
        let line_range = self.state.line_start as usize..written.len();
        let text = [written, span_tail].concat();
        holds_in_all_dialects(&text, |events| {
            events.any(|(event, range)| {
                matches!(event, Event::Code(_)) && line_range.contains(&range.start) && range.end == text.len()
            })
        })
    }

    /// Whether the line after the one that contains `offset` could be the delimiter row of a table.
    fn may_be_table_header(&self, offset: usize) -> ScanResult<bool> {
        let line_end = self.scan_while(offset, MAX_LOOKAHEAD_BYTES, |byte| !is_line_end(byte))?;
        let row_start = line_end + 1 + usize::from(self.is_crlf(line_end)?);
        if line_end >= offset + MAX_LOOKAHEAD_BYTES {
            return Ok(true);
        }
        if self.peek_byte(row_start)?.is_none() {
            return Ok(false);
        }
        let row_end = self.scan_while(row_start, MAX_LOOKAHEAD_BYTES, |byte| b"|-:> \t\x0b\x0c".contains(&byte))?;
        Ok(row_end >= row_start + MAX_LOOKAHEAD_BYTES
            || (self.get_input(row_start..row_end).contains('-') && self.peek_byte(row_end)?.is_none_or(is_line_end)))
    }
}
