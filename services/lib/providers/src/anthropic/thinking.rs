//! A signature covers the thinking as the model wrote it, but the client receives it sanitized. So the original is
//! encrypted into the `signature` field, and restored in the client's next request.

use backstop_crypto::Keyring;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::json::get_str;

const ENCRYPTED_PREFIX: &str = "backstop:";
const ASSOCIATED_DATA: &str = "thinking";

pub(super) fn encrypt_thinking(keyring: &Keyring, thinking: &str, signature: &str) -> String {
    let encrypted = keyring.encrypt(ASSOCIATED_DATA, &json!([thinking, signature]).to_string()).unwrap_or_default();
    format!("{ENCRYPTED_PREFIX}{}", BASE64_STANDARD.encode(encrypted))
}

/// Leaves `block` unchanged unless its signature is a result of [`encrypt_thinking`].
pub(super) fn restore_thinking(keyring: &Keyring, block: &mut Value) {
    if let Some([thinking, signature]) = decrypt_thinking(keyring, get_str(block, "signature")) {
        block["thinking"] = thinking.into();
        block["signature"] = signature.into();
    }
}

fn decrypt_thinking(keyring: &Keyring, signature: &str) -> Option<[String; 2]> {
    let encrypted = BASE64_STANDARD.decode(signature.strip_prefix(ENCRYPTED_PREFIX)?).ok()?;
    let plaintext: String = keyring.decrypt(ASSOCIATED_DATA, &encrypted).ok()?;
    serde_json::from_str(&plaintext).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinking_is_restored_only_with_the_same_keyring() {
        let keyring = Keyring::new("one");
        let mut block = json!({"thinking": "sanitized", "signature": encrypt_thinking(&keyring, "original", "sig")});
        restore_thinking(&Keyring::new("two"), &mut block);
        assert_eq!(block["thinking"], "sanitized");
        restore_thinking(&keyring, &mut block);
        assert_eq!(block, json!({"thinking": "original", "signature": "sig"}));
    }
}
