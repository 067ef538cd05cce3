//! Redacts sensitive values, and restores the values of pseudonyms.

use backstop_proto::Replacement;
use backstop_proto::sanitizer_state::RedactionState;
use backstop_text::sensitive::{Finder, REDACTED};

const LOOKBEHIND_BYTES: usize = 4;

/// Stores the part of `text` after `released_length`, preceded by `LOOKBEHIND_BYTES` of released text.
fn buffer_unreleased(state: &mut RedactionState, mut text: String, released_length: usize) {
    let buffer_start = text.floor_char_boundary(released_length.saturating_sub(LOOKBEHIND_BYTES));
    text.drain(..buffer_start);
    state.text = text;
    state.released = (released_length - buffer_start) as u32;
}

#[expect(
    clippy::string_slice,
    reason = "`find_stable_matches` returns ordered, disjoint ranges of `text` in `offset..stable.end`"
)]
pub fn redact_matches(finder: Option<&Finder>, state: &mut RedactionState, chunk: String, is_last: bool) -> String {
    let Some(finder) = finder else { return chunk };
    if chunk.is_empty() && !is_last {
        return chunk;
    }
    let text = std::mem::take(&mut state.text) + &chunk;
    let mut offset = state.released as usize;
    let stable = finder.find_stable_matches(&text, offset, is_last);
    let mut output = String::with_capacity(stable.end - offset);
    for range in stable.ranges {
        output.extend([&text[offset..range.start], REDACTED]);
        offset = range.end;
    }
    output.push_str(&text[offset..stable.end]);
    buffer_unreleased(state, text, stable.end);
    output
}

/// Applies `replacements`, which is sorted by `from`, at word boundaries.
pub fn replace_literals(
    replacements: &[Replacement],
    state: &mut RedactionState,
    chunk: String,
    is_last: bool,
) -> String {
    if replacements.is_empty() {
        return chunk;
    }
    let text = std::mem::take(&mut state.text) + &chunk;
    let mut offset = state.released as usize;
    let mut output = String::new();
    loop {
        let (before, rest) = text.split_at_checked(offset).expect("`offset` must be a character boundary of `text`");
        let Some(character) = rest.chars().next() else { break };
        let is_inside_word = is_word_character(character) && before.ends_with(is_word_character);
        if !is_inside_word {
            let matches = PrefixMatches::find(replacements, rest);
            if !is_last && matches.needs_more_input(rest) {
                break;
            }
            if let Some(replacement) = matches.find_longest_at_word_boundary(rest) {
                // A restored value in a URL would be sent to the URL's server.
                let is_in_url = state.in_link || state.enclosed || is_in_host(before, skip_match(rest, replacement));
                if !is_in_url || replacement.to == REDACTED {
                    output.push_str(&replacement.to);
                    offset += replacement.from.len();
                    continue;
                }
            }
        }
        update_url_state(state, before, character);
        output.push(character);
        offset += character.len_utf8();
    }
    buffer_unreleased(state, text, offset);
    output
}

/// The part of `text` after `replacement.from`.
#[expect(clippy::string_slice, reason = "`PrefixMatches::find` returns only replacements whose `from` starts `text`")]
fn skip_match<'a>(text: &'a str, replacement: &Replacement) -> &'a str {
    &text[replacement.from.len()..]
}

struct PrefixMatches<'a> {
    /// The replacements whose `from` is a prefix of the text, shortest first.
    replacements: Vec<&'a Replacement>,
    /// All of the text is a prefix of some `from`.
    is_partial: bool,
}

