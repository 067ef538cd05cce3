//! The `events` table: the audit log.

use std::time::Duration;

use backstop_proto::count_events_response::{Count, Suspect};
use backstop_proto::{Actor, Erasure, Event, ListEventsRequest, RpcError};
use backstop_store::{MAX_PAGE_SIZE, QueryExt, SelectBuilder, Store, to_rpc_error};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

const COLUMNS: &str =
    "id, at, org, agent, person, layer, kind, class, confidence, decided_by, rule, plan, trace_id, shadow, count";
const MAX_BATCH_SIZE: usize = 64;

fn decode_event(row: &AnyRow) -> sqlx::Result<Event> {
    Ok(Event {
        id: row.try_get("id")?,
        at: row.try_get("at")?,
        org: row.try_get("org")?,
        agent: row.try_get("agent")?,
        person: row.try_get("person")?,
        layer: row.try_get("layer")?,
        kind: row.try_get("kind")?,
        class: row.try_get("class")?,
        confidence: row.try_get::<f64, _>("confidence")? as f32,
        decided_by: row.try_get("decided_by")?,
        rule: row.try_get("rule")?,
        plan: row.try_get("plan")?,
        trace_id: row.try_get("trace_id")?,
        shadow: row.try_get::<i64, _>("shadow")? == 1,
        count: row.try_get("count")?,
        traceparent: String::new(),
    })
}

// The aggregate queries have unnamed columns, so their rows are decoded by index.
fn decode_count(row: &AnyRow) -> sqlx::Result<Count> {
    Ok(Count {
        period: row.try_get(0)?,
        kind: row.try_get(1)?,
        shadow: row.try_get::<i64, _>(2)? == 1,
        count: row.try_get(3)?,
    })
}

fn decode_suspect(row: &AnyRow) -> sqlx::Result<Suspect> {
    Ok(Suspect { org: row.try_get(0)?, person: row.try_get(1)?, refusals: row.try_get(2)? })
}

fn decode_rows<T>(rows: &[AnyRow], decode_row: fn(&AnyRow) -> sqlx::Result<T>) -> Result<Vec<T>, RpcError> {
    rows.iter().map(|row| decode_row(row).map_err(to_rpc_error)).collect()
}

pub fn start_expiry_task(store: &Store, get_retention: impl Fn() -> Duration + Send + 'static) {
    store.spawn_expiry_task("events", "at < $1", get_retention);
}

/// A redelivered event has the same id, and is stored once.
pub async fn insert_events(store: &Store, events: &[Event]) -> Result<(), RpcError> {
    let mut connection = store.connect_for_all_orgs().await?;
    let mut transaction = connection.begin().with_query_timeout().await?;
    let mut remaining = events;
    while !remaining.is_empty() {
        // Batch sizes are powers of two, so that the few distinct statements stay prepared.
        let batch_size = 1 << remaining.len().min(MAX_BATCH_SIZE).ilog2();
        let (batch, tail) = remaining.split_at(batch_size);
        insert_batch(batch, &mut transaction).await?;
        remaining = tail;
    }
    transaction.commit().with_query_timeout().await
}

fn build_insert_statement(row_count: usize) -> String {
    let column_count = COLUMNS.split(',').count();
    let format_placeholders = |row_index: usize| {
        let numbers = (1..=column_count).map(|column| row_index * column_count + column);
        numbers.map(|number| format!("${number}")).collect::<Vec<_>>().join(",")
    };
    let rows: Vec<_> = (0..row_count).map(format_placeholders).collect();
    format!("INSERT INTO events ({COLUMNS}) VALUES ({}) ON CONFLICT DO NOTHING", rows.join("),("))
}

/// PostgreSQL rejects a NUL, and one such event would block all later ones.
fn strip_nul(text: &str) -> String {
    text.replace('\0', "")
}

