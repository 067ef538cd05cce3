//! A token bucket, and the cost to charge to it.

use std::time::Duration;

/// Holds `capacity` tokens and refills in one `period`.
pub struct Bucket {
    pub key: String,
    pub capacity: u64,
    pub period: Duration,
    /// A negative cost refunds tokens.
    pub cost: i64,
}

impl Bucket {
    /// Converts the charge to a refund of the same amount.
    pub fn into_refund(self) -> Self {
        Self { cost: -self.cost, ..self }
    }
}
