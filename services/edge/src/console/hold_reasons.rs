//! The sentence that explains why a step is held.

use backstop_model::HoldReason;
use backstop_proto::Step;
use fluent_bundle::FluentArgs;
use maud::{Markup, html};

use super::language::Language;

/// English shows the plan's stored sentence. So does a plan from another version, whose label may be unknown.
pub fn render_hold_reason(language: Language, step: &Step) -> Markup {
    if language != Language::English
        && let Ok(reason) = step.hold_reason.parse()
    {
        let description = language.get_text(get_message_id(reason));
        return html! { p.muted { (format_sentence(language, &description)) } };
    }
    html! { @if !step.reason.is_empty() { p.muted lang="en" { (format_sentence(Language::English, &step.reason)) } } }
}

fn format_sentence(language: Language, reason: &str) -> String {
    language.format_text("approval-hold-reason", &FluentArgs::from_iter([("reason", reason)])).into_owned()
}

/// The match is exhaustive so that a new reason cannot be added without a message.
fn get_message_id(reason: HoldReason) -> &'static str {
    match reason {
        HoldReason::UnknownCallType => "hold-reason-unknown-call-type",
        HoldReason::AdminQuestion => "hold-reason-admin-question",
        HoldReason::PolicyRequiresApproval => "hold-reason-policy-requires-approval",
        HoldReason::BulkDelete => "hold-reason-bulk-delete",
        HoldReason::SensitiveData => "hold-reason-sensitive-data",
        HoldReason::UnclassifiedMessage => "hold-reason-unclassified-message",
        HoldReason::Scheduled => "hold-reason-scheduled",
        HoldReason::MemoryProposal => "hold-reason-memory-proposal",
        HoldReason::SuspectContent => "hold-reason-suspect-content",
        HoldReason::UntrustedContent => "hold-reason-untrusted-content",
        HoldReason::PrivateContent => "hold-reason-private-content",
        HoldReason::MemoryWrite => "hold-reason-memory-write",
        HoldReason::CodeExecution => "hold-reason-code-execution",
        HoldReason::NoDestination => "hold-reason-no-destination",
        HoldReason::UntrustedDestination => "hold-reason-untrusted-destination",
        HoldReason::SensitiveValue => "hold-reason-sensitive-value",
        HoldReason::Network => "hold-reason-network",
        HoldReason::PrivateNetwork => "hold-reason-private-network",
        HoldReason::Install => "hold-reason-install",
        HoldReason::Privilege => "hold-reason-privilege",
        HoldReason::Persistence => "hold-reason-persistence",
        HoldReason::Credentials => "hold-reason-credentials",
        HoldReason::Signal => "hold-reason-signal",
        HoldReason::OutsideWorkspace => "hold-reason-outside-workspace",
        HoldReason::SandboxEscape => "hold-reason-sandbox-escape",
        HoldReason::UnknownCommand => "hold-reason-unknown-command",
    }
}

#[cfg(test)]
mod tests {
    use backstop_model::HoldReason;
    use backstop_proto::Step;

    use super::{get_message_id, render_hold_reason};
    use crate::console::catalogue::tests::list_message_ids;
    use crate::console::language::Language::{English, Spanish};

    /// The catalogue's tests check the converse: that every id in `get_message_id` is defined.
    #[test]
    fn each_reason_has_its_own_message_with_the_stored_wording() {
        let ids: Vec<_> = list_message_ids().into_iter().filter(|id| id.starts_with("hold-reason-")).collect();
        assert!(!ids.is_empty());
        for id in ids {
            let reason: HoldReason = id.trim_start_matches("hold-reason-").replace('-', "_").parse().unwrap();
            assert_eq!(get_message_id(reason), id);
            assert_eq!(English.get_text(id), reason.describe());
        }
    }

    #[test]
    fn translates_a_known_label_and_otherwise_shows_the_stored_sentence() {
        let english_html = r#"<p class="muted" lang="en">It asks because of {a} &lt;b&gt;.</p>"#;
        let cases = [
            (Spanish, "network", "of {a} <b>", r#"<p class="muted">Pregunta porque usa la red.</p>"#),
            (English, "network", "of {a} <b>", english_html),
            (Spanish, "future_label", "of {a} <b>", english_html),
            (Spanish, "", "", ""),
        ];
        for (language, label, sentence, expected) in cases {
            let step = Step { hold_reason: label.into(), reason: sentence.into(), ..Step::default() };
            assert_eq!(render_hold_reason(language, &step).into_string(), expected);
        }
    }
}
