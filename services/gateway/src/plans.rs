//! The operations on plans that the proxy, the plan API and the executor share.

use std::mem::take;

use backstop_config::Policy;
use backstop_model::{DecidedBy, PlanOrigin, PlanState, RefusalReason, StepOutcome};
use backstop_policy::analysis::arguments::Arguments;
use backstop_policy::rules::Permissions;
use backstop_proto::{Caller, Decision, Plan, PlanSpec, RpcError, Schedule, now};
use backstop_store::Connection;

use crate::evaluate::Evaluation;
use crate::repository::kill_switch;
use crate::repository::plan_record::PlanRecord;
use crate::repository::plan_updates::{self, StepClaim};
use crate::repository::plans::{self, InsertResult, NewPlan};
use crate::service::Gateway;
use crate::session::{Session, get_user};
use crate::tool_client::{MAX_RESULT_LENGTH, can_execute};
use crate::wire;

/// The attributes of a new plan that its evaluation does not determine.
pub struct PlanOptions {
    pub id: String,
    pub origin: PlanOrigin,
    pub schedule: Option<Schedule>,
    /// The executor starts the plan immediately.
    pub is_due: bool,
}

pub fn generate_plan_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}

fn find_policy_violation(policy: &Policy, caller: &Caller, spec: &PlanSpec) -> Option<RefusalReason> {
    if policy.read_only && spec.steps.iter().any(wire::is_action) {
        return Some(RefusalReason::ReadOnlyAgent);
    }
    let permissions = Permissions { policy, user: get_user(caller), route: "", own_addresses: &[] };
    let calls = wire::read_calls(spec.calls());
    calls.iter().find_map(|call| permissions.find_violation(call, &Arguments::parse(&call.arguments)))
}

impl Gateway {
    /// The expiry time of a plan that is created, approved or claimed now.
    pub fn compute_plan_expiry(&self, caller: &Caller) -> i64 {
        now() + i64::from(self.policies.get_policy(caller).approvals.expire_seconds) * 1000
    }

    /// A plan from a conversation returns to its agent, which is waiting to run it.
    pub fn is_executed_by_gateway(&self, spec: &PlanSpec) -> bool {
        wire::read_plan_origin(spec) == PlanOrigin::PlanApi
            && can_execute(&self.policies.get_policy(&spec.caller()), spec.calls())
    }

    /// Moves the steps and sources of `evaluation` into a plan, and sets the plan's id in its authorization.
    ///
    /// The plan is approved if the decision is to allow, and otherwise waiting.
    pub async fn store_plan(
        &self,
        session: &Session,
        options: PlanOptions,
        evaluation: &mut Evaluation,
    ) -> Result<InsertResult, RpcError> {
        let mut spec = PlanSpec {
            id: options.id,
            caller: Some(session.caller.clone()),
            steps: take(&mut evaluation.steps),
            sources: take(&mut evaluation.sources),
            created_at: now(),
            schedule: options.schedule,
            traceparent: backstop_telemetry::get_traceparent().unwrap_or_default(),
            ..PlanSpec::default()
        };
        if options.origin == PlanOrigin::Conversation {
            spec.history = session.get_history_digest().into();
            spec.history_length = session.conversation.messages.len() as u32;
        }
        let is_allowed = evaluation.authorization.decision() == Decision::Allow;
        let plan = NewPlan {
            spec,
            owner: &session.owner,
            state: if is_allowed { PlanState::Approved } else { PlanState::Waiting },
            decided_by: if is_allowed { DecidedBy::Policy } else { DecidedBy::Nobody },
            due_at: if options.is_due { now() } else { 0 },
            expires_at: self.compute_plan_expiry(&session.caller),
        };
        let mut connection = self.store.connect_for_org(&session.caller.org).await?;
        let insertion = plans::insert_plan(&plan, &self.store.keyring, &mut connection).await?;
        drop(connection);
        evaluation.authorization.plan = insertion.record.spec().id.clone();
        if insertion.is_new {
            self.record_authorization(&session.caller, &evaluation.authorization);
        }
        Ok(insertion)
    }

