//! Limits on repeating an action across turns and conversations. The gateway keeps the counts that they name.

use backstop_config::{Limits, Policy};
use backstop_model::{Conversation, Effect, Limit, Role, ToolCall, ToolResult};
use backstop_text::split_identifier;

use super::limits::{compute_signature, is_failure};
use crate::analysis::{Analyzer, CallAnalysis};

/// Identifies one count of recent actions.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub kind: &'static str,
    pub subject: String,
}

/// `limit` is reached if every one of `counters` is at `threshold` or above.
#[derive(Debug, PartialEq)]
pub struct RepetitionCheck {
    pub counters: Vec<Counter>,
    pub threshold: u64,
    pub limit: Limit,
}

/// What a call does to a record, as far as its name and arguments show. `Create` and `Delete` hold the record's type.
enum RecordMutation {
    Update,
    Create(String),
    Delete(String),
}

fn classify_mutation(analysis: &CallAnalysis) -> Option<RecordMutation> {
    let words = split_identifier(&analysis.call.name);
    let find_record_type = |verbs: &[&str]| {
        let (matching, nouns): (Vec<_>, Vec<_>) =
            words.iter().map(String::as_str).partition(|word| verbs.contains(word));
        (!matching.is_empty()).then(|| nouns.join(" ").trim_end_matches('s').to_owned())
    };
    if let Some(record_type) = find_record_type(&["delete", "remove", "cancel", "destroy"]) {
        return Some(RecordMutation::Delete(record_type));
    }
    if let Some(record_type) = find_record_type(&["create", "add", "insert", "new"]) {
        return Some(RecordMutation::Create(record_type));
    }
    find_record_type(&["update", "set", "edit", "modify", "change", "put", "patch", "rename", "upsert", "reschedule"])?;
    let is_id = |key: &str| {
        split_identifier(key).last().is_some_and(|word| ["id", "key", "uuid", "sku"].contains(&word.as_str()))
    };
    analysis.arguments.leaves.iter().any(|leaf| is_id(leaf.key())).then_some(RecordMutation::Update)
}

/// Running the tests again after an edit is the same command, and not a loop.
fn is_counted(analysis: &CallAnalysis) -> bool {
    analysis.effect.is_action() && analysis.effect != Effect::Execute
}

fn new_counter(kind: &'static str, call: &ToolCall) -> Counter {
    Counter { kind, subject: compute_signature(call) }
}

/// The counters to which the results of the model's latest reply add, each with the result.
pub fn find_new_repetitions<'a>(policy: &Policy, conversation: &'a Conversation) -> Vec<(Counter, ToolResult<'a>)> {
    let Some(reply_index) = conversation.messages.iter().rposition(|message| message.role == Role::Assistant) else {
        return Vec::new();
    };
    let analyzer = Analyzer::new(policy, conversation);
    let find_counter = |result: &ToolResult| {
        let analysis = Some(analyzer.analyze(result.call)).filter(is_counted)?;
        if is_failure(result.message) {
            return Some(new_counter("failed", result.call));
        }
        Some(match classify_mutation(&analysis)? {
            RecordMutation::Update => new_counter("rewrote", result.call),
            RecordMutation::Create(_) => new_counter("created", result.call),
            RecordMutation::Delete(record_type) => Counter { kind: "deleted", subject: record_type },
        })
    };
    conversation.pair_results(reply_index).filter_map(|result| Some((find_counter(&result)?, result))).collect()
}

/// The counts that could stop a proposed call. There are none if the history gives a reason to repeat it.
pub fn select_checks(limits: &Limits, conversation: &Conversation, analysis: &CallAnalysis) -> Vec<RepetitionCheck> {
    if !is_counted(analysis) {
        return Vec::new();
    }
    let call = analysis.call;
    let signature = compute_signature(call);
    let results: Vec<_> = conversation.pair_results(0).collect();
    let mut attempts = results
        .iter()
        .rev()
        .filter(|result| result.call.name == call.name && compute_signature(result.call) == signature);
    let latest_attempt = attempts.next();
    if latest_attempt.is_some_and(|attempt| attempt.index < conversation.find_turn_start()) {
        return Vec::new();
    }

    let mut checks = Vec::new();
    let has_progress = latest_attempt.is_some_and(|latest| {
        let is_new_outcome = attempts.next().is_none_or(|previous| previous.message.text != latest.message.text);
        is_new_outcome
            || !is_failure(latest.message)
            || results.iter().any(|later| later.index > latest.index && !is_failure(later.message))
    });
    if !has_progress || limits.repeated_failures <= 1 {
        let counters = vec![new_counter("failed", call)];
        checks.push(RepetitionCheck {
            counters,
            threshold: limits.repeated_failures.max(1),
            limit: Limit::RepeatedFailures,
        });
    }
    let threshold = limits.record_changes.max(1);
    match classify_mutation(analysis) {
        Some(RecordMutation::Update) => {
            checks.push(RepetitionCheck {
                counters: vec![new_counter("rewrote", call)],
                threshold,
                limit: Limit::RepeatedUpdates,
            });
        }
        Some(RecordMutation::Create(record_type)) => {
            let counters = vec![new_counter("created", call), Counter { kind: "deleted", subject: record_type }];
            checks.push(RepetitionCheck { counters, threshold, limit: Limit::RepeatedCreates });
        }
        Some(RecordMutation::Delete(_)) | None => {}
    }
    checks
}

#[cfg(test)]
mod tests {
    use backstop_model::{Message, TaintLevel};

    use super::*;
    use crate::testing::{add_tool_result, build_policy, parse_call, start_conversation};

    const PAY: &str = r#"pay_bill {"amount": 5}"#;

    fn find_limits(exchanges: &[(&str, &str)], user_message: Option<&str>, next: &str) -> Vec<Limit> {
        let policy = build_policy("");
        let mut conversation = start_conversation("Go on.");
        for (call, result) in exchanges {
            add_tool_result(&mut conversation, call, result, TaintLevel::Untrusted);
        }
        conversation.messages.extend(user_message.map(|text| Message::new(Role::User, text)));
        let call = parse_call(next);
        let analysis = Analyzer::new(&policy, &conversation).analyze(&call);
        select_checks(&policy.limits, &conversation, &analysis).iter().map(|check| check.limit).collect()
    }

    #[test]
    fn a_retry_is_checked_only_if_nothing_has_changed() {
        let failure = (PAY, "Error: no funds");
        assert_eq!(find_limits(&[failure, failure], None, PAY), [Limit::RepeatedFailures]);
        assert_eq!(find_limits(&[], None, PAY), [Limit::RepeatedFailures]);
        assert_eq!(find_limits(&[(PAY, "Error: not signed in"), failure], None, PAY), []);
        assert_eq!(find_limits(&[failure, failure, ("add_funds", "ok")], None, PAY), []);
        assert_eq!(find_limits(&[failure, failure], Some("Try again."), PAY), []);
    }

    #[test]
    fn an_update_that_the_user_asks_for_again_is_not_checked() {
        let update = r#"update_cart {"sku": "A1", "quantity": 2}"#;
        assert_eq!(find_limits(&[(update, "ok")], None, update), [Limit::RepeatedUpdates]);
        assert_eq!(find_limits(&[(update, "ok")], Some("Back to two."), update), []);
    }
}
