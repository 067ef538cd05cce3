//! The `members` table.

use backstop_proto::{AccessRole, Member, RpcError};
use backstop_store::{MAX_PAGE_SIZE, QueryExt, Store};
use sqlx::AnyConnection;

#[derive(sqlx::FromRow)]
struct MemberRow {
    org: String,
    person: String,
    rank: String,
    email: String,
}

impl From<MemberRow> for Member {
    fn from(row: MemberRow) -> Self {
        Self { org: row.org, person: row.person, role: row.rank, email: row.email }
    }
}

pub async fn find_role(org: &str, user: &str, connection: &mut AnyConnection) -> Result<Option<AccessRole>, RpcError> {
    let query = sqlx::query_scalar("SELECT rank FROM members WHERE org = $1 AND person = $2").bind(org).bind(user);
    let label: Option<String> = query.fetch_optional(connection).with_query_timeout().await?;
    Ok(label.and_then(|label| AccessRole::from_label(&label)))
}

/// An empty `member.email` leaves the stored address unchanged.
pub async fn upsert_member(org: &str, member: &Member, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let sql = "INSERT INTO members (org, person, rank, email) VALUES ($1, $2, $3, $4) ON CONFLICT (org, person) \
        DO UPDATE SET rank = excluded.rank, email = COALESCE(NULLIF(excluded.email, ''), members.email)";
    let query = sqlx::query(sql).bind(org).bind(&member.person).bind(&member.role).bind(&member.email);
    query.execute(connection).with_query_timeout().await?;
    Ok(())
}

pub async fn delete_member_and_keys(org: &str, user: &str, connection: &mut AnyConnection) -> Result<(), RpcError> {
    let statements =
        ["DELETE FROM api_keys WHERE org = $1 AND person = $2", "DELETE FROM members WHERE org = $1 AND person = $2"];
    for sql in statements {
        sqlx::query(sql).bind(org).bind(user).execute(&mut *connection).with_query_timeout().await?;
    }
    Ok(())
}

pub async fn list_members(store: &Store, org: &str, cursor: &str) -> Result<Vec<Member>, RpcError> {
    let sql = "SELECT org, person, rank, email FROM members WHERE org = $1 AND person > $2 ORDER BY person LIMIT $3";
    let query = sqlx::query_as(sql).bind(org).bind(cursor).bind(MAX_PAGE_SIZE);
    let rows: Vec<MemberRow> = query.fetch_all(&mut *store.connect_for_org(org).await?).with_query_timeout().await?;
    Ok(rows.into_iter().map(Member::from).collect())
}
