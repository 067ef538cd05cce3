//! Webhooks, signed according to the Standard Webhooks specification.

use backstop_config::Webhook;
use backstop_proto::{Event, now};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use reqwest::{Client, RequestBuilder};
use serde_json::json;

use crate::alert_text::get_headline;

pub fn build_request(client: &Client, settings: &Webhook, event: &Event) -> anyhow::Result<RequestBuilder> {
    let body = json!({"type": event.kind, "summary": get_headline(event), "data": event}).to_string();
    let timestamp_seconds = now() / 1000;
    let signature = sign_payload(&settings.secret_env.read()?, &event.id, timestamp_seconds, &body)?;
    Ok(client
        .post(settings.url.clone())
        .header("Content-Type", "application/json")
        .body(body)
        .header("webhook-id", &event.id)
        .header("webhook-timestamp", timestamp_seconds)
        .header("webhook-signature", signature))
}

/// A `secret` with the prefix `whsec_` is Base64. Any other is used verbatim.
fn sign_payload(secret: &str, id: &str, timestamp_seconds: i64, body: &str) -> anyhow::Result<String> {
    let key = match secret.strip_prefix("whsec_") {
        Some(encoded) => BASE64_STANDARD.decode(encoded)?,
        None => secret.as_bytes().to_vec(),
    };
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&key)?.chain_update(format!("{id}.{timestamp_seconds}.{body}"));
    Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verbatim_and_base64_secrets_give_the_same_signature() {
        for secret in ["test-secret", "whsec_dGVzdC1zZWNyZXQ="] {
            let signature = sign_payload(secret, "event-1", 1_700_000_000, "{}").unwrap();
            assert_eq!(signature, "v1,yY7L16iEjerDpHJW3/YmQJwf3TYNVwYFYz4DO6X0lkE=");
        }
    }

    #[test]
    fn invalid_base64_secret_is_an_error() {
        assert!(sign_payload("whsec_!", "event-1", 0, "{}").is_err());
    }
}
