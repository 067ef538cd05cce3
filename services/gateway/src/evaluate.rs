//! Loads the facts that a decision needs, calls the pure rules, and applies the limits and the kill switch.

use std::collections::HashMap;

use backstop_config::ConfirmationMode;
use backstop_model::{Decision, Effect, Grant, HoldReason, Limit, Role, ToolCall};
use backstop_policy::analysis::arguments::Arguments;
use backstop_policy::provenance::Provenance;
use backstop_policy::rules::Permissions;
use backstop_policy::rules::limits::check_turn_limits;
use backstop_policy::{Analyzer, CallAnalysis, DecisionInput, decide};
use backstop_proto::{
    self as proto, AuthorizationResult, Call, CheckMemoryRequest, MemoryState, Notice, RpcError, Source, Step,
};

use crate::service::Gateway;
use crate::session::{Session, get_user};
use crate::{shadow, wire};

/// Calls, with what the edge knows of their request.
#[derive(Default)]
pub struct Proposal {
    pub calls: Vec<Call>,
    pub descriptions: HashMap<String, String>,
    pub route: String,
    pub own_addresses: Vec<String>,
    pub is_unclassified: bool,
}

/// A decision, with what a plan for it must store.
pub struct Evaluation {
    pub authorization: AuthorizationResult,
    pub steps: Vec<Step>,
    pub sources: Vec<Source>,
}

impl From<AuthorizationResult> for Evaluation {
    fn from(authorization: AuthorizationResult) -> Self {
        Self { authorization, steps: Vec::new(), sources: Vec::new() }
    }
}

fn apply_rules(
    session: &Session,
    proposal: &Proposal,
    analyses: &[CallAnalysis],
    provenance: &Provenance,
    grants: &[Grant],
) -> Evaluation {
    let input = DecisionInput {
        policy: &session.policy,
        user: get_user(&session.caller),
        conversation: &session.conversation,
        provenance,
        grants,
        is_unclassified: proposal.is_unclassified,
    };
    let evaluation = decide(&input, analyses);
    let steps: Vec<_> =
        proposal.calls.iter().cloned().zip(evaluation.steps).map(|(call, step)| wire::write_step(call, step)).collect();
    let sources: Vec<_> = provenance.get_untrusted_sources().map(wire::write_source).collect();
    let authorization = match evaluation.decision {
        Decision::Allow => AuthorizationResult::allow(),
        Decision::Hold(_) => wire::write_hold(&steps, &sources),
        Decision::Refuse(reason) => AuthorizationResult::refuse(Notice::Forbidden).with_reason(reason),
    };
    Evaluation { authorization, steps, sources }
}

fn find_violation(session: &Session, proposal: &Proposal, analyses: &[CallAnalysis]) -> Option<AuthorizationResult> {
    let permissions = Permissions {
        policy: &session.policy,
        user: get_user(&session.caller),
        route: &proposal.route,
        own_addresses: &proposal.own_addresses,
    };
    let reason = analyses.iter().find_map(|analysis| permissions.find_violation(analysis.call, &analysis.arguments))?;
    Some(AuthorizationResult::refuse(Notice::Forbidden).with_reason(reason))
}

impl Gateway {
    /// Audits a refusal. A hold is audited when its plan is stored.
    pub async fn evaluate_calls(
        &self,
        session: &Session,
        proposal: &Proposal,
        calls: &[ToolCall],
    ) -> Result<Evaluation, RpcError> {
        let caller = &session.caller;
        let analyses: Vec<_> = {
            let analyzer =
                Analyzer::new(&session.policy, &session.conversation).with_descriptions(&proposal.descriptions);
            calls.iter().map(|call| analyzer.analyze(call)).collect()
        };
        let violation = find_violation(session, proposal, &analyses);
        if shadow::is_enforced(&session.policy)
            && let Some(refusal) = violation
        {
            self.record_authorization(caller, &refusal);
            return Ok(refusal.into());
        }
        if let Some(limit) = self.check_limits(session, &analyses).await {
            let refusal = AuthorizationResult::refuse(Notice::Limit).with_reason(limit);
            return Ok(AuthorizationResult { limit: limit.to_string(), ..refusal }.into());
        }

        let mut evaluation = self.apply_rules_with_facts(session, proposal, calls, &analyses).await?;
        if let Some(refusal) = violation {
            evaluation.authorization = refusal;
        }
        evaluation.authorization = self.apply_shadow_mode(session, evaluation.authorization);
        let needs_kill_switch = evaluation.steps.iter().any(wire::is_action)
            || evaluation.authorization.decision() == proto::Decision::Hold;
        if needs_kill_switch && self.is_kill_switch_on(&caller.org).await? {
            evaluation.authorization = wire::write_kill_switch_refusal();
        }
        if evaluation.authorization.decision() == proto::Decision::Refuse {
            self.record_authorization(caller, &evaluation.authorization);
        }
        Ok(evaluation)
    }

