//! Hashes of shingles (runs of consecutive words), which detect a long quotation without storing the quoted text.

const MAX_WORD_BYTES: usize = 64;

/// Hashes `word`, ignoring case and punctuation. Returns `None` if it has no alphanumeric character.
pub fn hash_word(word: &str) -> Option<u64> {
    let alphanumerics = word.chars().filter(|character| character.is_alphanumeric());
    let mut lowercase = alphanumerics.flat_map(char::to_lowercase).peekable();
    lowercase.peek()?;
    Some(lowercase.fold(0, |hash, character| combine_hash(hash, character as u64)))
}

/// Yields each word with its trailing whitespace, and whether it is complete: more text could not extend it.
/// In a script without spaces, each character is a word.
pub fn split_words(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let mut word_length = 0;
    let words = text.split_inclusive(move |character: char| {
        word_length += character.len_utf8();
        if is_word_terminator(character) || word_length >= MAX_WORD_BYTES {
            word_length = 0;
        }
        word_length == 0
    });
    words.map(|word| (word, word.ends_with(is_word_terminator) || word.len() >= MAX_WORD_BYTES))
}

#[inline]
fn is_word_terminator(character: char) -> bool {
    character.is_whitespace() || crate::is_unspaced(character)
}

pub fn hash_shingle(word_hashes: &[u64]) -> u64 {
    word_hashes.iter().copied().fold(0, combine_hash)
}

/// The sorted hashes of every shingle of `word_count` words.
pub fn hash_shingles(text: &str, word_count: usize) -> Vec<u64> {
    let word_hashes: Vec<_> = split_words(text).filter_map(|(word, _)| hash_word(word)).collect();
    let mut shingle_hashes: Vec<_> = word_hashes.windows(word_count).map(hash_shingle).collect();
    shingle_hashes.sort_unstable();
    shingle_hashes
}

/// Combines `value` into `hash`. Stored model weights depend on the result.
#[inline]
pub fn combine_hash(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Model weights, passage fingerprints and stream state contain these hashes.
    #[test]
    fn hash_values_are_stable() {
        assert_eq!(combine_hash(1, 2), 0x192e_98b1_0914_f82a);
        assert_eq!(hash_word("Hello,"), Some(0x1c56_0eeb_8f4e_984c));
        assert_eq!(hash_word("--"), None);
        assert_eq!(hash_shingles("Hello, -- WORLD!", 2), [0x58f4_d09b_fab1_ab00]);
    }

    #[test]
    fn splits_words_and_reports_completeness() {
        assert_eq!(
            split_words("a 文字b").collect::<Vec<_>>(),
            [("a ", true), ("文", true), ("字", true), ("b", false)]
        );
        let long_word = "x".repeat(MAX_WORD_BYTES + 1);
        assert_eq!(
            split_words(&long_word).collect::<Vec<_>>(),
            [(crate::get_prefix(&long_word, MAX_WORD_BYTES), true), ("x", false)]
        );
    }
}
