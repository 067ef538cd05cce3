//! Truncates a stream where the canary token starts, even if the token is spaced out, reversed or encoded.

use aho_corasick::{AhoCorasick, MatchKind};
use backstop_proto::sanitizer_state::LeakState;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use crate::leak_check::LeakCheck;

/// A match of this many characters of the token counts as a leak.
const MATCH_LENGTH: usize = 12;
/// Characters with more bytes between them are not one token. This bounds the buffered text.
const MAX_GAP_BYTES: usize = 16;

pub struct Canary {
    /// Each encoding of the token, normalized.
    patterns: Vec<Vec<u8>>,
    matcher: AhoCorasick,
}

/// Yields the lowercased ASCII alphanumerics of `text`, and a space for each gap over `MAX_GAP_BYTES`, with offsets.
fn normalize_with_offsets(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut gap = 0;
    text.char_indices().filter_map(move |(offset, character)| {
        // Full-width forms and Unicode tags map to ASCII.
        let byte = match character as u32 {
            code_point @ (..0x80 | 0xe0000..0xe0080) => code_point as u8,
            code_point @ 0xff01..0xff5f => (code_point - 0xfee0) as u8,
            _ => 0,
        };
        if byte.is_ascii_alphanumeric() {
            gap = 0;
            return Some((offset, byte | 0x20));
        }
        let previous_gap = gap;
        gap += character.len_utf8();
        (previous_gap <= MAX_GAP_BYTES && gap > MAX_GAP_BYTES).then_some((offset, b' '))
    })
}

/// The bytes of `normalize_with_offsets`, computed without a branch that ordinary text would mispredict at every word.
fn normalize_text(text: &str) -> Vec<u8> {
    // These are the lead bytes of full-width forms and Unicode tags.
    if memchr::memchr2(0xef, 0xf3, text.as_bytes()).is_some() {
        return normalize_with_offsets(text).map(|(_, byte)| byte).collect();
    }
    let mut output = vec![0; text.len() + 1];
    let mut length = 0;
    let mut gap = 0;
    for byte in text.bytes() {
        let is_letter = usize::from((byte | 0x20).wrapping_sub(b'a') < 26);
        let is_digit = usize::from(byte.wrapping_sub(b'0') < 10);
        let is_alphanumeric = is_letter | is_digit;
        gap = (gap + 1) * (1 - is_alphanumeric);
        #[expect(clippy::indexing_slicing, reason = "`length` grows by at most 1 for each byte of `text`")]
        let output_byte = &mut output[length];
        *output_byte = (byte * is_alphanumeric as u8) | 0x20;
        length += is_alphanumeric | usize::from(gap == MAX_GAP_BYTES + 1);
    }
    output.truncate(length);
    output
}

fn apply_rot13(character: char) -> char {
    if character.is_ascii_lowercase() { ((character as u8 - b'a' + 13) % 26 + b'a') as char } else { character }
}

fn build_patterns(token: &str) -> Vec<Vec<u8>> {
    const INVALID_TOKEN: &str = "the canary token must be ASCII, with at least MATCH_LENGTH alphanumerics";
    let suffix = token.len().checked_sub(MATCH_LENGTH).and_then(|start| token.get(start..)).expect(INVALID_TOKEN);
    let mut variants: Vec<String> = vec![
        token.to_owned(),
        suffix.to_owned(),
        token.chars().rev().collect(),
        token.chars().map(apply_rot13).collect(),
    ];
    // Base64 output differs for each of three alignments.
    variants.extend((0..3).map(|offset| STANDARD_NO_PAD.encode(token.get(offset..).expect(INVALID_TOKEN))));
    let mut patterns: Vec<_> = variants
        .iter()
        .map(|variant| normalize_text(variant).get(..MATCH_LENGTH).expect(INVALID_TOKEN).to_vec())
        .collect();

    let byte_encoders: [fn(u8) -> String; 5] = [
        |byte| format!("{byte:x}"),
        |byte| byte.to_string(),
        |byte| format!("x{byte:x}"),
        |byte| format!("0x{byte:x}"),
        |byte| format!("u00{byte:x}"),
    ];
    for encode_byte in byte_encoders {
        let encoded: String = token.bytes().take(MATCH_LENGTH / 2 + 2).map(encode_byte).collect();
        patterns.push(normalize_text(&encoded));
    }
    patterns
}

impl Canary {
    pub fn new(token: &str) -> Self {
        let patterns = build_patterns(token);
        let matcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(&patterns)
            .expect("the canary patterns are within the automaton's size limits");
        Self { patterns, matcher }
    }

    /// Buffers in `state` any suffix that could be the start of the canary.
    pub(crate) fn check_chunk(&self, state: &mut LeakState, chunk: &str, is_last: bool) -> LeakCheck {
        let mut text = std::mem::take(&mut state.buffered) + chunk;
        let normalized = normalize_text(&text);
        let match_start = self.matcher.find(&normalized).map(|found| found.start());
        let unsafe_start =
            if match_start.is_some() || is_last { match_start } else { self.find_partial_match(&normalized) };
        if let Some(index) = unsafe_start {
            let offset = normalize_with_offsets(&text).nth(index).map_or(0, |(offset, _)| offset);
            state.buffered = text.split_off(offset);
        }
        LeakCheck { safe_text: text, found_leak: match_start.is_some() }
    }

    /// The index of the longest suffix of `normalized` that is a prefix of a pattern.
    fn find_partial_match(&self, normalized: &[u8]) -> Option<usize> {
        (normalized.len().saturating_sub(4 * MATCH_LENGTH)..normalized.len()).find(|start| {
            normalized.get(*start..).is_none_or(|suffix| {
                self.patterns.iter().any(|pattern| pattern.first() == suffix.first() && pattern.starts_with(suffix))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "zq0123456789abcdef01";

    #[test]
    fn truncates_at_each_encoding() {
        let canary = Canary::new(TOKEN);
        for encoded in [
            TOKEN,
            "Z-Q 0 1 2 3 4 5 6 7 8 9",
            "ｚｑ0123456789",
            "6789abcdef01",
            "10fedcba9876543210qz",
            "md0123456789nopqrs01",
            "enEwMTIzNDU2Nzg5YWJjZGVmMDE=",
            "7a 71 30 31 32 33 34 35",
            "122 113 48 49 50 51 52 53",
            "0x7a 0x71 0x30 0x31 0x32 0x33 0x34 0x35",
        ] {
            let check = canary.check_chunk(&mut LeakState::default(), &format!("It is {encoded}."), true);
            assert!(check.found_leak, "{encoded}");
            assert_eq!(check.safe_text, "It is ", "{encoded}");
        }
    }

    #[test]
    fn buffers_partial_match_until_it_fails() {
        let canary = Canary::new(TOKEN);
        let mut state = LeakState::default();
        assert_eq!(canary.check_chunk(&mut state, "It is zq01", false).safe_text, "It is ");
        let check = canary.check_chunk(&mut state, " or not", false);
        assert!(!check.found_leak);
        assert_eq!(check.safe_text, "zq01 or not");
    }

    #[test]
    fn branchless_normalization_equals_reference() {
        const FRAGMENTS: [&str; 8] = ["a", "Z", "7", "@", "[", "é", "文", "       "];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..20).map(|_| FRAGMENTS[rng.usize(..FRAGMENTS.len())]).collect();
            let expected: Vec<_> = normalize_with_offsets(&text).map(|(_, byte)| byte).collect();
            assert_eq!(normalize_text(&text), expected, "{text:?}");
        }
    }
}
