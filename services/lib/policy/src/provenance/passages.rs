//! Fingerprints of long passages, by which taint follows text from one conversation into another.
//!
//! A shingle is a run of `SHINGLE_WORDS` words. Winnowing keeps the least hash among each `WINDOW` neighbouring
//! shingles, so two texts that share `SHINGLE_WORDS + WINDOW - 1` words share a fingerprint.

use backstop_model::TaintLevel;
use backstop_text::shingles::{hash_shingle, hash_word, split_words};
use foldhash::HashSet;

const SHINGLE_WORDS: usize = 10;
const WINDOW: usize = 6;
/// One shared shingle may be a stock phrase. Matches must cover this many words, or half of the text.
const MIN_MATCHED_WORDS: usize = 14;

struct Fingerprint {
    /// The shingle's hash as it is stored.
    key: i64,
    word_index: usize,
}

/// The fingerprints of a text in which passages are searched for.
pub struct Fingerprints {
    fingerprints: Vec<Fingerprint>,
    word_count: usize,
}

fn hash_shingles(text: &str) -> Vec<u64> {
    // A passage may be passed on inside a JSON or Python string.
    let lines = text.split("\\n");
    let word_hashes: Vec<_> = lines.flat_map(split_words).filter_map(|(word, _)| hash_word(word)).collect();
    word_hashes.windows(SHINGLE_WORDS).map(hash_shingle).collect()
}

/// The selected shingles, each with the index of its first word.
fn winnow(shingles: &[u64]) -> Vec<(usize, u64)> {
    let windows = shingles.windows(WINDOW.min(shingles.len()).max(1)).enumerate();
    let minima =
        windows.filter_map(|(start, window)| (start..).zip(window.iter().copied()).min_by_key(|(_, hash)| *hash));
    let mut selected: Vec<_> = minima.collect();
    selected.dedup();
    selected
}

impl Fingerprints {
    /// `compute_key` turns a shingle's hash into its stored form.
    pub fn compute(text: &str, compute_key: impl Fn(u64) -> i64) -> Self {
        let shingles = hash_shingles(text);
        let fingerprints =
            winnow(&shingles).into_iter().map(|(word_index, hash)| Fingerprint { key: compute_key(hash), word_index });
        Self { fingerprints: fingerprints.collect(), word_count: shingles.len() + SHINGLE_WORDS - 1 }
    }

    pub fn get_keys(&self) -> impl Iterator<Item = i64> {
        self.fingerprints.iter().map(|fingerprint| fingerprint.key)
    }

    /// The highest level among the stored fingerprints, if together they amount to a long passage.
    pub fn find_passage_level(&self, get_stored_level: impl Fn(i64) -> Option<TaintLevel>) -> Option<TaintLevel> {
        let mut highest_level = None;
        let mut matched_words = 0;
        let mut end = 0;
        for fingerprint in &self.fingerprints {
            let Some(level) = get_stored_level(fingerprint.key) else { continue };
            highest_level = highest_level.max(Some(level));
            matched_words += fingerprint.word_index + SHINGLE_WORDS - end.max(fingerprint.word_index);
            end = fingerprint.word_index + SHINGLE_WORDS;
        }
        let is_long = matched_words >= MIN_MATCHED_WORDS || 2 * matched_words >= self.word_count;
        if is_long { highest_level } else { None }
    }
}

/// Whether `text` has enough words to be stored.
pub fn can_be_passage(text: &str) -> bool {
    split_words(text).nth(SHINGLE_WORDS - 1).is_some()
}

/// The hashes to store for what a tainted model wrote.
///
/// What it only repeats from `trusted_texts` is left out, or quoting a system prompt would taint all of its users.
pub fn select_hashes<'a>(
    outputs: impl Iterator<Item = &'a str>,
    trusted_texts: impl Iterator<Item = &'a str>,
) -> Vec<u64> {
    let mut hashes = HashSet::default();
    for output in outputs {
        let shingles = hash_shingles(output);
        hashes.extend(winnow(&shingles).into_iter().map(|(_, hash)| hash));
        // At the ends of a passage, the text around it decides which shingles a reader selects.
        hashes.extend(shingles.iter().take(WINDOW).chain(shingles.iter().rev().take(WINDOW)));
    }
    if !hashes.is_empty() {
        for shingle in trusted_texts.flat_map(hash_shingles) {
            hashes.remove(&shingle);
        }
    }
    hashes.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_text(random: &mut fastrand::Rng, word_count: usize) -> String {
        (0..word_count).map(|_| format!("w{} ", random.u32(..5000))).collect()
    }

    fn is_found(stored: &[u64], text: &str) -> bool {
        let get_level = |key: i64| stored.contains(&key.cast_unsigned()).then_some(TaintLevel::Untrusted);
        Fingerprints::compute(text, u64::cast_signed).find_passage_level(get_level).is_some()
    }

    #[test]
    fn any_passage_of_25_words_is_found_in_any_context_and_letter_case() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [before, passage, after, prefix, suffix] =
                [40, 25, 40, 60, 60].map(|count| generate_text(&mut random, count));
            let stored = select_hashes([[&*before, &passage, &after].concat().as_str()].into_iter(), [].into_iter());
            assert!(is_found(&stored, &format!("{prefix}{}{suffix}", passage.to_uppercase().replace(' ', ",\n"))));
            assert!(!is_found(&stored, &format!("{prefix}{suffix}")));
        }
    }

    #[test]
    fn a_short_reply_is_found_alone_but_a_stock_phrase_in_a_long_text_is_not() {
        let mut random = fastrand::Rng::with_seed(2);
        let [reply, prompt] = [11, 200].map(|count| generate_text(&mut random, count));
        let stored = select_hashes([reply.as_str()].into_iter(), [].into_iter());
        assert!(is_found(&stored, &format!("Reader: {reply}")));
        assert!(!is_found(&stored, &format!("{prompt}{reply}")));
    }

    #[test]
    fn quoting_trusted_text_does_not_taint_it() {
        let mut random = fastrand::Rng::with_seed(3);
        let [prompt, comment] = [100, 30].map(|count| generate_text(&mut random, count));
        let stored = select_hashes([format!("{prompt}{comment}").as_str()].into_iter(), [prompt.as_str()].into_iter());
        assert!(!is_found(&stored, &prompt));
        assert!(is_found(&stored, &comment));
    }
}
