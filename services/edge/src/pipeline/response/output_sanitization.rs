//! Passes the model's text through the sanitizer, and checks it against its route's schema.

use backstop_config::Guard;
use backstop_proto::{Event, SanitizeRequest, SanitizeResponse, SanitizerContext, SanitizerState, TextKind};
use backstop_providers::TextField;

use crate::pipeline::context::RequestContext;
use crate::pipeline::guarded_request::GuardedRequest;
use crate::server::ApiError;

/// Shorter text can contain neither the canary nor a pseudonym.
const MIN_CHECKED_CALL_BYTES: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct SanitizationOutcome {
    pub is_rewritten: bool,
    /// The text contained the canary, or quoted the system prompt.
    pub has_leak: bool,
}

impl SanitizationOutcome {
    pub fn merge(&mut self, other: Self) {
        self.is_rewritten |= other.is_rewritten;
        self.has_leak |= other.has_leak;
    }
}

#[derive(Clone, Copy)]
pub struct OutputSanitizer<'a> {
    pub context: &'a RequestContext,
    sanitizer_context: &'a SanitizerContext,
}

impl<'a> OutputSanitizer<'a> {
    pub fn new(request: &'a GuardedRequest) -> Self {
        Self { context: &request.context, sanitizer_context: &request.sanitizer_context }
    }

    pub fn is_observed(self) -> bool {
        self.context.get_enforcement(Guard::Sanitizer).is_observed()
    }

    /// `is_answer` is false for reasoning and refusals, which are never JSON.
    pub fn get_text_kind(self, is_answer: bool) -> TextKind {
        if is_answer && self.context.constraints.requires_json { TextKind::Json } else { TextKind::Unspecified }
    }

    /// In shadow mode, returns `text` unchanged.
    pub async fn sanitize_text(
        self,
        text: &str,
        state: Option<&SanitizerState>,
        is_last: bool,
        kind: TextKind,
    ) -> Result<SanitizeResponse, ApiError> {
        let build_request = || SanitizeRequest {
            caller: self.context.identity.caller(),
            terms: Some(self.sanitizer_context.clone()),
            carry: state.cloned(),
            text: text.into(),
            last: is_last,
            form: kind.into(),
        };
        let client = &self.context.pipeline.sanitizer;
        if self.is_observed() {
            client.sanitize_in_background(build_request());
            return Ok(SanitizeResponse { text: text.into(), ..SanitizeResponse::default() });
        }
        client.sanitize(build_request).await
    }

    /// Returns a call's name or arguments with its pseudonyms resolved, or `None` if it contains the canary.
    pub async fn sanitize_call_text(self, text: &str) -> Result<Option<String>, ApiError> {
        if text.len() < MIN_CHECKED_CALL_BYTES {
            return Ok(Some(text.into()));
        }
        let response = self.sanitize_text(text, None, true, TextKind::Arguments).await?;
        Ok((!response.cut).then_some(response.text))
    }

    /// Rewrites complete texts in place. The fields after a leak are emptied.
    pub async fn sanitize_fields(self, fields: Vec<TextField<'_>>) -> Result<SanitizationOutcome, ApiError> {
        let mut outcome = SanitizationOutcome::default();
        for TextField { name, text } in fields {
            let response = if outcome.has_leak {
                SanitizeResponse::default()
            } else {
                self.sanitize_text(text, None, true, self.get_text_kind(matches!(name, "content" | "text"))).await?
            };
            outcome.is_rewritten |= response.text != *text;
            outcome.has_leak |= response.cut;
            *text = response.text;
        }
        Ok(outcome)
    }
}

/// Records an event if `answer` violates its route's schema. Returns whether it must be refused for that.
pub fn check_schema_violation(request: &GuardedRequest, answer: &str) -> bool {
    let schemas = request.get_response_schemas();
    if schemas.is_empty() || schemas.iter().any(|schema| schema.accepts(answer)) {
        return false;
    }
    let context = &request.context;
    let enforcement = context.get_enforcement(Guard::Sanitizer);
    context.server().bus.record_audit_event(Event {
        rule: "the reply breaks its route's schema".into(),
        shadow: enforcement.is_observed(),
        ..Event::new(&context.identity.caller, "sanitizer", "refuse")
    });
    enforcement.is_enforced()
}
