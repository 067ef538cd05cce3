//! Inserts and queries of the `plans` table, which is the one authority on plans.

use std::sync::LazyLock;

use backstop_crypto::Keyring;
use backstop_model::{DecidedBy, GrantScope, PlanOrigin, PlanState};
use backstop_proto::{Caller, PlanSpec, RpcError, now};
use backstop_store::{Connection, QueryExt, SelectBuilder, to_rpc_error};
use prost::Message;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, FromRow};

use super::columns::{DESTINATIONS_GRANT, build_state_condition, write_grant_scope};
use super::plan_record::{ApprovalColumns, PlanRecord, PlanRow, encrypt_results, encrypt_spec, sign_spec};
use super::plan_updates::expire_duplicate;
use crate::wire;

pub const PAGE_SIZE: usize = 100;

pub struct NewPlan<'a> {
    pub spec: PlanSpec,
    pub owner: &'a str,
    pub state: PlanState,
    pub decided_by: DecidedBy<'a>,
    /// When the executor processes the plan, or 0 for never.
    pub due_at: i64,
    pub expires_at: i64,
}

pub struct InsertResult {
    pub record: PlanRecord,
    /// `false` if `record` is an existing plan.
    pub is_new: bool,
}

/// The last plan of the previous page.
pub struct Cursor<'a> {
    pub created_at: i64,
    pub id: &'a str,
}

/// An empty string, or `PlanState::Unspecified`, matches every plan.
pub struct PlanFilter<'a> {
    pub org: &'a str,
    pub agent: &'a str,
    pub user: &'a str,
    pub parent: &'a str,
    pub state: PlanState,
    pub has_grant: bool,
    pub cursor: Option<Cursor<'a>>,
}

pub fn build_not_found_error() -> RpcError {
    RpcError::not_found("there is no such plan")
}

fn decode_row(row: &AnyRow, keyring: &Keyring) -> Result<PlanRecord, RpcError> {
    PlanRow::from_row(row).map_err(to_rpc_error)?.decode(keyring, now())
}

/// Skips the rows that were tampered with.
fn decode_rows(rows: &[AnyRow], keyring: &Keyring) -> Vec<PlanRecord> {
    let decode = |row| decode_row(row, keyring).inspect_err(|error| tracing::error!(%error, "cannot decode a plan"));
    rows.iter().filter_map(|row| decode(row).ok()).collect()
}

async fn fetch_plans(
    query: Query<'_, Any, AnyArguments>,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<PlanRecord>, RpcError> {
    Ok(decode_rows(&query.fetch_all(&mut **connection).with_query_timeout().await?, keyring))
}

/// Equal for the same calls on the same history. A plan from the plan API has no history, and so no duplicate.
fn compute_fingerprint(plan: &NewPlan, keyring: &Keyring) -> String {
    let context = match wire::read_plan_origin(&plan.spec) {
        PlanOrigin::Conversation => plan.spec.history.as_slice(),
        PlanOrigin::PlanApi => plan.spec.id.as_bytes(),
    };
    let calls = plan.spec.calls().flat_map(|call| [call.name.as_bytes(), call.arguments.as_bytes()]);
    keyring.keyed_hash("fingerprint", [plan.owner.as_bytes(), context].into_iter().chain(calls))
}

/// Returns the existing plan if the id is taken, or if the same calls are already waiting on the same history.
pub async fn insert_plan(
    plan: &NewPlan<'_>,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<InsertResult, RpcError> {
    let sql = "INSERT INTO plans (id, org, agent, person, owner, fingerprint, parent, sealed, sealed_results, state, \
        decided_by, approval, due_at, created_at, expires_at) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) ON CONFLICT DO NOTHING RETURNING *";
    let spec = &plan.spec;
    let caller = spec.caller();
    let fingerprint = compute_fingerprint(plan, keyring);
    let approval = if plan.state == PlanState::Approved {
        ApprovalColumns::without_grant(plan.decided_by).sign(&sign_spec(&spec.encode_to_vec(), keyring), keyring)
    } else {
        String::new()
    };
    let encrypted_spec = encrypt_spec(spec, plan.owner, keyring)?;
    let encrypted_results = encrypt_results(&spec.id, Vec::new(), keyring)?;
    loop {
        let insert = sqlx::query(sql)
            .bind(&spec.id)
            .bind(&caller.org)
            .bind(&caller.agent)
            .bind(&caller.person)
            .bind(plan.owner)
            .bind(&fingerprint)
            .bind(&spec.parent)
            .bind(&encrypted_spec)
            .bind(&encrypted_results)
            .bind(plan.state.label())
            .bind(plan.decided_by.label())
            .bind(&approval)
            .bind(plan.due_at)
            .bind(spec.created_at)
            .bind(plan.expires_at);
        if let Some(record) = fetch_plans(insert, keyring, connection).await?.pop() {
            return Ok(InsertResult { record, is_new: true });
        }
        if !expire_duplicate(&fingerprint, connection).await? {
            let record = load_duplicate(&spec.id, &fingerprint, keyring, connection).await?;
            return Ok(InsertResult { record, is_new: false });
        }
    }
}

