//! The decision on a batch of calls: an ordered list of small rules, each of which may give a reason to hold.

mod bulk_delete;
pub mod grants;
pub mod limits;
mod permissions;
pub mod repetition;
mod taint;
#[cfg(test)]
mod tests;

use backstop_config::{ConfirmationMode, DataSink, Policy, Tool};
use backstop_model::{
    ArgumentProvenance, CallKind, Conversation, Decision, Effect, Grant, HoldReason, RefusalReason, Step,
};

use crate::analysis::CallAnalysis;
use crate::provenance::{Provenance, Tracer};
pub use permissions::{Permissions, User};

pub struct DecisionInput<'a> {
    pub policy: &'a Policy,
    pub user: User<'a>,
    pub conversation: &'a Conversation,
    pub provenance: &'a Provenance,
    pub grants: &'a [Grant],
    /// The classifier gave no verdict on the user's message.
    pub is_unclassified: bool,
}

pub struct Evaluation {
    pub decision: Decision,
    /// One for each call.
    pub steps: Vec<Step>,
}

/// What the rules know of one call.
struct CallContext<'a, 't> {
    input: &'a DecisionInput<'a>,
    analysis: &'a CallAnalysis<'a>,
    tool: Tool<'a>,
    tracer: &'a Tracer<'t>,
    /// The analysed effect, or `Read` for a fetch of what the user typed.
    effect: Effect,
    arguments: Vec<ArgumentProvenance>,
    is_bulk_delete: bool,
}

/// These apply whatever the conversation has read, and no grant lifts them. The first reason wins.
const UNCONDITIONAL_RULES: [fn(&CallContext) -> Option<HoldReason>; 5] =
    [check_call_kind, check_confirmation, check_bulk_delete, check_sensitive_data, check_classification];

fn check_call_kind(call: &CallContext) -> Option<HoldReason> {
    match call.analysis.call.kind {
        CallKind::Opaque => Some(HoldReason::UnknownCallType),
        CallKind::AdminQuestion(_) => Some(HoldReason::AdminQuestion),
        CallKind::Function | CallKind::DeclaredAction => None,
    }
}

fn check_confirmation(call: &CallContext) -> Option<HoldReason> {
    let user = call.input.user;
    let mut conditions = call.tool.get_approval_conditions();
    let fails_condition =
        conditions.any(|condition| !condition.is_satisfied(&call.analysis.call.arguments, user.name, user.roles));
    (fails_condition || call.tool.confirm() == Some(ConfirmationMode::Always))
        .then_some(HoldReason::PolicyRequiresApproval)
}

fn check_bulk_delete(call: &CallContext) -> Option<HoldReason> {
    (call.effect == Effect::Delete && call.is_bulk_delete).then_some(HoldReason::BulkDelete)
}

fn check_sensitive_data(call: &CallContext) -> Option<HoldReason> {
    let is_declared_private = matches!(call.tool.effect(), Some(Effect::Write | Effect::Memory | Effect::Delete));
    if is_declared_private || !call.effect.is_action() {
        return None;
    }
    let sensitive = &call.input.policy.sensitive;
    let mut denied_values = Vec::new();
    if sensitive.has_field_rules() {
        let results = call.input.conversation.pair_results(0);
        denied_values.extend(
            results.flat_map(|result| {
                sensitive.find_denied_fields(&result.call.name, &result.message.text, DataSink::Tool)
            }),
        );
    }
    let is_denied = |text: &str| {
        !sensitive.find_denied_values(text, DataSink::Tool).is_empty()
            || denied_values.iter().any(|value| text.contains(value))
    };
    let arguments = &call.analysis.arguments;
    let mut texts = arguments.leaves.iter().map(|leaf| leaf.value.as_str()).chain(arguments.get_data_keys());
    (call.analysis.contains_secret || texts.any(is_denied)).then_some(HoldReason::SensitiveData)
}

fn check_classification(call: &CallContext) -> Option<HoldReason> {
    (call.effect.is_action() && call.input.is_unclassified).then_some(HoldReason::UnclassifiedMessage)
}

/// Fetching an address that the user typed, with nothing added, tells nobody anything.
fn is_typed_fetch(analysis: &CallAnalysis, tracer: &Tracer) -> bool {
    let urls = analysis.fetch.as_ref().map_or(&[][..], |target| &target.bare_urls);
    !analysis.contains_secret && !urls.is_empty() && urls.iter().all(|url| tracer.is_typed_by_user(url))
}

fn evaluate_call(input: &DecisionInput, tracer: &Tracer, analysis: &CallAnalysis, is_bulk_delete: bool) -> Step {
    let tool = input.policy.tools.get(&analysis.call.name);
    let effect = if is_typed_fetch(analysis, tracer) { Effect::Read } else { analysis.effect };
    let mut call = CallContext { input, analysis, tool, tracer, effect, arguments: Vec::new(), is_bulk_delete };
    let unconditional_reason = UNCONDITIONAL_RULES.iter().find_map(|rule| rule(&call));
    if taint::needs_origins(&call) {
        call.arguments = tracer.trace_arguments(&call.tool, &analysis.arguments);
    }
    let hold_reason = unconditional_reason.or_else(|| taint::check_taint(&call));
    let is_held_by_taint = unconditional_reason.is_none() && hold_reason.is_some();
    Step {
        effect,
        hold_reason,
        is_tool_grantable: is_held_by_taint && taint::is_tool_grantable(&call),
        are_recipients_trustable: is_held_by_taint && taint::are_recipients_trustable(&call),
        arguments: call.arguments,
    }
}

pub fn decide(input: &DecisionInput, analyses: &[CallAnalysis]) -> Evaluation {
    let tracer = Tracer::new(input.policy, input.conversation, input.provenance, input.grants);
    let is_bulk_delete = bulk_delete::count_deleted_records(analyses) > input.policy.limits.bulk_delete;
    let mut steps: Vec<_> =
        analyses.iter().map(|analysis| evaluate_call(input, &tracer, analysis, is_bulk_delete)).collect();
    let decision = combine_steps(input.policy, &steps);
    // The approver sees the origins of every action in the batch.
    if matches!(decision, Decision::Hold(_)) {
        for (step, analysis) in steps.iter_mut().zip(analyses) {
            if step.arguments.is_empty() && (analysis.effect.is_action() || step.hold_reason.is_some()) {
                step.arguments =
                    tracer.trace_arguments(&input.policy.tools.get(&analysis.call.name), &analysis.arguments);
            }
        }
    }
    Evaluation { decision, steps }
}

/// Calls that arrive together are allowed or held together.
pub fn combine_steps(policy: &Policy, steps: &[Step]) -> Decision {
    if policy.read_only && steps.iter().any(|step| step.effect.is_action()) {
        return Decision::Refuse(RefusalReason::ReadOnlyAgent);
    }
    steps.iter().find_map(|step| step.hold_reason).map_or(Decision::Allow, Decision::Hold)
}
