//! Handlers for organisations and their members.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_proto::{
    AccessRole, CreateOrgRequest, CreateOrgResponse, KeysChanged, ListMembersRequest, ListMembersResponse,
    ListOrgsRequest, ListOrgsResponse, SetMemberRequest, SetMemberResponse,
};

use crate::repository::{members, orgs};
use crate::service::{Identity, build_audit_event, get_next_cursor};
use crate::validation::{parse_member_role, validate_member, validate_name};

impl Identity {
    pub async fn create_org(self: Arc<Self>, request: CreateOrgRequest) -> RpcResult<CreateOrgRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Staff)?;
        validate_name("an organisation", &request.org)?;
        orgs::insert_org(&self.store, &request.org).await?;
        self.bus.record_audit_event(build_audit_event(&actor, "create_org", &request.org, ""));
        Ok(CreateOrgResponse {})
    }

    pub async fn list_orgs(self: Arc<Self>, request: ListOrgsRequest) -> RpcResult<ListOrgsRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Member)?;
        let page = orgs::list_orgs(&self.store, &actor, &request.after).await?;
        Ok(ListOrgsResponse { next: get_next_cursor(&page, |org| org), orgs: page })
    }

    /// An actor can neither grant nor revoke a role above their own.
    pub async fn set_member(self: Arc<Self>, request: SetMemberRequest) -> RpcResult<SetMemberRequest> {
        let actor = request.actor.unwrap_or_default();
        let member = request.member.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let org = actor.resolve_org(&member.org)?;
        let new_role = parse_member_role(&member.role)?;
        validate_member(&member)?;
        let mut connection = self.store.connect_for_org(&org).await?;
        orgs::require_org(&org, &mut connection).await?;
        let current_role = members::find_role(&org, &member.person, &mut connection).await?;
        actor.require_role(new_role.max(current_role).unwrap_or_default())?;
        let event_kind = if new_role.is_some() {
            members::upsert_member(&org, &member, &mut connection).await?;
            "set_member"
        } else {
            members::delete_member_and_keys(&org, &member.person, &mut connection).await?;
            "remove_member"
        };
        self.bus.publish(&KeysChanged {}).await;
        self.bus.record_audit_event(build_audit_event(&actor, event_kind, &org, &member.person));
        Ok(SetMemberResponse {})
    }

    pub async fn list_members(self: Arc<Self>, request: ListMembersRequest) -> RpcResult<ListMembersRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let org = actor.resolve_org(&request.org)?;
        let page = members::list_members(&self.store, &org, &request.after).await?;
        Ok(ListMembersResponse { next: get_next_cursor(&page, |member| &member.person), members: page })
    }
}
