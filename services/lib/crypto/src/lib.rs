//! Keyed hashes, authenticated encryption and random tokens, with no database or async runtime.

mod keyring;
mod token;

pub use keyring::Keyring;
pub use token::generate_token;
