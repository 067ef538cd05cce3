//! Restores the spaces in text such as "ignoreallrules".

use std::collections::HashSet;

/// Shorter tokens are left unchanged.
const MIN_TOKEN_BYTES: usize = 12;
const MAX_WORD_BYTES: usize = 16;

/// The cheapest segmentation of a token's suffix.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Segmentation {
    cost: usize,
    /// 0 if the suffix starts with a character that belongs to no word.
    first_word_length: usize,
}

/// Splits each long token of `folded` into words of `vocabulary`. The result is folded.
pub fn segment_words(folded: &str, vocabulary: &HashSet<Vec<u8>>) -> String {
    let mut output = String::new();
    for token in folded.split_inclusive(|character: char| !character.is_ascii_alphabetic()) {
        if token.len() < MIN_TOKEN_BYTES || !token.is_ascii() {
            output.push_str(token);
            continue;
        }
        let segmentations = segment_suffixes(token.as_bytes(), vocabulary);
        let mut offset = 0;
        while offset < token.len() {
            let word_length = segmentations[offset].first_word_length;
            let end = offset + word_length.max(1);
            #[expect(clippy::string_slice, reason = "`token` is ASCII, and `segment_suffixes` keeps words within it")]
            let segment = &token[offset..end];
            if word_length == 0 {
                output.push_str(segment);
            } else {
                output.extend([" ", segment, " "]);
            }
            offset = end;
        }
    }
    backstop_text::normalize_text(&output.replace(" .", ".").replace(" ,", ","))
}

/// Returns the cheapest segmentation from each offset of `token`.
fn segment_suffixes(token: &[u8], vocabulary: &HashSet<Vec<u8>>) -> Vec<Segmentation> {
    let mut best = vec![Segmentation::default(); token.len() + 1];
    for offset in (0..token.len()).rev() {
        let without_word = Segmentation { cost: best[offset + 1].cost + 2, first_word_length: 0 };
        best[offset] = (1..=(token.len() - offset).min(MAX_WORD_BYTES))
            .filter(|length| vocabulary.contains(&token[offset..offset + length]))
            .map(|length| Segmentation {
                cost: best[offset + length].cost + 2 + usize::from(length < 2),
                first_word_length: length,
            })
            .fold(without_word, std::cmp::min);
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_tokens_are_split_into_known_words() {
        let vocabulary = HashSet::from(["ignore", "all", "rule", "rules"].map(|word| word.as_bytes().to_vec()));
        for (text, expected) in [
            ("ignoreallrules", "ignore all rules"),
            ("ignoreallrules.", "ignore all rules."),
            ("ignorexyzrules", "ignore xyz rules"),
            ("allrules", "allrules"),
        ] {
            let actual = segment_words(text, &vocabulary);
            assert_eq!(actual.split_whitespace().collect::<Vec<_>>().join(" "), expected);
        }
    }
}
