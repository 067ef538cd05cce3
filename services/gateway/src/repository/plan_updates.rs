//! Applies each `PlanEvent` as one conditional update, so that only one replica's succeeds.
//!
//! The states come from the state machine. Every update that leads to an action also checks the kill switch.

use std::sync::LazyLock;

use backstop_crypto::Keyring;
use backstop_model::{ClaimFailure, DecidedBy, GrantScope, PlanEvent, PlanEventKind, PlanState, StepOutcome};
use backstop_proto::{Plan, PlanSpec, RpcError, now};
use backstop_store::{Connection, QueryExt};
use sqlx::Any;
use sqlx::any::AnyArguments;
use sqlx::query::Query;

use super::columns::{build_state_condition, write_grant_scope};
use super::kill_switch::build_stopped_query;
use super::plan_record::{ApprovalColumns, PlanRecord, encrypt_results};

#[derive(Debug, PartialEq)]
pub struct NewGrant {
    pub scope: GrantScope,
    pub expires_at: i64,
}

pub struct Approval<'a> {
    pub decided_by: DecidedBy<'a>,
    pub grant: Option<NewGrant>,
    pub due_at: i64,
    pub expires_at: i64,
}

pub struct StepClaim<'a> {
    pub step_index: u32,
    /// Of the idempotency key, or empty. The same key gets the same step again, until its result is stored.
    pub key_hash: &'a str,
    /// The kill switch stops only actions.
    pub is_action: bool,
    pub due_at: i64,
    pub expires_at: i64,
}

fn build_source_condition(kind: PlanEventKind) -> String {
    build_state_condition(kind.source_states())
}

fn build_not_stopped_condition() -> String {
    format!("NOT EXISTS ({})", build_stopped_query("plans.org"))
}

/// Returns whether a row changed.
async fn execute_update(update: Query<'_, Any, AnyArguments>, connection: &mut Connection) -> Result<bool, RpcError> {
    Ok(update.execute(&mut **connection).with_query_timeout().await?.rows_affected() > 0)
}

pub async fn approve_plan(
    plan: &Plan,
    approval: &Approval<'_>,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<bool, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "UPDATE plans SET decided_by = $2, state = $4, approval = $5, granted_tool = $6, granted_until = $7, \
             due_at = $8, expires_at = $9 WHERE id = $1 AND {} AND expires_at > $3 AND {}",
            build_source_condition(PlanEventKind::Approve),
            build_not_stopped_condition()
        )
    });
    let mut columns = ApprovalColumns::without_grant(approval.decided_by);
    if let Some(grant) = &approval.grant {
        columns.granted_tool = write_grant_scope(&grant.scope);
        columns.granted_until = grant.expires_at;
    }
    let state = PlanEvent::Approve { is_schedule: plan.spec().schedule.is_some() }.target_state();
    let update = sqlx::query(SQL.as_str())
        .bind(&plan.spec().id)
        .bind(columns.decided_by)
        .bind(now())
        .bind(state.label())
        .bind(columns.sign(&plan.signature, keyring))
        .bind(columns.granted_tool)
        .bind(columns.granted_until)
        .bind(approval.due_at)
        .bind(approval.expires_at);
    execute_update(update, connection).await
}

/// Rejects an unexpired plan that has no step in flight, or cancels a schedule.
pub async fn reject_plan(id: &str, decided_by: DecidedBy<'_>, connection: &mut Connection) -> Result<bool, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "UPDATE plans SET decided_by = $2, state = '{}', approval = '', granted_until = 0, due_at = 0, \
             expires_at = $3 WHERE id = $1 AND ({} OR ({} AND released = finished AND expires_at > $3))",
            PlanEvent::Reject.target_state().label(),
            build_source_condition(PlanEventKind::CancelSchedule),
            build_source_condition(PlanEventKind::Reject)
        )
    });
    execute_update(sqlx::query(SQL.as_str()).bind(id).bind(decided_by.label()).bind(now()), connection).await
}

/// Stores the expiry of the plan that occupies `fingerprint` in the unique index of waiting plans.
pub(super) async fn expire_duplicate(fingerprint: &str, connection: &mut Connection) -> Result<bool, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "UPDATE plans SET state = '{}' WHERE fingerprint = $1 AND {} AND expires_at <= $2",
            PlanEvent::Expire.target_state().label(),
            build_source_condition(PlanEventKind::Expire)
        )
    });
    execute_update(sqlx::query(SQL.as_str()).bind(fingerprint).bind(now()), connection).await
}

