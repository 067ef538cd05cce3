//! Tool calls, and the pairing of results with them.

use std::collections::HashMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Usually JSON, exactly as the model wrote it.
    pub arguments: String,
    pub kind: CallKind,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum CallKind {
    #[default]
    Function,
    /// The tool's own server declares that it is not read-only.
    DeclaredAction,
    /// A call type that no provider adapter understands.
    Opaque,
    /// Backstop's own question to an admin, with its reason. No tool runs.
    AdminQuestion(String),
}

impl ToolCall {
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { name: name.into(), arguments: arguments.into(), ..Self::default() }
    }
}

struct OpenCall<T> {
    unanswered_count: usize,
    tool: String,
    /// `None` if unanswered calls to different tools share the id.
    value: Option<T>,
}

/// Pairs each result with its call. Some providers give parallel calls one id; their results then match no call.
pub struct CallMatcher<T>(HashMap<String, OpenCall<T>>);

impl<T> Default for CallMatcher<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> CallMatcher<T> {
    pub fn add_call(&mut self, id: &str, tool: &str, value: T) {
        let open = self.0.get(id).filter(|open| open.unanswered_count > 0);
        let is_unambiguous = open.is_none_or(|open| open.value.is_some() && open.tool == tool);
        let unanswered_count = open.map_or(0, |open| open.unanswered_count) + 1;
        let value = is_unambiguous.then_some(value);
        self.0.insert(id.into(), OpenCall { unanswered_count, tool: tool.into(), value });
    }

    /// Returns the tool's name and the value that was added with the call.
    pub fn match_result(&mut self, id: &str) -> Option<(&str, &T)> {
        let open = self.0.get_mut(id)?;
        open.unanswered_count = open.unanswered_count.saturating_sub(1);
        Some((&open.tool, open.value.as_ref()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_shared_by_different_tools_matches_nothing_until_it_is_reused() {
        let mut matcher = CallMatcher::default();
        matcher.add_call("1", "read_file", 1);
        matcher.add_call("1", "get_time", 2);
        assert_eq!(matcher.match_result("1"), None);
        assert_eq!(matcher.match_result("1"), None);
        matcher.add_call("1", "get_time", 3);
        assert_eq!(matcher.match_result("1"), Some(("get_time", &3)));
    }
}
