//! Finds, in one pass, the few spans in which a pattern could match: those where the required literals of one of its
//! sequences occur close together.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use regex_syntax::hir::Hir;

use crate::literal_matcher::{LiteralMatcher, Occurrence};
use crate::required_literals::{LiteralSequence, LiteralSet, MAX_MATCH_BYTES, extract_sequences};

const MAX_NEIGHBOR_COUNT: usize = 3;

/// Ordinary text, from which the frequencies of literals are estimated. It affects only the speed.
fn build_sample_text() -> String {
    let files = [
        include_str!("../../../../training/own-everyday.jsonl"),
        include_str!("../../../../training/own-passages.jsonl"),
    ];
    backstop_text::normalize_text(&files.iter().flat_map(|file| file.lines().step_by(8)).collect::<String>())
}

/// A `RequiredLiteral` whose alternatives are replaced by the id of their set.
struct InternedLiteral {
    set_id: u32,
    start: usize,
    end: usize,
}

struct InternedSequence {
    pattern_index: usize,
    literals: Vec<InternedLiteral>,
    max_length: usize,
}

/// Assigns ids to literals and to sets of literals, in order of first occurrence.
#[derive(Default)]
struct Interner {
    matcher: LiteralMatcher,
    /// Keyed by sorted literal ids. Sets that differ only after the matched prefixes share an id.
    set_ids: HashMap<Vec<u32>, u32>,
    set_id_cache: HashMap<LiteralSet, u32>,
    words: HashSet<Vec<u8>>,
}

impl Interner {
    fn intern_sequence(&mut self, pattern_index: usize, sequence: LiteralSequence) -> InternedSequence {
        let literals = sequence.literals.into_iter().map(|literal| InternedLiteral {
            set_id: self.intern_set(literal.alternatives),
            start: literal.start,
            end: literal.end,
        });
        InternedSequence { pattern_index, literals: literals.collect(), max_length: sequence.max_length }
    }

    fn intern_set(&mut self, literals: LiteralSet) -> u32 {
        *self.set_id_cache.entry(literals).or_insert_with_key(|literals| {
            let words = literals.iter().flat_map(|literal| literal.split(|byte| !byte.is_ascii_alphabetic()));
            self.words.extend(words.map(<[u8]>::to_vec));
            let mut literal_ids: Vec<_> = literals.iter().map(|literal| self.matcher.add_literal(literal)).collect();
            literal_ids.sort_unstable();
            literal_ids.dedup();
            let next_id = self.set_ids.len() as u32;
            *self.set_ids.entry(literal_ids).or_insert(next_id)
        })
    }

    /// Returns a prefilter that has the literals and the sets, but no sequences yet.
    fn into_prefilter(self) -> Prefilter {
        let mut sets = vec![Vec::new(); self.set_ids.len()];
        for (literal_ids, set_id) in self.set_ids {
            sets[set_id as usize] = literal_ids;
        }
        Prefilter {
            candidates: Vec::new(),
            candidates_by_literal: vec![Vec::new(); self.matcher.literal_count()],
            matcher: self.matcher,
            sets,
            unfiltered_patterns: Vec::new(),
            words: self.words,
        }
    }
}

/// A literal sequence, relative to its anchor: the rarest of its literals.
struct Candidate {
    pattern_index: u32,
    /// How far a match can extend on each side of the anchor's offset.
    max_bytes_before: u16,
    max_bytes_after: u16,
    neighbors: Vec<Neighbor>,
}

/// Another literal that a candidate requires.
struct Neighbor {
    set_id: u32,
    /// Negative if the literal precedes the anchor.
    max_distance: i16,
}

/// A range of the text that would contain a match of the pattern.
#[derive(Debug, PartialEq)]
pub struct SearchSpan {
    pub pattern_index: usize,
    pub range: Range<usize>,
}

pub struct Prefilter {
    matcher: LiteralMatcher,
    candidates: Vec<Candidate>,
    /// For each literal id, the indices of the candidates that it anchors.
    candidates_by_literal: Vec<Vec<u32>>,
    /// For each set id, its sorted literal ids.
    sets: Vec<Vec<u32>>,
    /// The indices of the patterns that can match without any required literal.
    unfiltered_patterns: Vec<usize>,
    /// The words in the patterns' literals.
    pub words: HashSet<Vec<u8>>,
}

impl Prefilter {
    pub fn new(patterns: impl Iterator<Item = anyhow::Result<Hir>>) -> anyhow::Result<Self> {
        let mut interner = Interner::default();
        let mut sequences = Vec::new();
        for (pattern_index, hir) in patterns.enumerate() {
            for sequence in extract_sequences(&hir?) {
                sequences.push(interner.intern_sequence(pattern_index, sequence));
            }
        }
        let mut prefilter = interner.into_prefilter();
        let frequencies = prefilter.estimate_set_frequencies();
        for mut sequence in sequences {
            sequence.literals.sort_by_key(|literal| frequencies[literal.set_id as usize]);
            prefilter.add_sequence(&sequence);
        }
        prefilter.unfiltered_patterns.dedup();
        Ok(prefilter)
    }