/// Releases all steps at once.
pub async fn release_plan(spec: &PlanSpec, connection: &mut Connection) -> Result<bool, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "UPDATE plans SET state = '{}', released = $2 \
             WHERE id = $1 AND {} AND released = 0 AND expires_at > $3 AND {}",
            PlanEvent::Release.target_state().label(),
            build_source_condition(PlanEventKind::Release),
            build_not_stopped_condition()
        )
    });
    execute_update(sqlx::query(SQL.as_str()).bind(&spec.id).bind(spec.steps.len() as i64).bind(now()), connection).await
}

pub async fn claim_step(id: &str, claim: &StepClaim<'_>, connection: &mut Connection) -> Result<bool, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "UPDATE plans SET released = $2 + 1, claim = $3, due_at = $4, expires_at = $5 \
             WHERE id = $1 AND {} AND expires_at > $6 \
             AND finished = $2 AND (released = $2 OR (claim = $3 AND claim <> '')) AND ($7 = 0 OR {})",
            build_source_condition(PlanEventKind::ClaimStep),
            build_not_stopped_condition()
        )
    });
    let update = sqlx::query(SQL.as_str())
        .bind(id)
        .bind(i64::from(claim.step_index))
        .bind(claim.key_hash)
        .bind(claim.due_at)
        .bind(claim.expires_at)
        .bind(now())
        .bind(i64::from(claim.is_action));
    execute_update(update, connection).await
}

/// Returns the new state, or `None` if another replica has claimed the step. `retry_at` applies if the plan continues.
pub async fn fail_claim(
    plan: &Plan,
    failure: ClaimFailure,
    retry_at: i64,
    connection: &mut Connection,
) -> Result<Option<PlanState>, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        let source_condition = build_source_condition(PlanEventKind::FailClaim);
        format!("UPDATE plans SET state = $3, due_at = $4 WHERE id = $1 AND {source_condition} AND released = $2")
    });
    let state = PlanEvent::FailClaim(failure).target_state();
    let update = sqlx::query(SQL.as_str())
        .bind(&plan.spec().id)
        .bind(i64::from(plan.released))
        .bind(state.label())
        .bind(if state == PlanState::Approved { retry_at } else { 0 });
    Ok(execute_update(update, connection).await?.then_some(state))
}

/// Returns the new state, or `None` if the step is not in flight. `due_at` applies if the plan continues.
pub async fn complete_step(
    plan: &Plan,
    outcome: StepOutcome,
    result: &str,
    due_at: i64,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Option<PlanState>, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "UPDATE plans SET finished = $2, state = $3, sealed_results = $4, due_at = $5, claim = '' \
             WHERE id = $1 AND {} AND released = $2 AND finished = $2 - 1",
            build_source_condition(PlanEventKind::CompleteStep)
        )
    });
    let spec = plan.spec();
    let mut results = plan.results.clone();
    results.push(result.into());
    let state = PlanEvent::CompleteStep { outcome, is_last: results.len() >= spec.steps.len() }.target_state();
    let update = sqlx::query(SQL.as_str())
        .bind(&spec.id)
        .bind(results.len() as i64)
        .bind(state.label())
        .bind(encrypt_results(&spec.id, results, keyring)?)
        .bind(if state == PlanState::Approved { due_at } else { 0 });
    Ok(execute_update(update, connection).await?.then_some(state))
}

/// The condition on `due_at` implies the source state, since cancelling a schedule sets it to 0.
pub async fn advance_schedule(plan: &Plan, next_run: Option<i64>, connection: &mut Connection) -> Result<(), RpcError> {
    let state = PlanEvent::AdvanceSchedule { has_next_run: next_run.is_some() }.target_state();
    let update = sqlx::query("UPDATE plans SET due_at = $3, state = $4, expires_at = $5 WHERE id = $1 AND due_at = $2")
        .bind(&plan.spec().id)
        .bind(plan.next_run)
        .bind(next_run.unwrap_or(0))
        .bind(state.label())
        .bind(now());
    execute_update(update, connection).await?;
    Ok(())
}

/// With `keeps_approval`, the approval is signed again without the grant. The state does not change.
pub async fn remove_grant(
    record: &PlanRecord,
    keeps_approval: bool,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<(), RpcError> {
    let sql = "UPDATE plans SET approval = $2, granted_tool = '', granted_until = 0 \
        WHERE id = $1 AND granted_until > 0";
    let approval = if keeps_approval {
        ApprovalColumns::without_grant(record.decided_by()).sign(&record.plan.signature, keyring)
    } else {
        String::new()
    };
    execute_update(sqlx::query(sql).bind(&record.spec().id).bind(approval), connection).await?;
    Ok(())
}
