//! One request's conversation, with the keys under which its state is stored.
//!
//! The digests and the purposes of the keyed hashes are part of the stored format.

use std::sync::{Arc, OnceLock};

use backstop_config::Policy;
use backstop_model::{APPROVAL_PATH, Conversation, Message, PlanOrigin, Role, TaintSource, UntrustedContent};
use backstop_policy::rules::User;
use backstop_proto::{self as proto, Caller, PlanSpec};

use crate::service::Gateway;
use crate::wire;

pub struct Session {
    pub caller: Caller,
    pub policy: Arc<Policy>,
    pub conversation: Conversation,
    /// The provider keeps the earlier messages, and this is the plan that they ended with.
    pub pending_plan: String,
    /// Whom a plan belongs to: the key, the user, and the conversation's name or else its initial messages.
    pub owner: String,
    /// Recognises an unnamed conversation by its initial messages and the model's first reply.
    pub anchor: Option<String>,
    /// The key and the user.
    pub user_scope: String,
    history_digest: OnceLock<Vec<u8>>,
}

/// Equal for the same messages. Digits in a system prompt are omitted, since many prompts contain the time.
pub fn compute_digest(messages: &[Message]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut append = |part: &[u8]| {
        bytes.extend((part.len() as u64).to_le_bytes());
        bytes.extend(part);
    };
    for message in messages {
        append(&[message.role as u8, message.calls.len() as u8, message.untrusted.len() as u8]);
        match message.role {
            Role::System => append(&message.text.bytes().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<_>>()),
            _ => append(message.text.as_bytes()),
        }
        message.calls.iter().flat_map(|call| [&call.name, &call.arguments]).for_each(|part| append(part.as_bytes()));
        message.sources().for_each(|source| append(&source.digest));
    }
    blake3::hash(&bytes).as_bytes().to_vec()
}

impl Gateway {
    pub fn open_session(&self, conversation: proto::Conversation) -> Session {
        let messages = conversation.messages.into_iter().map(wire::read_message).collect();
        let session = self
            .new_session(conversation.caller.unwrap_or_default(), Conversation { messages, tools: conversation.tools });
        Session { pending_plan: conversation.pending_plan, ..session }
    }

    /// For a caller that sends no history.
    ///
    /// The empty first message is hashed into the stored owner, which all of the caller's unnamed requests share.
    /// It also keeps the user's message out of the initial messages, which are not trusted in a truncated history.
    pub fn open_reported_session(&self, caller: Caller, reported: impl IntoIterator<Item = Message>) -> Session {
        let messages = [Message::new(Role::User, "")].into_iter().chain(reported).collect();
        self.new_session(caller, Conversation { messages, tools: Vec::new() })
    }

    /// For a call without a conversation. Its history is the call itself, so only the same call continues its plan.
    pub fn open_detached_session(&self, caller: Caller, call: &proto::Call, source: TaintSource) -> Session {
        let untrusted = vec![UntrustedContent { source, text: Some(String::new()) }];
        let call_digest = blake3::hash(serde_json::json!([call.name, call.arguments]).to_string().as_bytes());
        let messages = vec![
            Message { untrusted, ..Message::new(Role::User, "") },
            Message::new(Role::Tool, call_digest.to_string()),
        ];
        self.new_session(caller, Conversation { messages, tools: vec![call.name.clone()] })
    }

    fn new_session(&self, caller: Caller, conversation: Conversation) -> Session {
        let keyring = &self.store.keyring;
        let is_named = !caller.conversation.is_empty();
        let initial_digest = if is_named { Vec::new() } else { compute_digest(conversation.get_initial_messages()) };
        let identity = [&caller.org, &caller.agent, &caller.person].map(String::as_bytes);
        let owner =
            keyring.keyed_hash("owner", identity.into_iter().chain([caller.conversation.as_bytes(), &initial_digest]));
        let compute_anchor = |reply: &Message| {
            let calls = reply.calls.iter().flat_map(|call| [&call.id, &call.arguments]);
            keyring.keyed_hash("anchor", calls.chain([&reply.text, &owner]))
        };
        let first_reply = conversation.messages.iter().find(|message| message.role == Role::Assistant);
        Session {
            policy: self.policies.get_policy(&caller),
            anchor: if is_named { None } else { first_reply.map(compute_anchor) },
            user_scope: keyring.keyed_hash("person", identity),
            owner,
            caller,
            conversation,
            pending_plan: String::new(),
            history_digest: OnceLock::new(),
        }
    }
}

pub fn get_user(caller: &Caller) -> User<'_> {
    User { name: &caller.person, roles: &caller.roles }
}

impl Session {
    pub fn is_named(&self) -> bool {
        !self.caller.conversation.is_empty()
    }

    /// The scope that is this conversation's alone. An unnamed one has none before the model's first reply.
    pub fn get_own_scope(&self) -> Option<&str> {
        if self.is_named() { Some(&self.owner) } else { self.anchor.as_deref() }
    }

    pub fn get_history_digest(&self) -> &[u8] {
        self.history_digest.get_or_init(|| compute_digest(&self.conversation.messages))
    }

    /// Whether `plan` was made earlier in this conversation.
    pub fn contains_plan(&self, plan: &PlanSpec) -> bool {
        let earlier = self.conversation.messages.get(..plan.history_length as usize);
        self.is_named() || earlier.is_some_and(|earlier| !earlier.is_empty() && compute_digest(earlier) == plan.history)
    }

    /// Whether this is the request that `plan` was held on, or that request with the notice and the user's answer.
    pub fn continues_plan(&self, plan: &PlanSpec) -> bool {
        let messages = &self.conversation.messages;
        let is_user_input = |message: &Message| {
            message.role == Role::User && !message.sources().any(|source| source.level.is_suspect())
        };
        if wire::read_plan_origin(plan) == PlanOrigin::PlanApi
            || !plan.calls().all(|call| call.opaque || self.conversation.tools.contains(&call.name))
        {
            return false;
        }
        if self.pending_plan == plan.id {
            return messages.iter().all(|message| message.role == Role::System || is_user_input(message));
        }
        let Some((held, later)) = messages.split_at_checked(plan.history_length as usize) else { return false };
        let is_notice = |message: &Message| {
            message.role == Role::Assistant && message.calls.is_empty() && message.text.contains(APPROVAL_PATH)
        };
        later.first().is_none_or(|notice| notice.text.contains(&plan.id))
            && later.iter().all(|message| is_user_input(message) || is_notice(message))
            && compute_digest(held) == plan.history
    }
}
