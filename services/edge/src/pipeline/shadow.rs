//! Shadow mode: a guard runs and records its events, and its result is not applied.

use backstop_config::{Guard, Policy};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcement {
    Enforce,
    Observe,
}

impl Enforcement {
    pub fn for_guard(policy: &Policy, guard: Guard) -> Self {
        if policy.is_shadowed(guard) { Self::Observe } else { Self::Enforce }
    }

    /// Returns `Enforce` if at least one of `guards` is enforced.
    pub fn for_any_guard(policy: &Policy, guards: &[Guard]) -> Self {
        if guards.iter().all(|guard| policy.is_shadowed(*guard)) { Self::Observe } else { Self::Enforce }
    }

    pub fn is_enforced(self) -> bool {
        self == Self::Enforce
    }

    /// The value of an audit event's `shadow` field.
    pub fn is_observed(self) -> bool {
        self == Self::Observe
    }

    /// Returns a guard's `result` if the guard is enforced, and `Ok` otherwise.
    pub fn apply<E>(self, result: Result<(), E>) -> Result<(), E> {
        match self {
            Self::Enforce => result,
            Self::Observe => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_policy;

    #[test]
    fn only_shadowed_guards_are_observed() {
        for (toml, expected_for_scanner, expected_for_any) in [
            ("", Enforcement::Enforce, Enforcement::Enforce),
            ("shadow = ['scanner']", Enforcement::Observe, Enforcement::Enforce),
            ("shadow = ['scanner', 'gateway']", Enforcement::Observe, Enforcement::Observe),
            ("shadow = ['all']", Enforcement::Observe, Enforcement::Observe),
        ] {
            let policy = build_policy(toml);
            assert_eq!(Enforcement::for_guard(&policy, Guard::Scanner), expected_for_scanner, "{toml}");
            let for_any = Enforcement::for_any_guard(&policy, &[Guard::Scanner, Guard::Gateway]);
            assert_eq!(for_any, expected_for_any, "{toml}");
        }
    }

    #[test]
    fn observed_error_is_discarded() {
        assert_eq!(Enforcement::Enforce.apply(Err("denied")), Err("denied"));
        assert_eq!(Enforcement::Observe.apply(Err("denied")), Ok(()));
    }
}
