//! Chooses the messages and colours that describe a plan.

use backstop_proto::{ArgumentProvenance, Origin, PlanState, Source, Step};

/// The style and text of a banner or a tag.
#[derive(Debug, PartialEq)]
pub struct Label {
    pub css_class: &'static str,
    pub message_id: &'static str,
}

impl Label {
    fn new(css_class: &'static str, message_id: &'static str) -> Self {
        Self { css_class, message_id }
    }
}

/// The warning for the most severe of `sources`. Returns `None` if there are none.
pub fn select_warning(sources: &[Source]) -> Option<Label> {
    if sources.is_empty() {
        None
    } else if sources.iter().any(|source| source.flagged && source.hidden) {
        Some(Label::new("red", "warning-hidden"))
    } else if sources.iter().any(|source| source.flagged) {
        Some(Label::new("amber", "warning-flagged"))
    } else if sources.iter().any(|source| source.unscanned) {
        Some(Label::new("amber", "warning-unscanned"))
    } else {
        Some(Label::new("amber", "warning-untrusted"))
    }
}

pub fn select_origin_label(provenance: &ArgumentProvenance) -> Label {
    match provenance.origin() {
        Origin::Person => Label::new("green", "origin-user"),
        Origin::Operator => Label::new("green", "origin-operator"),
        Origin::Approval => Label::new("green", "origin-approval"),
        Origin::Trusted => Label::new("green", "origin-trusted"),
        Origin::Untrusted => Label::new("amber", "origin-untrusted"),
        _ if provenance.destination => Label::new("amber", "origin-model"),
        _ => Label::new("plain", "origin-model"),
    }
}

pub fn get_effect_message_id(step: &Step) -> &'static str {
    match &*step.effect {
        "send" => "effect-send",
        "delete" => "effect-delete",
        "execute" => "effect-execute",
        "fetch" => "effect-fetch",
        "memory" => "effect-memory",
        "write" => "effect-write",
        _ if step.for_admins => "effect-enable-tool",
        _ => "effect-read",
    }
}

pub fn get_state_message_id(state: PlanState) -> &'static str {
    match state {
        PlanState::Waiting => "state-waiting",
        PlanState::Approved => "state-approved",
        PlanState::Rejected => "state-rejected",
        PlanState::Expired => "state-expired",
        PlanState::Released => "state-released",
        PlanState::Done => "state-done",
        PlanState::Failed => "state-failed",
        PlanState::Scheduled => "state-scheduled",
        PlanState::Skipped => "state-skipped",
        PlanState::Unknown | PlanState::Unspecified => "state-unknown",
    }
}

#[cfg(test)]
mod tests {
    use backstop_proto::{ArgumentProvenance, Origin, Source, Step};

    use super::{Label, get_effect_message_id, select_origin_label, select_warning};

    #[test]
    fn the_most_severe_source_selects_the_warning() {
        let hidden = Source { hidden: true, ..Source::default() };
        let flagged = Source { flagged: true, ..Source::default() };
        let unscanned = Source { unscanned: true, ..Source::default() };
        let flagged_and_hidden = Source { hidden: true, ..flagged.clone() };
        let cases = [
            (vec![], None),
            (vec![hidden.clone()], Some(Label::new("amber", "warning-untrusted"))),
            (vec![Source::default(), unscanned.clone()], Some(Label::new("amber", "warning-unscanned"))),
            (vec![unscanned, hidden, flagged.clone()], Some(Label::new("amber", "warning-flagged"))),
            (vec![flagged, flagged_and_hidden], Some(Label::new("red", "warning-hidden"))),
        ];
        for (sources, expected) in cases {
            assert_eq!(select_warning(&sources), expected, "{sources:?}");
        }
    }

    #[test]
    fn untrusted_values_and_unattributed_destinations_are_amber() {
        let cases = [
            (Origin::Person, true, "green"),
            (Origin::Trusted, true, "green"),
            (Origin::Untrusted, false, "amber"),
            (Origin::Unspecified, true, "amber"),
            (Origin::Unspecified, false, "plain"),
        ];
        for (origin, destination, expected) in cases {
            let provenance = ArgumentProvenance { origin: origin.into(), destination, ..ArgumentProvenance::default() };
            assert_eq!(select_origin_label(&provenance).css_class, expected, "{provenance:?}");
        }
    }

    #[test]
    fn a_read_that_needs_an_admin_is_described_as_enabling_a_tool() {
        let cases =
            [("send", true, "effect-send"), ("read", true, "effect-enable-tool"), ("read", false, "effect-read")];
        for (effect, for_admins, expected) in cases {
            assert_eq!(get_effect_message_id(&Step { effect: effect.into(), for_admins, ..Step::default() }), expected);
        }
    }
}
