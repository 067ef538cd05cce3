//! Validates names, members and API keys.

use backstop_proto::{AccessRole, Key, Member, RpcError, SCOPES};

/// Values of `decided_by` that denote an automatic decision.
const RESERVED_USER_NAMES: [&str; 3] = ["policy", "rules", "model"];

/// The names of organisations and agents appear in counter keys and in the configuration.
pub fn validate_name(entity: &str, name: &str) -> Result<(), RpcError> {
    let is_valid = (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte));
    if !is_valid {
        return Err(RpcError::invalid(format_args!(
            "the name of {entity} is 1 to 64 lower-case letters, digits, `-` or `_`"
        )));
    }
    Ok(())
}

/// Returns `None` if `label` is empty, which removes the member.
pub fn parse_member_role(label: &str) -> Result<Option<AccessRole>, RpcError> {
    let role = AccessRole::from_label(label).filter(|role| *role > AccessRole::Agent);
    if role.is_none() && !label.is_empty() {
        return Err(RpcError::invalid("a role is `member`, `admin`, `owner` or `staff`"));
    }
    Ok(role)
}

pub fn validate_member(member: &Member) -> Result<(), RpcError> {
    if !(1..=256).contains(&member.person.len())
        || member.person.contains(char::is_control)
        || RESERVED_USER_NAMES.contains(&member.person.as_str())
    {
        return Err(RpcError::invalid(
            "a person's name is 1 to 256 bytes with no control characters, and not `policy`, `rules` or `model`",
        ));
    }
    let is_forbidden = |character: char| character.is_whitespace() || character.is_control();
    if !member.email.is_empty() && (!member.email.contains('@') || member.email.contains(is_forbidden)) {
        return Err(RpcError::invalid("`email` is not an address"));
    }
    Ok(())
}

pub fn validate_key(key: &Key) -> Result<(), RpcError> {
    if key.person.is_empty() {
        validate_name("an agent", &key.agent)?;
    } else if !key.agent.is_empty() {
        return Err(RpcError::invalid("a key is for an agent or for a person, not both"));
    }
    if key.scopes.iter().any(|scope| !SCOPES.contains(&scope.as_str())) {
        return Err(RpcError::invalid(format_args!("the scopes are {}", SCOPES.join(", "))));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short_lower_case_ascii() {
        for name in ["a", "acme-2_eu", "x".repeat(64).as_str()] {
            assert!(validate_name("an agent", name).is_ok(), "{name}");
        }
        for name in ["", "*", "a:b", "Acme", "é", "x".repeat(65).as_str()] {
            assert!(validate_name("an agent", name).is_err(), "{name}");
        }
    }

    #[test]
    fn member_role_is_above_agent_or_empty() {
        assert_eq!(parse_member_role("").unwrap(), None);
        assert_eq!(parse_member_role("member").unwrap(), Some(AccessRole::Member));
        assert_eq!(parse_member_role("staff").unwrap(), Some(AccessRole::Staff));
        for label in ["agent", "unspecified", "Admin", "root"] {
            assert!(parse_member_role(label).is_err(), "{label}");
        }
    }

    #[test]
    fn member_needs_a_valid_name_and_email() {
        for (user, email, expected) in [
            ("Ana Núñez", "", true),
            ("ana", "ana@example.com", true),
            ("", "", false),
            ("policy", "", false),
            ("ana\n", "", false),
            ("ana", "example.com", false),
            ("ana", "ana@example.com\r\nBcc: bob@example.com", false),
        ] {
            let member = Member { person: user.into(), email: email.into(), ..Member::default() };
            assert_eq!(validate_member(&member).is_ok(), expected, "{member:?}");
        }
    }

    #[test]
    fn key_needs_one_principal_and_known_scopes() {
        for (agent, user, scope, expected) in [
            ("clerk", "", "proxy", true),
            ("", "Ana", "audit", true),
            ("", "", "proxy", false),
            ("clerk", "ana", "proxy", false),
            ("clerk", "", "all", false),
        ] {
            let key = Key { agent: agent.into(), person: user.into(), scopes: vec![scope.into()], ..Key::default() };
            assert_eq!(validate_key(&key).is_ok(), expected, "{key:?}");
        }
    }
}
