//! Handlers for applications that run their own agent loop: they create a plan, then claim and complete each step.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_config::Policy;
use backstop_model::{HoldReason, PlanOrigin, StepOutcome};
use backstop_proto::{
    Call, ClaimStepRequest, ClaimStepResponse, CompleteStepRequest, CompleteStepResponse, CreatePlanRequest,
    CreatePlanResponse, Decision, Plan, RpcError, Schedule, now,
};

use crate::evaluate::{Evaluation, Proposal};
use crate::plans::{PlanOptions, generate_plan_id};
use crate::repository::plans;
use crate::schedule::find_next_run;
use crate::service::Gateway;
use crate::session::Session;
use crate::tool_client::can_execute;
use crate::wire;

fn validate_plan(policy: &Policy, calls: &[Call], schedule: Option<&Schedule>, now: i64) -> Result<(), RpcError> {
    if calls.is_empty() {
        return Err(RpcError::invalid("a plan needs at least one step"));
    }
    let Some(schedule) = schedule else { return Ok(()) };
    if find_next_run(schedule, now)?.is_none() {
        return Err(RpcError::invalid("the schedule has no run in the future"));
    }
    if !can_execute(policy, calls) {
        return Err(RpcError::invalid("every tool of a schedule needs an endpoint in the policy"));
    }
    Ok(())
}

/// `plan` may be an earlier one with the same idempotency key, so it must match the request.
fn build_response(plan: Plan, calls: &[Call], schedule: Option<&Schedule>) -> RpcResult<CreatePlanRequest> {
    if plan.spec().calls().eq(calls) && plan.spec().schedule.as_ref() == schedule {
        Ok(CreatePlanResponse { plan: Some(plan), authorization: None })
    } else {
        Err(RpcError::conflict("this idempotency key was used for another plan"))
    }
}

impl Gateway {
    pub async fn create_plan(self: Arc<Self>, request: CreatePlanRequest) -> RpcResult<CreatePlanRequest> {
        let caller = request.caller.unwrap_or_default();
        let policy = self.policies.get_policy(&caller);
        let schedule = request.schedule.as_ref();
        validate_plan(&policy, &request.calls, schedule, now())?;
        let session = self.load_reported_session(caller, request.user_message).await?;
        let keyring = &self.store.keyring;
        let id = match request.idempotency_key.as_str() {
            "" => generate_plan_id(),
            key => keyring.keyed_hash("idempotency", [&session.owner, key]),
        };
        let existing =
            plans::load_plan(&id, keyring, &mut self.store.connect_for_org(&session.caller.org).await?).await;
        if let Ok(existing) = existing {
            return build_response(existing.plan, &request.calls, schedule);
        }

        let proposal = Proposal {
            calls: request.calls,
            own_addresses: request.own_addresses,
            is_unclassified: request.unclassified,
            ..Proposal::default()
        };
        let mut evaluation = self.evaluate_calls(&session, &proposal, &wire::read_calls(&proposal.calls)).await?;
        if schedule.is_some() && evaluation.authorization.decision() == Decision::Allow {
            self.hold_schedule(&session, &mut evaluation).await?;
        }
        let is_due = match evaluation.authorization.decision() {
            Decision::Allow => can_execute(&policy, &proposal.calls),
            Decision::Hold => false,
            _ => return Ok(CreatePlanResponse { plan: None, authorization: Some(evaluation.authorization) }),
        };
        let options = PlanOptions { id, origin: PlanOrigin::PlanApi, schedule: schedule.cloned(), is_due };
        let insertion = self.store_plan(&session, options, &mut evaluation).await?;
        if insertion.is_new {
            self.executor_wakeup.notify_one();
        }
        build_response(insertion.record.plan, &proposal.calls, schedule)
    }

    /// A schedule needs an approval even if the policy allows its calls.
    async fn hold_schedule(&self, session: &Session, evaluation: &mut Evaluation) -> Result<(), RpcError> {
        wire::hold_step(&mut evaluation.steps[0], HoldReason::Scheduled);
        evaluation.authorization = if self.is_kill_switch_on(&session.caller.org).await? {
            wire::write_kill_switch_refusal()
        } else {
            wire::write_hold(&evaluation.steps, &evaluation.sources)
        };
        Ok(())
    }

    pub async fn claim_step(self: Arc<Self>, request: ClaimStepRequest) -> RpcResult<ClaimStepRequest> {
        let caller = request.caller.unwrap_or_default();
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let record = self.load_own_plan(&caller, &request.plan, &mut connection).await?;
        if self.is_executed_by_gateway(record.spec()) {
            return Err(RpcError::conflict("the gateway runs this plan itself"));
        }
        let key_hash = if request.idempotency_key.is_empty() {
            String::new()
        } else {
            self.store.keyring.keyed_hash("claim", [request.idempotency_key])
        };
        self.release_step(&record, request.step, &key_hash, 0, &mut connection).await?;
        Ok(ClaimStepResponse { call: record.spec().calls().nth(request.step as usize).cloned() })
    }

    pub async fn complete_step(self: Arc<Self>, request: CompleteStepRequest) -> RpcResult<CompleteStepRequest> {
        let caller = request.caller.unwrap_or_default();
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let plan = self.load_own_plan(&caller, &request.plan, &mut connection).await?.plan;
        if request.step >= plan.released || self.is_executed_by_gateway(plan.spec()) {
            return Err(RpcError::conflict("that step was not claimed"));
        }
        // A stored result is never overwritten.
        if request.step as usize == plan.results.len() {
            let outcome = if request.failed { StepOutcome::Failed } else { StepOutcome::Succeeded };
            self.store_step_result(&plan, outcome, &request.result, 0, &mut connection).await?;
        }
        let record = plans::load_plan(&request.plan, &self.store.keyring, &mut connection).await?;
        Ok(CompleteStepResponse { plan: Some(record.plan) })
    }
}
