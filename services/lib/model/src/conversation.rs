//! A conversation, independent of any provider's format.

use crate::{CallMatcher, TaintSource, ToolCall};

/// The numbers are hashed into stored plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    System = 1,
    User = 2,
    Assistant = 3,
    #[default]
    Tool = 4,
}

#[derive(Clone, Debug, Default)]
pub struct UntrustedContent {
    pub source: TaintSource,
    /// `None` if the content is the message's own text.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub role: Role,
    /// The author's text without attachments and marked spans, or a tool's result.
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The call that a tool's result answers.
    pub call_id: String,
    pub untrusted: Vec<UntrustedContent>,
    /// The provider's format marks this result as an error.
    pub failed: bool,
}

impl Message {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, text: text.into(), ..Self::default() }
    }

    pub fn sources(&self) -> impl Iterator<Item = &TaintSource> {
        self.untrusted.iter().map(|content| &content.source)
    }

    /// Whether `text` itself is untrusted content, as opposed to an attachment beside it.
    pub fn is_text_untrusted(&self) -> bool {
        self.untrusted.iter().any(|content| content.text.is_none())
    }
}

/// A result with the call that it answers. The indices refer to `Conversation::messages`.
#[derive(Clone, Copy)]
pub struct ToolResult<'a> {
    pub call_index: usize,
    pub call: &'a ToolCall,
    pub index: usize,
    pub message: &'a Message,
}

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
}

impl Conversation {
    /// The leading system messages, and the first message after them.
    pub fn get_initial_messages(&self) -> &[Message] {
        let first = self.messages.iter().position(|message| message.role != Role::System);
        &self.messages[..first.map_or(self.messages.len(), |index| index + 1)]
    }

    /// The index after the user's latest message.
    pub fn find_turn_start(&self) -> usize {
        self.messages.iter().rposition(|message| message.role == Role::User).map_or(0, |index| index + 1)
    }

    /// The results of the calls made at `start_index` or later.
    pub fn pair_results(&self, start_index: usize) -> impl Iterator<Item = ToolResult<'_>> {
        let mut matcher = CallMatcher::default();
        self.messages.iter().enumerate().skip(start_index).filter_map(move |(index, message)| {
            for call in &message.calls {
                matcher.add_call(&call.id, &call.name, (index, call));
            }
            if message.role != Role::Tool {
                return None;
            }
            let (_, &(call_index, call)) = matcher.match_result(&message.call_id)?;
            Some(ToolResult { call_index, call, index, message })
        })
    }
}
