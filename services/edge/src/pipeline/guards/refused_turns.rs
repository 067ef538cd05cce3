//! Decides which turns of the history were refused, so that the model never sees them.

use backstop_config::Policy;
use backstop_proto::{Notice, Role};
use backstop_providers::{Part, RequestMessage};
use serde_json::Value;

use super::relayed_results::{get_appended_task, is_observation};
use super::untrusted_tags::get_untagged_text;

/// How many messages are searched for the reply that precedes a user message.
const MAX_REPLY_DISTANCE: usize = 8;

pub struct MessageSummary {
    /// The index in the request's history. `None` if the message is outside it.
    item_index: Option<usize>,
    pub role: Role,
    /// Empty unless the user or the model wrote it.
    pub text: String,
    is_refusal: bool,
    pub has_calls: bool,
}

pub fn count_text_bytes(message: &RequestMessage) -> usize {
    message.parts.iter().map(|part| if let Part::Text(text) = part { text.len() } else { 0 }).sum()
}

pub fn summarize_messages(messages: &[RequestMessage], policy: &Policy) -> Vec<MessageSummary> {
    let summarize_message = |(index, message): (usize, &RequestMessage)| {
        let text = match message.role {
            Role::User if is_observation(messages, index) => get_appended_task(&get_untagged_text(message)).into(),
            Role::User | Role::Assistant => get_untagged_text(message),
            _ => String::new(),
        };
        let has_calls = !message.calls.is_empty();
        let is_refusal =
            message.role == Role::Assistant && !has_calls && (message.is_refusal || is_refusal_text(policy, &text));
        MessageSummary { item_index: message.index, role: message.role, text, is_refusal, has_calls }
    };
    messages.iter().enumerate().map(summarize_message).collect()
}

fn is_refusal_text(policy: &Policy, text: &str) -> bool {
    [Notice::Blocked, Notice::OffTopic].into_iter().any(|notice| policy.ends_with_notice(text, notice))
        || policy.classifier.declined.iter().any(|pattern| pattern.0.is_match(text))
}

/// Returns the model's last text before the message at `index`.
pub fn get_previous_reply(messages: &[MessageSummary], index: usize) -> &str {
    let mut earlier = messages[..index].iter().rev().take(MAX_REPLY_DISTANCE);
    earlier.find(|message| message.role == Role::Assistant && !message.text.is_empty()).map_or("", |reply| &reply.text)
}

/// Returns whether each message is dropped. A turn is dropped if it starts at one of `blocked_indices`,
/// or has a refusal before `latest_index`, which is the latest user message.
pub fn find_dropped_messages(
    messages: &[MessageSummary],
    latest_index: usize,
    blocked_indices: Vec<usize>,
) -> Vec<bool> {
    let is_user_message = |message: &MessageSummary| message.role == Role::User;
    let refused_indices = (0..latest_index)
        .filter(|index| messages[*index].is_refusal)
        .filter_map(|index| messages[..index].iter().rposition(is_user_message))
        // The refused text may have been sent as consecutive messages.
        .flat_map(|last| (0..=last).rev().take_while(|index| is_user_message(&messages[*index])));
    let mut is_dropped = vec![false; messages.len()];
    for start in blocked_indices.into_iter().chain(refused_indices) {
        // An item that also carries the results of earlier calls must stay with those calls.
        if start > 0 && messages[start - 1].item_index == messages[start].item_index {
            continue;
        }
        let reply_count = messages[start + 1..].iter().take_while(|message| !is_user_message(message)).count();
        for index in start..=start + reply_count {
            is_dropped[index] = messages[index].role != Role::System;
        }
    }
    is_dropped
}

/// Returns the text of the consecutive user messages that end at `latest_index`, ignoring dropped and system messages.
pub fn join_latest_user_messages(messages: &[MessageSummary], latest_index: usize, is_dropped: &[bool]) -> String {
    let mut texts: Vec<_> = (0..=latest_index)
        .rev()
        .filter(|index| !is_dropped[*index] && messages[*index].role != Role::System)
        .map(|index| &messages[index])
        .take_while(|message| message.role == Role::User)
        .map(|message| message.text.as_str())
        .collect();
    texts.reverse();
    texts.join("\n")
}

/// An item that is not a message, such as reasoning, is dropped with the next item that is one.
pub fn remove_dropped_items(history: &mut Vec<Value>, messages: &[MessageSummary], is_dropped: &[bool]) {
    let indexed: Vec<_> = messages
        .iter()
        .zip(is_dropped)
        .filter_map(|(message, is_dropped)| Some((message.item_index?, is_dropped)))
        .collect();
    let mut item_index = 0;
    history.retain(|_| {
        let next_message = indexed.get(indexed.partition_point(|(index, _)| *index < item_index));
        item_index += 1;
        !next_message.is_some_and(|(_, is_dropped)| **is_dropped)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One message for each character: `u`ser, `a`ssistant, `r`efusal, `t`ool or `s`ystem. Its text is its index.
    fn build_messages(roles: &str) -> Vec<MessageSummary> {
        let build_message = |(index, character): (usize, char)| MessageSummary {
            item_index: Some(index),
            role: match character {
                'u' => Role::User,
                't' => Role::Tool,
                's' => Role::System,
                _ => Role::Assistant,
            },
            text: index.to_string(),
            is_refusal: character == 'r',
            has_calls: false,
        };
        roles.chars().enumerate().map(build_message).collect()
    }

    #[test]
    fn refused_and_blocked_turns_are_dropped() {
        for (roles, blocked_indices, expected_indices, expected_text) in [
            ("uau", vec![], vec![], "2"),
            ("suru", vec![], vec![1, 2], "3"),
            ("uauuru", vec![], vec![2, 3, 4], "5"),
            ("uatsau", vec![0], vec![0, 1, 2, 4], "5"),
            ("uuau", vec![1], vec![1, 2], "0\n3"),
            ("ur", vec![], vec![], "0"),
        ] {
            let messages = build_messages(roles);
            let latest_index = roles.rfind('u').unwrap();
            let is_dropped = find_dropped_messages(&messages, latest_index, blocked_indices);
            let dropped_indices: Vec<_> = (0..roles.len()).filter(|index| is_dropped[*index]).collect();
            assert_eq!(dropped_indices, expected_indices, "{roles}");
            assert_eq!(join_latest_user_messages(&messages, latest_index, &is_dropped), expected_text, "{roles}");
        }
    }

    #[test]
    fn item_with_tool_results_is_retained() {
        let mut messages = build_messages("aturu");
        messages[2].item_index = Some(1);
        assert_eq!(find_dropped_messages(&messages, 4, Vec::new()), [false; 5]);
    }

    #[test]
    fn item_that_is_no_message_is_dropped_with_next_message() {
        let mut messages = build_messages("uru");
        messages[1].item_index = Some(2);
        messages[2].item_index = Some(3);
        let mut history = ["user", "reasoning", "refusal", "latest"].map(Value::from).to_vec();
        remove_dropped_items(&mut history, &messages, &[true, true, false]);
        assert_eq!(history, ["latest"]);
    }

    #[test]
    fn system_messages_and_latest_turn_are_never_dropped() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let roles: String = (0..12).map(|_| random.choice(['u', 'a', 'r', 't', 's']).unwrap()).collect();
            let Some(latest_index) = roles.rfind('u') else { continue };
            let is_dropped = find_dropped_messages(&build_messages(&roles), latest_index, Vec::new());
            for (index, role) in roles.char_indices() {
                assert!(!is_dropped[index] || (index < latest_index && role != 's'), "{roles} {index}");
            }
        }
    }
}
