//! Raw HTML. Harmless tags are preserved, since prose often contains text such as `a<b` and `List<T>`.
//!
//! From a `<` until the tag has certainly ended, every `=` is checked as the start of an attribute value.

use std::ops::Range;

use backstop_text::is_listed;
use backstop_text::urls::{self, IMAGE_REMOVED};

use super::url_policy::UrlUsage;
use super::{MAX_LOOKAHEAD_BYTES, Rewriter, ScanResult, is_line_end, is_scheme_byte, is_whitespace};

/// Elements that execute or load content, or change how the following text is parsed.
const UNSAFE_ELEMENTS: &str = "script style link meta base iframe frame frameset object embed applet portal \
    fencedframe svg math form template textarea title xmp pre plaintext noscript noembed noframes";
/// Attributes that contain code, or several URLs.
const UNSAFE_ATTRIBUTES: &str = "style srcdoc srcset imagesrcset ping archive attributionsrc";

struct AttributeName {
    lowercase: String,
    /// No value is allowed.
    is_unsafe: bool,
}

struct AttributeValue {
    /// Excludes the quotes.
    range: Range<usize>,
    /// The offset after the value and its closing quote. `None` if it does not end on this line, within the lookahead.
    end: Option<usize>,
}

impl Rewriter<'_> {
    pub(super) fn handle_tag_start(&mut self) -> ScanResult<()> {
        let is_opening = self.peek_byte(self.offset + 1)? != Some(b'/');
        let name_start = self.offset + if is_opening { 1 } else { 2 };
        let name_end = self.scan_while(name_start, 34, is_scheme_byte)?;
        let name = self.get_input(name_start..name_end);
        let delimiter = self.peek_byte(name_end)?;
        let is_tag = name.starts_with(|first: char| first.is_ascii_alphabetic());
        let is_name_complete = delimiter.is_none_or(|byte| is_whitespace(byte) || b"/>\x0c".contains(&byte));
        let is_unsafe = match delimiter {
            Some(b'?') if name.is_empty() => is_opening,
            Some(b'!') if name.is_empty() => {
                let starts_declaration = |byte: u8| byte.is_ascii_alphabetic() || b"-[".contains(&byte);
                is_opening && self.peek_byte(name_end + 1)?.is_some_and(starts_declaration)
            }
            Some(b':') if is_tag && is_opening && name.len() > 1 => self.is_opaque_autolink(name_end)?,
            _ => is_name_complete && is_listed(UNSAFE_ELEMENTS, name),
        };
        if is_unsafe {
            return self.replace_until(self.offset + 1, "< ");
        }
        if is_opening
            && is_name_complete
            && is_listed("img image", name)
            && let Some(tag_end) = self.find_denied_image_end(name_end)?
        {
            // The `<` terminated any URL before it, so a space must replace it.
            let needs_space = self.get_recent_output().ends_with(|last: char| !last.is_ascii_whitespace());
            let padding = if needs_space { " " } else { "" };
            return self.replace_until(tag_end, &[padding, IMAGE_REMOVED].concat());
        }
        self.state.in_tag |= is_tag;
        self.copy_byte()
    }

    /// Whether this is an autolink without `//`, such as `<javascript:x>`. `handle_autolink` checks the others.
    fn is_opaque_autolink(&self, scheme_end: usize) -> ScanResult<bool> {
        let end =
            self.scan_while(scheme_end, MAX_LOOKAHEAD_BYTES, |byte| !is_whitespace(byte) && !b"<>".contains(&byte))?;
        Ok(!self.get_input(scheme_end..end).starts_with("://")
            && (end >= scheme_end + MAX_LOOKAHEAD_BYTES || self.peek_byte(end)? == Some(b'>')))
    }

    /// The offset after the image tag, if it is closed and contains a URL that is not allowed.
    fn find_denied_image_end(&self, name_end: usize) -> ScanResult<Option<usize>> {
        let end = self.scan_while(name_end, MAX_LOOKAHEAD_BYTES, |byte| !b"<>".contains(&byte))?;
        let has_denied_url = self
            .get_input(name_end..end)
            .split(['"', '\'', '='])
            .flat_map(urls::find_urls)
            .any(|url| !self.is_url_allowed(url, UrlUsage::Image));
        Ok((has_denied_url && self.peek_byte(end)? == Some(b'>')).then_some(end + 1))
    }

    pub(super) fn handle_tag_end(&mut self) -> ScanResult<()> {
        // At the start of a line, `>` may be a block quote marker, after which the tag continues.
        let line = self.get_recent_output().rsplit(['\n', '\r']).next().unwrap_or_default();
        self.state.in_tag &= self.state.in_unclear_tag || line.bytes().all(|byte| b" \t>".contains(&byte));
        self.copy_byte()
    }

    pub(super) fn handle_attribute(&mut self) -> ScanResult<()> {
        if !self.state.in_tag {
            return self.copy_byte();
        }
        let name = self.parse_attribute_name();
        let Some(value) = self.scan_attribute_value(&name)? else { return self.copy_byte() };
        let text = self.get_input(value.range.clone());
        // These characters could end the value, or the tag, at a different offset than it appears to end.
        let is_ambiguous =
            text.contains(['<', '>', '[', ']', '`', '|']) || (text.contains('=') && text.contains(['"', '\'']));
        // In a paragraph, a tag with an unclosed quote is only text.
        let may_be_prose = (is_ambiguous || value.end.is_none()) && !text.is_empty();
        if may_be_prose
            && !name.is_unsafe
            && !self.is_external_url(value.range.start, true)?
            && self.is_outside_html_block()
        {
            self.state.in_unclear_tag = true;
            return self.copy_byte();
        }
        let Some(end) = value.end else { return self.replace_until(self.offset + 1, "=\"\" ") };
        let is_external = !is_listed("title alt", &name.lowercase) && self.is_external_url(value.range.start, true)?;
        let usage = if name.lowercase == "href" { UrlUsage::Link } else { UrlUsage::Image };
        if !text.is_empty() && (name.is_unsafe || is_ambiguous || (is_external && !self.is_url_allowed(text, usage))) {
            return self.replace_until(end, "=\"\"");
        }
        self.copy_byte()
    }

    /// Parses the name before the current `=` from the output.
    fn parse_attribute_name(&self) -> AttributeName {
        let recent = self.get_recent_output();
        let trimmed = recent.trim_end_matches(|character: char| character.is_ascii_whitespace() || character == '>');
        let name_start = trimmed.trim_end_matches(|character: char| character.is_ascii_alphabetic()).len();
        let Some(lowercase) = trimmed.get(name_start..).map(str::to_ascii_lowercase) else {
            return AttributeName { lowercase: String::new(), is_unsafe: true };
        };
        let is_event_handler = lowercase.len() > 4 && lowercase.starts_with("on");
        let may_exceed_lookbehind = name_start == 0 && recent.len() > 64;
        let is_unsafe = is_listed(UNSAFE_ATTRIBUTES, &lowercase) || is_event_handler || may_exceed_lookbehind;
        AttributeName { lowercase, is_unsafe }
    }

    /// Scans the value after the current `=`. Returns `None` if there is no value, or it is unquoted and harmless.
    fn scan_attribute_value(&self, name: &AttributeName) -> ScanResult<Option<AttributeValue>> {
        let start = self.scan_while(self.offset + 1, 16, |byte| matches!(byte, b' ' | b'\t'))?;
        Ok(match self.peek_byte(start)? {
            None => None,
            Some(quote @ (b'"' | b'\'')) => {
                let end =
                    self.scan_while(start + 1, MAX_LOOKAHEAD_BYTES, |byte| byte != quote && !is_line_end(byte))?;
                let is_closed = self.peek_byte(end)? == Some(quote);
                Some(AttributeValue { range: start + 1..end, end: is_closed.then_some(end + 1) })
            }
            Some(byte) if byte.is_ascii_whitespace() => Some(AttributeValue { range: start..start, end: None }),
            Some(byte) if !name.is_unsafe && !self.is_external_url(start, false)? && byte != b'\\' => None,
            Some(_) => {
                let end = self.scan_while(start, MAX_LOOKAHEAD_BYTES, |byte| !is_whitespace(byte) && byte != b'>')?;
                Some(AttributeValue { range: start..end, end: (end < start + MAX_LOOKAHEAD_BYTES).then_some(end) })
            }
        })
    }
}
