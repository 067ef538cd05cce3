//! Converts between the wire messages and the model.

use backstop_model as model;
use backstop_model::{CallKind, Effect, HoldReason, PlanOrigin, PlanState, TaintLevel, TaintSource, Visibility};
use backstop_policy::provenance::explain_origin;
use backstop_proto as proto;
use backstop_proto::{AuthorizationResult, Notice, RpcError};

pub fn read_call(call: proto::Call) -> model::ToolCall {
    let kind = if call.opaque {
        CallKind::Opaque
    } else if !call.admin_question.is_empty() {
        CallKind::AdminQuestion(call.admin_question)
    } else if call.declared_action {
        CallKind::DeclaredAction
    } else {
        CallKind::Function
    };
    model::ToolCall { id: call.id, name: call.name, arguments: call.arguments, kind }
}

pub fn read_calls<'a>(calls: impl IntoIterator<Item = &'a proto::Call>) -> Vec<model::ToolCall> {
    calls.into_iter().cloned().map(read_call).collect()
}

pub fn read_source(source: proto::Source) -> TaintSource {
    let level = match (source.flagged, source.unscanned) {
        (true, _) => TaintLevel::Flagged,
        (false, true) => TaintLevel::Unscanned,
        (false, false) => TaintLevel::Untrusted,
    };
    TaintSource {
        name: source.name,
        digest: source.digest,
        level,
        visibility: if source.public { Visibility::Public } else { Visibility::Private },
        passage: source.passage,
        hidden: source.hidden,
        inherited: source.inherited,
    }
}

/// The wire has no trusted level, so a table that stores one keeps the level in a column.
pub fn write_source(source: &TaintSource) -> proto::Source {
    proto::Source {
        name: source.name.clone(),
        digest: source.digest.clone(),
        flagged: source.level == TaintLevel::Flagged,
        unscanned: source.level == TaintLevel::Unscanned,
        passage: source.passage.clone(),
        hidden: source.hidden,
        inherited: source.inherited,
        public: source.visibility == Visibility::Public,
    }
}

pub fn read_message(message: proto::Message) -> model::Message {
    let role = match message.role() {
        proto::Role::System => model::Role::System,
        proto::Role::User => model::Role::User,
        proto::Role::Assistant => model::Role::Assistant,
        proto::Role::Tool | proto::Role::Unspecified => model::Role::Tool,
    };
    let read_content = |content: proto::UntrustedContent| model::UntrustedContent {
        source: read_source(content.source.unwrap_or_default()),
        text: Some(content.text).filter(|text| !text.is_empty()),
    };
    model::Message {
        role,
        text: message.text,
        calls: message.calls.into_iter().map(read_call).collect(),
        call_id: message.call_id,
        untrusted: message.untrusted.into_iter().map(read_content).collect(),
        failed: message.failed,
    }
}

fn write_argument_provenance(argument: model::ArgumentProvenance) -> proto::ArgumentProvenance {
    let explanation = explain_origin(&argument);
    let (origin, source) = match argument.origin {
        model::Origin::User => (proto::Origin::Person, String::new()),
        model::Origin::Operator => (proto::Origin::Operator, String::new()),
        model::Origin::TrustedTool(tool) => (proto::Origin::Trusted, tool),
        model::Origin::Approval => (proto::Origin::Approval, String::new()),
        model::Origin::Untrusted(source) => (proto::Origin::Untrusted, source),
        model::Origin::Unknown => (proto::Origin::Nowhere, String::new()),
    };
    proto::ArgumentProvenance {
        argument: argument.argument,
        value: argument.value,
        origin: origin.into(),
        source,
        destination: argument.is_destination,
        explanation,
    }
}

pub fn write_step(call: proto::Call, step: model::Step) -> proto::Step {
    let mut written = proto::Step {
        effect: step.effect.label().into(),
        arguments: step.arguments.into_iter().map(write_argument_provenance).collect(),
        tool_grantable: step.is_tool_grantable,
        recipients_trustable: step.are_recipients_trustable,
        ..proto::Step::default()
    };
    match step.hold_reason {
        Some(HoldReason::AdminQuestion) => {
            hold_for_admins(&mut written, HoldReason::AdminQuestion, call.admin_question.clone())
        }
        Some(reason) => hold_step(&mut written, reason),
        None => {}
    }
    proto::Step { call: Some(call), ..written }
}

pub fn hold_step(step: &mut proto::Step, reason: HoldReason) {
    step.hold_reason = reason.label().into();
    step.reason = reason.describe().into();
}

/// `detail` replaces the reason's own sentence.
pub fn hold_for_admins(step: &mut proto::Step, reason: HoldReason, detail: String) {
    step.hold_reason = reason.label().into();
    step.reason = detail;
    step.for_admins = true;
    step.tool_grantable = false;
    step.recipients_trustable = false;
}

/// An effect that a later version added counts as an action.
pub fn is_action(step: &proto::Step) -> bool {
    step.effect.parse().ok().is_none_or(Effect::is_action)
}

pub fn read_plan_state(state: proto::PlanState) -> PlanState {
    state.label().parse().unwrap_or_default()
}

pub fn write_plan_state(state: PlanState) -> proto::PlanState {
    proto::PlanState::from_label(state.label()).unwrap_or_default()
}

/// A stored plan has no field for its origin: only a plan from a conversation has a history.
pub fn read_plan_origin(spec: &proto::PlanSpec) -> PlanOrigin {
    if spec.history.is_empty() { PlanOrigin::PlanApi } else { PlanOrigin::Conversation }
}

pub fn write_kill_switch_refusal() -> AuthorizationResult {
    AuthorizationResult::refuse(Notice::Stopped).with_reason(RpcError::stopped())
}

/// The result for steps of which at least one is held. It still lacks its plan's id.
pub fn write_hold(steps: &[proto::Step], sources: &[proto::Source]) -> AuthorizationResult {
    let notice = match sources {
        [] => Notice::Hold,
        _ if sources.iter().any(|source| source.flagged) => Notice::HoldFlagged,
        _ if sources.iter().any(|source| source.unscanned) => Notice::HoldUnscanned,
        _ => Notice::HoldUntrusted,
    };
    let inherited = sources.iter().any(|source| source.inherited).then_some(Notice::Inherited);
    let notices = [notice].into_iter().chain(inherited).map(Into::into).collect();
    let held = steps.iter().find(|step| !step.reason.is_empty());
    AuthorizationResult {
        decision: proto::Decision::Hold.into(),
        notices,
        reason: held.map(|step| step.reason.clone()).unwrap_or_default(),
        hold_reason: held.map(|step| step.hold_reason.clone()).unwrap_or_default(),
        ..AuthorizationResult::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_plan_state_round_trips_through_the_model() {
        for state in (0..).map_while(|number| proto::PlanState::try_from(number).ok()) {
            assert_eq!(write_plan_state(read_plan_state(state)), state);
        }
    }
}
