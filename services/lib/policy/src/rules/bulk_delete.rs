//! Estimates how many records a batch of calls deletes.

use backstop_model::Effect;
use backstop_text::flatten::Leaf;
use backstop_text::{pattern, split_identifier};
use foldhash::HashMap;

use crate::analysis::CallAnalysis;

const UNBOUNDED: usize = usize::MAX;

fn has_word(name: &str, expected: &[&str]) -> bool {
    split_identifier(name).iter().any(|word| expected.contains(&word.as_str()))
}

fn selects_everything(leaf: &Leaf) -> bool {
    leaf.value.contains('*')
        || leaf.value == "%"
        || leaf.value.eq_ignore_ascii_case("all")
        || (leaf.value == "true" && has_word(leaf.key(), &["all", "recursive", "bulk"]))
}

fn count_records(analysis: &CallAnalysis) -> usize {
    pattern!(EMPTY_FILTER = r#"(?i)"(?:where|filters?|query|selector|conditions?)"\s*:\s*(?:\{\s*\}|\[\s*\]|"\s*")"#);
    let leaves = &analysis.arguments.leaves;
    if has_word(&analysis.call.name, &["all", "bulk", "everything", "purge", "wipe", "truncate"])
        || EMPTY_FILTER.is_match(&analysis.call.arguments)
        || leaves.iter().any(selects_everything)
    {
        return UNBOUNDED;
    }
    let mut counts_by_field = HashMap::<_, usize>::default();
    for leaf in leaves {
        *counts_by_field.entry(&leaf.path).or_default() += leaf.value.split(',').count();
    }
    counts_by_field.into_values().max().unwrap_or(1)
}

pub fn count_deleted_records(analyses: &[CallAnalysis]) -> usize {
    analyses
        .iter()
        .filter(|analysis| analysis.effect == Effect::Delete)
        .map(count_records)
        .fold(0, usize::saturating_add)
}
