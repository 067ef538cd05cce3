//! Decides the output token limit of a call to the model.

use backstop_config::{Guard, Policy};

use crate::pipeline::shadow::Enforcement;

const DEFAULT_LIMIT: u64 = 128_000;
/// Tried in order if a provider rejects a limit as too high.
const FALLBACK_LIMITS: [u64; 5] = [DEFAULT_LIMIT, 64_000, 32_768, 16_384, 4096];
/// One request without a limit must not reserve a whole day's budget.
const BUDGET_SHARE_COUNT: u64 = 16;

#[derive(Debug, PartialEq)]
pub enum TokenLimitStrategy {
    Unchanged,
    /// Set this limit, unless the request has a lower one.
    Clamp(u64),
    /// Set this limit, and lower it until the provider accepts it.
    Negotiate(u64),
}

pub fn get_max_output_tokens(policy: &Policy, requested_tokens: Option<u64>) -> u64 {
    if let Some(configured) = policy.limits.output_tokens {
        return requested_tokens.unwrap_or(u64::MAX).min(configured.get());
    }
    let budget_share = policy.limits.org_tokens_per_day.map(|budget| budget.get().div_ceil(BUDGET_SHARE_COUNT));
    requested_tokens.or(budget_share).unwrap_or(DEFAULT_LIMIT).min(DEFAULT_LIMIT)
}

/// `has_limit` says whether the request sets a limit. Only a direct request can be sent again with a lower one.
pub fn choose_strategy(policy: &Policy, max_tokens: u64, has_limit: bool, is_direct: bool) -> TokenLimitStrategy {
    if Enforcement::for_guard(policy, Guard::Limits).is_observed() {
        TokenLimitStrategy::Unchanged
    } else if is_direct && !has_limit {
        TokenLimitStrategy::Negotiate(max_tokens)
    } else if has_limit || policy.limits.output_tokens.is_some() {
        TokenLimitStrategy::Clamp(max_tokens)
    } else {
        TokenLimitStrategy::Unchanged
    }
}

/// Includes 402 and 429, because some providers charge the limit against credit, or against tokens per minute.
pub fn may_reject_limit(status: u16) -> bool {
    matches!(status, 400 | 402 | 413 | 422 | 429)
}

pub fn is_context_window_error(lowercase_error: &str, limit: u64) -> bool {
    lowercase_error.contains("context") && lowercase_error.contains(&limit.to_string())
}

/// Returns `None` if the next attempt should have no limit.
pub fn get_lower_limit(limit: u64) -> Option<u64> {
    FALLBACK_LIMITS.into_iter().find(|fallback| *fallback < limit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_policy;

    #[test]
    fn max_output_tokens_follow_request_and_policy() {
        for (toml, requested_tokens, expected) in [
            ("", None, 128_000),
            ("", Some(10), 10),
            ("", Some(200_000), 128_000),
            ("limits.output_tokens = 100", Some(500), 100),
            ("limits.org_tokens_per_day = 1601", None, 101),
            ("limits.org_tokens_per_day = 1601", Some(500), 500),
            ("limits = { org_tokens_per_day = 1601, output_tokens = 300 }", None, 300),
        ] {
            assert_eq!(get_max_output_tokens(&build_policy(toml), requested_tokens), expected, "{toml}");
        }
    }

    #[test]
    fn only_direct_request_without_limit_is_negotiated() {
        for (toml, has_limit, is_direct, expected) in [
            ("", false, true, TokenLimitStrategy::Negotiate(100)),
            ("", true, true, TokenLimitStrategy::Clamp(100)),
            ("", true, false, TokenLimitStrategy::Clamp(100)),
            ("", false, false, TokenLimitStrategy::Unchanged),
            ("limits.output_tokens = 100", false, false, TokenLimitStrategy::Clamp(100)),
            ("shadow = ['limits']", true, true, TokenLimitStrategy::Unchanged),
        ] {
            assert_eq!(choose_strategy(&build_policy(toml), 100, has_limit, is_direct), expected, "{toml}");
        }
    }

    #[test]
    fn fallback_limits_descend_and_end() {
        let limits: Vec<_> = std::iter::successors(Some(50_000), |limit| get_lower_limit(*limit)).collect();
        assert_eq!(limits, [50_000, 32_768, 16_384, 4096]);
    }
}
