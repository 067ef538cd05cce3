//! Chooses the buttons on the approval page. The gateway checks each review again.

use backstop_proto::{AccessRole, Actor, Plan, PlanState};

#[derive(Debug, PartialEq)]
pub enum ApprovalOptions {
    Approve {
        can_trust_destinations: bool,
        can_grant_tool: bool,
    },
    /// The reviewer uses the credential that created the plan, and so may be the agent itself.
    RejectOwnPlan,
    /// The plan needs an admin, and the reviewer is not one.
    RejectAdminPlan,
    Cancel,
    RevokeGrant,
    ReadOnly,
}

pub fn select_approval_options(reviewer: &Actor, plan: &Plan) -> ApprovalOptions {
    let spec = plan.spec();
    let has_step_in_flight = plan.released as usize != plan.results.len();
    match plan.state() {
        PlanState::Waiting if reviewer.holds_credential_of(&spec.caller()) => ApprovalOptions::RejectOwnPlan,
        PlanState::Waiting if reviewer.rank() < AccessRole::Admin && spec.steps.iter().any(|step| step.for_admins) => {
            ApprovalOptions::RejectAdminPlan
        }
        PlanState::Waiting => ApprovalOptions::Approve {
            can_trust_destinations: spec.schedule.is_none() && spec.steps.iter().any(|step| step.recipients_trustable),
            can_grant_tool: spec.schedule.is_none() && matches!(&spec.steps[..], [step] if step.tool_grantable),
        },
        PlanState::Scheduled => ApprovalOptions::Cancel,
        PlanState::Approved if !has_step_in_flight => ApprovalOptions::Cancel,
        _ if plan.has_grant => ApprovalOptions::RevokeGrant,
        _ => ApprovalOptions::ReadOnly,
    }
}

#[cfg(test)]
mod tests {
    use backstop_proto::{AccessRole, Actor, Caller, Plan, PlanSpec, PlanState, Schedule, Step};

    use super::ApprovalOptions::{Approve, Cancel, ReadOnly, RejectAdminPlan, RejectOwnPlan, RevokeGrant};
    use super::select_approval_options;

    #[test]
    fn options_for_a_waiting_plan_depend_on_the_reviewer_and_the_steps() {
        let grantable_step = Step { recipients_trustable: true, tool_grantable: true, ..Step::default() };
        let grantable = PlanSpec { steps: vec![grantable_step.clone()], ..PlanSpec::default() };
        let two_steps = PlanSpec { steps: vec![grantable_step, Step::default()], ..PlanSpec::default() };
        let scheduled = PlanSpec { schedule: Some(Schedule::default()), ..grantable.clone() };
        let admin_only = PlanSpec { steps: vec![Step { for_admins: true, ..Step::default() }], ..PlanSpec::default() };
        let own_caller = Caller { credential: "reviewer".into(), ..Caller::default() };
        let own = PlanSpec { caller: Some(own_caller), ..admin_only.clone() };
        let cases = [
            (AccessRole::Member, grantable, Approve { can_trust_destinations: true, can_grant_tool: true }),
            (AccessRole::Member, two_steps, Approve { can_trust_destinations: true, can_grant_tool: false }),
            (AccessRole::Member, scheduled, Approve { can_trust_destinations: false, can_grant_tool: false }),
            (AccessRole::Member, admin_only.clone(), RejectAdminPlan),
            (AccessRole::Admin, admin_only, Approve { can_trust_destinations: false, can_grant_tool: false }),
            (AccessRole::Admin, own, RejectOwnPlan),
        ];
        for (role, spec, expected) in cases {
            let reviewer = Actor { rank: role.into(), credential: "reviewer".into(), ..Actor::default() };
            let plan = Plan { spec: Some(spec), state: PlanState::Waiting.into(), ..Plan::default() };
            assert_eq!(select_approval_options(&reviewer, &plan), expected, "{role:?} {plan:?}");
        }
    }

    #[test]
    fn options_for_a_decided_plan_depend_on_its_progress_and_grant() {
        let cases = [
            (PlanState::Scheduled, 0, false, Cancel),
            (PlanState::Approved, 0, true, Cancel),
            (PlanState::Approved, 1, false, ReadOnly),
            (PlanState::Done, 0, true, RevokeGrant),
            (PlanState::Rejected, 0, false, ReadOnly),
        ];
        for (state, released, has_grant, expected) in cases {
            let plan = Plan { state: state.into(), released, has_grant, ..Plan::default() };
            assert_eq!(select_approval_options(&Actor::default(), &plan), expected, "{plan:?}");
        }
    }
}
