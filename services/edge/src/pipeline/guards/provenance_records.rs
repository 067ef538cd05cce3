//! Decides what the gateway must record about a conversation and the model's output.

use backstop_policy::provenance::passages::can_be_passage;
use backstop_proto::{Call, Conversation, Message, RecordOutputRequest, Role, UntrustedContent};
use backstop_providers::ProposedCalls;
use backstop_text::get_prefix;

/// A plain chat skips the gateway, unless its latest message is long enough to be another agent's output.
const MIN_FORWARDED_MESSAGE_BYTES: usize = 1024;

pub fn has_untrusted_content(conversation: &Conversation) -> bool {
    conversation.messages.iter().any(|message| !message.untrusted.is_empty())
}

/// The common request, with no tools and no untrusted content, does not involve the gateway.
pub fn involves_gateway(conversation: &Conversation) -> bool {
    !conversation.tools.is_empty() || has_untrusted_content(conversation)
}

/// Whether `build_output_record` needs the response's text.
pub fn is_output_recorded(conversation: &Conversation) -> bool {
    let is_long = |message: &Message| message.text.len() >= MIN_FORWARDED_MESSAGE_BYTES;
    involves_gateway(conversation) || conversation.messages.last().is_some_and(is_long)
}

/// Returns `None` if there is nothing to record.
pub fn build_output_record(
    conversation: &Conversation,
    text: String,
    choices: &[ProposedCalls],
) -> Option<RecordOutputRequest> {
    if !is_output_recorded(conversation) {
        return None;
    }
    let calls: Vec<_> = choices
        .iter()
        .flat_map(|choice| &choice.calls)
        .filter(|call| can_be_passage(&call.arguments))
        .map(|call| Call { arguments: call.arguments.clone(), ..Call::default() })
        .collect();
    if calls.is_empty() && !can_be_passage(&text) {
        return None;
    }
    // If the history itself shows the taint, the gateway needs only its sources and the prompt.
    let conversation = if has_untrusted_content(conversation) {
        let messages = conversation.messages.iter().map(strip_message).collect();
        Conversation { caller: conversation.caller.clone(), messages, ..Conversation::default() }
    } else {
        conversation.clone()
    };
    Some(RecordOutputRequest { conversation: Some(conversation), text, calls })
}

/// Returns a message with its sources, and with its text only if it is part of the prompt.
fn strip_message(message: &Message) -> Message {
    let is_prompt = matches!(message.role(), Role::System | Role::User);
    // The prefix preserves whether the text is empty.
    let strip_content = |content: &UntrustedContent| UntrustedContent {
        source: content.source.clone(),
        text: get_prefix(&content.text, 4).into(),
    };
    Message {
        untrusted: message.untrusted.iter().map(strip_content).collect(),
        ..Message::new(message.role(), if is_prompt { &message.text } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_chat_is_recorded_only_after_long_message() {
        for (message_bytes, tools, expected) in
            [(1023, vec![], false), (1024, vec![], true), (1, vec!["read".into()], true)]
        {
            let messages = vec![Message::new(Role::User, "a".repeat(message_bytes))];
            let conversation = Conversation { messages, tools, ..Conversation::default() };
            assert_eq!(is_output_recorded(&conversation), expected, "{message_bytes}");
        }
    }

    #[test]
    fn stripped_message_retains_only_prompt_text() {
        for (role, expected) in [(Role::System, "a"), (Role::User, "a"), (Role::Assistant, ""), (Role::Tool, "")] {
            assert_eq!(strip_message(&Message::new(role, "a")).text, expected, "{role:?}");
        }
    }
}
