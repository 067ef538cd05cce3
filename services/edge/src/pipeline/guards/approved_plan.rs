//! Decides whether the model's calls are those of an approved plan.

use backstop_proto::Call;
use backstop_text::flatten::parse_unambiguous_json;
use serde_json::Value;

/// Compares names and arguments, in order. Ids, and the formatting of JSON arguments, are ignored.
pub fn are_calls_equal<'a>(approved_calls: impl Iterator<Item = &'a Call>, calls: &'a [Call]) -> bool {
    approved_calls.map(NormalizedCall::new).eq(calls.iter().map(NormalizedCall::new))
}

#[derive(PartialEq)]
struct NormalizedCall<'a> {
    name: &'a str,
    arguments: Value,
}

impl<'a> NormalizedCall<'a> {
    fn new(call: &'a Call) -> Self {
        let arguments = parse_unambiguous_json(&call.arguments).unwrap_or_else(|| call.arguments.clone().into());
        Self { name: &call.name, arguments }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_call;

    #[test]
    fn calls_must_have_equal_names_and_arguments() {
        let approved = [build_call("send", r#"{"a":1,"b":2}"#)];
        for (name, arguments, expected) in [
            ("send", r#"{ "b": 2, "a": 1 }"#, true),
            ("send", r#"{"a":1,"b":3}"#, false),
            ("send", r#"{"a":0,"a":1,"b":2}"#, false),
            ("post", r#"{"a":1,"b":2}"#, false),
        ] {
            assert_eq!(
                are_calls_equal(approved.iter(), &[build_call(name, arguments)]),
                expected,
                "{name} {arguments}"
            );
        }
    }

    #[test]
    fn calls_must_have_equal_count_and_order() {
        let approved = [build_call("read", "{}"), build_call("send", "{}")];
        assert!(are_calls_equal(approved.iter(), &approved));
        assert!(!are_calls_equal(approved.iter().rev(), &approved));
        assert!(!are_calls_equal(approved.iter(), &approved[..1]));
    }
}
