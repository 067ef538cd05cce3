//! The gateway's part in a request: before the model, after it, and after an approval.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_model::{PlanOrigin, PlanState};
use backstop_policy::rules::limits::check_turn_limits;
use backstop_proto::{
    AuthorizationResult, AuthorizeCallsRequest, AuthorizeCallsResponse, Call, Caller, CheckConversationRequest,
    CheckConversationResponse, Decision, DetachedCall, ReleasePlanRequest, ReleasePlanResponse, RpcError,
};

use crate::evaluate::{Evaluation, Proposal};
use crate::plans::{PlanOptions, generate_plan_id};
use crate::releases::ReleaseContext;
use crate::repository::plan_record::PlanRecord;
use crate::repository::{plan_updates, plans};
use crate::service::Gateway;
use crate::session::Session;
use crate::wire;

impl Gateway {
    pub async fn check_conversation(
        self: Arc<Self>,
        request: CheckConversationRequest,
    ) -> RpcResult<CheckConversationRequest> {
        let session = Arc::new(self.open_session(request.conversation.unwrap_or_default()));
        self.record_provenance(&session).await?;
        self.resolve_releases(&session).await?;
        let mut response = CheckConversationResponse::default();
        if session.conversation.tools.is_empty() {
            return Ok(response);
        }
        for record in self.find_continued_plans(&session).await? {
            let spec = record.spec();
            if record.state == PlanState::Approved {
                return Ok(CheckConversationResponse {
                    approved: spec.id.clone(),
                    ..CheckConversationResponse::default()
                });
            }
            if spec.history_length as usize == session.conversation.messages.len() {
                response.waiting =
                    Some(AuthorizationResult { plan: spec.id.clone(), ..wire::write_hold(&spec.steps, &spec.sources) });
            }
        }
        self.record_repetitions(&session).await;
        let limit = check_turn_limits(&session.policy, &session.conversation, &[]);
        if let Some(limit) = limit.and_then(|limit| self.enforce_limit(&session, limit)) {
            response.limit = limit.to_string();
        }
        Ok(response)
    }

    /// The open plans that this request continues, oldest first.
    async fn find_continued_plans(&self, session: &Session) -> Result<Vec<PlanRecord>, RpcError> {
        // Only a request that is kept open joins a waiting plan. Any other calls the model again.
        let includes_waiting = session.policy.approvals.wait;
        let keyring = &self.store.keyring;
        let mut connection = self.store.connect_for_org(&session.caller.org).await?;
        let mut records =
            plans::find_open_plans(&session.owner, &session.pending_plan, includes_waiting, keyring, &mut connection)
                .await?;
        drop(connection);
        records.retain(|record| session.continues_plan(record.spec()));
        records.sort_by_key(|record| record.spec().created_at);
        Ok(records)
    }

    pub async fn authorize_calls(self: Arc<Self>, request: AuthorizeCallsRequest) -> RpcResult<AuthorizeCallsRequest> {
        let proposal = Proposal {
            calls: request.calls,
            descriptions: request.descriptions,
            route: request.route,
            own_addresses: request.own_addresses,
            is_unclassified: request.unclassified,
        };
        if let Some(detached) = request.detached {
            return self.authorize_detached_call(detached, proposal).await;
        }
        let session =
            self.open_session(request.conversation.ok_or_else(|| RpcError::invalid("`conversation` is missing"))?);
        let calls = wire::read_calls(&proposal.calls);
        let evaluation = self.evaluate_calls(&session, &proposal, &calls).await?;
        if evaluation.authorization.decision() == Decision::Allow {
            self.record_release(&session, &calls, evaluation.steps.iter().any(wire::is_action)).await?;
        }
        self.commit_evaluation(&session, evaluation).await
    }

    /// Whoever runs such a call reports its result, so the release needs no record.
    async fn authorize_detached_call(
        self: Arc<Self>,
        detached: DetachedCall,
        proposal: Proposal,
    ) -> RpcResult<AuthorizeCallsRequest> {
        let call = detached.call.ok_or_else(|| RpcError::invalid("`detached.call` is missing"))?;
        let source = wire::read_source(detached.source.unwrap_or_default());
        let session = Arc::new(self.open_detached_session(detached.caller.unwrap_or_default(), &call, source));
        self.record_provenance(&session).await?;
        let records = self.find_continued_plans(&session).await?;
        if let Some(record) = records.iter().find(|record| record.state == PlanState::Approved)
            && self.release_calls(&session.caller, &record.spec().id).await.is_ok()
        {
            let authorization = AuthorizationResult { plan: record.spec().id.clone(), ..AuthorizationResult::allow() };
            return Ok(AuthorizeCallsResponse { authorization: Some(authorization), is_action: vec![true] });
        }
        let proposal = Proposal { calls: vec![call], ..proposal };
        let evaluation = self.evaluate_calls(&session, &proposal, &wire::read_calls(&proposal.calls)).await?;
        self.commit_evaluation(&session, evaluation).await
    }

    /// Stores a hold as a waiting plan.
    async fn commit_evaluation(
        &self,
        session: &Session,
        mut evaluation: Evaluation,
    ) -> RpcResult<AuthorizeCallsRequest> {
        let is_action = evaluation.steps.iter().map(wire::is_action).collect();
        if evaluation.authorization.decision() == Decision::Hold {
            let options =
                PlanOptions { id: generate_plan_id(), origin: PlanOrigin::Conversation, schedule: None, is_due: false };
            self.store_plan(session, options, &mut evaluation).await?;
        }
        Ok(AuthorizeCallsResponse { authorization: Some(evaluation.authorization), is_action })
    }

    pub async fn release_plan(self: Arc<Self>, request: ReleasePlanRequest) -> RpcResult<ReleasePlanRequest> {
        Ok(ReleasePlanResponse { calls: self.release_calls(&request.caller.unwrap_or_default(), &request.plan).await? })
    }

    async fn release_calls(&self, caller: &Caller, plan_id: &str) -> Result<Vec<Call>, RpcError> {
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let record = self.load_own_plan(caller, plan_id, &mut connection).await?;
        self.check_releasable(&record)?;
        let spec = record.spec();
        // A plan with sources belongs to a conversation that is tainted already.
        if spec.sources.iter().all(|source| source.inherited) {
            let context = ReleaseContext {
                caller,
                owner: &record.owner,
                history_digest: &spec.history,
                initial_messages_digest: Vec::new(),
            };
            if let Some(release) = self.build_release(context, &wire::read_calls(spec.calls())) {
                self.save_release(&release, &mut connection).await?;
            }
        }
        if !plan_updates::release_plan(spec, &mut connection).await? {
            return Err(self.explain_update_failure(&spec.id, &mut connection).await);
        }
        self.record_event(caller, "release", &spec.id, record.decided_by());
        Ok(spec.calls().cloned().collect())
    }
}
