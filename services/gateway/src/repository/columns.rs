//! Converts between the model's enums and their stored values.

use backstop_model::{GrantScope, PlanState, TaintLevel};

/// The `granted_tool` of an approval that trusts the plan's destinations. A partial index depends on this value.
pub const DESTINATIONS_GRANT: &str = "*";

/// A level that a later version added counts as the highest.
pub fn read_level(level: i64) -> TaintLevel {
    TaintLevel::from_repr(level).unwrap_or(TaintLevel::Flagged)
}

pub fn read_grant_scope(granted_tool: &str) -> GrantScope {
    if granted_tool == DESTINATIONS_GRANT { GrantScope::Destinations } else { GrantScope::Tool(granted_tool.into()) }
}

pub fn write_grant_scope(scope: &GrantScope) -> &str {
    match scope {
        GrantScope::Tool(tool) => tool,
        GrantScope::Destinations => DESTINATIONS_GRANT,
    }
}

/// The states are literals, since a partial index is not used for a bound parameter.
pub fn build_state_condition(states: &[PlanState]) -> String {
    let literals: Vec<_> = states.iter().map(|state| format!("'{}'", state.label())).collect();
    match literals.as_slice() {
        [literal] => format!("state = {literal}"),
        _ => format!("state IN ({})", literals.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_condition_has_one_literal_for_each_state() {
        assert_eq!(build_state_condition(&[PlanState::Waiting]), "state = 'waiting'");
        assert_eq!(build_state_condition(PlanState::EXPIRING), "state IN ('waiting', 'approved')");
    }

    #[test]
    fn grant_scope_round_trips_through_its_column() {
        for (column, expected) in [("*", GrantScope::Destinations), ("pay", GrantScope::Tool("pay".into()))] {
            assert_eq!(read_grant_scope(column), expected);
            assert_eq!(write_grant_scope(&expected), column);
        }
    }
}