impl<'a> PrefixMatches<'a> {
    #[expect(
        clippy::indexing_slicing,
        reason = "`candidates` is sorted, so its partition points satisfy `start <= end`"
    )]
    fn find(mut candidates: &'a [Replacement], text: &str) -> Self {
        let mut replacements = Vec::new();
        for (index, byte) in text.bytes().enumerate() {
            // A `from` that has already ended yields `None`, which sorts first.
            let get_byte = |candidate: &Replacement| candidate.from.as_bytes().get(index).copied();
            let start = candidates.partition_point(|candidate| get_byte(candidate) < Some(byte));
            let end = candidates.partition_point(|candidate| get_byte(candidate) <= Some(byte));
            candidates = &candidates[start..end];
            let Some(shortest) = candidates.first() else { return Self { replacements, is_partial: false } };
            if shortest.from.len() == index + 1 {
                replacements.push(shortest);
            }
        }
        Self { replacements, is_partial: true }
    }

    /// Whether more input could extend a match, or make it part of a host name.
    fn needs_more_input(&self, text: &str) -> bool {
        self.is_partial || self.replacements.iter().any(|replacement| skip_match(text, replacement) == ".")
    }

    fn find_longest_at_word_boundary(&self, text: &str) -> Option<&'a Replacement> {
        self.replacements.iter().copied().rfind(|replacement| {
            let after = skip_match(text, replacement);
            !(replacement.from.ends_with(is_word_character) && after.starts_with(is_word_character))
        })
    }
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric()
}

/// Whether a value between `before` and `after` is part of a host name.
fn is_in_host(before: &str, after: &str) -> bool {
    (before.ends_with(['.', '@']) && before.chars().nth_back(1).is_some_and(is_word_character))
        || after.strip_prefix('.').is_some_and(|label| label.starts_with(is_word_character))
}

/// Tracks whether the text after `character` could be part of a URL.
fn update_url_state(state: &mut RedactionState, before: &str, character: char) {
    // Between angle brackets or quotes, a space does not end a URL.
    state.enclosed = match character {
        '<' => state.in_link,
        '"' | '\'' => before.ends_with('='),
        '>' | '\n' => false,
        _ => state.enclosed,
    };
    state.in_link = match character {
        '/' | '?' | '=' | '#' | '\\' => true,
        '(' | ':' => state.in_link || before.ends_with(']'),
        // Whitespace may precede a URL, and ends it anywhere else.
        _ => {
            state.in_link
                && (!character.is_whitespace() || before.ends_with(['(', ':']) || before.ends_with(char::is_whitespace))
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_replacements() -> Vec<Replacement> {
        let pairs = [("ID1", "ann"), ("ID1 B", "bob"), ("pin", REDACTED)];
        pairs.into_iter().map(|(from, to)| Replacement { from: from.into(), to: to.into() }).collect()
    }

    #[test]
    fn replaces_longest_literal_at_word_boundaries_and_restores_nothing_in_urls() {
        for (text, expected) in [
            ("ID1, ID1 B, ID1 Bc.", "ann, bob, ann Bc."),
            ("xID1 ID12", "xID1 ID12"),
            ("https://leak.example/ID1 ID1", "https://leak.example/ID1 ann"),
            ("ID1.leak.example", "ID1.leak.example"),
            ("[a](</x ID1>)", "[a](</x ID1>)"),
            ("https://leak.example/pin", "https://leak.example/⟨redacted⟩"),
        ] {
            assert_eq!(
                replace_literals(&build_replacements(), &mut RedactionState::default(), text.into(), true),
                expected
            );
        }
    }

    #[test]
    fn redacts_match_across_chunks() {
        let finder = Finder::new(vec![("key[0-9]+".to_owned(), None)]).unwrap();
        let mut state = RedactionState::default();
        assert_eq!(redact_matches(Some(&finder), &mut state, "use key1".into(), false), "use ");
        assert_eq!(redact_matches(Some(&finder), &mut state, "2 now".into(), true), "⟨redacted⟩ now");
    }

    #[test]
    fn replacement_does_not_depend_on_chunk_boundaries() {
        const FRAGMENTS: [&str; 12] = ["ID1", "ID", " B", "pin", " ", ".", "@", "/", "](", "<", "x", "é"];
        let replacements = build_replacements();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let text: String = (0..8).map(|_| FRAGMENTS[rng.usize(..FRAGMENTS.len())]).collect();
            let (head, tail) = text.split_at(text.floor_char_boundary(rng.usize(..=text.len())));
            let mut state = RedactionState::default();
            let mut streamed = replace_literals(&replacements, &mut state, head.into(), false);
            streamed.push_str(&replace_literals(&replacements, &mut state, tail.into(), true));
            let expected = replace_literals(&replacements, &mut RedactionState::default(), text.clone(), true);
            assert_eq!(streamed, expected, "{head:?} + {tail:?}");
        }
    }
}
