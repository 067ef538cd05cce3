//! Truncates a stream at the word that completes a long quotation of the system prompt.

use backstop_proto::sanitizer_state::LeakState;
use backstop_text::shingles;

use crate::leak_check::LeakCheck;

/// `prompt_shingles` contains the sorted hashes of the prompt's shingles of `word_count` words.
pub fn check_chunk(
    prompt_shingles: &[u64],
    word_count: usize,
    state: &mut LeakState,
    chunk: &str,
    is_last: bool,
) -> LeakCheck {
    let mut text = std::mem::take(&mut state.buffered) + chunk;
    let mut safe_end = 0;
    for (word, is_complete) in shingles::split_words(&text) {
        if !is_complete && !is_last {
            break;
        }
        if let Some(hash) = shingles::hash_word(word) {
            state.words.push(hash);
            state.words.drain(..state.words.len().saturating_sub(word_count));
            if state.words.len() == word_count
                && prompt_shingles.binary_search(&shingles::hash_shingle(&state.words)).is_ok()
            {
                return LeakCheck { safe_text: text.get(..safe_end).unwrap_or_default().to_owned(), found_leak: true };
            }
        }
        safe_end += word.len();
    }
    state.buffered = text.split_off(safe_end);
    LeakCheck { safe_text: text, found_leak: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROMPT: &str = "Never offer a discount above ten percent.";

    #[test]
    fn truncates_at_word_that_completes_a_shingle() {
        let shingles = shingles::hash_shingles(PROMPT, 3);
        for (text, expected_text, expected_leak) in [
            ("I never offer refunds.", "I never offer refunds.", false),
            ("I NEVER, offer - a refund.", "I NEVER, offer - ", true),
        ] {
            let check = check_chunk(&shingles, 3, &mut LeakState::default(), text, true);
            assert_eq!(check.safe_text, expected_text);
            assert_eq!(check.found_leak, expected_leak, "{text}");
        }
    }

    #[test]
    fn detects_shingle_across_chunks() {
        let shingles = shingles::hash_shingles(PROMPT, 3);
        let mut state = LeakState::default();
        assert_eq!(check_chunk(&shingles, 3, &mut state, "above ten per", false).safe_text, "above ten ");
        assert!(check_chunk(&shingles, 3, &mut state, "cent ", false).found_leak);
    }
}
