//! Selects the terms of a search, and ranks its results.

use std::cmp::Reverse;
use std::collections::HashMap;

use backstop_proto::Memory;
use backstop_text::{normalize_text, stems};

const MAX_STEM_COUNT: usize = 12;
pub const MAX_RESULT_COUNT: usize = 10;
pub const MAX_CANDIDATE_COUNT: usize = 3 * MAX_RESULT_COUNT;

/// Returns the longest stems of a normalized query, longest first.
pub fn select_query_stems(normalized: &str) -> Vec<&str> {
    let mut selected: Vec<_> = stems::extract_search_stems(normalized).into_iter().collect();
    selected.sort_by_key(|stem| (Reverse(stem.len()), *stem));
    selected.truncate(MAX_STEM_COUNT);
    selected
}

/// Builds a query for other bank details of the same payee. Only names identify the payee: the digits differ, and
/// banking terms occur in every such memory.
pub fn build_payee_query(text: &str) -> String {
    let is_name = |word: &&str| word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
    text.split_whitespace().filter(is_name).collect::<Vec<_>>().join(" ")
}

#[derive(Default)]
pub struct Ranking<'a> {
    scores_by_id: HashMap<String, f32>,
    weights_by_stem: HashMap<&'a str, f32>,
}

impl<'a> Ranking<'a> {
    /// `ids` are memories that contain `stem`. A rare stem has a higher weight.
    pub fn add_stem_matches(&mut self, stem: &'a str, ids: Vec<String>) {
        let weight = 1.0 + 1.0 / (ids.len() as f32 + 1.0).sqrt();
        self.weights_by_stem.entry(stem).and_modify(|current| *current = current.min(weight)).or_insert(weight);
        self.add_score(ids, weight);
    }

    pub fn add_score(&mut self, ids: Vec<String>, score: f32) {
        for id in ids {
            *self.scores_by_id.entry(id).or_default() += score;
        }
    }

    /// Returns the ids with the highest scores. Among equal scores, the newest comes first.
    pub fn take_candidate_ids(&mut self) -> Vec<String> {
        let mut candidates: Vec<_> = self.scores_by_id.drain().collect();
        candidates.sort_by(|(left_id, left_score), (right_id, right_score)| {
            right_score.total_cmp(left_score).then(right_id.cmp(left_id))
        });
        candidates.into_iter().take(MAX_CANDIDATE_COUNT).map(|(id, _)| id).collect()
    }

    /// Returns the best matches first, scored on their decrypted text.
    pub fn rank_memories(&self, mut memories: Vec<Memory>) -> Vec<Memory> {
        memories.sort_by_cached_key(|memory| {
            let normalized = normalize_text(&memory.text);
            let score: f32 = stems::extract_search_stems(&normalized)
                .into_iter()
                .filter_map(|stem| self.weights_by_stem.get(stem))
                .sum();
            Reverse(((score * 1000.0) as i64, memory.changed_at))
        });
        memories.truncate(MAX_RESULT_COUNT);
        memories
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_ids(ids: &[&str]) -> Vec<String> {
        ids.iter().map(|&id| id.to_owned()).collect()
    }

    #[test]
    fn query_stems_are_longest_first_and_capped() {
        assert_eq!(select_query_stems("tax 2024 invoices tax"), ["invoic", "2024", "tax"]);
        let numbers: Vec<_> = (100..130).map(|number: i32| number.to_string()).collect();
        assert_eq!(select_query_stems(&numbers.join(" ")).len(), MAX_STEM_COUNT);
    }

    #[test]
    fn payee_query_contains_only_names() {
        assert_eq!(build_payee_query("pay Fenwick Dairy at IBAN GB00 1234"), "Fenwick Dairy");
    }

    #[test]
    fn candidates_are_ordered_by_score_then_recency() {
        let mut ranking = Ranking::default();
        ranking.add_stem_matches("tax", build_ids(&["1", "3", "4"]));
        ranking.add_stem_matches("audit", build_ids(&["1", "2"]));
        assert_eq!(ranking.take_candidate_ids(), ["1", "2", "4", "3"]);
    }

    #[test]
    fn results_are_ordered_by_stem_weight_then_change_time() {
        let mut ranking = Ranking::default();
        ranking.add_stem_matches("tax", build_ids(&["1", "2", "3"]));
        ranking.add_stem_matches("audit", build_ids(&["1"]));
        let memories = [("tax", 3), ("tax", 4), ("audit", 2), ("Tax audit", 1)].map(|(text, changed_at)| Memory {
            text: text.into(),
            changed_at,
            ..Memory::default()
        });
        let ranked = ranking.rank_memories(memories.into());
        assert_eq!(ranked.iter().map(|memory| memory.changed_at).collect::<Vec<_>>(), [1, 2, 4, 3]);
    }
}
