//! Who may view and change a memory.

use backstop_proto::{AccessRole, Actor, Memory, MemoryOperation};

/// Returns `None` for a shared memory.
pub fn get_owner(memory: &Memory) -> Option<&str> {
    (!memory.shared).then_some(memory.person.as_str())
}

/// `user` is the actor's name or, for an agent, the user whom it acts for.
pub fn can_view(actor: &Actor, user: &str, memory: &Memory) -> bool {
    actor.rank() >= AccessRole::Admin || memory.shared || memory.person == user
}

/// An agent may only delete its user's personal memories: an undo could restore a memory that a user deleted.
pub fn get_required_role(change: MemoryOperation, user: &str, memory: &Memory) -> AccessRole {
    match change {
        MemoryOperation::Forget if !memory.shared => AccessRole::Agent,
        MemoryOperation::Forget if memory.person == user && !memory.bank_details => AccessRole::Member,
        _ if memory.shared => AccessRole::Admin,
        _ => AccessRole::Member,
    }
}

/// Members can still delete memories while the kill switch is on.
pub fn is_subject_to_kill_switch(change: MemoryOperation, role: AccessRole) -> bool {
    change != MemoryOperation::Forget || role == AccessRole::Agent
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_memory(shared: bool, bank_details: bool) -> Memory {
        Memory { person: "ana".into(), shared, bank_details, ..Memory::default() }
    }

    #[test]
    fn personal_memory_is_visible_only_to_its_owner_and_admins() {
        for (role, user, shared, expected) in [
            (AccessRole::Agent, "ana", false, true),
            (AccessRole::Agent, "bob", false, false),
            (AccessRole::Member, "bob", false, false),
            (AccessRole::Member, "bob", true, true),
            (AccessRole::Admin, "bob", false, true),
        ] {
            let actor = Actor { rank: role.into(), ..Actor::default() };
            assert_eq!(can_view(&actor, user, &build_memory(shared, false)), expected, "{role:?} {user} {shared}");
        }
    }

    #[test]
    fn required_role_depends_on_change_and_ownership() {
        let personal = build_memory(false, false);
        let shared = build_memory(true, false);
        let bank_details = build_memory(true, true);
        for (change, user, memory, expected) in [
            (MemoryOperation::Forget, "ana", &personal, AccessRole::Agent),
            (MemoryOperation::Confirm, "ana", &personal, AccessRole::Member),
            (MemoryOperation::Undo, "ana", &personal, AccessRole::Member),
            (MemoryOperation::Forget, "ana", &shared, AccessRole::Member),
            (MemoryOperation::Forget, "bob", &shared, AccessRole::Admin),
            (MemoryOperation::Confirm, "ana", &shared, AccessRole::Admin),
            (MemoryOperation::Forget, "ana", &bank_details, AccessRole::Admin),
        ] {
            assert_eq!(get_required_role(change, user, memory), expected, "{change:?} {user} {memory:?}");
        }
    }

    #[test]
    fn kill_switch_exempts_only_deletion_by_members() {
        assert!(!is_subject_to_kill_switch(MemoryOperation::Forget, AccessRole::Member));
        assert!(is_subject_to_kill_switch(MemoryOperation::Forget, AccessRole::Agent));
        assert!(is_subject_to_kill_switch(MemoryOperation::Confirm, AccessRole::Owner));
        assert!(is_subject_to_kill_switch(MemoryOperation::Undo, AccessRole::Owner));
    }
}
