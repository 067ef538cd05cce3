//! The data key: each database has its own random key, stored in it encrypted with the server's secret.

use anyhow::Context;
use backstop_crypto::{Keyring, generate_token};
use sqlx::AnyConnection;

/// Stored data depends on this value.
const ASSOCIATED_DATA: &str = "data key";

/// The server's secret and, during a rotation, the previous one.
#[derive(Clone)]
pub struct Secret {
    pub current: String,
    pub previous: Option<String>,
}

/// Generates the data key on first use, and re-encrypts it if only `secret.previous` decrypts it.
pub async fn load_data_key(connection: &mut AnyConnection, secret: &Secret) -> anyhow::Result<Keyring> {
    let current_keys = Keyring::new(&secret.current);
    if sqlx::query("SELECT 1 FROM data_key").fetch_optional(&mut *connection).await?.is_none() {
        let encrypted = current_keys.encrypt(ASSOCIATED_DATA, &generate_token())?;
        sqlx::query("INSERT INTO data_key (id, sealed) VALUES (1, $1) ON CONFLICT DO NOTHING")
            .bind(encrypted)
            .execute(&mut *connection)
            .await?;
    }
    let encrypted: Vec<u8> = sqlx::query_scalar("SELECT sealed FROM data_key").fetch_one(&mut *connection).await?;
    if let Ok(data_key) = current_keys.decrypt::<String>(ASSOCIATED_DATA, &encrypted) {
        return Ok(Keyring::new(&data_key));
    }

    let previous_keys = secret.previous.as_deref().map(Keyring::new);
    let data_key = previous_keys.and_then(|keys| keys.decrypt::<String>(ASSOCIATED_DATA, &encrypted).ok()).context(
        "this database was made with another BACKSTOP_SECRET; \
         to rotate the secret, pass the old one as BACKSTOP_PREVIOUS_SECRET",
    )?;
    sqlx::query("UPDATE data_key SET sealed = $1")
        .bind(current_keys.encrypt(ASSOCIATED_DATA, &data_key)?)
        .execute(&mut *connection)
        .await
        .context("rotate the secret with `backstop migrate` first")?;
    Ok(Keyring::new(&data_key))
}
