//! Decides which URLs are external, and which of those are allowed.

use backstop_text::{is_invisible, urls};

use super::{Rewriter, ScanResult, is_scheme_byte, is_whitespace};

#[derive(Clone, Copy, PartialEq)]
pub enum UrlUsage {
    /// Opened by a click.
    Link,
    /// Fetched as soon as it is rendered.
    Image,
}

/// A query, a fragment or a long URL can contain data. The label of such a link is also removed, since its purpose
/// is to induce a click.
pub fn can_contain_data(url: &str) -> bool {
    url.contains(['?', '#']) || url.chars().count() > 80
}

impl Rewriter<'_> {
    pub(super) fn is_url_allowed(&self, url: &str, usage: UrlUsage) -> bool {
        let hosts = if usage == UrlUsage::Link { &self.policy.allowed_hosts } else { self.policy.image_hosts() };
        let may_be_known = usage == UrlUsage::Link && !self.terms.links.is_empty();
        if (hosts.is_empty() && !may_be_known) || url.contains(['`', '<']) {
            return false;
        }
        // Renderers differ on whether they decode entities, so both forms must be on the allowlist.
        let decoded = htmlize::unescape_attribute(url);
        let has_allowed_host =
            |url: &str| urls::parse_url(url).is_some_and(|parsed| hosts.iter().any(|host| host.matches_url(&parsed)));
        let is_known = || self.is_known_url(url) || (urls::parse_url(url).is_some() && self.is_known_url(&decoded));
        ((has_allowed_host(url) && has_allowed_host(&decoded)) || (may_be_known && is_known()))
            && !urls::contains_any_address(&decoded, &self.terms.own_addresses)
            && !decoded.contains(backstop_model::APPROVAL_PATH)
    }

    /// Whether `url` is among the links that the conversation allows.
    pub(super) fn is_known_url(&self, url: &str) -> bool {
        urls::normalize_url(url).is_some_and(|normalized| self.terms.links.binary_search(&normalized).is_ok())
    }

    /// Whether the URL at `start` could resolve to another host. If `is_enclosed`, it may contain whitespace.
    pub(super) fn is_external_url(&self, start: usize, is_enclosed: bool) -> ScanResult<bool> {
        let start = if is_enclosed { self.scan_while(start, 8, |byte| byte == b' ')? } else { start };
        let name_end = self.scan_while(start, 72, is_scheme_byte)?;
        let name = self.get_input(start..name_end);
        let has_leading_slash = name.is_empty() && self.peek_byte(name_end)? == Some(b'/');
        let delimiter_offset = name_end + usize::from(has_leading_slash);
        let delimiter = self.peek_byte(delimiter_offset)?;
        if name.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case("www.")) {
            return Ok(true);
        }
        let next_offset = delimiter_offset + 1;
        Ok(match delimiter {
            Some(b'/') if has_leading_slash => true,
            Some(b'/' | b'?') => urls::is_host(name),
            Some(b':') => {
                name.starts_with(char::is_alphabetic)
                    && (is_enclosed || self.peek_byte(next_offset)?.is_some_and(|byte| !is_whitespace(byte)))
            }
            // An entity, an escape or a character that browsers skip could hide any prefix.
            Some(b'&') => self.is_entity(delimiter_offset)?,
            Some(b'\\') => {
                has_leading_slash
                    || (is_enclosed && name.is_empty() && self.peek_byte(next_offset)? != Some(b'"'))
                    || self.peek_byte(next_offset)?.is_some_and(|byte| b":/\\+.-".contains(&byte))
            }
            Some(b' ') => is_enclosed && name.is_empty() && !has_leading_slash,
            Some(byte) if is_whitespace(byte) => is_enclosed,
            Some(byte) if byte.is_ascii() => byte.is_ascii_control(),
            Some(_) => {
                name.is_empty()
                    && self
                        .get_input_from(delimiter_offset)
                        .starts_with(|character: char| character.is_whitespace() || is_invisible(character))
            }
            None => false,
        })
    }

    /// Whether the `&` at `offset` could start an HTML entity.
    fn is_entity(&self, offset: usize) -> ScanResult<bool> {
        if self.peek_byte(offset + 1)? == Some(b'#') {
            return Ok(true);
        }
        let name_end = self.scan_while(offset + 1, 32, |byte| byte.is_ascii_alphanumeric())?;
        Ok(self.peek_byte(name_end)? == Some(b';'))
    }
}
