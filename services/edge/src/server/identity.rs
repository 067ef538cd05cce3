//! The holder of a request's credential, and the user on whose behalf it acts.

use axum::http::HeaderMap;
use backstop_proto::{AccessRole, Actor, Caller};

use super::error::ApiError;
use super::headers::get_header;

const USER_HEADER: &str = "x-backstop-user";
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone)]
pub struct Identity {
    pub actor: Actor,
    pub caller: Caller,
    /// The request's `Host` header.
    pub host: String,
}

impl Identity {
    pub(super) fn new(actor: Actor, headers: &HeaderMap, client_address: String) -> Result<Self, ApiError> {
        if headers.get(USER_HEADER).is_some_and(|name| std::str::from_utf8(name.as_bytes()).is_err()) {
            return Err(ApiError::invalid("X-Backstop-User is not UTF-8"));
        }
        // A member cannot act for another user, or claim roles.
        let is_member = actor.rank() == AccessRole::Member;
        let caller = Caller {
            org: actor.org.clone(),
            agent: actor.name.clone(),
            person: if is_member { actor.name.clone() } else { validate_name(get_header(headers, USER_HEADER))? },
            credential: actor.credential.clone(),
            address: client_address,
            roles: if is_member { Vec::new() } else { parse_roles(get_header(headers, "x-backstop-roles")) },
            conversation: validate_name(get_header(headers, "x-backstop-conversation"))?,
        };
        Ok(Self { actor, caller, host: get_header(headers, "host").into() })
    }

    pub fn actor(&self) -> Option<Actor> {
        Some(self.actor.clone())
    }

    pub fn caller(&self) -> Option<Caller> {
        Some(self.caller.clone())
    }

    pub fn set_conversation(&mut self, conversation: &str) -> Result<(), ApiError> {
        self.caller.conversation = validate_name(conversation)?;
        Ok(())
    }

    /// Sets the user from the provider format's own field, unless a header has named one.
    pub fn set_default_user(&mut self, user: &str) -> Result<(), ApiError> {
        if self.caller.person.is_empty() {
            self.caller.person = validate_name(user.trim())?;
        }
        Ok(())
    }
}

fn parse_roles(header: &str) -> Vec<String> {
    header.split(',').map(str::trim).filter(|role| !role.is_empty()).map(Into::into).collect()
}

fn validate_name(name: &str) -> Result<String, ApiError> {
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(ApiError::invalid(format_args!(
            "the name of a person or a conversation is at most {MAX_NAME_BYTES} bytes, with no control characters"
        )));
    }
    Ok(name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_cannot_name_another_user_or_claim_roles() {
        let mut headers = HeaderMap::new();
        headers.insert(USER_HEADER, "ana".parse().unwrap());
        headers.insert("x-backstop-roles", "sales, ,legal".parse().unwrap());
        for (role, expected_user, expected_roles) in
            [(AccessRole::Agent, "ana", vec!["sales", "legal"]), (AccessRole::Member, "holder", vec![])]
        {
            let actor = Actor { name: "holder".into(), rank: role.into(), ..Actor::default() };
            let mut identity = Identity::new(actor, &headers, String::new()).unwrap();
            identity.set_default_user("other").unwrap();
            assert_eq!(identity.caller.person, expected_user);
            assert_eq!(identity.caller.roles, expected_roles);
        }
    }

    #[test]
    fn a_name_is_short_and_has_no_control_characters() {
        for (name, expected) in [("a".repeat(512), true), ("a".repeat(513), false), ("a\tb".into(), false)] {
            assert_eq!(validate_name(&name).is_ok(), expected, "{name}");
        }
    }
}
