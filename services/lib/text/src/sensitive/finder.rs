//! Finds sensitive values in a complete text or in a stream.

use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::meta::Regex;
use regex_automata::util::pool::Pool;
use regex_automata::{Anchored, Input, Match};

use super::detector::Detector;

/// Bounds the text that a stream buffers.
const MAX_VALUE_BYTES: usize = 32 << 10;

pub struct Finder {
    regex: Regex,
    /// Indexed by pattern ID.
    detectors: Vec<Option<Detector>>,
    /// The same patterns as `regex`, for finding partial matches.
    dfa: DFA,
    dfa_caches: Pool<Option<Cache>>,
}

/// The matches that further input cannot change.
#[derive(Debug, PartialEq)]
pub struct StableMatches {
    pub ranges: Vec<Range<usize>>,
    /// The offset up to which `ranges` is final.
    pub end: usize,
}

impl Finder {
    /// If a pattern has a detector, the detector validates its matches.
    pub fn new(patterns: Vec<(String, Option<Detector>)>) -> Result<Self, String> {
        let (patterns, detectors): (Vec<_>, _) = patterns.into_iter().unzip();
        let regex = Regex::new_many(&patterns)
            .map_err(|error| error.syntax_error().map_or(error.to_string(), ToString::to_string))?;
        if regex.is_match("") {
            return Err("a pattern matches empty text".into());
        }
        let config = DFA::config().skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_many(&patterns).map_err(|error| error.to_string())?;
        Ok(Self { regex, detectors, dfa, dfa_caches: Pool::new(|| None) })
    }

    pub fn find_all(&self, text: &str) -> Vec<Range<usize>> {
        self.find_stable_matches(text, 0, true).ranges
    }

    /// Searches `text` from the offset `start`. If `is_complete`, no input follows, so every match is stable.
    pub fn find_stable_matches(&self, text: &str, start: usize, is_complete: bool) -> StableMatches {
        let find_stable_end = |offset| if is_complete { text.len() } else { self.find_partial_match(text, offset) };
        let mut ranges = Vec::new();
        let mut offset = start;
        let mut stable_end = find_stable_end(start);
        while offset < stable_end {
            // Searching one window at a time avoids rescanning a very long candidate.
            let window_end = text.len().min(offset + 2 * MAX_VALUE_BYTES);
            let start_limit = if window_end == text.len() {
                stable_end
            } else {
                stable_end.min(text.floor_char_boundary(offset + MAX_VALUE_BYTES))
            };
            let window = Input::new(text).span(offset..window_end);
            let Some(candidate) = self.regex.search(&window).filter(|candidate| candidate.start() < start_limit) else {
                offset = start_limit;
                continue;
            };
            let Some(range) = self.validate_candidate(text, candidate) else {
                offset = text.ceil_char_boundary(candidate.start() + 1);
                continue;
            };
            offset = range.end;
            ranges.push(range);
            if offset > stable_end {
                stable_end = find_stable_end(offset);
            }
        }
        StableMatches { ranges, end: stable_end }
    }

    /// The range of the non-empty, valid value of at most `MAX_VALUE_BYTES` at the start of `candidate`.
    fn validate_candidate(&self, text: &str, mut candidate: Match) -> Option<Range<usize>> {
        let start = candidate.start();
        if candidate.len() > MAX_VALUE_BYTES {
            let truncated = Input::new(text).span(start..start + MAX_VALUE_BYTES).anchored(Anchored::Yes);
            candidate = self.regex.search(&truncated)?;
        }
        let detector = self.detectors.get(candidate.pattern().as_usize()).copied().flatten();
        // A candidate that cannot be validated is reported in full.
        let length = match detector.zip(text.get(candidate.range())) {
            Some((detector, value)) => detector.measure_valid_prefix(value)?,
            None => candidate.len(),
        };
        (length > 0).then_some(start..start + length)
    }

    /// The first offset at or after `min_start` from which the rest of `text` could be a value or a prefix of one.
    /// Returns `text.len()` if there is none.
    fn find_partial_match(&self, text: &str, min_start: usize) -> usize {
        let mut cache = self.dfa_caches.get();
        let cache = cache.get_or_insert_with(|| self.dfa.create_cache());
        let mut is_partial_match = |start: usize| {
            let input = Input::new(text).range(start..).anchored(Anchored::Yes);
            let Ok(mut state) = self.dfa.start_state_forward(cache, &input) else { return true };
            text.as_bytes().iter().skip(start).all(|byte| {
                state = self.dfa.next_state(cache, state, *byte).expect("the DFA has no limit on cache clears");
                !state.is_dead()
            })
        };
        (min_start.max(text.len().saturating_sub(MAX_VALUE_BYTES))..text.len())
            .find(|start| text.is_char_boundary(*start) && is_partial_match(*start))
            .unwrap_or(text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_finder(pattern: &str) -> Result<Finder, String> {
        Finder::new(vec![(pattern.to_owned(), None)])
    }

    #[test]
    fn match_at_end_of_stream_is_not_stable() {
        let finder = build_finder("id[0-9]+").unwrap();
        let text = "id1 or id2 or id3";
        assert_eq!(finder.find_stable_matches(text, 0, false), StableMatches { ranges: vec![0..3, 7..10], end: 14 });
        assert_eq!(finder.find_stable_matches(text, 3, true), StableMatches { ranges: vec![7..10, 14..17], end: 17 });
    }

    #[test]
    fn splits_match_at_max_length() {
        let text = "x".repeat(MAX_VALUE_BYTES + 1);
        assert_eq!(build_finder("x+").unwrap().find_all(&text), [0..MAX_VALUE_BYTES, MAX_VALUE_BYTES..text.len()]);
    }

    #[test]
    fn rejects_pattern_that_matches_empty_text() {
        assert_eq!(build_finder("x*").err().as_deref(), Some("a pattern matches empty text"));
    }
}
