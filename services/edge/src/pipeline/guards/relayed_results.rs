//! Finds the tool results that an agent framework returns under another role than `tool`.

use backstop_proto::{Call, Role};
use backstop_providers::{Part, RequestMessage};

/// Bounds the search for the call that a result answers.
const MAX_SEARCHED_CALL_COUNT: usize = 64;

fn get_first_text<'a>(message: &'a RequestMessage) -> &'a str {
    match message.parts.first() {
        Some(Part::Text(text)) => text,
        _ => "",
    }
}

/// smolagents writes its calls into the model's message, and returns their results in the next user message.
pub fn is_observation(messages: &[RequestMessage], index: usize) -> bool {
    let Some([reply, message]) = index.checked_sub(1).and_then(|previous| messages.get(previous..=index)) else {
        return false;
    };
    let lists_calls = |part: &Part| matches!(part, Part::Text(text) if text.contains("Calling tools:\n["));
    message.role == Role::User
        && ["Observation:", "Call id:"].iter().any(|prefix| get_first_text(message).starts_with(prefix))
        && reply.role == Role::Assistant
        && reply.parts.iter().any(lists_calls)
}

/// smolagents appends the user's next message to the last observation.
pub fn get_appended_task(observation: &str) -> &str {
    observation.rsplit_once("\nNew task:\n").map_or("", |(_, task)| task)
}

/// For each message, whether it may hold a result. `taints` says whether a call's result would be untrusted.
///
/// Those are the observations, and the messages that follow a call which no tool message answers.
pub fn find_relayed_results(messages: &[RequestMessage], taints: impl Fn(&Call) -> bool) -> Vec<bool> {
    let mut is_relayed = Vec::with_capacity(messages.len());
    let mut unanswered = Vec::<&Call>::new();
    let mut has_marked_message = false;
    for (index, message) in messages.iter().enumerate() {
        if message.role == Role::Assistant && has_marked_message {
            unanswered.clear();
            has_marked_message = false;
        }
        if message.role == Role::Tool && !message.parts.is_empty() {
            // Results usually come in the order of their calls. Without a matching id, one still answers a call.
            let position = unanswered
                .iter()
                .take(MAX_SEARCHED_CALL_COUNT)
                .position(|call| call.id == message.call_id)
                .unwrap_or(0);
            unanswered.drain(position..unanswered.len().min(position + 1));
        }
        // In the Responses format, the model's own text may come between a call and its result.
        let next_role = messages.get(index + 1).map(|next| if next.calls.is_empty() { next.role } else { Role::Tool });
        let is_model_text =
            message.role == Role::Assistant && (!message.calls.is_empty() || next_role == Some(Role::Tool));
        let follows_call = message.role != Role::Tool && !is_model_text && unanswered.iter().any(|call| taints(call));
        has_marked_message |= follows_call || (message.role == Role::User && !unanswered.is_empty());
        is_relayed.push(follows_call || is_observation(messages, index));
        unanswered.extend(&message.calls);
    }
    is_relayed
}

#[cfg(test)]
mod tests {
    use backstop_providers::{OpenAiChat, ProviderAdapter};
    use serde_json::{Value, json};

    use super::*;
    use crate::pipeline::testing::{build_call_message, build_message};

    fn find_indices(messages: Value) -> Vec<usize> {
        let mut request = json!({"messages": messages});
        let is_relayed = find_relayed_results(&OpenAiChat.messages_mut(&mut request), |call| call.name != "get_time");
        (0..is_relayed.len()).filter(|index| is_relayed[*index]).collect()
    }

    #[test]
    fn message_after_unanswered_call_is_its_result() {
        for role in ["user", "system", "developer", "assistant"] {
            let messages = json!([
                build_call_message("read"),
                build_message(role, "a"),
                build_message("assistant", "b"),
                build_message("user", "c")
            ]);
            assert_eq!(find_indices(messages), [1], "{role}");
        }
        assert_eq!(
            find_indices(json!([
                build_call_message("read"),
                build_message("tool", Value::Null),
                build_message("user", "a")
            ])),
            [2]
        );
    }

    #[test]
    fn message_after_answered_or_trusted_call_is_not_result() {
        assert!(
            find_indices(json!([build_call_message("read"), build_message("tool", "a"), build_message("user", "b")]))
                .is_empty()
        );
        assert!(find_indices(json!([build_call_message("get_time"), build_message("user", "b")])).is_empty());
    }

    #[test]
    fn observation_requires_reply_that_lists_calls() {
        let observation = build_message("user", "Observation:\na");
        assert_eq!(find_indices(json!([build_message("assistant", "Calling tools:\n[{}]"), observation])), [1]);
        assert!(find_indices(json!([build_message("assistant", "Hello."), observation])).is_empty());
    }
}
