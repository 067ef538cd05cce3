//! A request that has passed the input guards, with what the output guards need to know about it.

use std::time::Duration;

use backstop_config::{Guard, Schema};
use backstop_proto::{AuthorizationResult, Conversation, Decision, Message, RpcError, SanitizerContext};
use serde_json::{Value, json};

use super::classification::{ACTION_TIMEOUT, Classification};
use super::context::{Phase, RequestContext};
use super::decision::{ChoiceDecision, EvaluatedCalls, ResponseDecision};
use super::guards::classifier_refusal::get_classifier_refusal;
use super::guards::routing;
use super::response_chain::ResponseChain;
use crate::server::ApiError;

const MAX_WARNING_COUNT: usize = 20;

/// Not `Sync`, because of the pending classification: async functions take it by `&mut`, or borrow its fields.
pub struct GuardedRequest {
    pub context: Box<RequestContext>,
    pub body: Value,
    pub classification: Classification,
    pub conversation: Conversation,
    /// One for each of the conversation's tools.
    pub tool_descriptions: Vec<String>,
    pub sanitizer_context: SanitizerContext,
    pub chain: Option<ResponseChain>,
    /// A limit was reached, and the model was instructed to respond without tools.
    pub are_tools_disabled: bool,
    /// An approved plan that this phase cannot respond with. It is released if the model repeats its calls.
    pub deferred_plan_id: String,
}

impl GuardedRequest {
    pub fn disable_tools(&mut self, reason: &str) {
        self.are_tools_disabled = true;
        let instruction =
            format!("{reason} Use no more tools in this turn: tell the user what you have done and what is missing.");
        self.context.adapter.retain_tools(&mut self.body, &|_| false);
        self.context.adapter.append_system_prompt(&mut self.body, &instruction);
    }

    pub fn get_response_schemas(&self) -> Vec<&Schema> {
        routing::get_response_schemas(&self.context.policy, self.classification.response())
    }

    /// Waits for the classification, and returns the decision if it refuses the request.
    /// If text cannot be retracted, `ACTION_TIMEOUT` replaces `timeout`, and a missing classification is an error.
    pub async fn check_classification(&mut self, timeout: Duration) -> Result<Option<ResponseDecision>, ApiError> {
        let is_retractable = self.context.policy.output.retractable();
        self.classification.wait_for_result(if is_retractable { timeout } else { ACTION_TIMEOUT }).await;
        if self.classification.is_missing() && !is_retractable {
            return Err(RpcError::unavailable("the message could not be classified in time").into());
        }
        let refusal = self.classification.response().and_then(get_classifier_refusal);
        Ok(refusal.map(|authorization| self.build_notice_decision(authorization).without_model_text()))
    }

    /// Whether the connection stays open until the held plan is approved or rejected.
    pub fn must_wait_for_approval(&self, decision: &ResponseDecision) -> bool {
        self.context.policy.approvals.wait && decision.is_held() && self.context.upstream.phase() == Phase::Both
    }

    pub fn build_decision(&self, choices: impl IntoIterator<Item = EvaluatedCalls>) -> ResponseDecision {
        let choices = choices.into_iter().map(|evaluated| self.build_choice_decision(evaluated)).collect();
        ResponseDecision { warnings: self.list_warnings(), choices }
    }

    /// Returns a decision with one choice and no calls.
    pub fn build_notice_decision(&self, authorization: AuthorizationResult) -> ResponseDecision {
        self.build_decision([EvaluatedCalls::without_calls(authorization)])
    }

    pub fn build_choice_decision(&self, evaluated: EvaluatedCalls) -> ChoiceDecision {
        let language = self.classification.response().map_or("en", |response| &response.language);
        let authorization = &evaluated.authorization;
        let mut paragraphs: Vec<_> =
            authorization.notices().map(|notice| self.context.policy.get_notice(notice, language)).collect();
        if authorization.decision() == Decision::Hold {
            paragraphs.push(self.context.server().addresses.build_approval_url(&authorization.plan));
        }
        let notice = (!paragraphs.is_empty()).then(|| paragraphs.join("\n\n"));
        ChoiceDecision::new(evaluated, notice)
    }

    fn list_warnings(&self) -> Vec<Value> {
        if self.context.get_enforcement(Guard::Scanner).is_observed() {
            return Vec::new();
        }
        let flagged = self.conversation.messages.iter().flat_map(Message::sources).filter(|source| source.flagged);
        // The passage is omitted: it is untrusted text, and may contain a link that the sanitizer removed.
        flagged.take(MAX_WARNING_COUNT).map(|source| json!({"source": source.name, "hidden": source.hidden})).collect()
    }
}
