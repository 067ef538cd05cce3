//! The `pending_results` table: released calls whose results have not come back in a tool message.

use backstop_crypto::Keyring;
use backstop_model::{TaintSource, ToolCall, Visibility};
use backstop_proto::{self as proto, RpcError};
use backstop_store::{Connection, QueryExt};

use super::columns::read_level;
use crate::wire;

/// Whose results they are.
#[derive(Clone)]
pub struct Scope {
    pub org: String,
    pub user: String,
    pub owner: String,
    pub user_scope: String,
}

#[derive(Clone)]
pub struct PendingResult {
    pub source: TaintSource,
    pub history_digest: Vec<u8>,
    pub initial_messages_digest: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Lifetime {
    pub inherited_until: i64,
    pub expires_at: i64,
}

#[derive(sqlx::FromRow)]
struct EncryptedRow {
    owner: String,
    id: String,
    level: i64,
    sealed: Vec<u8>,
}

fn hash_call(scope: &Scope, call: &ToolCall, keyring: &Keyring) -> [String; 2] {
    [&call.name, &call.id].map(|part| keyring.keyed_hash("pending result", [&scope.org, part]))
}

pub async fn insert_result(
    scope: &Scope,
    call: &ToolCall,
    result: &PendingResult,
    lifetime: Lifetime,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<(), RpcError> {
    let id = keyring.keyed_hash("pending result", [&result.history_digest, &result.source.digest]);
    let [tool, call_id] = hash_call(scope, call, keyring);
    let stored = proto::PendingResult {
        source: Some(wire::write_source(&result.source)),
        history: result.history_digest.clone(),
        initial_messages: result.initial_messages_digest.clone(),
    };
    sqlx::query(
        "INSERT INTO pending_results (owner, id, org, person, person_scope, tool, call_id, level, is_public, sealed,
                                      inherited_until, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) ON CONFLICT (owner, id)
         DO UPDATE SET call_id = excluded.call_id, inherited_until = excluded.inherited_until,
                       expires_at = excluded.expires_at",
    )
    .bind(&scope.owner)
    .bind(&id)
    .bind(&scope.org)
    .bind(&scope.user)
    .bind(&scope.user_scope)
    .bind(tool)
    .bind(call_id)
    .bind(result.source.level as i64)
    .bind(i64::from(result.source.visibility == Visibility::Public))
    .bind(keyring.encrypt(&format!("{}/{id}", scope.owner), &stored)?)
    .bind(lifetime.inherited_until)
    .bind(lifetime.expires_at)
    .execute(&mut **connection)
    .with_query_timeout()
    .await
    .map(drop)
}

/// The owner's results, and with `inherits` also the recent ones of the same key and user. Private ones come first.
pub async fn load_results(
    scope: &Scope,
    inherits: bool,
    now: i64,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<Vec<PendingResult>, RpcError> {
    let rows: Vec<EncryptedRow> = sqlx::query_as(
        "SELECT owner, id, level, sealed FROM pending_results
         WHERE (owner = $1 AND expires_at > $3) OR (person_scope = $2 AND inherited_until > $3)
         ORDER BY is_public, level DESC LIMIT 16",
    )
    .bind(&scope.owner)
    .bind(if inherits { &scope.user_scope } else { "" })
    .bind(now)
    .fetch_all(&mut **connection)
    .with_query_timeout()
    .await?;
    let decrypt = |EncryptedRow { owner, id, level, sealed }| {
        let stored: proto::PendingResult = keyring.decrypt(&format!("{owner}/{id}"), &sealed)?;
        let source = wire::read_source(stored.source.unwrap_or_default());
        Ok(PendingResult {
            source: TaintSource { level: read_level(level), inherited: owner != scope.owner, ..source },
            history_digest: stored.history,
            initial_messages_digest: stored.initial_messages,
        })
    };
    rows.into_iter().map(decrypt).collect()
}

/// The call's id finds it where the owner changes with each request, as when the provider keeps the history.
pub async fn delete_results(
    scope: &Scope,
    call: &ToolCall,
    now: i64,
    keyring: &Keyring,
    connection: &mut Connection,
) -> Result<(), RpcError> {
    let [tool, call_id] = hash_call(scope, call, keyring);
    let delete = sqlx::query(
        "DELETE FROM pending_results
         WHERE (owner = $1 AND tool = $3)
            OR (person_scope = $2 AND inherited_until > $5 AND tool = $3 AND call_id = $4)",
    );
    let delete = delete.bind(&scope.owner).bind(&scope.user_scope).bind(tool).bind(call_id).bind(now);
    delete.execute(&mut **connection).with_query_timeout().await.map(drop)
}

/// Postpones the expiry of what `load_results` returns.
pub async fn extend_expiry(
    scope: &Scope,
    inherits: bool,
    lifetime: Lifetime,
    now: i64,
    connection: &mut Connection,
) -> Result<(), RpcError> {
    sqlx::query(
        "UPDATE pending_results SET inherited_until = $4,
             expires_at = CASE WHEN expires_at > $5 THEN expires_at ELSE $5 END
         WHERE (owner = $1 AND expires_at > $3) OR (person_scope = $2 AND inherited_until > $3)",
    )
    .bind(&scope.owner)
    .bind(if inherits { &scope.user_scope } else { "" })
    .bind(now)
    .bind(lifetime.inherited_until)
    .bind(lifetime.expires_at)
    .execute(&mut **connection)
    .with_query_timeout()
    .await
    .map(drop)
}
