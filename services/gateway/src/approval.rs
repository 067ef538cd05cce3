//! Handlers that list, approve, reject and erase plans.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_model::{DecidedBy, GrantScope};
use backstop_proto::{
    AccessRole, Actor, ErasePlansRequest, ErasePlansResponse, ListPlansRequest, ListPlansResponse, Plan, PlanDecided,
    PlanSpec, ReviewPlanRequest, ReviewPlanResponse, RpcError, now,
};
use backstop_store::Connection;

use crate::repository::plan_record::{PlanRecord, can_store_tool_grant};
use crate::repository::plan_updates::{self, Approval, NewGrant};
use crate::repository::plans::{self, Cursor, PAGE_SIZE, PlanFilter};
use crate::schedule::find_next_run;
use crate::service::Gateway;
use crate::{repository, wire};

/// An agent sees its own plans, a member those made for them, and an admin the organisation's.
fn can_view(actor: &Actor, spec: &PlanSpec) -> bool {
    let caller = spec.caller();
    actor.get_org_scope().is_none_or(|org| org == caller.org)
        && match actor.rank() {
            AccessRole::Unspecified | AccessRole::Agent => actor.name == caller.agent,
            AccessRole::Member => actor.name == caller.person,
            AccessRole::Admin | AccessRole::Owner | AccessRole::Staff => true,
        }
}

fn authorize_approver(actor: &Actor, spec: &PlanSpec) -> Result<(), RpcError> {
    if actor.holds_credential_of(&spec.caller()) {
        return Err(RpcError::forbidden(
            "the key that made a plan cannot approve it: approve with a key that the agent does not hold",
        ));
    }
    if spec.steps.iter().any(|step| step.for_admins) {
        actor.require_role(AccessRole::Admin)?;
    }
    Ok(())
}

/// Returns `None` if the approval covers only its plan. Trusted destinations never expire.
fn select_grant(
    request: &ReviewPlanRequest,
    spec: &PlanSpec,
    tool_grant_expiry: i64,
) -> Result<Option<NewGrant>, RpcError> {
    let tool = &request.allow_tool;
    if tool.is_empty() {
        let grant = NewGrant { scope: GrantScope::Destinations, expires_at: i64::MAX };
        return Ok(request.trust_destinations.then_some(grant));
    }
    if !spec.calls().any(|call| call.name == *tool) {
        return Err(RpcError::invalid("`allow_tool` must name a tool of this plan"));
    }
    if request.trust_destinations || !can_store_tool_grant(tool) {
        return Err(RpcError::invalid("an approval allows a tool or trusts destinations, not both"));
    }
    Ok(Some(NewGrant { scope: GrantScope::Tool(tool.clone()), expires_at: tool_grant_expiry }))
}

/// Returns `None` for the first page.
fn parse_cursor(after: &str) -> Result<Option<Cursor<'_>>, RpcError> {
    let Some((created_at, id)) = after.split_once('-') else { return Ok(None) };
    let created_at = created_at.parse().map_err(|_| RpcError::invalid("`after` is not the `next` of a page"))?;
    Ok(Some(Cursor { created_at, id }))
}

/// Returns an empty string if `page` is the last one.
fn get_next_cursor(page: &[Plan]) -> String {
    let last = page.get(PAGE_SIZE - 1).map(Plan::spec);
    last.map(|spec| format!("{}-{}", spec.created_at, spec.id)).unwrap_or_default()
}

impl Gateway {
    pub async fn list_plans(self: Arc<Self>, mut request: ListPlansRequest) -> RpcResult<ListPlansRequest> {
        let actor = request.actor.take().unwrap_or_default();
        let mut connection = self.store.connect_for_actor(&actor).await?;
        if !request.id.is_empty() {
            let record = self.load_visible_plan(&actor, &request.id, &mut connection).await?;
            return Ok(ListPlansResponse { plans: vec![record.plan], next: String::new() });
        }
        let filter = PlanFilter {
            org: actor.get_org_scope().unwrap_or_default(),
            agent: if actor.rank() <= AccessRole::Agent { &actor.name } else { "" },
            user: if actor.rank() == AccessRole::Member { &actor.name } else { &request.person },
            parent: &request.parent,
            state: wire::read_plan_state(request.state()),
            has_grant: request.has_grant,
            cursor: parse_cursor(&request.after)?,
        };
        let records = plans::list_plans(&filter, &self.store.keyring, &mut connection).await?;
        let page: Vec<_> =
            records.into_iter().map(|record| record.plan).filter(|plan| can_view(&actor, plan.spec())).collect();
        Ok(ListPlansResponse { next: get_next_cursor(&page), plans: page })
    }

    pub async fn erase_plans(self: Arc<Self>, request: ErasePlansRequest) -> RpcResult<ErasePlansRequest> {
        repository::erase_user_data(&self.store, request.erasure.unwrap_or_default()).await?;
        Ok(ErasePlansResponse {})
    }

