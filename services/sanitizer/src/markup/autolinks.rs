//! Bare URLs, which renderers convert to links.

use backstop_config::Channel;
use backstop_text::is_unspaced;
use backstop_text::urls::{self, LINK_REMOVED};

use super::url_policy::UrlUsage;
use super::{MAX_LOOKAHEAD_BYTES, Rewriter, ScanResult, is_whitespace};

const MAX_HOST_BYTES: usize = 256;

fn is_host_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b".-".contains(&byte) || !byte.is_ascii()
}

/// Removes trailing punctuation, and any following sentence in a script without spaces.
fn trim_host(text: &str) -> &str {
    take_until(text, is_unspaced).trim_end_matches(|character: char| !character.is_alphanumeric())
}

fn take_until(text: &str, is_delimiter: impl Fn(char) -> bool) -> &str {
    text.split_once(is_delimiter).map_or(text, |(before, _)| before)
}

impl Rewriter<'_> {
    pub(super) fn handle_autolink(&mut self) -> ScanResult<()> {
        let Some(written_length) = self.match_url_start()? else { return self.copy_byte() };
        // A renderer treats the entire word as the URL.
        let end = self.scan_while(self.offset, MAX_LOOKAHEAD_BYTES, |byte| !is_whitespace(byte) && byte != b'<')?;
        let word = self.get_input(self.offset..end);
        let is_too_long = end >= self.offset + MAX_LOOKAHEAD_BYTES;
        let trimmed = urls::trim_url(word);
        let (_, written_prefix) = self.split_output(written_length);
        let url = [written_prefix, trimmed].concat();
        let host_is_scheme = word
            .get(3..)
            .and_then(|rest| rest.split('/').next())
            .is_some_and(|host| host.ends_with(':') && host.len() + 3 < word.len());
        if !is_too_long
            && !host_is_scheme
            && word.len() - trimmed.len() <= 6
            && !word.contains('`')
            && self.is_url_allowed(&url, UrlUsage::Link)
        {
            let safe_length = self.measure_safe_prefix(word, &url);
            self.copy_until(self.offset + safe_length);
            return Ok(());
        }
        // Only the URL is removed. The rest of the word may be markup, or a sentence without spaces.
        let url_part = take_until(word, |character| "[]>\"'`|".contains(character) || is_unspaced(character));
        let exceeds_lookahead = is_too_long && url_part.len() == word.len();
        let length = if exceeds_lookahead { url_part.len() } else { urls::trim_url(url_part).len().max(1) };
        let was_replaced = self.try_replace(written_length, self.offset + length, LINK_REMOVED)?;
        self.state.skipping_word = was_replaced && exceeds_lookahead;
        Ok(())
    }

    /// How many bytes of `word`, the unread part of the allowed `url`, can be copied without further checks.
    fn measure_safe_prefix(&self, word: &str, url: &str) -> usize {
        let before_markup =
            take_until(word, |character| "[]>".contains(character) || (self.state.in_tag && character == '='));
        // Not every renderer starts a link here, so a nested URL is also checked, unless the user typed both.
        if self.is_known_url(url) {
            return before_markup.len();
        }
        let lowercase = before_markup.to_ascii_lowercase();
        let nested_start = ["://", "www.", "&#", "\\", ")"]
            .into_iter()
            .filter_map(|marker| lowercase.match_indices(marker).map(|(offset, _)| offset).find(|offset| *offset > 3))
            .min();
        match nested_start {
            Some(offset) if lowercase.get(offset..).is_some_and(|nested| nested.starts_with("www.")) => offset + 3,
            Some(offset) => offset,
            None => lowercase.len(),
        }
    }

    /// If the current offset is inside a URL, returns how many of its bytes are already in the output.
    /// Each `match_*` function that it calls returns the same for one kind of URL.
    fn match_url_start(&self) -> ScanResult<Option<usize>> {
        let byte = *self.input.as_bytes().get(self.offset).expect("`scan_next` has read the byte at `offset`");
        if let Some(written_length) = self.match_scheme(byte)? {
            return Ok(Some(written_length));
        }
        if let Some(written_length) = self.match_www_prefix(byte)? {
            return Ok(Some(written_length));
        }
        match byte {
            b'/' => self.match_scheme_relative_url(),
            b'.' => self.match_bare_host(),
            _ => Ok(None),
        }
    }

    fn match_scheme(&self, byte: u8) -> ScanResult<Option<usize>> {
        if byte == b'.' || byte == b'/' {
            return Ok(None);
        }
        let scheme_length = self.count_trailing_output(u8::is_ascii_alphabetic);
        if self.match_encoded(self.offset, "://".bytes())?.is_some() {
            return Ok(Some(scheme_length));
        }
        let (_, scheme) = self.split_output(scheme_length);
        let is_mail_or_chat_url = byte == b':'
            && ["mailto", "xmpp"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
            && self.peek_byte(self.offset + 1)?.is_some_and(|next| next.is_ascii_alphanumeric());
        Ok(is_mail_or_chat_url.then_some(scheme_length))
    }

    fn match_www_prefix(&self, byte: u8) -> ScanResult<Option<usize>> {
        let written = self.state.context.as_bytes();
        let max_length = self.count_trailing_output(|byte| byte.eq_ignore_ascii_case(&b'w')).min(3);
        // Only an entity can encode a `w` that is not in the output yet.
        let min_length = if byte == b'&' { 0 } else { 3 };
        for written_length in (min_length..=max_length).rev() {
            let starts_word = !written.iter().nth_back(written_length).is_some_and(u8::is_ascii_alphanumeric);
            if starts_word
                && let Some(end) = self.match_encoded(self.offset, "www.".bytes().skip(written_length))?
                && self.peek_byte(end)?.is_some_and(|next| !is_whitespace(next))
            {
                return Ok(Some(written_length));
            }
        }
        Ok(None)
    }

    fn match_scheme_relative_url(&self) -> ScanResult<Option<usize>> {
        let is_in_path =
            self.state.context.as_bytes().last().is_some_and(|last| last.is_ascii_alphanumeric() || *last == b'/');
        if is_in_path || self.peek_byte(self.offset + 1)? != Some(b'/') {
            return Ok(None);
        }
        let host_start = self.offset + 2;
        let host_end = self.scan_while(host_start, MAX_HOST_BYTES, is_host_byte)?;
        Ok(urls::is_host(trim_host(self.get_input(host_start..host_end))).then_some(0))
    }

    /// A plain channel also previews a host that has no scheme, and some Markdown renderers link one.
    fn match_bare_host(&self) -> ScanResult<Option<usize>> {
        let written = &self.state.context;
        let is_inside_host = written.as_bytes().last().is_some_and(|last| is_host_byte(*last))
            && self.peek_byte(self.offset + 1)?.is_some_and(is_host_byte);
        if !is_inside_host {
            return Ok(None);
        }
        let host_prefix = self.get_last_word().rsplit('!').next().unwrap_or_default().trim_start_matches(['.', '-']);
        let host_end = self.scan_while(self.offset, MAX_HOST_BYTES, is_host_byte)?;
        if self.policy.channel == Channel::Markdown && !self.has_query_parameter(host_end)? {
            return Ok(None);
        }
        let is_email_address = match self.peek_byte(host_end)? {
            Some(b'@') => true,
            Some(b'/' | b'?') => false,
            _ => self.split_output(host_prefix.len()).0.ends_with('@'),
        };
        if host_prefix.is_empty() || is_email_address {
            return Ok(None);
        }
        let host = [host_prefix, trim_host(self.get_input(self.offset..host_end))].concat();
        Ok(urls::is_host(&host).then_some(host_prefix.len()))
    }

    fn has_query_parameter(&self, host_end: usize) -> ScanResult<bool> {
        if !matches!(self.peek_byte(host_end)?, Some(b'/' | b'?')) {
            return Ok(false);
        }
        let url_end = self.scan_while(host_end, 512, |byte| !is_whitespace(byte) && !b"<>[]`\"'|".contains(&byte))?;
        Ok(self.get_input(host_end..url_end).split_once('?').is_some_and(|(_, query)| query.contains('=')))
    }

    /// Counts up to 32 bytes at the end of the output that satisfy `predicate`.
    fn count_trailing_output(&self, predicate: impl Fn(&u8) -> bool) -> usize {
        self.state.context.bytes().rev().take(32).take_while(predicate).count()
    }

    /// The end of `expected`, if it occurs at `offset` literally or with entities and backslash escapes.
    fn match_encoded(&self, mut offset: usize, expected: impl Iterator<Item = u8>) -> ScanResult<Option<usize>> {
        for expected_byte in expected {
            offset = match self.peek_byte(offset)? {
                Some(byte) if byte.eq_ignore_ascii_case(&expected_byte) => offset + 1,
                Some(b'\\') if expected_byte != b'w' && self.peek_byte(offset + 1)? == Some(expected_byte) => {
                    offset + 2
                }
                Some(b'&') => {
                    let end = self.scan_while(offset + 1, 12, |byte| byte.is_ascii_alphanumeric() || byte == b'#')?;
                    if self.peek_byte(end)? != Some(b';') {
                        return Ok(None);
                    }
                    let decoded = htmlize::unescape(self.get_input(offset..end + 1));
                    if !decoded.as_bytes().eq_ignore_ascii_case(&[expected_byte]) {
                        return Ok(None);
                    }
                    end + 1
                }
                _ => return Ok(None),
            };
        }
        Ok(Some(offset))
    }
}
