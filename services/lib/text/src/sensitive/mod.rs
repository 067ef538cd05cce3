//! Detection of sensitive values, such as secrets and account numbers.

mod checksum;
mod detector;
mod finder;

pub use detector::Detector;
pub use finder::{Finder, StableMatches};

/// The placeholder for a redacted value.
pub const REDACTED: &str = "⟨redacted⟩";
