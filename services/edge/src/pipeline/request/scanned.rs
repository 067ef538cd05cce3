//! Stage 3: a request whose untrusted content is scanned and delimited. Next, its sensitive values are redacted.

use backstop_proto::{Conversation, Message, Replacement, Role, SanitizerContext};
use backstop_text::shingles::hash_shingles;
use serde_json::Value;

use super::redacted::RedactedRequest;
use crate::pipeline::classification::Classification;
use crate::pipeline::context::RequestContext;
use crate::pipeline::guarded_request::GuardedRequest;
use crate::pipeline::guards::input_redaction::InputRedactor;
use crate::pipeline::guards::link_allowlist::collect_allowed_links;
use crate::pipeline::response_chain::ResponseChain;

pub struct ScannedRequest {
    pub(super) context: Box<RequestContext>,
    pub(super) body: Value,
    pub(super) classification: Classification,
    pub(super) conversation: Conversation,
    pub(super) tool_descriptions: Vec<String>,
    pub(super) chain: Option<ResponseChain>,
}

impl ScannedRequest {
    pub fn redact_input(self) -> RedactedRequest {
        let Self { context, mut body, classification, conversation, tool_descriptions, chain } = self;
        let messages = &conversation.messages;
        let keyring = &context.server().keyring;
        let mut redactor = InputRedactor::new(&context.policy, messages, keyring, &context.identity.caller.org);
        if redactor.may_change_text(messages) {
            for field in context.adapter.prompt_texts_mut(&mut body) {
                redactor.redact_text(field.text);
            }
        }
        let sanitizer_context = build_sanitizer_context(&context, messages, redactor.into_replacements());
        RedactedRequest(Box::new(GuardedRequest {
            context,
            body,
            classification,
            conversation,
            tool_descriptions,
            sanitizer_context,
            chain,
            are_tools_disabled: false,
            deferred_plan_id: String::new(),
        }))
    }
}

/// Returns what this conversation adds to the sanitizer's policy.
fn build_sanitizer_context(
    context: &RequestContext,
    messages: &[Message],
    replacements: Vec<Replacement>,
) -> SanitizerContext {
    let output_policy = &context.policy.output;
    let links = collect_allowed_links(messages, &context.policy);
    let allows_links = !links.is_empty() || !output_policy.allowed_hosts.is_empty();
    let own_addresses = if allows_links { context.list_own_addresses() } else { Vec::new() };
    let prompt_shingles = output_policy
        .prompt_run_words
        .map(|word_count| hash_shingles(&join_system_messages(messages), word_count.get()))
        .unwrap_or_default();
    SanitizerContext { links, replacements, prompt_shingles, own_addresses }
}

fn join_system_messages(messages: &[Message]) -> String {
    messages
        .iter()
        .filter(|message| message.role() == Role::System)
        .flat_map(|message| [&*message.text, "\n"])
        .collect()
}