    fn estimate_set_frequencies(&self) -> Vec<usize> {
        let mut counts = vec![0usize; self.matcher.literal_count()];
        for occurrence in self.matcher.find_occurrences(build_sample_text().as_bytes()) {
            counts[occurrence.literal_id as usize] += 1;
        }
        self.sets.iter().map(|set| set.iter().map(|id| 16 * counts[*id as usize] + 1).sum::<usize>()).collect()
    }

    /// `sequence.literals` must be sorted, rarest first.
    fn add_sequence(&mut self, sequence: &InternedSequence) {
        let Some((anchor, others)) = sequence.literals.split_first() else {
            self.unfiltered_patterns.push(sequence.pattern_index);
            return;
        };
        let clamp_distance = |bytes: usize| bytes.min(MAX_MATCH_BYTES) as i16;
        let neighbors = others.iter().take(MAX_NEIGHBOR_COUNT).map(|other| {
            let max_distance = if other.start < anchor.start {
                -clamp_distance(anchor.end - other.start)
            } else {
                clamp_distance(other.end - anchor.start)
            };
            Neighbor { set_id: other.set_id, max_distance }
        });
        for literal_id in &self.sets[anchor.set_id as usize] {
            self.candidates_by_literal[*literal_id as usize].push(self.candidates.len() as u32);
        }
        self.candidates.push(Candidate {
            pattern_index: sequence.pattern_index as u32,
            max_bytes_before: clamp_distance(anchor.end) as u16,
            max_bytes_after: clamp_distance(sequence.max_length - anchor.start) as u16,
            neighbors: neighbors.collect(),
        });
    }

    /// Returns the spans that have to be searched, sorted by pattern index and then by offset.
    pub fn find_spans(&self, text: &[u8]) -> Vec<SearchSpan> {
        let occurrences = self.matcher.find_occurrences(text);
        let mut spans: Vec<_> = self
            .unfiltered_patterns
            .iter()
            .map(|&pattern_index| SearchSpan { pattern_index, range: 0..text.len() })
            .collect();
        for (anchor_index, anchor) in occurrences.iter().enumerate() {
            for candidate_index in &self.candidates_by_literal[anchor.literal_id as usize] {
                let candidate = &self.candidates[*candidate_index as usize];
                if candidate.neighbors.iter().all(|neighbor| self.has_neighbor(&occurrences, anchor_index, neighbor)) {
                    let offset = anchor.offset as usize;
                    let start = offset.saturating_sub(candidate.max_bytes_before.into());
                    let end = text.len().min(offset + usize::from(candidate.max_bytes_after));
                    spans.push(SearchSpan { pattern_index: candidate.pattern_index as usize, range: start..end });
                }
            }
        }
        merge_overlapping_spans(&mut spans);
        spans
    }

    fn has_neighbor(&self, occurrences: &[Occurrence], anchor_index: usize, neighbor: &Neighbor) -> bool {
        let anchor_offset = occurrences[anchor_index].offset;
        let max_distance = u32::from(neighbor.max_distance.unsigned_abs());
        let is_in_range = |other: &&Occurrence| other.offset.abs_diff(anchor_offset) <= max_distance;
        let is_in_set =
            |other: &Occurrence| self.sets[neighbor.set_id as usize].binary_search(&other.literal_id).is_ok();
        if neighbor.max_distance < 0 {
            occurrences[..anchor_index].iter().rev().take_while(is_in_range).any(is_in_set)
        } else {
            occurrences[anchor_index + 1..].iter().take_while(is_in_range).any(is_in_set)
        }
    }
}

fn merge_overlapping_spans(spans: &mut Vec<SearchSpan>) {
    spans.sort_unstable_by_key(|span| (span.pattern_index, span.range.start));
    spans.dedup_by(|span, previous| {
        let overlaps = span.pattern_index == previous.pattern_index && span.range.start <= previous.range.end;
        if overlaps {
            previous.range.end = previous.range.end.max(span.range.end);
        }
        overlaps
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_prefilter(pattern: &str) -> Prefilter {
        let hir = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).unwrap();
        Prefilter::new(std::iter::once(Ok(hir))).unwrap()
    }

    #[test]
    fn a_span_needs_every_literal_in_order_and_within_range() {
        let prefilter = build_prefilter(r"ignore \w{1,5} rules");
        for (text, expected_count) in [
            ("ignore all rules", 1),
            ("ignore all", 0),
            ("all rules, ignore them", 0),
            ("ignore the many words between these and the rules", 0),
        ] {
            assert_eq!(prefilter.find_spans(text.as_bytes()).len(), expected_count, "{text}");
        }
    }

    #[test]
    fn a_pattern_without_literals_spans_the_full_text() {
        assert_eq!(build_prefilter(r"\d+").find_spans(b"text"), [SearchSpan { pattern_index: 0, range: 0..4 }]);
    }

    #[test]
    fn only_overlapping_spans_of_one_pattern_are_merged() {
        let build_span = |pattern_index: usize, range: Range<usize>| SearchSpan { pattern_index, range };
        let mut spans = vec![build_span(1, 0..9), build_span(0, 8..9), build_span(0, 3..6), build_span(0, 0..4)];
        merge_overlapping_spans(&mut spans);
        assert_eq!(spans, [build_span(0, 0..6), build_span(0, 8..9), build_span(1, 0..9)]);
    }
}