async fn load_duplicate(
    id: &str,
    fingerprint: &str,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<PlanRecord, RpcError> {
    let sql = "SELECT * FROM plans WHERE id = $1 OR (fingerprint = $2 AND state = 'waiting')";
    let record = fetch_plans(sqlx::query(sql).bind(id).bind(fingerprint), keyring, connection).await?.pop();
    record.ok_or_else(|| RpcError::conflict("the plan was decided while it was being proposed again"))
}

pub async fn load_plan(id: &str, keyring: &Keyring, connection: &mut Connection) -> Result<PlanRecord, RpcError> {
    let query = sqlx::query("SELECT * FROM plans WHERE id = $1").bind(id);
    let row = query.fetch_optional(&mut **connection).with_query_timeout().await?;
    decode_row(&row.ok_or_else(build_not_found_error)?, keyring)
}

/// Returns the unexpired approved plans that belong to `owner` or have `id`, and optionally the waiting ones.
pub async fn find_open_plans(
    owner: &str,
    id: &str,
    includes_waiting: bool,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<PlanRecord>, RpcError> {
    // For a simpler condition, the planner uses the index on state and time, which reads every owner's plans.
    // With an ORDER BY, SQLite recompiles the statement for each request.
    let sql = "SELECT * FROM plans \
        WHERE (owner = $1 AND state IN ('approved', $3) OR id = $2 AND state IN ($3, 'approved')) \
        AND expires_at + 0 > $4 LIMIT 100";
    let other_state = if includes_waiting { PlanState::Waiting } else { PlanState::Approved };
    fetch_plans(sqlx::query(sql).bind(owner).bind(id).bind(other_state.label()).bind(now()), keyring, connection).await
}

pub async fn find_due_plans(keyring: &Keyring, connection: &mut Connection) -> Result<Vec<PlanRecord>, RpcError> {
    let sql = "SELECT * FROM plans WHERE due_at > 0 AND due_at <= $1 ORDER BY due_at LIMIT 100";
    fetch_plans(sqlx::query(sql).bind(now()), keyring, connection).await
}

/// Returns the plans of `owner` that a user approved, and all plans of `caller` that trust their destinations.
///
/// A `min_grant_expiry` of 0 includes the approvals that have no grant.
pub async fn find_approved_plans(
    caller: &Caller,
    owner: &str,
    min_grant_expiry: i64,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<PlanRecord>, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT * FROM plans WHERE approval <> '' AND ((owner = $1 AND decided_by <> '{}' AND granted_until >= $2) \
             OR (granted_tool = '{DESTINATIONS_GRANT}' AND org = $3 AND agent = $4 AND person = $5)) \
             ORDER BY granted_until DESC, created_at DESC LIMIT 200",
            DecidedBy::Policy.label()
        )
    });
    let query = sqlx::query(SQL.as_str()).bind(owner).bind(min_grant_expiry);
    fetch_plans(query.bind(&caller.org).bind(&caller.agent).bind(&caller.person), keyring, connection).await
}

/// Returns the plans of `caller` that have an unexpired grant of `scope`.
pub async fn find_plans_with_grant(
    caller: &Caller,
    scope: &GrantScope,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<PlanRecord>, RpcError> {
    let sql = "SELECT * FROM plans WHERE granted_until > 0 AND granted_until > $1 AND granted_tool = $2 \
        AND org = $3 AND agent = $4 AND person = $5";
    let query = sqlx::query(sql).bind(now()).bind(write_grant_scope(scope));
    fetch_plans(query.bind(&caller.org).bind(&caller.agent).bind(&caller.person), keyring, connection).await
}

/// Selects the rows for which `PlanState::get_effective_state` returns `state`.
fn filter_by_effective_state(select: SelectBuilder, state: PlanState) -> SelectBuilder {
    const UNKNOWN: &str = "state = 'unknown' OR (state = 'approved' AND expires_at <= ? AND released > finished)";
    static EXPIRED: LazyLock<String> = LazyLock::new(|| {
        let can_expire = build_state_condition(PlanState::EXPIRING);
        format!("state = 'expired' OR ({can_expire} AND expires_at <= ? AND released <= finished)")
    });
    match state {
        PlanState::Unspecified => select,
        PlanState::Expired => select.and_where(EXPIRED.as_str(), now()),
        PlanState::Unknown => select.and_where(UNKNOWN, now()),
        _ if state.can_expire() => select.and_where("state = ?", state.label()).and_where("expires_at > ?", now()),
        _ => select.and_where("state = ?", state.label()),
    }
}

/// Returns one page, newest first.
pub async fn list_plans(
    filter: &PlanFilter<'_>,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<PlanRecord>, RpcError> {
    let select = SelectBuilder::new("plans", "*")
        .and_where_if_set("org = ?", filter.org)
        .and_where_if_set("agent = ?", filter.agent)
        .and_where_if_set("person = ?", filter.user)
        .and_where_if_set("parent = ? AND parent <> ''", filter.parent);
    let mut select = filter_by_effective_state(select, filter.state);
    if filter.has_grant {
        select = select.and_where("granted_until >= ? AND granted_until > 0", now());
    }
    if let Some(Cursor { created_at, id }) = filter.cursor {
        select =
            select.and_where("created_at <= ?", created_at).and_where("created_at < ? OR id < ?", created_at).bind(id);
    }
    // Few plans match these filters. The sum stops the planner from scanning all plans in index order to find them.
    let is_selective = filter.has_grant || filter.state.can_expire();
    let order = if is_selective { "created_at + 0 DESC, id DESC" } else { "created_at DESC, id DESC" };
    Ok(decode_rows(&select.fetch_rows(order, PAGE_SIZE as i64, connection).await?, keyring))
}
