//! With the Responses API the provider may store the history. Backstop then stores that history's sources.

use std::collections::HashSet;

use backstop_proto::{Call, Conversation, Decision, GetEntryRequest, Message, PutEntryRequest, Role, Source, now};
use backstop_providers::ResponseChaining;
use backstop_text::get_prefix;
use prost::Message as _;
use serde_json::Value;

use super::context::RequestContext;
use super::decision::{ChoiceDecision, ResponseDecision};
use super::guards::taint::{new_unscanned_source, prepend_sources};

/// As long as the provider stores a response.
const CHAIN_TTL_MS: i64 = 31 * 86_400_000;
const TEXT_PREFIX_BYTES: usize = 2000;
const MAX_SOURCE_COUNT: usize = 32;

/// The state after one response. It is stored, so the tags must not change.
#[derive(Clone, prost::Message)]
pub struct ResponseChain {
    /// The provider's response that the conversation continues. It is an earlier one if Backstop responded itself.
    #[prost(string, tag = 1)]
    upstream_response_id: String,
    #[prost(message, repeated, tag = 2)]
    sources: Vec<Source>,
    /// Calls that the model made and the agent never received.
    #[prost(message, repeated, tag = 3)]
    withheld_calls: Vec<Call>,
    #[prost(string, tag = 4)]
    plan_id: String,
    /// The current turn, with long texts truncated, for the gateway's limits and for the names of its tools.
    #[prost(message, repeated, tag = 5)]
    turn: Vec<Message>,
}

impl ResponseChain {
    /// Returns `None` if the format has no stored history.
    pub async fn load(context: &RequestContext, body: &Value) -> Option<Self> {
        let chaining = context.adapter.response_chaining()?;
        let previous_id = chaining.get_previous_response_id(body);
        let key = if previous_id.is_empty() {
            build_conversation_key(chaining, body)
        } else {
            Some(build_response_key(previous_id))
        };
        let Some(name) = key else { return Some(Self::default()) };
        let request = GetEntryRequest { org: context.identity.caller.org.clone(), name, take: false };
        let entry = context.server().bus.call(request).await;
        let stored = entry.ok().and_then(|entry| Self::decode(entry.value?.as_slice()).ok());
        Some(stored.unwrap_or_else(|| Self {
            upstream_response_id: previous_id.into(),
            sources: vec![new_unscanned_source("an earlier response", previous_id.as_bytes())],
            ..Self::default()
        }))
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.turn.iter().flat_map(|message| &message.calls)
    }

    /// Adds the stored state to `conversation`, and points `body` to the response that the provider knows.
    pub fn restore(&self, chaining: &dyn ResponseChaining, body: &mut Value, conversation: &mut Conversation) {
        let previous_id = chaining.get_previous_response_id(body);
        if previous_id.is_empty() && chaining.get_conversation_id(body).is_none() {
            return;
        }
        let messages = &mut conversation.messages;
        if !messages.iter().any(|message| message.role() == Role::User) {
            let system_count = messages.iter().take_while(|message| message.role() == Role::System).count();
            messages.splice(system_count..system_count, self.turn.iter().cloned());
        }
        prepend_sources(conversation, self.sources.clone(), previous_id);
        conversation.pending_plan = self.plan_id.clone();
        if !previous_id.is_empty() {
            chaining.set_previous_response_id(body, &self.upstream_response_id);
        }
        chaining.prepend_rejected_results(body, &self.withheld_calls);
    }

