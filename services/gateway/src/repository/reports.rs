//! The `reports` table: the messages that callers of `RecordContent` have reported.

use backstop_model::Message;
use backstop_proto::{Caller, Conversation, RpcError, now};
use backstop_store::{MAX_PAGE_SIZE, QueryExt, Store};
use prost::Message as _;

use crate::wire;

/// A repeated report only postpones the expiry of the first.
pub async fn save_report(
    store: &Store,
    caller: &Caller,
    owner: &str,
    report: &Conversation,
    expires_at: i64,
) -> Result<(), RpcError> {
    let sql = "INSERT INTO reports (owner, id, org, sealed, position, expires_at, person) \
        VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (owner, id) DO UPDATE SET expires_at = excluded.expires_at";
    let upsert = sqlx::query(sql)
        .bind(owner)
        .bind(store.keyring.keyed_hash("report", [report.encode_to_vec()]))
        .bind(&caller.org)
        .bind(store.keyring.encrypt(owner, report)?)
        .bind(uuid::Uuid::now_v7().to_string())
        .bind(expires_at)
        .bind(&caller.person);
    upsert.execute(&mut *store.connect_for_org(&caller.org).await?).with_query_timeout().await?;
    Ok(())
}

/// Returns the messages of the latest reports of `owner`, oldest first.
pub async fn load_messages(store: &Store, org: &str, owner: &str) -> Result<Vec<Message>, RpcError> {
    let sql = "SELECT sealed FROM reports WHERE owner = $1 AND expires_at > $2 ORDER BY position DESC LIMIT $3";
    let query = sqlx::query_scalar(sql).bind(owner).bind(now()).bind(MAX_PAGE_SIZE);
    let ciphertexts: Vec<Vec<u8>> =
        query.fetch_all(&mut *store.connect_for_org(org).await?).with_query_timeout().await?;
    let mut messages = Vec::new();
    for ciphertext in ciphertexts.iter().rev() {
        let report: Conversation = store.keyring.decrypt(owner, ciphertext)?;
        messages.extend(report.messages.into_iter().map(wire::read_message));
    }
    Ok(messages)
}
