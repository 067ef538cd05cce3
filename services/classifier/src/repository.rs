//! The `refusals` table. A subject is the keyed hash of a user or of an IP address.

use std::time::Duration;

use backstop_crypto::Keyring;
use backstop_proto::{Caller, Erasure, RpcError};
use backstop_store::{QueryExt, Store};
use sqlx::AnyConnection;

pub struct Refusal<'a> {
    pub id: &'a str,
    pub caller: &'a Caller,
    /// A folded prefix of the message. It is stored encrypted.
    pub snippet: String,
    pub expires_at: i64,
}

pub fn schedule_expiry(store: &Store) {
    store.spawn_expiry_task("refusals", "expires_at < $1", || Duration::ZERO);
}

/// Returns the decrypted snippets of the subject's latest unexpired refusals.
pub async fn list_snippets(
    connection: &mut AnyConnection,
    keys: &Keyring,
    subject: &str,
    now: i64,
) -> Result<Vec<String>, RpcError> {
    let query = sqlx::query_scalar(
        "SELECT sealed FROM refusals WHERE subject = $1 AND expires_at > $2 ORDER BY id DESC LIMIT 20",
    );
    let ciphertexts: Vec<Vec<u8>> = query.bind(subject).bind(now).fetch_all(connection).with_query_timeout().await?;
    ciphertexts.iter().map(|ciphertext| keys.decrypt::<String>(subject, ciphertext)).collect()
}

pub async fn insert_refusal(
    connection: &mut AnyConnection,
    keys: &Keyring,
    subject: &str,
    refusal: &Refusal<'_>,
) -> Result<(), RpcError> {
    sqlx::query("INSERT INTO refusals (subject, id, org, sealed, expires_at, person) VALUES ($1, $2, $3, $4, $5, $6)")
        .bind(subject)
        .bind(refusal.id)
        .bind(&refusal.caller.org)
        .bind(keys.encrypt(subject, &refusal.snippet)?)
        .bind(refusal.expires_at)
        .bind(&refusal.caller.person)
        .execute(connection)
        .with_query_timeout()
        .await?;
    Ok(())
}

pub async fn delete_user_refusals(store: &Store, erasure: Erasure) -> Result<(), RpcError> {
    store.erase_user_data(erasure, &["DELETE FROM refusals WHERE org = $1 AND person = $2"]).await
}
