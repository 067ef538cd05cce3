//! Encrypts, signs and decodes a row of `plans`.
//!
//! The purposes of the keyed hashes and the associated data are part of the stored format.

use backstop_crypto::Keyring;
use backstop_model::{DecidedBy, GrantScope, PlanState};
use backstop_proto::{Caller, Plan, PlanSpec, RpcError, StepResults};

use super::columns::{DESTINATIONS_GRANT, read_grant_scope};
use crate::wire;

#[derive(sqlx::FromRow)]
pub(super) struct PlanRow {
    id: String,
    owner: String,
    sealed: Vec<u8>,
    sealed_results: Vec<u8>,
    state: String,
    decided_by: String,
    approval: String,
    granted_tool: String,
    granted_until: i64,
    released: i64,
    due_at: i64,
    expires_at: i64,
}

pub struct PlanRecord {
    pub plan: Plan,
    /// The effective state when the row was read.
    pub state: PlanState,
    pub owner: String,
    /// The approval is signed by a gateway, and not merely written in the table.
    pub has_valid_approval: bool,
    /// `None` unless the grant is signed and unexpired.
    pub grant: Option<GrantScope>,
}

impl PlanRecord {
    pub fn spec(&self) -> &PlanSpec {
        self.plan.spec()
    }

    pub fn decided_by(&self) -> DecidedBy<'_> {
        DecidedBy::from_label(&self.plan.decided_by)
    }

    /// Compares the key and the user in the spec, since the row's own columns are not signed.
    pub fn is_created_by(&self, caller: &Caller) -> bool {
        let creator = self.spec().caller();
        creator.org == caller.org && creator.agent == caller.agent && creator.person == caller.person
    }
}

/// The columns that an approval's signature covers, besides the plan.
pub(super) struct ApprovalColumns<'a> {
    pub decided_by: &'a str,
    pub granted_tool: &'a str,
    pub granted_until: i64,
}

impl<'a> ApprovalColumns<'a> {
    pub fn without_grant(decided_by: DecidedBy<'a>) -> Self {
        Self { decided_by: decided_by.label(), granted_tool: "", granted_until: 0 }
    }

    pub fn sign(&self, plan_signature: &str, keyring: &Keyring) -> String {
        let granted_until = self.granted_until.to_string();
        keyring.keyed_hash("approval", [plan_signature, self.decided_by, self.granted_tool, &granted_until])
    }
}

/// One tool name is reserved: its grant would be read as `GrantScope::Destinations`.
pub fn can_store_tool_grant(tool: &str) -> bool {
    tool != DESTINATIONS_GRANT
}

pub(super) fn sign_spec(encoded_spec: &[u8], keyring: &Keyring) -> String {
    keyring.keyed_hash("plan", [encoded_spec])
}

pub(super) fn encrypt_spec(spec: &PlanSpec, owner: &str, keyring: &Keyring) -> Result<Vec<u8>, RpcError> {
    keyring.encrypt(&format!("{}/{owner}", spec.id), spec)
}

pub(super) fn encrypt_results(id: &str, results: Vec<String>, keyring: &Keyring) -> Result<Vec<u8>, RpcError> {
    keyring.encrypt(&format!("{id}/results"), &StepResults { results })
}

impl PlanRow {
    pub fn decode(self, keyring: &Keyring, now: i64) -> Result<PlanRecord, RpcError> {
        let Self { id, owner, decided_by, granted_tool, granted_until, released, expires_at, .. } = self;
        // The stored bytes are signed, so replicas agree whichever of the plan's fields they know.
        let (spec, encoded_spec) = keyring.decrypt_with_bytes::<PlanSpec>(&format!("{id}/{owner}"), &self.sealed)?;
        let signature = sign_spec(&encoded_spec, keyring);
        let columns = ApprovalColumns { decided_by: &decided_by, granted_tool: &granted_tool, granted_until };
        let has_valid_approval = self.approval == columns.sign(&signature, keyring);
        let grant = (has_valid_approval && granted_until > now).then(|| read_grant_scope(&granted_tool));
        let results = keyring.decrypt::<StepResults>(&format!("{id}/results"), &self.sealed_results)?.results;
        let stored_state: PlanState = self.state.parse().unwrap_or_default();
        let state = stored_state.get_effective_state(expires_at, released > results.len() as i64, now);
        let plan = Plan {
            spec: Some(spec),
            signature,
            state: wire::write_plan_state(state).into(),
            decided_by,
            expires_at,
            released: released as u32,
            results,
            next_run: if state == PlanState::Scheduled { self.due_at } else { 0 },
            has_grant: grant.is_some(),
            allowed_tool: if granted_tool == DESTINATIONS_GRANT { String::new() } else { granted_tool },
        };
        Ok(PlanRecord { plan, state, owner, has_valid_approval, grant })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// A plan that expires at 100, and whose approval grants `pay` until 200.
    fn build_approved_row(keyring: &Keyring) -> PlanRow {
        let spec = PlanSpec { id: "1".into(), ..PlanSpec::default() };
        let columns = ApprovalColumns { decided_by: "ana", granted_tool: "pay", granted_until: 200 };
        PlanRow {
            id: "1".into(),
            owner: "owner".into(),
            sealed: encrypt_spec(&spec, "owner", keyring).unwrap(),
            sealed_results: encrypt_results("1", Vec::new(), keyring).unwrap(),
            state: "approved".into(),
            decided_by: "ana".into(),
            approval: columns.sign(&sign_spec(&spec.encode_to_vec(), keyring), keyring),
            granted_tool: "pay".into(),
            granted_until: 200,
            released: 0,
            due_at: 0,
            expires_at: 100,
        }
    }

    #[test]
    fn plan_and_grant_expire_independently() {
        let keyring = Keyring::new("test");
        for (now, expected_state, has_grant) in
            [(99, PlanState::Approved, true), (100, PlanState::Expired, true), (200, PlanState::Expired, false)]
        {
            let record = build_approved_row(&keyring).decode(&keyring, now).unwrap();
            assert!(record.has_valid_approval);
            assert_eq!(record.state, expected_state, "{now}");
            assert_eq!(record.grant, has_grant.then(|| GrantScope::Tool("pay".into())), "{now}");
        }
    }

    #[test]
    fn changing_a_signed_column_invalidates_the_approval() {
        let keyring = Keyring::new("test");
        for row in [
            PlanRow { decided_by: "bob".into(), ..build_approved_row(&keyring) },
            PlanRow { granted_tool: DESTINATIONS_GRANT.into(), ..build_approved_row(&keyring) },
            PlanRow { granted_until: 201, ..build_approved_row(&keyring) },
        ] {
            let record = row.decode(&keyring, 0).unwrap();
            assert!(!record.has_valid_approval);
            assert_eq!(record.grant, None);
        }
        assert!(PlanRow { owner: "other".into(), ..build_approved_row(&keyring) }.decode(&keyring, 0).is_err());
    }
}
