//! Constructors and accessors of the generated messages.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::{
    AuthorizationResult, Call, Caller, Conversation, Decision, Event, Message, Notice, Plan, PlanSpec, Role, Source,
};

impl Event {
    pub fn new(caller: &Caller, layer: &str, kind: &str) -> Self {
        Self {
            org: caller.org.clone(),
            agent: caller.agent.clone(),
            person: caller.person.clone(),
            layer: layer.into(),
            kind: kind.into(),
            confidence: 1.0,
            decided_by: "policy".into(),
            ..Self::default()
        }
    }
}

impl Message {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role: role.into(), text: text.into(), ..Self::default() }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.untrusted.iter().filter_map(|content| content.source.as_ref())
    }
}

impl Conversation {
    pub fn caller(&self) -> &Caller {
        static DEFAULT_CALLER: LazyLock<Caller> = LazyLock::new(Caller::default);
        self.caller.as_ref().unwrap_or(&DEFAULT_CALLER)
    }
}

impl Plan {
    pub fn spec(&self) -> &PlanSpec {
        static DEFAULT_SPEC: LazyLock<PlanSpec> = LazyLock::new(PlanSpec::default);
        self.spec.as_ref().unwrap_or(&DEFAULT_SPEC)
    }
}

impl PlanSpec {
    pub fn caller(&self) -> Caller {
        self.caller.clone().unwrap_or_default()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().filter_map(|step| step.call.as_ref())
    }
}

impl Source {
    /// Content that could not be scanned counts as flagged.
    pub fn is_suspect(&self) -> bool {
        self.flagged || self.unscanned
    }
}

impl AuthorizationResult {
    pub fn allow() -> Self {
        Self { decision: Decision::Allow.into(), ..Self::default() }
    }

    pub fn refuse(notice: Notice) -> Self {
        Self { decision: Decision::Refuse.into(), notices: vec![notice.into()], ..Self::default() }
    }

    pub fn with_reason(self, reason: impl Display) -> Self {
        Self { reason: reason.to_string(), ..self }
    }

    pub fn block(notice: Notice) -> Self {
        Self { decision: Decision::Block.into(), ..Self::refuse(notice) }
    }
}
