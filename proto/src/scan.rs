//! Converts the scanner's response to audit events and to a taint source.

use crate::{Caller, Event, Fragment, ScanResponse, Source};

impl ScanResponse {
    /// The requesting service records these events, since the scanner may not write to the audit log.
    pub fn build_audit_events(&self, caller: &Caller, shadow: bool) -> impl Iterator<Item = Event> {
        let build_event = |kind| Event { shadow, ..Event::new(caller, "scanner", kind) };
        let flag = self.get_top_finding().map(|finding| Event {
            class: if finding.hidden { "hidden_injection" } else { "injection" }.into(),
            confidence: finding.score,
            decided_by: if finding.rule == "model" { "model" } else { "rules" }.into(),
            rule: finding.rule.chars().take(100).collect(),
            ..build_event("flag")
        });
        flag.into_iter().chain((!self.complete).then(|| build_event("unscanned")))
    }

    /// Returns the source to report to the gateway, without its `name` and `digest`.
    pub fn to_source(&self) -> Source {
        let finding = self.get_top_finding();
        let passage = finding.map_or_else(|| self.causes.join("; "), |finding| finding.passage.clone());
        Source {
            flagged: self.flagged,
            unscanned: !self.complete,
            passage,
            hidden: finding.is_some_and(|finding| finding.hidden),
            ..Source::default()
        }
    }

    /// Returns the first flagged fragment that is hidden, or else the first flagged fragment.
    pub fn get_top_finding(&self) -> Option<&Fragment> {
        self.fragments.iter().filter(|fragment| fragment.flagged).min_by_key(|fragment| !fragment.hidden)
    }
}
