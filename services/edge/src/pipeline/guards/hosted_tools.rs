//! Decides whether the provider may run a tool itself, where the gateway cannot hold its calls.

use backstop_config::Policy;

/// These need no permission from the policy, because they only read the operator's own data.
const READ_ONLY_TOOL_PREFIXES: [&str; 2] = ["file_search", "tool_search"];

pub fn is_hosted_tool_allowed(policy: &Policy, name: &str) -> bool {
    READ_ONLY_TOOL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || policy.tools.get(name).may_be_hosted()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_policy;

    #[test]
    fn hosted_tool_must_be_read_only_or_permitted() {
        let policy = build_policy("tools.web_search.hosted = true");
        for (name, expected) in
            [("file_search", true), ("tool_search_tool_regex", true), ("web_search", true), ("code_interpreter", false)]
        {
            assert_eq!(is_hosted_tool_allowed(&policy, name), expected, "{name}");
        }
    }
}
