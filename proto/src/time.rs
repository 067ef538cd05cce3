//! Timestamps and durations in milliseconds.

use std::time::{Duration, SystemTime};

/// Milliseconds since the Unix epoch, the unit of every time in a message or a table.
pub fn now() -> i64 {
    to_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub fn to_millis(duration: Duration) -> i64 {
    duration.as_millis().min(i64::MAX as u128 / 2) as i64
}
