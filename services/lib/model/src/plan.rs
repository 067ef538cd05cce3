//! A plan's state machine, and the attributes of its approval.

use strum::{EnumDiscriminants, EnumIter, EnumString, IntoStaticStr};

/// The labels are stored in the database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum PlanState {
    /// A state that a later version added. No event applies to it.
    #[default]
    Unspecified,
    Waiting,
    Approved,
    Rejected,
    Expired,
    /// The proxy returned the calls to the agent.
    Released,
    Done,
    Failed,
    /// A step was released, and its outcome is not known.
    Unknown,
    Scheduled,
    Skipped,
}

impl PlanState {
    /// The states that end at the plan's expiry time, without an update of its row.
    pub const EXPIRING: &[Self] = &[Self::Waiting, Self::Approved];

    pub fn label(self) -> &'static str {
        self.into()
    }

    pub fn can_expire(self) -> bool {
        Self::EXPIRING.contains(&self)
    }

    /// The state at `now` of a plan whose stored state is `self`.
    pub fn get_effective_state(self, expires_at: i64, has_step_in_flight: bool, now: i64) -> Self {
        if expires_at > now || !self.can_expire() {
            self
        } else if self == Self::Approved && has_step_in_flight {
            Self::Unknown
        } else {
            Self::Expired
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepOutcome {
    Succeeded,
    Failed,
    /// The tool may have run.
    Unknown,
}

/// Why the gateway could not claim a step of a plan that it executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimFailure {
    KillSwitch { is_scheduled_run: bool },
    Expired,
    Refused,
}

/// Everything that changes a stored plan's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumDiscriminants)]
#[strum_discriminants(name(PlanEventKind), derive(EnumIter))]
pub enum PlanEvent {
    Approve { is_schedule: bool },
    Reject,
    Expire,
    Release,
    ClaimStep,
    FailClaim(ClaimFailure),
    CompleteStep { outcome: StepOutcome, is_last: bool },
    AdvanceSchedule { has_next_run: bool },
    CancelSchedule,
}

impl PlanEventKind {
    /// The stored states in which an event of this kind is allowed.
    pub fn source_states(self) -> &'static [PlanState] {
        match self {
            Self::Approve | Self::Expire => &[PlanState::Waiting],
            Self::Reject => &[PlanState::Waiting, PlanState::Approved],
            Self::Release | Self::ClaimStep | Self::FailClaim | Self::CompleteStep => &[PlanState::Approved],
            Self::AdvanceSchedule | Self::CancelSchedule => &[PlanState::Scheduled],
        }
    }
}

