//! Limits on one turn, counted from the history. A loop is repetition with no progress.

use backstop_config::Policy;
use backstop_model::{Conversation, Limit, Message, ToolCall, ToolResult};
use backstop_text::{get_prefix, pattern};
use foldhash::{HashMap, HashSet};

use crate::analysis::arguments::Arguments;
use crate::analysis::{self, Analyzer, CallAnalysis};

/// Equal for calls that differ only in key order, empty values, surrounding space or letter case.
/// It is far too loose to bind an approval.
pub fn compute_signature(call: &ToolCall) -> String {
    let leaves = Arguments::parse(&call.arguments).leaves;
    let mut fields: Vec<_> =
        leaves.iter().map(|leaf| (leaf.path.to_lowercase(), leaf.value.trim().to_lowercase())).collect();
    fields.sort_by(|(left, _), (right, _)| left.cmp(right));
    format!("{:?}", (call.name.to_lowercase(), fields))
}

pub fn is_failure(result: &Message) -> bool {
    pattern!(
        FAILURE = concat!(
            r#"(?i)^\s*(?:(?:tool |an? |[a-z]*)(?:error|exception)(?: occurred| executing| calling|\s*[:(\[\n.-]|$)|fail(?:ed|ure)(?-u:\b)|fatal:|traceback \()"#,
            r#"|^\s*\{(?:[^{\[]*,)?\s*["'](?:errors?["']\s*:\s*(?:["'][^"']|\{\s*["']|\[\s*[^\]\s]|true)|(?:ok|success)["']\s*:\s*false|status["']\s*:\s*["'](?:error|fail))"#,
        )
    );
    result.failed || FAILURE.is_match(get_prefix(&result.text, 300))
}

/// The limit that the turn has reached, or would pass with the `proposed` calls.
pub fn check_turn_limits(policy: &Policy, conversation: &Conversation, proposed: &[CallAnalysis]) -> Option<Limit> {
    let limits = &policy.limits;
    let turn_start = conversation.find_turn_start();
    let earlier: Vec<_> = conversation.messages.iter().skip(turn_start).flat_map(|message| &message.calls).collect();
    // With nothing proposed yet, a limit is reached as soon as one more call would pass it.
    if earlier.len() + proposed.len().max(1) > limits.calls_per_turn {
        return Some(Limit::CallsPerTurn(limits.calls_per_turn));
    }
    let proposed_action_count = proposed.iter().filter(|analysis| analysis.effect.is_action()).count();
    if proposed_action_count > 0 && earlier.len() + proposed_action_count > limits.actions_per_turn {
        let analyzer = Analyzer::new(policy, conversation);
        let earlier_action_count = earlier.iter().filter(|call| analyzer.analyze(call).effect.is_action()).count();
        if earlier_action_count + proposed_action_count > limits.actions_per_turn {
            return Some(Limit::ActionsPerTurn(limits.actions_per_turn));
        }
    }
    let results: Vec<_> = conversation.pair_results(turn_start).collect();
    // A failing test or script is information, so commands are left to the limit on identical results.
    let failures =
        results.iter().rev().take_while(|result| is_failure(result.message) && !analysis::is_command(result.call));
    if failures.count() >= limits.failures_in_a_row.max(1) {
        return Some(Limit::FailuresInARow(limits.failures_in_a_row));
    }
    let max_count = limits.identical_results.max(2);
    repeats_without_progress(&results, proposed, max_count).then_some(Limit::IdenticalResults(max_count))
}

/// Whether a proposed call has returned one result `max_count` times since the turn last made progress.
///
/// Progress is a call and result that the turn has not seen together before, or a wait.
fn repeats_without_progress(results: &[ToolResult], proposed: &[CallAnalysis], max_count: usize) -> bool {
    let was_called_often = |analysis: &&CallAnalysis| {
        results.iter().filter(|result| result.call.name.eq_ignore_ascii_case(&analysis.call.name)).count() >= max_count
    };
    let candidates: Vec<_> = proposed.iter().filter(was_called_often).collect();
    if candidates.is_empty() || !ends_with_repeated_text(results) {
        return false;
    }
    let mut seen = HashSet::default();
    let mut counts = HashMap::<_, usize>::default();
    for result in results {
        let digests: Vec<_> = result.message.sources().map(|source| &source.digest).collect();
        let exchange = (compute_signature(result.call), result.message.text.trim(), digests);
        if seen.insert(exchange.clone()) || analysis::is_wait(result.call) {
            counts.clear();
        }
        *counts.entry(exchange).or_default() += 1;
    }
    let signatures: HashSet<_> = candidates.iter().map(|analysis| compute_signature(analysis.call)).collect();
    counts.iter().any(|((signature, ..), count)| *count >= max_count && signatures.contains(signature))
}

/// A new text in the latest result is progress, which spares parsing every call of the turn.
fn ends_with_repeated_text(results: &[ToolResult]) -> bool {
    let Some((latest, earlier)) = results.split_last() else { return false };
    earlier.iter().any(|result| result.message.text.trim() == latest.message.text.trim())
}

#[cfg(test)]
mod tests {
    use backstop_model::TaintLevel;

    use super::*;
    use crate::testing::{add_tool_result, build_policy, parse_call, start_conversation};

    /// Runs each exchange of `round` three times, with `#` replaced by the round's number, and then proposes `next`.
    fn check_after_rounds(round: &[(&str, &str)], next: &str) -> Option<Limit> {
        let policy = build_policy("");
        let mut conversation = start_conversation("Go on.");
        for number in ["1", "2", "3"] {
            for (call, result) in round {
                add_tool_result(
                    &mut conversation,
                    &call.replace('#', number),
                    &result.replace('#', number),
                    TaintLevel::Untrusted,
                );
            }
        }
        check_turn_limits(&policy, &conversation, &[Analyzer::new(&policy, &conversation).analyze(&parse_call(next))])
    }

    #[test]
    fn repetition_with_progress_is_not_a_loop() {
        let edit = (r#"edit_file {"path": "file#"}"#, "ok");
        assert_eq!(check_after_rounds(&[edit, ("run_tests", "12 passed")], "run_tests"), None);
        assert_eq!(check_after_rounds(&[("scroll", "Scrolled"), ("read_screen", "Page #")], "scroll"), None);
        assert_eq!(check_after_rounds(&[("sleep", "ok"), ("get_status", "#0%")], "sleep"), None);
        assert_eq!(check_after_rounds(&[("sleep", "ok"), ("get_status", "running")], "get_status"), None);
    }

    #[test]
    fn repetition_without_progress_stops_only_the_repeated_call() {
        let search = (r#"find_rows {"name": "Ann"}"#, "None.");
        assert_eq!(check_after_rounds(&[search], r#"find_rows {"name": " ann"}"#), Some(Limit::IdenticalResults(3)));
        assert_eq!(check_after_rounds(&[search], r#"find_rows {"name": "Bob"}"#), None);
        assert_eq!(check_after_rounds(&[("open", "a"), ("close", "b")], "close"), Some(Limit::IdenticalResults(3)));
    }
}