    pub async fn review_plan(self: Arc<Self>, mut request: ReviewPlanRequest) -> RpcResult<ReviewPlanRequest> {
        let actor = request.actor.take().unwrap_or_default();
        actor.require_role(AccessRole::Member)?;
        let mut connection = self.store.connect_for_actor(&actor).await?;
        let record = self.load_visible_plan(&actor, &request.plan, &mut connection).await?;
        let spec = record.spec();
        backstop_telemetry::link_to_trace(&spec.traceparent);
        let is_changed = if request.approve {
            self.approve_plan(&actor, &record.plan, &request, &mut connection).await?
        } else {
            self.reject_plan(&actor, &record, &mut connection).await?
        };
        if !is_changed {
            return Err(self.explain_update_failure(&spec.id, &mut connection).await);
        }
        let event_kind = if request.approve { "approve" } else { "reject" };
        self.record_event(&spec.caller(), event_kind, &spec.id, DecidedBy::User(&actor.name));
        self.executor_wakeup.notify_one();
        self.bus.publish(&PlanDecided { plan: spec.id.clone() }).await;
        let updated = plans::load_plan(&spec.id, &self.store.keyring, &mut connection).await?;
        drop(connection);
        self.bus.flush_audit_events().await;
        Ok(ReviewPlanResponse { plan: Some(updated.plan) })
    }

    async fn load_visible_plan(
        &self,
        actor: &Actor,
        id: &str,
        connection: &mut Connection,
    ) -> Result<PlanRecord, RpcError> {
        let record = plans::load_plan(id, &self.store.keyring, connection).await?;
        if can_view(actor, record.spec()) { Ok(record) } else { Err(plans::build_not_found_error()) }
    }

    async fn approve_plan(
        &self,
        actor: &Actor,
        plan: &Plan,
        request: &ReviewPlanRequest,
        connection: &mut Connection,
    ) -> Result<bool, RpcError> {
        let spec = plan.spec();
        let caller = spec.caller();
        authorize_approver(actor, spec)?;
        let grant_seconds = self.policies.get_policy(&caller).approvals.grant_seconds;
        let grant = select_grant(request, spec, now() + i64::from(grant_seconds) * 1000)?;
        let due_at = match &spec.schedule {
            Some(schedule) => {
                find_next_run(schedule, now())?.ok_or_else(|| RpcError::conflict("the schedule's time has passed"))?
            }
            None if self.is_executed_by_gateway(spec) => now(),
            None => 0,
        };
        let expires_at = self.compute_plan_expiry(&caller);
        let approval = Approval { decided_by: DecidedBy::User(&actor.name), grant, due_at, expires_at };
        plan_updates::approve_plan(plan, &approval, &self.store.keyring, connection).await
    }

    /// Also revokes an unused approval, and cancels a schedule. A grant is revoked in any state.
    async fn reject_plan(
        &self,
        actor: &Actor,
        record: &PlanRecord,
        connection: &mut Connection,
    ) -> Result<bool, RpcError> {
        self.revoke_grant(record, connection).await?;
        let is_rejected =
            plan_updates::reject_plan(&record.spec().id, DecidedBy::User(&actor.name), connection).await?;
        Ok(is_rejected || record.grant.is_some())
    }
}

#[cfg(test)]
mod tests {
    use backstop_proto::{Call, Caller, Step};

    use super::*;

    fn build_spec(for_admins: bool) -> PlanSpec {
        let caller = Caller {
            org: "acme".into(),
            agent: "clerk".into(),
            person: "ana".into(),
            credential: "agent-key".into(),
            ..Caller::default()
        };
        let build_step = |name: &str| Step {
            call: Some(Call { name: name.into(), ..Call::default() }),
            for_admins,
            ..Step::default()
        };
        PlanSpec { caller: Some(caller), steps: vec![build_step("pay"), build_step("*")], ..PlanSpec::default() }
    }

    #[test]
    fn plan_is_visible_to_its_agent_its_user_and_admins() {
        for (role, org, name, expected) in [
            (AccessRole::Agent, "acme", "clerk", true),
            (AccessRole::Agent, "acme", "ana", false),
            (AccessRole::Member, "acme", "ana", true),
            (AccessRole::Member, "acme", "bob", false),
            (AccessRole::Admin, "acme", "bob", true),
            (AccessRole::Owner, "other", "ana", false),
            (AccessRole::Staff, "other", "bob", true),
        ] {
            let actor = Actor { rank: role.into(), org: org.into(), name: name.into(), ..Actor::default() };
            assert_eq!(can_view(&actor, &build_spec(false)), expected, "{role:?} {org} {name}");
        }
    }

    #[test]
    fn approver_needs_another_credential_and_the_required_role() {
        for (role, credential, for_admins, expected) in [
            (AccessRole::Member, "member-key", false, true),
            (AccessRole::Member, "member-key", true, false),
            (AccessRole::Admin, "admin-key", true, true),
            (AccessRole::Admin, "agent-key", false, false),
        ] {
            let actor = Actor { rank: role.into(), credential: credential.into(), ..Actor::default() };
            assert_eq!(authorize_approver(&actor, &build_spec(for_admins)).is_ok(), expected, "{role:?} {credential}");
        }
    }

    #[test]
    fn grant_is_one_tool_of_the_plan_or_its_destinations() {
        for (tool, trust_destinations, expected) in [
            ("", false, Ok(None)),
            ("", true, Ok(Some(NewGrant { scope: GrantScope::Destinations, expires_at: i64::MAX }))),
            ("pay", false, Ok(Some(NewGrant { scope: GrantScope::Tool("pay".into()), expires_at: 7 }))),
            ("pay", true, Err(())),
            ("send", false, Err(())),
            ("*", false, Err(())),
        ] {
            let request = ReviewPlanRequest { allow_tool: tool.into(), trust_destinations, ..Default::default() };
            assert_eq!(select_grant(&request, &build_spec(false), 7).map_err(drop), expected, "{tool}");
        }
    }
}
