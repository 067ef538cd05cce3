//! Builders for this crate's tests.

use std::sync::Arc;

use backstop_config::{Config, Policy};
use backstop_model::{Conversation, Message, Role, TaintLevel, TaintSource, ToolCall, UntrustedContent};

use crate::analysis::path::Workspace;

pub fn build_policy(toml: &str) -> Arc<Policy> {
    Config::parse(toml).unwrap().get_policy("", "").clone()
}

pub fn build_workspace() -> Workspace {
    Workspace::new(&build_policy("workspace.paths = ['/workspace']").workspace, &Conversation::default())
}

/// `text` is a tool's name, a space, and its arguments.
pub fn parse_call(text: &str) -> ToolCall {
    let (name, arguments) = text.trim().split_once(' ').unwrap_or((text.trim(), "{}"));
    ToolCall::new(name, arguments)
}

pub fn start_conversation(user_message: &str) -> Conversation {
    Conversation { messages: vec![Message::new(Role::User, user_message)], tools: Vec::new() }
}

pub fn add_tool_result(conversation: &mut Conversation, call: &str, result: &str, level: TaintLevel) {
    let call = ToolCall { id: conversation.messages.len().to_string(), ..parse_call(call) };
    let source = TaintSource { name: call.name.clone(), digest: result.into(), level, ..TaintSource::default() };
    let untrusted = (level != TaintLevel::Trusted).then_some(UntrustedContent { source, text: None });
    let result = Message {
        call_id: call.id.clone(),
        untrusted: untrusted.into_iter().collect(),
        ..Message::new(Role::Tool, result)
    };
    conversation.messages.push(Message { calls: vec![call], ..Message::new(Role::Assistant, "") });
    conversation.messages.push(result);
}
