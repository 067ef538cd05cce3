//! The lower-case names of enum values, which the HTTP API, the database and the configuration use.

use std::sync::LazyLock;

use crate::{AccessRole, Action, Decision, MemoryOperation, MemorySource, MemoryState, Notice, Origin, PlanState};

/// Implements `label` and `from_label`. The numbers of each enum must be consecutive from 0.
macro_rules! labels {
    ($($name:ident = $prefix:literal),*) => {$(
        impl $name {
            pub fn label(self) -> &'static str {
                static LABELS: LazyLock<Vec<String>> = LazyLock::new(|| {
                    let values = (0..).map_while(|number| $name::try_from(number).ok());
                    values.map(|value| value.as_str_name()[$prefix.len()..].to_lowercase()).collect()
                });
                &LABELS[self as usize]
            }

            pub fn from_label(label: &str) -> Option<Self> {
                (1..).map_while(|number| Self::try_from(number).ok()).find(|value| value.label() == label)
            }
        }
    )*};
}

labels!(
    Action = "ACTION_",
    Decision = "DECISION_",
    Notice = "NOTICE_",
    Origin = "ORIGIN_",
    MemoryState = "MEMORY_STATE_",
    MemorySource = "MEMORY_SOURCE_",
    MemoryOperation = "MEMORY_OPERATION_",
    PlanState = "PLAN_STATE_",
    AccessRole = "ACCESS_ROLE_"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_the_lower_case_name_without_its_prefix() {
        assert_eq!(Notice::OffTopic.label(), "off_topic");
        for (label, expected) in [("staff", Some(AccessRole::Staff)), ("STAFF", None), ("unspecified", None)] {
            assert_eq!(AccessRole::from_label(label), expected, "{label}");
        }
    }
}