    /// Loads a plan of `caller`'s key and user.
    pub async fn load_own_plan(
        &self,
        caller: &Caller,
        id: &str,
        connection: &mut Connection,
    ) -> Result<PlanRecord, RpcError> {
        let record = plans::load_plan(id, &self.store.keyring, connection).await?;
        if record.is_created_by(caller) { Ok(record) } else { Err(plans::build_not_found_error()) }
    }

    /// Returns the reason why a conditional update of plan `id` changed no row.
    pub async fn explain_update_failure(&self, id: &str, connection: &mut Connection) -> RpcError {
        let Ok(record) = plans::load_plan(id, &self.store.keyring, connection).await else {
            return RpcError::unavailable("the database is unavailable");
        };
        let is_stopped = kill_switch::is_on(&record.spec().caller().org, connection).await.unwrap_or(false);
        match record.state {
            PlanState::Waiting | PlanState::Approved if is_stopped => RpcError::stopped(),
            PlanState::Approved if wire::read_plan_origin(record.spec()) == PlanOrigin::PlanApi => {
                RpcError::conflict(format_args!(
                    "the plan is approved, with {} steps claimed and {} finished",
                    record.plan.released,
                    record.plan.results.len()
                ))
            }
            state => RpcError::conflict(format_args!("the plan is {}", state.label())),
        }
    }

    /// Checks what the conditional update cannot: the approval's signature, and the current policy.
    pub fn check_releasable(&self, record: &PlanRecord) -> Result<(), RpcError> {
        self.require_bus()?;
        if !record.has_valid_approval {
            let state = record.state.label();
            return Err(RpcError::conflict(format_args!("the plan is {state}, and has no valid approval")));
        }
        let caller = record.spec().caller();
        match find_policy_violation(&self.policies.get_policy(&caller), &caller, record.spec()) {
            Some(reason) => Err(RpcError::forbidden(format_args!("the policy no longer allows a step: {reason}"))),
            None => Ok(()),
        }
    }

    /// Releases one step, if the previous one is complete. The executor next processes the plan at `due_at`.
    pub async fn release_step(
        &self,
        record: &PlanRecord,
        step_index: u32,
        key_hash: &str,
        due_at: i64,
        connection: &mut Connection,
    ) -> Result<(), RpcError> {
        self.check_releasable(record)?;
        let spec = record.spec();
        let caller = spec.caller();
        let step =
            spec.steps.get(step_index as usize).ok_or_else(|| RpcError::not_found("the plan has no such step"))?;
        let expires_at = self.compute_plan_expiry(&caller);
        let claim = StepClaim { step_index, key_hash, is_action: wire::is_action(step), due_at, expires_at };
        if !plan_updates::claim_step(&spec.id, &claim, connection).await? {
            return Err(self.explain_update_failure(&spec.id, connection).await);
        }
        if record.plan.released == step_index {
            self.record_event(&caller, "release", &spec.id, record.decided_by());
        }
        Ok(())
    }

    /// Completes the claimed step. If another step follows, it is due at `due_at`.
    pub async fn store_step_result(
        &self,
        plan: &Plan,
        outcome: StepOutcome,
        result: &str,
        due_at: i64,
        connection: &mut Connection,
    ) -> Result<(), RpcError> {
        let result = backstop_text::get_prefix(result, MAX_RESULT_LENGTH);
        let state = plan_updates::complete_step(plan, outcome, result, due_at, &self.store.keyring, connection).await?;
        self.record_terminal_state(plan.spec(), state);
        Ok(())
    }

    /// Audits the end of an approved plan. `new_state` is `None` if the update changed no row.
    pub fn record_terminal_state(&self, spec: &PlanSpec, new_state: Option<PlanState>) {
        if let Some(state) = new_state
            && state != PlanState::Approved
        {
            self.record_event(&spec.caller(), state.label(), &spec.id, DecidedBy::Policy);
        }
    }
}
