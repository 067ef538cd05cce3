//! Pure text functions that several guards share.

#![warn(clippy::indexing_slicing, clippy::string_slice)]

mod deobfuscate;
pub mod flatten;
mod normalize;
pub mod sensitive;
pub mod shingles;
pub mod stems;
pub mod urls;

use std::borrow::Cow;

pub use deobfuscate::{TextVariant, decode_invisible_text, deobfuscate_text};
pub use normalize::{is_invisible, normalize_text};

/// Declares a regular expression that is compiled on first use.
#[macro_export]
macro_rules! pattern {
    ($name:ident = $pattern:expr) => {
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(&$pattern).expect("a built-in pattern is valid"));
    };
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Returns `None` if `bytes` is malformed.
pub fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    (!had_errors).then_some(text)
}

pub fn read_file(path: &std::path::Path) -> std::io::Result<String> {
    let text = decode_text(&std::fs::read(path)?).filter(|text| !text.contains('\0')).map(Cow::into_owned);
    text.ok_or_else(|| std::io::Error::other("it is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8"))
}

/// The longest prefix of `text` that fits in `max_bytes`.
#[expect(clippy::string_slice, reason = "`floor_char_boundary` returns a character boundary of `text`")]
pub fn get_prefix(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// The longest suffix of `text` that fits in `max_bytes`.
#[expect(clippy::string_slice, reason = "`ceil_char_boundary` returns a character boundary of `text`")]
pub fn get_suffix(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Splits an identifier in snake, kebab or camel case into lowercase words.
pub fn split_identifier(name: &str) -> Vec<String> {
    pattern!(WORD = "[a-z]+|[A-Z][a-z]+|[A-Z]+?(?:[A-Z][a-z]+)|[A-Z]+");
    let mut words = Vec::new();
    for word in WORD.find_iter(name).map(|word| word.as_str()) {
        // In "getURLContents" the last capital of the acronym starts the next word.
        let boundary = word.rfind(char::is_uppercase).filter(|offset| offset + 1 < word.len()).unwrap_or(0);
        let (acronym, rest) = word.split_at(boundary);
        words.extend([acronym, rest].into_iter().filter(|part| !part.is_empty()).map(str::to_lowercase));
    }
    words
}

/// Whether the space-separated `list` contains `word`, ignoring ASCII case.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.as_bytes().split(|byte| *byte == b' ').any(|entry| entry.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether `character` belongs to a script that has no spaces between words.
pub fn is_unspaced(character: char) -> bool {
    matches!(
        character,
        '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ffef}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_identifiers_into_words() {
        assert_eq!(split_identifier("mcp__fs.getURLContents-v2"), ["mcp", "fs", "get", "url", "contents", "v"]);
        assert_eq!(split_identifier("SEND_EMAIL"), ["send", "email"]);
    }

    #[test]
    fn byte_order_mark_selects_encoding() {
        assert_eq!(decode_text(b"\xef\xbb\xbfhi").unwrap(), "hi");
        assert_eq!(decode_text(b"\xff\xfeh\0i\0").unwrap(), "hi");
        assert_eq!(decode_text(b"caf\xe9"), None);
    }

    #[test]
    fn truncates_at_character_boundaries() {
        for (max_bytes, expected_prefix, expected_suffix) in [(1, "", ""), (3, "éa", "añ"), (9, "éañ", "éañ")] {
            assert_eq!(get_prefix("éañ", max_bytes), expected_prefix);
            assert_eq!(get_suffix("éañ", max_bytes), expected_suffix);
        }
    }
}
