//! Callers and actors: their organisation, their role and their counters.

use crate::{AccessRole, Actor, Caller, RpcError};

/// The organisation of the keys that come from the environment.
pub const DEFAULT_ORG: &str = "default";

/// The groups of routes to which a key can be limited.
pub const SCOPES: [&str; 6] = ["proxy", "guards", "plans", "memories", "audit", "admin"];

impl Caller {
    /// The key of a counter. It starts with the organisation, which has no colon, so tenants never share one.
    pub fn build_counter_key(&self, counter: &str, kind: &str, name: &str) -> String {
        [&*self.org, counter, kind, name].join(":")
    }

    /// Returns the kind and name of each subject of rate limits and abuse history: the user and the forwarded address.
    pub fn get_limit_subjects(&self) -> Vec<(&'static str, &str)> {
        [("person", &*self.person), ("address", &*self.address)]
            .into_iter()
            .filter(|(_, name)| !name.is_empty())
            .collect()
    }
}

impl Actor {
    /// The organisation that this actor is confined to. Returns `None` for staff, who may access any.
    pub fn get_org_scope(&self) -> Option<&str> {
        (self.rank() != AccessRole::Staff).then_some(&self.org)
    }

    /// The organisation that a request applies to. Only staff may request one other than their own.
    pub fn resolve_org(&self, requested_org: &str) -> Result<String, RpcError> {
        if requested_org.is_empty() {
            return Ok(self.org.clone());
        }
        if self.get_org_scope().is_some_and(|own_org| own_org != requested_org) {
            return Err(RpcError::forbidden("only platform staff can act on another organisation"));
        }
        Ok(requested_org.into())
    }

    /// Whether this actor uses the key or token that sent `caller`'s request, and so may be the agent itself.
    pub fn holds_credential_of(&self, caller: &Caller) -> bool {
        !self.credential.is_empty() && self.credential == caller.credential
    }

    pub fn require_role(&self, role: AccessRole) -> Result<(), RpcError> {
        if self.rank() < role {
            return Err(RpcError::forbidden(format_args!("this needs the role `{}` or a higher one", role.label())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_staff_may_name_another_organisation() {
        for (role, requested_org, expected) in [
            (AccessRole::Owner, "", Some("acme")),
            (AccessRole::Owner, "acme", Some("acme")),
            (AccessRole::Owner, "other", None),
            (AccessRole::Staff, "", Some("acme")),
            (AccessRole::Staff, "other", Some("other")),
        ] {
            let actor = Actor { org: "acme".into(), rank: role.into(), ..Actor::default() };
            assert_eq!(actor.resolve_org(requested_org).ok().as_deref(), expected, "{role:?} {requested_org}");
        }
    }
}
