//! Limits on requests, tokens and tool calls.

use std::num::NonZeroU64;

use serde::Deserialize;
use smart_default::SmartDefault;

const fn to_nonzero(count: u64) -> NonZeroU64 {
    NonZeroU64::new(count).expect("a default is not zero")
}

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[default(to_nonzero(120))]
    pub requests_per_minute: NonZeroU64,
    #[default(to_nonzero(8))]
    pub concurrent_requests: NonZeroU64,
    #[default(to_nonzero(5000))]
    pub requests_per_day: NonZeroU64,
    pub key_requests_per_minute: Option<NonZeroU64>,
    pub key_concurrent_requests: Option<NonZeroU64>,
    pub key_requests_per_day: Option<NonZeroU64>,
    pub org_tokens_per_day: Option<NonZeroU64>,
    #[default(8 << 20)]
    pub message_bytes: usize,
    pub output_tokens: Option<NonZeroU64>,
    pub reads_per_minute: ReadRateLimits,
    #[default(1000)]
    pub calls_per_turn: usize,
    #[default(500)]
    pub actions_per_turn: usize,
    #[default(10)]
    pub failures_in_a_row: usize,
    #[default(3)]
    pub identical_results: usize,
    #[default(2)]
    pub repeated_failures: u64,
    #[default(2)]
    pub record_changes: u64,
    /// A plan that deletes more records than this always requires approval.
    #[default(3)]
    pub bulk_delete: usize,
}

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadRateLimits {
    #[default(to_nonzero(240))]
    pub user: NonZeroU64,
    #[default(to_nonzero(240))]
    pub conversation: NonZeroU64,
    #[default(to_nonzero(20_000))]
    pub org: NonZeroU64,
}
