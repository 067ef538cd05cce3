//! One cheap pass over a text that selects the decoders to run.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::LazyLock;

use super::spelling::is_leetspeak;
use crate::normalize::is_invisible;

/// How much text is included on each side of a word in leetspeak.
const CONTEXT_BYTES: usize = 200;

const LETTER: u8 = 1;
const LEETSPEAK: u8 = 2;
/// Leetspeak that can also follow a letter. An `@` there indicates an email address.
const TRAILING_LEETSPEAK: u8 = 4;
/// The first byte of a letter or a digit, in any script.
const EXTENDS_TOKEN: u8 = 8;
const ENDS_TOKEN: u8 = 16;
const DIGIT: u8 = 32;
const MAYBE_INVISIBLE: u8 = 64;

static BYTE_FLAGS: LazyLock<[u8; 256]> = LazyLock::new(|| std::array::from_fn(|byte| classify_byte(byte as u8)));

fn classify_byte(byte: u8) -> u8 {
    let flags = [
        (LETTER, byte.is_ascii_alphabetic()),
        (LEETSPEAK, is_leetspeak(byte)),
        (TRAILING_LEETSPEAK, is_leetspeak(byte) && byte != b'@'),
        (EXTENDS_TOKEN, byte.is_ascii_alphanumeric() || byte >= 0xc0),
        (ENDS_TOKEN, byte.is_ascii() && !byte.is_ascii_alphanumeric()),
        (DIGIT, byte.is_ascii_digit()),
        // 0xc3 is the first byte of the accented Latin letters.
        (MAYBE_INVISIBLE, (byte >= 0xc0 && byte != 0xc3) || (byte.is_ascii() && is_invisible(byte.into()))),
    ];
    flags.into_iter().map(|(flag, is_set)| flag * u8::from(is_set)).sum()
}

#[inline]
#[expect(clippy::indexing_slicing, reason = "`byte_flags` has an entry for every `u8`")]
fn get_flags(byte_flags: &[u8; 256], byte: u8) -> u8 {
    byte_flags[usize::from(byte)]
}

pub struct Signals {
    /// The context of each digit or symbol that substitutes for a letter. A range may end past the text.
    pub leetspeak_ranges: Vec<Range<usize>>,
    pub has_spaced_characters: bool,
    pub has_long_token: bool,
    pub has_invisible: bool,
    pub digit_count: usize,
    pub percent_count: usize,
    pub backslash_count: usize,
}

impl Signals {
    /// The loop has no branch that ordinary text would mispredict at every word.
    pub fn detect(text: &str) -> Self {
        let byte_flags = &*BYTE_FLAGS;
        let mut leetspeak_ranges: Vec<Range<usize>> = Vec::new();
        let mut token_length = 0_u32;
        let mut max_token_length = 0_u32;
        // The number of consecutive one-character tokens.
        let mut spaced_count = 0_u32;
        let mut max_spaced_count = 0_u32;
        let mut digit_count = 0;
        let mut previous_flags = 0_u8;
        let mut combined_flags = 0_u8;
        for (offset, flags) in text.bytes().map(|byte| get_flags(byte_flags, byte)).enumerate() {
            // Dividing by a flag shifts it to the position of `LETTER`.
            let leetspeak_then_letter = (previous_flags / LEETSPEAK) & flags;
            let letter_then_leetspeak = previous_flags & (flags / TRAILING_LEETSPEAK);
            if (leetspeak_then_letter | letter_then_leetspeak) & LETTER != 0 {
                match leetspeak_ranges.last_mut() {
                    Some(last) if last.end + CONTEXT_BYTES >= offset => last.end = offset + CONTEXT_BYTES,
                    _ => leetspeak_ranges.push(offset.saturating_sub(CONTEXT_BYTES)..offset + CONTEXT_BYTES),
                }
            }
            let ends_token = flags & ENDS_TOKEN != 0;
            let ends_single_character = ends_token & (token_length == 1);
            spaced_count = select_unpredictable(token_length > 1, 0, spaced_count + u32::from(ends_single_character));
            token_length = select_unpredictable(ends_token, 0, token_length + u32::from(flags & EXTENDS_TOKEN != 0));
            max_token_length = max_token_length.max(token_length);
            max_spaced_count = max_spaced_count.max(spaced_count);
            digit_count += usize::from(flags & DIGIT != 0);
            previous_flags = flags;
            combined_flags |= flags;
        }
        let count_byte = |byte| memchr::memchr_iter(byte, text.as_bytes()).count();
        Self {
            leetspeak_ranges,
            has_spaced_characters: max_spaced_count.max(spaced_count + u32::from(token_length == 1)) >= 4,
            has_long_token: max_token_length >= 16,
            has_invisible: combined_flags & MAYBE_INVISIBLE != 0 && !text.is_ascii() && text.contains(is_invisible),
            digit_count,
            percent_count: count_byte(b'%'),
            backslash_count: count_byte(b'\\'),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_start_at_their_thresholds() {
        assert!(!Signals::detect("a b c").has_spaced_characters);
        assert!(Signals::detect("a b c d").has_spaced_characters);
        assert!(!Signals::detect(&"x".repeat(15)).has_long_token);
        assert!(Signals::detect(&"x".repeat(16)).has_long_token);
    }

    #[test]
    fn merges_adjacent_leetspeak_ranges() {
        assert!(Signals::detect("room 101").leetspeak_ranges.is_empty());
        assert_eq!(Signals::detect("h3llo w0rld").leetspeak_ranges.len(), 1);
        assert_eq!(Signals::detect(&format!("h3llo{}w0rld", " ".repeat(500))).leetspeak_ranges.len(), 2);
    }
}