    async fn apply_rules_with_facts(
        &self,
        session: &Session,
        proposal: &Proposal,
        calls: &[ToolCall],
        analyses: &[CallAnalysis<'_>],
    ) -> Result<Evaluation, RpcError> {
        // Reads need nothing from the database, so they are allowed while it is unavailable.
        if !analyses.iter().any(|analysis| analysis.effect.is_action() || analysis.reads_credentials) {
            let evaluation = apply_rules(session, proposal, analyses, &Provenance::default(), &[]);
            if evaluation.authorization.decision() == proto::Decision::Allow {
                return Ok(evaluation);
            }
        }
        let mut provenance = self.load_provenance(session).await?;
        let depends_on_author = |analysis: &CallAnalysis| {
            analysis.fetch.is_some()
                || session.policy.tools.get(&analysis.call.name).confirm() == Some(ConfirmationMode::Untraced)
        };
        if provenance.get_level().is_none() || analyses.iter().any(depends_on_author) {
            self.add_derived_messages(session, &mut provenance).await?;
        }
        let is_tainted = provenance.get_level().is_some();
        let mut evaluation = apply_rules(session, proposal, analyses, &provenance, &[]);
        if is_tainted && evaluation.authorization.decision() == proto::Decision::Hold {
            let grants = self.load_grants(session, calls).await?;
            if !grants.is_empty() {
                evaluation = apply_rules(session, proposal, analyses, &provenance, &grants);
            }
        }
        if evaluation.authorization.decision() != proto::Decision::Refuse {
            self.check_memories(session, is_tainted, &mut evaluation).await?;
        }
        Ok(evaluation)
    }

    async fn check_limits(&self, session: &Session, analyses: &[CallAnalysis<'_>]) -> Option<Limit> {
        let limit = match check_turn_limits(&session.policy, &session.conversation, analyses) {
            Some(limit) => limit,
            None => self.check_repetition_limits(session, analyses).await?,
        };
        self.enforce_limit(session, limit)
    }

    /// An agent's own memory tools also pass the keeper's policy.
    async fn check_memories(
        &self,
        session: &Session,
        is_tainted: bool,
        evaluation: &mut Evaluation,
    ) -> Result<(), RpcError> {
        let user_message = session.conversation.messages.iter().rfind(|message| message.role == Role::User);
        let user_text = user_message.map_or("", |message| &message.text);
        let mut has_proposal = false;
        for step in evaluation.steps.iter_mut().filter(|step| step.effect.parse() == Ok(Effect::Memory)) {
            let leaves = step.call.iter().flat_map(|call| Arguments::parse(&call.arguments).leaves);
            let fields: Vec<_> =
                leaves.map(|leaf| format!("{} {}", leaf.key().replace('_', " "), leaf.value)).collect();
            let request = CheckMemoryRequest { text: fields.join(", "), said: user_text.into(), tainted: is_tainted };
            let response = self.bus.call(request).await?;
            match response.outcome() {
                MemoryState::Stored => {}
                MemoryState::Proposed => {
                    wire::hold_for_admins(step, HoldReason::MemoryProposal, response.reason);
                    has_proposal = true;
                }
                _ => {
                    evaluation.authorization =
                        AuthorizationResult::refuse(Notice::Forbidden).with_reason(response.reason);
                    return Ok(());
                }
            }
        }
        if has_proposal {
            evaluation.authorization = wire::write_hold(&evaluation.steps, &evaluation.sources);
        }
        Ok(())
    }
}