    /// Stores the state after the response `response_id`. If it is lost, the next request has an unscanned source.
    pub async fn store(
        mut self,
        context: &RequestContext,
        body: &Value,
        conversation: &Conversation,
        response_id: &str,
        decision: &ResponseDecision,
    ) {
        let Some(chaining) = context.adapter.response_chaining().filter(|chaining| chaining.is_stored(body)) else {
            return;
        };
        self.sources = collect_sources(&conversation.messages);
        if let Some(choice) = decision.choices.first() {
            self.record_choice(chaining, response_id, choice);
            self.turn = build_current_turn(&conversation.messages, &choice.output.calls);
        }
        let request = PutEntryRequest {
            caller: context.identity.caller(),
            name: build_conversation_key(chaining, body).unwrap_or_else(|| build_response_key(response_id)),
            value: self.encode_to_vec(),
            expires_at: now() + CHAIN_TTL_MS,
        };
        if let Err(error) = context.server().bus.call(request).await {
            tracing::warn!(%error, "a response's provenance was not stored");
        }
    }

    fn record_choice(&mut self, chaining: &dyn ResponseChaining, response_id: &str, choice: &ChoiceDecision) {
        // A blocked turn is dropped from the chain, and so is any other that the provider never received.
        let is_dropped = choice.output.omits_model_text || choice.authorization.decision() == Decision::Block;
        if let Some(released_call) = choice.output.calls.first() {
            self.upstream_response_id = chaining.get_origin_response_id(released_call);
            self.withheld_calls.clear();
        } else if !is_dropped {
            self.upstream_response_id = response_id.into();
            self.withheld_calls = choice.withheld_calls.clone();
        }
        self.plan_id = choice.authorization.plan.clone();
    }
}

fn build_response_key(response_id: &str) -> String {
    format!("response {response_id}")
}

/// For a stored `conversation`, which continues without a previous response id.
fn build_conversation_key(chaining: &dyn ResponseChaining, body: &Value) -> Option<String> {
    chaining.get_conversation_id(body).map(|id| format!("conversation {id}"))
}

/// Returns the distinct sources, the flagged and unscanned ones first.
fn collect_sources(messages: &[Message]) -> Vec<Source> {
    let mut digests = HashSet::new();
    let mut sources: Vec<_> =
        messages.iter().flat_map(Message::sources).filter(|source| digests.insert(&source.digest)).cloned().collect();
    sources.sort_by_key(|source| (!source.flagged, !source.unscanned));
    sources.truncate(MAX_SOURCE_COUNT);
    sources
}

/// Returns no messages if there are no `released_calls`, because the turn has then ended.
fn build_current_turn(messages: &[Message], released_calls: &[Call]) -> Vec<Message> {
    if released_calls.is_empty() {
        return Vec::new();
    }
    let start = messages.iter().rposition(|message| message.role() == Role::User).unwrap_or(0);
    let turn = messages[start..].iter().filter(|message| message.role() != Role::System).map(truncate_message);
    let calls = released_calls.iter().map(|call| Call { wire: String::new(), ..call.clone() }).collect();
    turn.chain([Message { calls, ..Message::new(Role::Assistant, "") }]).collect()
}

/// A long text is replaced with its prefix and its hash, which preserves equality between results.
fn truncate_message(message: &Message) -> Message {
    let text = if message.text.len() > 2 * TEXT_PREFIX_BYTES {
        format!("{}_{}", get_prefix(&message.text, TEXT_PREFIX_BYTES), blake3::hash(message.text.as_bytes()))
    } else {
        message.text.clone()
    };
    Message { text, untrusted: Vec::new(), ..message.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_call;

    #[test]
    fn truncation_preserves_inequality() {
        let truncate_text = |suffix| truncate_message(&Message::new(Role::Tool, "a".repeat(5000) + suffix)).text;
        assert_eq!(truncate_text("1").len(), TEXT_PREFIX_BYTES + 65);
        assert_ne!(truncate_text("1"), truncate_text("2"));
    }

    #[test]
    fn current_turn_starts_at_latest_user_message() {
        let messages = [Message::new(Role::User, "a"), Message::new(Role::User, "b"), Message::new(Role::System, "c")];
        let turn = build_current_turn(&messages, &[build_call("read", "{}")]);
        assert_eq!(turn.iter().map(|message| message.text.as_str()).collect::<Vec<_>>(), ["b", ""]);
        assert!(build_current_turn(&messages, &[]).is_empty());
    }
}
