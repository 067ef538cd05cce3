//! Loads and revokes the grants of approved plans.

use backstop_config::{ConfirmationMode, Policy};
use backstop_model::{Grant, GrantScope, PlanState, ToolCall};
use backstop_policy::rules::grants::Destination;
use backstop_proto::{PlanSpec, RpcError, now};
use backstop_store::Connection;

use crate::repository::plan_record::PlanRecord;
use crate::repository::{plan_updates, plans};
use crate::service::Gateway;
use crate::session::Session;

fn get_destinations(spec: &PlanSpec) -> impl Iterator<Item = Destination<'_>> {
    spec.calls().zip(&spec.steps).flat_map(|(call, step)| {
        let arguments = step.arguments.iter().filter(|argument| argument.destination);
        arguments.map(|argument| Destination { tool: &call.name, argument: &argument.argument, value: &argument.value })
    })
}

fn get_recipient_grants(policy: &Policy, spec: &PlanSpec) -> Vec<Grant> {
    let recipients = get_destinations(spec).filter(|destination| destination.is_recipient(policy));
    recipients.map(|destination| destination.trust(policy)).collect()
}

fn collect_grants(session: &Session, records: &[PlanRecord]) -> Vec<Grant> {
    let mut grants = Vec::new();
    for record in records.iter().filter(|record| record.has_valid_approval && record.is_created_by(&session.caller)) {
        let destinations = get_destinations(record.spec());
        if record.grant == Some(GrantScope::Destinations) {
            grants.extend(destinations.map(|destination| destination.trust(&session.policy)));
        } else if record.owner == session.owner && session.contains_plan(record.spec()) {
            grants.extend(destinations.filter_map(|destination| destination.to_approval_grant(&session.policy)));
            if let Some(GrantScope::Tool(tool)) = &record.grant {
                grants.push(Grant::Tool(tool.clone()));
            }
        }
    }
    grants
}

impl Gateway {
    pub async fn load_grants(&self, session: &Session, calls: &[ToolCall]) -> Result<Vec<Grant>, RpcError> {
        let Session { caller, policy, owner, .. } = session;
        // An approval without a grant matters only to a tool that checks the provenance of its destinations.
        let needs_all_approvals =
            calls.iter().any(|call| policy.tools.get(&call.name).confirm() == Some(ConfirmationMode::Untraced));
        let min_grant_expiry = if needs_all_approvals { 0 } else { now() };
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let records =
            plans::find_approved_plans(caller, owner, min_grant_expiry, &self.store.keyring, &mut connection).await?;
        drop(connection);
        Ok(collect_grants(session, &records))
    }

    /// Revokes a plan's grant, and the grant of every other plan that allows the same tool or recipient.
    pub async fn revoke_grant(&self, revoked: &PlanRecord, connection: &mut Connection) -> Result<(), RpcError> {
        let Some(scope) = &revoked.grant else { return Ok(()) };
        let caller = revoked.spec().caller();
        let policy = self.policies.get_policy(&caller);
        let keyring = &self.store.keyring;
        let recipients = get_recipient_grants(&policy, revoked.spec());
        let mut records = plans::find_plans_with_grant(&caller, scope, keyring, connection).await?;
        records.retain(|other| match scope {
            _ if other.spec().id == revoked.spec().id => true,
            GrantScope::Tool(_) => other.owner == revoked.owner,
            GrantScope::Destinations => {
                get_recipient_grants(&policy, other.spec()).iter().any(|recipient| recipients.contains(recipient))
            }
        });
        for record in &records {
            // A plan that is still running keeps its approval, without the grant.
            let keeps_approval =
                record.has_valid_approval && matches!(record.state, PlanState::Approved | PlanState::Scheduled);
            plan_updates::remove_grant(record, keeps_approval, keyring, connection).await?;
        }
        Ok(())
    }
}