async fn insert_batch(batch: &[Event], connection: &mut AnyConnection) -> Result<(), RpcError> {
    let mut query = sqlx::query(AssertSqlSafe(build_insert_statement(batch.len())));
    for event in batch {
        query = query
            .bind(strip_nul(&event.id))
            .bind(event.at)
            .bind(strip_nul(&event.org))
            .bind(strip_nul(&event.agent))
            .bind(strip_nul(&event.person))
            .bind(strip_nul(&event.layer))
            .bind(strip_nul(&event.kind))
            .bind(strip_nul(&event.class))
            .bind(f64::from(event.confidence))
            .bind(strip_nul(&event.decided_by))
            .bind(strip_nul(&event.rule))
            .bind(strip_nul(&event.plan))
            .bind(strip_nul(&event.trace_id))
            .bind(i64::from(event.shadow))
            .bind(event.count.max(1));
    }
    query.execute(connection).with_query_timeout().await?;
    Ok(())
}

/// Returns a page of the events that match `filter` and that `actor` may view, newest first.
pub async fn list_events(store: &Store, actor: &Actor, filter: &ListEventsRequest) -> Result<Vec<Event>, RpcError> {
    let select = SelectBuilder::new("events", COLUMNS)
        .and_where("at >= ?", filter.since)
        .and_where_if_set("org = ?", actor.get_org_scope().unwrap_or_default())
        .and_where_if_set("org = ?", &filter.org)
        .and_where_if_set("layer = ?", &filter.layer)
        .and_where_if_set("kind = ?", &filter.kind)
        .and_where_if_set("person = ? AND person <> ''", &filter.person)
        .and_where_if_set("plan = ? AND plan <> ''", &filter.plan)
        .and_where_if_set("id < ?", &filter.after);
    let rows = select.fetch_rows("id DESC", MAX_PAGE_SIZE, &mut *store.connect_for_actor(actor).await?).await?;
    decode_rows(&rows, decode_event)
}

/// Blocks in shadow mode are not counted.
pub async fn count_blocks(org: &str, user: &str, since: i64, connection: &mut AnyConnection) -> Result<i64, RpcError> {
    let sql = "SELECT COUNT(*) FROM events \
        WHERE kind = 'block' AND org = $1 AND person = $2 AND at > $3 AND shadow = 0";
    sqlx::query_scalar(sql).bind(org).bind(user).bind(since).fetch_one(connection).with_query_timeout().await
}

/// An empty `org` matches every organisation.
pub async fn count_by_period(
    org: &str,
    since: i64,
    period_ms: i64,
    connection: &mut AnyConnection,
) -> Result<Vec<Count>, RpcError> {
    // `||` makes the planner use the index on `at`, not the one on `kind`.
    let sql = "SELECT (at - $2) / $3, kind, shadow, CAST(SUM(count) AS BIGINT) FROM events \
        WHERE $1 IN ('', org) AND at >= $2 AND kind || '' IN ('requests', 'block', 'hold', 'limit', 'refuse', 'flag', \
        'degraded', 'unscanned', 'rewrite', 'leak') GROUP BY 1, 2, 3 LIMIT $4";
    let query = sqlx::query(sql).bind(org).bind(since).bind(period_ms).bind(MAX_PAGE_SIZE);
    let rows = query.fetch_all(connection).with_query_timeout().await?;
    decode_rows(&rows, decode_count)
}

/// An empty `org` matches every organisation.
pub async fn list_most_blocked_users(
    org: &str,
    since: i64,
    connection: &mut AnyConnection,
) -> Result<Vec<Suspect>, RpcError> {
    let sql = "SELECT org, person, COUNT(*) FROM events WHERE $1 IN ('', org) AND at >= $2 \
        AND kind || '' = 'block' AND person <> '' GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 10";
    let rows = sqlx::query(sql).bind(org).bind(since).fetch_all(connection).with_query_timeout().await?;
    decode_rows(&rows, decode_suspect)
}

/// `Store::erase` authorizes the actor.
pub async fn erase_user_name(store: &Store, erasure: Erasure) -> Result<(), RpcError> {
    let statements = [
        "UPDATE events SET person = '', agent = CASE WHEN agent = $2 THEN '' ELSE agent END \
         WHERE org = $1 AND person = $2",
        "UPDATE events SET decided_by = 'person' \
         WHERE org = $1 AND decided_by = $2 AND layer IN ('gateway', 'keeper')",
    ];
    store.erase_user_data(erasure, &statements).await
}
