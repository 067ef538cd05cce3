//! Decides which of the policy's routes applies to a request, and which schemas its answer must match.

use backstop_config::{Guard, Policy, Route, Schema};
use backstop_proto::ClassifyResponse;

use crate::pipeline::shadow::Enforcement;

pub fn get_route<'a>(policy: &'a Policy, classification: Option<&ClassifyResponse>) -> Option<&'a Route> {
    if Enforcement::for_guard(policy, Guard::Classifier).is_observed() {
        return None;
    }
    policy.routes.get(&classification?.route)
}

/// The answer must match one of these, unless there are none.
/// A message that matched no route is unconstrained only if some route is.
pub fn get_response_schemas<'a>(policy: &'a Policy, classification: Option<&ClassifyResponse>) -> Vec<&'a Schema> {
    if Enforcement::for_guard(policy, Guard::Classifier).is_observed() {
        return Vec::new();
    }
    match get_route(policy, classification) {
        Some(route) => route.schema.iter().collect(),
        None => policy.routes.values().map(|route| route.schema.as_ref()).collect::<Option<_>>().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_policy;

    const ROUTES: &str = "routes.a = { examples = ['a'], schema = { type = 'object' } }
                          routes.b = { examples = ['b'], schema = { type = 'array' } }";

    #[test]
    fn unmatched_message_is_unconstrained_only_if_some_route_is() {
        for (extra_toml, route, expected_count) in [
            ("", "a", 1),
            ("", "", 2),
            ("routes.c = { examples = ['c'] }", "", 0),
            ("routes.c = { examples = ['c'] }", "c", 0),
            ("shadow = ['classifier']", "a", 0),
        ] {
            let policy = build_policy(&format!("{ROUTES}\n{extra_toml}"));
            let classification = ClassifyResponse { route: route.into(), ..ClassifyResponse::default() };
            let schemas = get_response_schemas(&policy, Some(&classification));
            assert_eq!(schemas.len(), expected_count, "{extra_toml} {route}");
        }
    }
}
