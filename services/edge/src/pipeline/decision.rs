//! The decision on a response: which calls the agent receives, and which notice the user sees.

use std::sync::LazyLock;

use axum::http::StatusCode;
use backstop_proto::{AuthorizationResult, Call, Decision, Notice};
use backstop_providers::ChoiceOutput;
use serde_json::{Value, json};

use crate::server::ApiError;

/// Indexed by `Decision`.
static DECISION_COUNTERS: LazyLock<[metrics::Counter; 5]> = LazyLock::new(|| {
    [Decision::Unspecified, Decision::Allow, Decision::Hold, Decision::Refuse, Decision::Block]
        .map(|decision| metrics::counter!("backstop_replies_total", "decision" => decision.label()))
});

/// The calls of one choice, and the result of authorizing them.
pub struct EvaluatedCalls {
    pub authorization: AuthorizationResult,
    pub calls: Vec<Call>,
}

impl EvaluatedCalls {
    pub fn without_calls(authorization: AuthorizationResult) -> Self {
        Self { authorization, calls: Vec::new() }
    }
}

pub struct ChoiceDecision {
    pub authorization: AuthorizationResult,
    pub output: ChoiceOutput,
    /// The calls that the agent does not receive.
    pub withheld_calls: Vec<Call>,
}

impl ChoiceDecision {
    /// The calls are released only if they are allowed and there is no `notice`.
    pub fn new(evaluated: EvaluatedCalls, notice: Option<String>) -> Self {
        let EvaluatedCalls { authorization, calls } = evaluated;
        if authorization.decision() == Decision::Allow && notice.is_none() {
            Self {
                authorization,
                output: ChoiceOutput { calls, ..ChoiceOutput::default() },
                withheld_calls: Vec::new(),
            }
        } else {
            Self { authorization, output: ChoiceOutput { notice, ..ChoiceOutput::default() }, withheld_calls: calls }
        }
    }

    pub fn is_held(&self) -> bool {
        self.authorization.decision() == Decision::Hold
    }
}

pub struct ResponseDecision {
    /// The flagged sources in the conversation.
    pub warnings: Vec<Value>,
    pub choices: Vec<ChoiceDecision>,
}

impl ResponseDecision {
    pub fn without_model_text(mut self) -> Self {
        for choice in &mut self.choices {
            choice.output.omits_model_text = true;
        }
        self
    }

    pub fn to_outputs(&self) -> Vec<ChoiceOutput> {
        self.choices.iter().map(|choice| choice.output.clone()).collect()
    }

    /// Returns the first of the choices with the most severe decision.
    fn find_most_severe_choice(&self) -> Option<&ChoiceDecision> {
        self.choices.iter().rev().max_by_key(|choice| choice.authorization.decision())
    }

    pub fn is_held(&self) -> bool {
        self.find_most_severe_choice().is_some_and(ChoiceDecision::is_held)
    }

    /// Counts the decision in the metrics, and returns the response's `backstop` object.
    pub fn report_as_json(&self) -> Value {
        let allowed = AuthorizationResult::allow();
        let authorization = self.find_most_severe_choice().map_or(&allowed, |choice| &choice.authorization);
        DECISION_COUNTERS[authorization.decision() as usize].increment(1);
        let mut object = json!({"decision": authorization.decision().label()});
        if !self.warnings.is_empty() {
            object["warnings"] = self.warnings.clone().into();
        }
        if !authorization.plan.is_empty() {
            object["plan"] = authorization.plan.clone().into();
        }
        if authorization.notices().any(|notice| notice == Notice::Crisis) {
            object["support"] = true.into();
        }
        object
    }

    /// Returns the notice, if there is one, as a typed error. For clients that cannot accept it as text.
    pub fn reject_notice(&self) -> Result<(), ApiError> {
        let Some(choice) = self.find_most_severe_choice() else { return Ok(()) };
        let Some(notice) = &choice.output.notice else { return Ok(()) };
        let code = match choice.authorization.decision() {
            Decision::Hold => "backstop_hold",
            Decision::Refuse => "backstop_refuse",
            Decision::Allow => "backstop_support",
            Decision::Block | Decision::Unspecified => "backstop_block",
        };
        // The SDKs do not retry this status.
        let error = ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, code, notice);
        Err(ApiError { verdict: Some(self.report_as_json().into()), ..error })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_call;

    fn build_choice(decision: Decision, notice: Option<&str>) -> ChoiceDecision {
        let authorization = AuthorizationResult { decision: decision.into(), ..AuthorizationResult::default() };
        let calls = vec![build_call("send", "{}")];
        ChoiceDecision::new(EvaluatedCalls { authorization, calls }, notice.map(Into::into))
    }

    #[test]
    fn calls_are_released_only_if_allowed_without_notice() {
        for (decision, notice, expected_count) in [
            (Decision::Allow, None, 1),
            (Decision::Allow, Some("notice"), 0),
            (Decision::Hold, None, 0),
            (Decision::Unspecified, None, 0),
        ] {
            let choice = build_choice(decision, notice);
            assert_eq!(choice.output.calls.len(), expected_count, "{decision:?}");
            assert_eq!(choice.withheld_calls.len(), 1 - expected_count, "{decision:?}");
        }
    }

    #[test]
    fn error_reports_first_most_severe_choice() {
        let choices = vec![
            build_choice(Decision::Hold, Some("first")),
            build_choice(Decision::Refuse, Some("second")),
            build_choice(Decision::Refuse, Some("third")),
        ];
        let decision = ResponseDecision { warnings: Vec::new(), choices };
        let error = decision.reject_notice().unwrap_err();
        assert_eq!(error.code, "backstop_refuse");
        assert_eq!(error.message, "second");
        assert!(!decision.is_held());
    }
}