impl PlanEvent {
    pub fn target_state(self) -> PlanState {
        match self {
            Self::Approve { is_schedule: false } | Self::ClaimStep => PlanState::Approved,
            Self::Approve { is_schedule: true } => PlanState::Scheduled,
            Self::Reject | Self::CancelSchedule => PlanState::Rejected,
            Self::Expire => PlanState::Expired,
            Self::Release => PlanState::Released,
            Self::FailClaim(failure) => match failure {
                // A scheduled run is not executed late. Any other plan continues when the kill switch is off.
                ClaimFailure::KillSwitch { is_scheduled_run: true } => PlanState::Skipped,
                ClaimFailure::KillSwitch { is_scheduled_run: false } => PlanState::Approved,
                ClaimFailure::Expired => PlanState::Expired,
                ClaimFailure::Refused => PlanState::Failed,
            },
            Self::CompleteStep { outcome, is_last } => match outcome {
                StepOutcome::Succeeded if is_last => PlanState::Done,
                StepOutcome::Succeeded => PlanState::Approved,
                StepOutcome::Failed => PlanState::Failed,
                StepOutcome::Unknown => PlanState::Unknown,
            },
            Self::AdvanceSchedule { has_next_run: true } => PlanState::Scheduled,
            Self::AdvanceSchedule { has_next_run: false } => PlanState::Done,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanOrigin {
    /// A held request, whose agent waits to run the calls.
    Conversation,
    PlanApi,
}

/// What an approval allows beyond its own plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GrantScope {
    /// The named tool, with any arguments.
    Tool(String),
    Destinations,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecidedBy<'a> {
    Nobody,
    Policy,
    User(&'a str),
}

impl<'a> DecidedBy<'a> {
    /// No member may be named `policy`.
    pub fn from_label(label: &'a str) -> Self {
        match label {
            "" => Self::Nobody,
            "policy" => Self::Policy,
            name => Self::User(name),
        }
    }

    /// The value that is stored, signed and written to the audit log.
    pub fn label(self) -> &'a str {
        match self {
            Self::Nobody => "",
            Self::Policy => "policy",
            Self::User(name) => name,
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn events_have_expected_source_and_target_states() {
        use PlanState::{Approved, Done, Expired, Failed, Rejected, Released, Scheduled, Skipped, Unknown, Waiting};
        let complete_step = |outcome, is_last| PlanEvent::CompleteStep { outcome, is_last };
        let stop = |is_scheduled_run| PlanEvent::FailClaim(ClaimFailure::KillSwitch { is_scheduled_run });
        let cases: [(PlanEvent, &[PlanState], PlanState); 17] = [
            (PlanEvent::Approve { is_schedule: false }, &[Waiting], Approved),
            (PlanEvent::Approve { is_schedule: true }, &[Waiting], Scheduled),
            (PlanEvent::Reject, &[Waiting, Approved], Rejected),
            (PlanEvent::Expire, &[Waiting], Expired),
            (PlanEvent::Release, &[Approved], Released),
            (PlanEvent::ClaimStep, &[Approved], Approved),
            (stop(false), &[Approved], Approved),
            (stop(true), &[Approved], Skipped),
            (PlanEvent::FailClaim(ClaimFailure::Expired), &[Approved], Expired),
            (PlanEvent::FailClaim(ClaimFailure::Refused), &[Approved], Failed),
            (complete_step(StepOutcome::Succeeded, false), &[Approved], Approved),
            (complete_step(StepOutcome::Succeeded, true), &[Approved], Done),
            (complete_step(StepOutcome::Failed, false), &[Approved], Failed),
            (complete_step(StepOutcome::Unknown, true), &[Approved], Unknown),
            (PlanEvent::AdvanceSchedule { has_next_run: true }, &[Scheduled], Scheduled),
            (PlanEvent::AdvanceSchedule { has_next_run: false }, &[Scheduled], Done),
            (PlanEvent::CancelSchedule, &[Scheduled], Rejected),
        ];
        for (event, expected_sources, expected_target) in cases {
            assert_eq!(PlanEventKind::from(event).source_states(), expected_sources, "{event:?}");
            assert_eq!(event.target_state(), expected_target, "{event:?}");
        }
    }

    #[test]
    fn no_event_applies_to_a_terminal_state() {
        let has_event = |state: &PlanState| PlanEventKind::iter().any(|kind| kind.source_states().contains(state));
        let states: Vec<_> = PlanState::iter().filter(has_event).collect();
        assert_eq!(states, [PlanState::Waiting, PlanState::Approved, PlanState::Scheduled]);
    }

    #[test]
    fn effective_state_depends_on_expiry_time_and_step_in_flight() {
        for (stored, now, has_step_in_flight, expected) in [
            (PlanState::Waiting, 99, false, PlanState::Waiting),
            (PlanState::Waiting, 100, false, PlanState::Expired),
            (PlanState::Approved, 99, true, PlanState::Approved),
            (PlanState::Approved, 100, false, PlanState::Expired),
            (PlanState::Approved, 100, true, PlanState::Unknown),
            (PlanState::Scheduled, 100, false, PlanState::Scheduled),
            (PlanState::Released, 100, true, PlanState::Released),
        ] {
            assert_eq!(stored.get_effective_state(100, has_step_in_flight, now), expected, "{stored:?} at {now}");
        }
    }

    #[test]
    fn decided_by_round_trips_through_its_label() {
        for (label, expected) in
            [("", DecidedBy::Nobody), ("policy", DecidedBy::Policy), ("ana", DecidedBy::User("ana"))]
        {
            assert_eq!(DecidedBy::from_label(label), expected);
            assert_eq!(expected.label(), label);
        }
    }
}
