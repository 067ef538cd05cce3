//! Decides whether a tool's definition is pinned.
//!
//! A clean definition is pinned when it is first seen. One that is flagged or has changed needs an admin's approval.

use backstop_proto::{AuthorizationResult, Decision, Source};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinStatus {
    New,
    Same,
    Changed,
    /// New, and the scanner flagged it or failed.
    Flagged,
}

impl PinStatus {
    pub fn from_digests(pinned_digest: Option<&[u8]>, digest: &[u8]) -> Self {
        match pinned_digest {
            None => Self::New,
            Some(pinned_digest) if pinned_digest == digest => Self::Same,
            Some(_) => Self::Changed,
        }
    }

    /// A separate step, because a definition that is `Same` is not scanned.
    pub fn with_scan(self, scanned_source: &Source) -> Self {
        if self == Self::New && scanned_source.is_suspect() { Self::Flagged } else { self }
    }

    /// Returns `None` if no approval is needed.
    pub fn get_admin_question(self) -> Option<&'static str> {
        match self {
            Self::New | Self::Same => None,
            Self::Changed => Some("the tool's definition has changed"),
            Self::Flagged => Some("the tool's definition was flagged"),
        }
    }
}

/// The effect of the gateway's decision on a definition that needs approval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Deny,
    /// Allowed without an approved plan, as in shadow mode.
    AllowUnpinned,
    Pin,
}

impl Admission {
    pub fn from_authorization(authorization: &AuthorizationResult) -> Self {
        match authorization.decision() {
            Decision::Allow if authorization.plan.is_empty() => Self::AllowUnpinned,
            Decision::Allow => Self::Pin,
            _ => Self::Deny,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_changed_or_flagged_definition_needs_approval() {
        let clean = Source::default();
        let flagged = Source { flagged: true, ..Source::default() };
        let unscanned = Source { unscanned: true, ..Source::default() };
        let cases = [
            (None, &clean, PinStatus::New, false),
            (None, &flagged, PinStatus::Flagged, true),
            (None, &unscanned, PinStatus::Flagged, true),
            (Some("current"), &clean, PinStatus::Same, false),
            (Some("current"), &flagged, PinStatus::Same, false),
            (Some("previous"), &clean, PinStatus::Changed, true),
            (Some("previous"), &flagged, PinStatus::Changed, true),
        ];
        for (pinned_digest, source, expected, needs_approval) in cases {
            let status = PinStatus::from_digests(pinned_digest.map(str::as_bytes), b"current").with_scan(source);
            assert_eq!(status, expected, "{pinned_digest:?} {source:?}");
            assert_eq!(status.get_admin_question().is_some(), needs_approval, "{status:?}");
        }
    }

    #[test]
    fn only_an_approved_plan_pins_a_definition() {
        let cases = [
            (Decision::Allow, "plan", Admission::Pin),
            (Decision::Allow, "", Admission::AllowUnpinned),
            (Decision::Hold, "plan", Admission::Deny),
            (Decision::Refuse, "", Admission::Deny),
        ];
        for (decision, plan, expected) in cases {
            let mut authorization = AuthorizationResult { plan: plan.into(), ..Default::default() };
            authorization.set_decision(decision);
            assert_eq!(Admission::from_authorization(&authorization), expected, "{decision:?} {plan:?}");
        }
    }
}
