//! The kill switch. Every decision reads it from the database, so no replica can hold a stale copy.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_model::DecidedBy;
use backstop_proto::{
    AccessRole, Actor, Caller, GetKillSwitchRequest, GetKillSwitchResponse, KillSwitch, RpcError, SetKillSwitchRequest,
    SetKillSwitchResponse, now,
};

use crate::repository::kill_switch;
use crate::service::Gateway;

const MAX_REASON_LENGTH: usize = 500;

/// An empty `requested_org` means the actor's own organisation or, for staff, the platform.
fn resolve_target_org(actor: &Actor, requested_org: String) -> Result<String, RpcError> {
    match actor.get_org_scope() {
        Some(own) if requested_org.is_empty() || requested_org == own => Ok(own.to_owned()),
        Some(_) => Err(RpcError::forbidden("only platform staff can stop another organisation")),
        None => Ok(requested_org),
    }
}

impl Gateway {
    pub async fn is_kill_switch_on(&self, org: &str) -> Result<bool, RpcError> {
        self.require_bus()?;
        kill_switch::is_on(org, &mut self.store.connect_for_org(org).await?).await
    }

    pub async fn get_kill_switch(self: Arc<Self>, request: GetKillSwitchRequest) -> RpcResult<GetKillSwitchRequest> {
        let mut connection = if request.org.is_empty() {
            self.store.connect_for_all_orgs().await?
        } else {
            self.store.connect_for_org(&request.org).await?
        };
        let switches = kill_switch::list_switches(&request.org, &mut connection).await?;
        Ok(GetKillSwitchResponse { stopped: kill_switch::is_any_on(&switches, &request.org), switches })
    }

    pub async fn set_kill_switch(self: Arc<Self>, request: SetKillSwitchRequest) -> RpcResult<SetKillSwitchRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let switch = KillSwitch {
            org: resolve_target_org(&actor, request.org)?,
            stopped: request.stopped,
            changed_by: actor.name.clone(),
            reason: backstop_text::get_prefix(&request.reason, MAX_REASON_LENGTH).replace('\0', ""),
            changed_at: if request.stopped || request.requested_at == 0 { now() } else { request.requested_at },
        };
        if !kill_switch::save_switch(&switch, &mut self.store.connect_for_actor(&actor).await?).await? {
            return Err(RpcError::conflict("the switch was turned on after this request was made"));
        }
        self.bus.publish(&switch).await;
        let caller = Caller { org: switch.org.clone(), ..Caller::default() };
        let event_kind = if switch.stopped { "stop" } else { "resume" };
        self.record_event(&caller, event_kind, "", DecidedBy::User(&actor.name));
        self.bus.flush_audit_events().await;
        Ok(SetKillSwitchResponse { switch: Some(switch) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_staff_target_the_platform_or_another_organisation() {
        for (role, requested_org, expected) in [
            (AccessRole::Admin, "", Some("acme")),
            (AccessRole::Admin, "acme", Some("acme")),
            (AccessRole::Owner, "other", None),
            (AccessRole::Staff, "", Some("")),
            (AccessRole::Staff, "other", Some("other")),
        ] {
            let actor = Actor { org: "acme".into(), rank: role.into(), ..Actor::default() };
            let org = resolve_target_org(&actor, requested_org.into()).ok();
            assert_eq!(org.as_deref(), expected, "{role:?} {requested_org}");
        }
    }
}
