//! Stems of the content words of a normalized text.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::{get_prefix, is_unspaced};

static STOP_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("stop_words.txt").split_whitespace().collect());

/// Stems for comparing topics. They are truncated, so that related words match.
pub fn extract_topic_stems(normalized: &str) -> HashSet<&str> {
    let words = normalized.split(|character: char| !character.is_alphabetic()).filter(|word| word.len() > 2);
    stem_words(words).map(|stem| get_prefix(stem, if stem.is_ascii() { 5 } else { 8 })).collect()
}

/// Stems that are not truncated, including numbers. Stored search indexes depend on the result.
pub fn extract_search_stems(normalized: &str) -> HashSet<&str> {
    let words = normalized.split(|character: char| !character.is_alphanumeric()).filter(|word| word.len() > 1);
    stem_words(words).collect()
}

fn stem_words<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    words.filter(|word| !STOP_WORDS.contains(word)).flat_map(|word| {
        // A script without spaces is indexed by character bigrams.
        let bigrams = if word.contains(is_unspaced) { split_bigrams(word) } else { Vec::new() };
        let stem = bigrams.is_empty().then(|| strip_inflection(word));
        stem.into_iter().chain(bigrams)
    })
}

#[expect(clippy::string_slice, reason = "`boundaries` contains the character boundaries of `word`, in order")]
fn split_bigrams(word: &str) -> Vec<&str> {
    let boundaries: Vec<_> = word.char_indices().map(|(offset, _)| offset).chain([word.len()]).collect();
    boundaries.array_windows().map(|&[start, _, end]| &word[start..end]).collect()
}

fn strip_inflection(word: &str) -> &str {
    let stem = ["ing", "ed", "es", "s", "e"].iter().find_map(|suffix| word.strip_suffix(suffix));
    stem.filter(|stem| stem.len() > 2).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topic_stems_are_truncated_and_exclude_numbers() {
        assert_eq!(extract_topic_stems("the invoices and invoicing for 2041"), HashSet::from(["invoi"]));
    }

    #[test]
    fn search_stems_are_stable() {
        for (text, expected) in [
            ("the invoices for 2041", vec!["invoic", "2041"]),
            ("booked booking red", vec!["book", "red"]),
            ("東京都", vec!["東京", "京都"]),
            ("東", vec!["東"]),
        ] {
            assert_eq!(extract_search_stems(text), expected.into_iter().collect::<HashSet<_>>(), "{text}");
        }
    }
}
