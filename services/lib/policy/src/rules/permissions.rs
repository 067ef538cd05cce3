//! What no approval can allow.

use backstop_config::{Glob, Policy};
use backstop_model::{APPROVAL_PATH, CallKind, RefusalReason, ToolCall};
use backstop_text::urls;

use crate::analysis::arguments::Arguments;

/// The end user for whom the agent acts.
#[derive(Clone, Copy, Default)]
pub struct User<'a> {
    pub name: &'a str,
    pub roles: &'a [String],
}

pub struct Permissions<'a> {
    pub policy: &'a Policy,
    pub user: User<'a>,
    /// The route of the user's message. Empty if it matched none.
    pub route: &'a str,
    /// Where Backstop itself is reached.
    pub own_addresses: &'a [String],
}

impl Permissions<'_> {
    pub fn find_violation(&self, call: &ToolCall, arguments: &Arguments) -> Option<RefusalReason> {
        if matches!(call.kind, CallKind::AdminQuestion(_)) {
            return None;
        }
        let tool = self.policy.tools.get(&call.name);
        if arguments
            .get_texts()
            .any(|text| urls::contains_any_address(text, self.own_addresses) || text.contains(APPROVAL_PATH))
        {
            return Some(RefusalReason::OwnAddress);
        }
        if !tool.allows_roles(self.user.roles) {
            return Some(RefusalReason::MissingRole);
        }
        if !self.is_on_route(&call.name) {
            return Some(RefusalReason::OutsideRoute);
        }
        let failed = tool
            .get_required_conditions()
            .find(|condition| !condition.is_satisfied(&call.arguments, self.user.name, self.user.roles));
        failed.map(|condition| RefusalReason::FailedCondition(condition.source.clone()))
    }

    /// A message that matched no route gets only the tools that some route has.
    fn is_on_route(&self, tool: &str) -> bool {
        let mut routes =
            self.policy.routes.iter().filter(|(name, _)| self.route.is_empty() || *name == self.route).peekable();
        routes.peek().is_none()
            || routes.any(|(_, route)| route.tools.as_ref().is_none_or(|tools| Glob::matches_any(tools, tool)))
    }
}
