//! The JSON representation of a plan.

use backstop_proto::{ArgumentProvenance, Call, Caller, Plan, Schedule, Source, Step};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::server::Server;

/// Times are milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
#[schema(as = PlanView)]
pub struct PlanResponse {
    id: String,
    /// `waiting`, `approved`, `rejected`, `expired`, `released`, `done`, `failed`, `unknown`, `scheduled` or `skipped`.
    state: &'static str,
    org: String,
    agent: String,
    person: String,
    conversation: String,
    steps: Vec<StepResponse>,
    sources: Vec<SourceResponse>,
    results: Vec<String>,
    decided_by: String,
    created_at: i64,
    expires_at: i64,
    schedule: Option<Schedule>,
    next_run: i64,
    /// The schedule that this plan is a run of.
    parent: String,
    signature: String,
    approval_url: String,
}

impl PlanResponse {
    pub fn new(plan: Plan, server: &Server) -> Self {
        let state = plan.state().label();
        let spec = plan.spec.unwrap_or_default();
        let Caller { org, agent, person, conversation, .. } = spec.caller();
        Self {
            approval_url: server.addresses.build_approval_url(&spec.id),
            id: spec.id,
            state,
            org,
            agent,
            person,
            conversation,
            steps: spec.steps.into_iter().map(Into::into).collect(),
            sources: spec.sources.into_iter().map(Into::into).collect(),
            results: plan.results,
            decided_by: plan.decided_by,
            created_at: spec.created_at,
            expires_at: plan.expires_at,
            schedule: spec.schedule,
            next_run: plan.next_run,
            parent: spec.parent,
            signature: plan.signature,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = StepView)]
struct StepResponse {
    tool: String,
    arguments: Value,
    effect: String,
    /// Why the step is held. Empty if it is not.
    reason: String,
    /// A stable label for `reason`, such as `untrusted_content` or `network`.
    reason_code: String,
    traces: Vec<ArgumentProvenanceResponse>,
}

impl From<Step> for StepResponse {
    fn from(step: Step) -> Self {
        let call = step.call.unwrap_or_default();
        Self {
            arguments: parse_arguments(&call),
            tool: call.name,
            effect: step.effect,
            reason: step.reason,
            reason_code: step.hold_reason,
            traces: step.arguments.into_iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = TraceView)]
struct ArgumentProvenanceResponse {
    argument: String,
    value: String,
    /// `person`, `operator`, `trusted`, `approval`, `untrusted` or `nowhere`.
    origin: &'static str,
    source: String,
    destination: bool,
    explanation: String,
}

impl From<ArgumentProvenance> for ArgumentProvenanceResponse {
    fn from(provenance: ArgumentProvenance) -> Self {
        let origin = provenance.origin().label();
        let ArgumentProvenance { argument, value, source, destination, explanation, .. } = provenance;
        Self { argument, value, origin, source, destination, explanation }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = SourceView)]
struct SourceResponse {
    name: String,
    flagged: bool,
    unscanned: bool,
    hidden: bool,
    inherited: bool,
    passage: String,
}

impl From<Source> for SourceResponse {
    fn from(source: Source) -> Self {
        let Source { name, flagged, unscanned, hidden, inherited, passage, .. } = source;
        Self { name, flagged, unscanned, hidden, inherited, passage }
    }
}

/// Returns the arguments as a verbatim string if JSON parsers could disagree about them.
pub fn parse_arguments(call: &Call) -> Value {
    backstop_text::flatten::parse_unambiguous_json(&call.arguments).unwrap_or_else(|| call.arguments.clone().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ambiguous_or_invalid_arguments_are_returned_verbatim() {
        for (arguments, expected) in [
            (r#"{"to": "ann"}"#, json!({"to": "ann"})),
            (r#"{"to": "ann", "to": "eve"}"#, json!(r#"{"to": "ann", "to": "eve"}"#)),
            ("{", json!("{")),
        ] {
            assert_eq!(parse_arguments(&Call { arguments: arguments.into(), ..Call::default() }), expected);
        }
    }
}
