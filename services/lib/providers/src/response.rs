//! The format-independent view of a response.

use backstop_crypto::Keyring;
use backstop_proto::Call;
use serde_json::Value;

/// OpenAI's and Anthropic's counters. Compatible servers mix them, so every format reads all.
const USAGE_FIELDS: [&str; 6] = [
    "prompt_tokens",
    "completion_tokens",
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
];

/// What an adapter needs from the edge to rewrite a response.
#[derive(Clone, Copy)]
pub struct ResponseContext<'a> {
    /// Encrypts state that the client returns in its next request.
    pub keyring: &'a Keyring,
    /// The start of the text that Backstop appends to the system prompt. A response must not repeat that text.
    pub rules_prefix: &'static str,
}

/// The calls that the model made in one choice.
#[derive(Default)]
pub struct ProposedCalls {
    pub calls: Vec<Call>,
}

/// What the client receives at the end of one choice.
#[derive(Clone, Default)]
pub struct ChoiceOutput {
    pub calls: Vec<Call>,
    pub notice: Option<String>,
    /// The model's text is dropped, unless it has already been sent.
    pub omits_model_text: bool,
    /// The model's text was changed, so fields that repeat it, such as `logprobs`, must be removed.
    pub is_rewritten: bool,
}

pub(crate) fn count_usage_tokens(usage: &Value) -> Option<u64> {
    let counters = USAGE_FIELDS.iter().filter_map(|field| usage[field].as_u64());
    usage["total_tokens"].as_u64().or_else(|| counters.reduce(u64::saturating_add))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn usage_is_the_total_or_the_sum_of_the_counters() {
        let cases = [
            (json!({"total_tokens": 9, "prompt_tokens": 1}), Some(9)),
            (json!({"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 4}), Some(7)),
            (json!({"input_tokens": u64::MAX, "output_tokens": 2}), Some(u64::MAX)),
            (json!({}), None),
            (json!(5), None),
        ];
        for (usage, expected) in cases {
            assert_eq!(count_usage_tokens(&usage), expected, "{usage}");
        }
    }
}
