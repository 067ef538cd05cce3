//! The keys derived from one secret, for keyed hashes, signatures and encryption.
//!
//! Stored data depends on the derivation contexts, on each `purpose` and on each `associated_data`: never change one.

use backstop_proto::RpcError;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct Keyring {
    hash_key: [u8; 32],
    cipher: XChaCha20Poly1305,
}

impl Keyring {
    pub fn new(secret: &str) -> Self {
        Self {
            hash_key: blake3::derive_key("backstop v1 hashing", secret.as_bytes()),
            cipher: XChaCha20Poly1305::new(&blake3::derive_key("backstop v1 sealing", secret.as_bytes()).into()),
        }
    }

    /// Returns a keyed hash in 32 hexadecimal digits. `parts` are length-prefixed, so their boundaries count.
    pub fn keyed_hash<P: AsRef<[u8]>>(&self, purpose: &str, parts: impl IntoIterator<Item = P>) -> String {
        let mut hasher = blake3::Hasher::new_keyed(&self.hash_key);
        hasher.update(purpose.as_bytes()).update(&[0]);
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        }
        hasher.finalize().to_hex()[..32].to_owned()
    }

    /// Returns the first 60 bits of the keyed hash, for a database index.
    pub fn keyed_hash_i64<P: AsRef<[u8]>>(&self, purpose: &str, parts: impl IntoIterator<Item = P>) -> i64 {
        i64::from_str_radix(&self.keyed_hash(purpose, parts)[..15], 16).expect("a keyed hash is hexadecimal")
    }

    /// Returns the token that marks the system prompt. It is the same on every turn, so prompt caching works.
    pub fn derive_canary(&self) -> String {
        // With a rare prefix, the sanitizer does not buffer ordinary words as partial matches.
        format!("zq{}", &self.keyed_hash("canary", [""])[..18])
    }

    /// Encrypts `message`. It decrypts only with the same `associated_data`, which identifies its database row.
    pub fn encrypt(&self, associated_data: &str, message: &impl prost::Message) -> Result<Vec<u8>, RpcError> {
        let mut nonce = [0; NONCE_BYTES];
        getrandom::fill(&mut nonce).map_err(RpcError::unavailable)?;
        let payload = Payload { msg: &message.encode_to_vec(), aad: associated_data.as_bytes() };
        let ciphertext = self.cipher.encrypt(&nonce.into(), payload).map_err(RpcError::unavailable)?;
        Ok([&nonce[..], &ciphertext].concat())
    }

    /// Decrypts and decodes the output of [`Self::seal`].
    pub fn decrypt<M: prost::Message + Default>(&self, associated_data: &str, encrypted: &[u8]) -> Result<M, RpcError> {
        self.decrypt_with_bytes(associated_data, encrypted).map(|(message, _)| message)
    }

    /// Also returns the stored encoding, which retains the fields that are unknown to this version.
    pub fn decrypt_with_bytes<M: prost::Message + Default>(
        &self,
        associated_data: &str,
        encrypted: &[u8],
    ) -> Result<(M, Vec<u8>), RpcError> {
        if let Some(plaintext) = self.decrypt_bytes(associated_data, encrypted)
            && let Ok(message) = M::decode(&plaintext[..])
        {
            return Ok((message, plaintext));
        }
        Err(RpcError::conflict("the stored record was altered, or sealed with another BACKSTOP_SECRET"))
    }

    fn decrypt_bytes(&self, associated_data: &str, encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = encrypted.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload { msg: ciphertext, aad: associated_data.as_bytes() };
        self.cipher.decrypt(&XNonce::from(*nonce), payload).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decryption_requires_the_same_secret_and_associated_data() {
        let keys = Keyring::new("one");
        let encrypted = keys.encrypt("row", &"text".to_owned()).unwrap();
        assert_eq!(keys.decrypt::<String>("row", &encrypted).unwrap(), "text");
        assert!(keys.decrypt::<String>("other", &encrypted).is_err());
        assert!(Keyring::new("two").decrypt::<String>("row", &encrypted).is_err());
    }

    #[test]
    fn messages_round_trip_unless_truncated_or_modified() {
        let keys = Keyring::new("one");
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 0..100 {
            let message: String = (0..length).map(|_| rng.char(..)).collect();
            let mut encrypted = keys.encrypt("row", &message).unwrap();
            assert_eq!(keys.decrypt::<String>("row", &encrypted).unwrap(), message);

            let index = rng.usize(..encrypted.len());
            assert!(keys.decrypt::<String>("row", &encrypted[..index]).is_err(), "truncated at byte {index}");
            encrypted[index] ^= rng.u8(1..);
            assert!(keys.decrypt::<String>("row", &encrypted).is_err(), "modified at byte {index}");
        }
    }

    #[test]
    fn keyed_hash_depends_on_part_boundaries() {
        let keys = Keyring::new("one");
        assert_ne!(keys.keyed_hash("x", ["ab", "c"]), keys.keyed_hash("x", ["a", "bc"]));
    }

    #[test]
    fn keyed_hashes_match_the_stored_format() {
        let keys = Keyring::new("one");
        assert_eq!(keys.keyed_hash("x", ["ab", "c"]), "859458dd359a99f88b3670543275bf9d");
        assert_eq!(keys.keyed_hash_i64("x", ["ab", "c"]), 601588500669245855);
        assert_eq!(keys.derive_canary(), "zq3383c0c96540ff75f5");
    }
}
