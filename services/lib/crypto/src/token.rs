//! Random tokens for secrets and API keys.

/// Returns 256 random bits in hexadecimal.
pub fn generate_token() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system provides a random number generator");
    hex::encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_distinct_and_encode_32_bytes() {
        let token = generate_token();
        assert_eq!(hex::decode(&token).unwrap().len(), 32);
        assert_ne!(token, generate_token());
    }
}
