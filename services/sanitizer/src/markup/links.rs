//! Markdown links, images and link reference definitions.

use std::ops::Range;

use backstop_config::Channel;
use backstop_text::urls::{IMAGE_REMOVED, LINK_REMOVED};
use backstop_text::{get_suffix, is_unspaced};

use super::url_policy::{UrlUsage, can_contain_data};
use super::{MAX_LOOKAHEAD_BYTES, Rewriter, ScanResult, is_line_end, is_whitespace};

/// Also applies to a link's title.
const MAX_LABEL_BYTES: usize = 512;
/// The maximum whitespace and block quote markers before a destination.
const MAX_PADDING_BYTES: usize = 64;

/// The external destination of a link.
struct Destination {
    /// `start` and `end` include any angle brackets.
    start: usize,
    end: usize,
    url: Range<usize>,
    /// The URL is too long to check, or follows too much padding.
    exceeds_lookahead: bool,
}

impl Rewriter<'_> {
    /// Handles `[`. A simple inline link is checked as a unit. Any other is left to `handle_label_end`, which checks
    /// every destination.
    pub(super) fn handle_label_start(&mut self) -> ScanResult<()> {
        let is_image = self.state.context.ends_with('!');
        let label_end = self.scan_while(self.offset + 1, MAX_LABEL_BYTES, |byte| !b"[]\n\r".contains(&byte))?;
        let is_inline = self.peek_byte(label_end)? == Some(b']') && self.peek_byte(label_end + 1)? == Some(b'(');
        if is_inline
            && let Some(destination) = self.scan_destination(label_end + 2, true)?
            && let Some(link_end) = self.find_link_end(&destination)?
        {
            let usage = if is_image { UrlUsage::Image } else { UrlUsage::Link };
            if !self.is_destination_allowed(&destination, usage) {
                if is_image {
                    self.try_replace(1, link_end, IMAGE_REMOVED)?;
                    return Ok(());
                }
                return self.remove_link(label_end, &destination, link_end);
            }
            if self.is_simple_link(label_end, &destination, link_end) {
                self.copy_until(destination.end);
                return Ok(());
            }
        }
        if is_image && self.state.saw_link_definition {
            // That definition is allowed for a link, and must not be used by an image.
            return self.replace_until(self.offset + 1, " [");
        }
        self.state.saw_reference_image |= is_image;
        self.copy_byte()
    }

    /// Handles `]`.
    pub(super) fn handle_label_end(&mut self) -> ScanResult<()> {
        let is_inline = match self.peek_byte(self.offset + 1)? {
            Some(b'(') => true,
            Some(b':') => false,
            _ => return self.copy_byte(),
        };
        let delimiter_end = self.offset + 2;
        let escaped_delimiter = if is_inline { "] (" } else { "] :" };
        let destination = self.scan_destination(delimiter_end, is_inline)?;
        if !is_inline && self.could_definition_change_code_spans() {
            return self.replace_until(delimiter_end, escaped_delimiter);
        }
        let Some(destination) = destination else { return self.copy_byte() };
        if destination.start == destination.end {
            return self.replace_until(delimiter_end, escaped_delimiter);
        }
        let usage = if self.state.saw_reference_image { UrlUsage::Image } else { UrlUsage::Link };
        if self.is_destination_allowed(&destination, usage) {
            self.state.saw_link_definition |= !is_inline && !self.is_destination_allowed(&destination, UrlUsage::Image);
            return self.copy_byte();
        }
        let delimiter = if is_inline { escaped_delimiter } else { "]:" };
        let padding = if destination.start > delimiter_end { " " } else { "" };
        let was_replaced = self.try_replace(0, destination.end, &[delimiter, padding, LINK_REMOVED].concat())?;
        self.state.skipping_word = was_replaced && destination.exceeds_lookahead;
        Ok(())
    }

    /// Scans the destination at `offset`, after `](` or `]:`. Returns `None` if it is on the application's own host.
    fn scan_destination(&self, offset: usize, is_inline: bool) -> ScanResult<Option<Destination>> {
        // It may be on the next line, after block quote markers.
        let mut newline_count = 0;
        let start = self.scan_while(offset, MAX_PADDING_BYTES, |byte| {
            newline_count += usize::from(byte == b'\n');
            (is_whitespace(byte) && newline_count < 2) || byte == b'>'
        })?;
        if start == offset + MAX_PADDING_BYTES {
            return Ok(Some(Destination { start: offset, end: offset, url: offset..offset, exceeds_lookahead: true }));
        }
        let is_enclosed = self.peek_byte(start)? == Some(b'<');
        let url_start = start + usize::from(is_enclosed);
        if !self.is_external_url(url_start, is_enclosed)? {
            return Ok(None);
        }
        let mut parenthesis_depth = 0;
        let url_end = self.scan_while(url_start, MAX_LOOKAHEAD_BYTES, |byte| {
            parenthesis_depth += i32::from(byte == b'(') - i32::from(byte == b')');
            if is_enclosed {
                !is_line_end(byte) && !b"<>".contains(&byte)
            } else {
                !is_whitespace(byte) && (parenthesis_depth >= 0 || !is_inline)
            }
        })?;
        let end = url_end + usize::from(is_enclosed && self.peek_byte(url_end)? == Some(b'>'));
        let exceeds_lookahead = url_end >= url_start + MAX_LOOKAHEAD_BYTES;
        Ok(Some(Destination { start, end, url: url_start..url_end, exceeds_lookahead }))
    }

    fn is_destination_allowed(&self, destination: &Destination, usage: UrlUsage) -> bool {
        !destination.exceeds_lookahead && self.is_url_allowed(self.get_input(destination.url.clone()), usage)
    }

    /// The offset after an inline link's title and `)`. Returns `None` if the link is malformed or spans lines.
    fn find_link_end(&self, destination: &Destination) -> ScanResult<Option<usize>> {
        let mut offset = self.scan_while(destination.end, 16, |byte| byte == b' ')?;
        if let Some(quote @ (b'"' | b'\'')) = self.peek_byte(offset)? {
            offset = self.scan_while(offset + 1, MAX_LABEL_BYTES, |byte| byte != quote && !is_line_end(byte))?;
            if self.peek_byte(offset)? != Some(quote) {
                return Ok(None);
            }
            offset = self.scan_while(offset + 1, 16, |byte| byte == b' ')?;
        }
        Ok((self.peek_byte(offset)? == Some(b')') && !destination.exceeds_lookahead).then_some(offset + 1))
    }

    /// Whether the label and the URL need no further checks, and every renderer parses them as a link.
    fn is_simple_link(&self, label_end: usize, destination: &Destination, link_end: usize) -> bool {
        let label = self.get_input(self.offset + 1..label_end);
        let url = self.get_input(destination.url.clone());
        let is_plain_label =
            !label.contains(['<', '&', '\\']) && !label.contains("//") && !label.to_ascii_lowercase().contains("www.");
        (is_plain_label || (!label.contains('\\') && self.is_url_allowed(label, UrlUsage::Link)))
            && destination.url.start == label_end + 2
            && !(label.contains('|') || url.contains(['[', ']', '|']) || self.state.in_tag)
            && self.policy.channel == Channel::Markdown
            && self.parses_as_link(link_end)
    }

    /// Replaces the link with its label if that is safe, and otherwise with a placeholder.
    fn remove_link(&mut self, label_end: usize, destination: &Destination, link_end: usize) -> ScanResult<()> {
        let label = self.get_input(self.offset + 1..label_end);
        let recent = self.get_recent_output();
        // The label must not complete markup that was harmless without it.
        let previous_word = recent.rsplit([' ', '\t', '\n', '\r']).next().unwrap_or_default();
        let before_padding = recent.trim_end_matches([' ', '\t', '\n', '\r', '>']);
        let could_complete_markup = previous_word.contains([':', '/', '<', ']', '=', '&', '\\'])
            || ["](", "]:", "<"].iter().any(|delimiter| before_padding.ends_with(delimiter));
        if could_complete_markup
            || self.state.in_tag
            || !label.contains(char::is_alphanumeric)
            || can_contain_data(self.get_input(destination.url.clone()))
        {
            return self.replace_until(link_end, LINK_REMOVED);
        }
        let is_word_character =
            |character: char| (character.is_alphanumeric() && !is_unspaced(character)) || character == '-';
        let needs_space_before = previous_word.ends_with(is_word_character) || previous_word.ends_with('.');
        let needs_space_after =
            self.peek_byte(link_end)?.is_some() && self.get_input_from(link_end).starts_with(is_word_character);
        let get_padding = |needs_space| if needs_space { " " } else { "" };
        let text = [get_padding(needs_space_before), label, get_padding(needs_space_after)].concat();
        // The label is written back into the input, at the link's end, to be scanned like any other text.
        let link = self.offset..link_end;
        if self.try_replace(0, link_end - text.len(), "")? {
            self.input.replace_range(link.clone(), &(" ".repeat(link.len() - text.len()) + &text));
        }
        Ok(())
    }

    /// Defining a label with an unmatched backtick would change which of the earlier text is code.
    fn could_definition_change_code_spans(&self) -> bool {
        if self.policy.channel == Channel::Plain {
            return false;
        }
        // Without the parser context, a stream retains only its recent output.
        let lookbehind = if self.has_parser_context() {
            get_suffix(&self.state.context, MAX_LOOKAHEAD_BYTES)
        } else {
            self.get_recent_output()
        };
        let mut bracket_splits =
            lookbehind.rmatch_indices('[').filter_map(|(offset, _)| lookbehind.split_at_checked(offset));
        let Some((before, label)) = bracket_splits.find(|(before, _)| !before.ends_with('\\')) else {
            return !self.has_parser_context();
        };
        if !label.contains('`') {
            return false;
        }
        let starts_line = !before.rsplit(['\n', '\r']).next().unwrap_or_default().contains(char::is_alphabetic);
        let backtick_runs: Vec<_> = label.split(|character| character != '`').filter(|run| !run.is_empty()).collect();
        starts_line && (label.contains('\\') || backtick_runs.chunks(2).any(|pair| pair.first() != pair.get(1)))
    }
}
