//! Reduces the scanner's report to what the pipeline needs, and decides which text the policy drops.

use backstop_config::{DroppedTurns, Policy};
use backstop_proto::{Fragment, ScanResponse, Source};
use backstop_text::{get_prefix, is_invisible};

/// How much of a file's text is retained for argument provenance.
const MAX_FILE_TEXT_BYTES: usize = 1 << 20;
const REMOVAL_NOTICE: &str = "[Backstop removed hidden or flagged text.]";

#[derive(Clone, Copy, PartialEq)]
pub enum ContentKind {
    Text,
    File,
    ToolDefinition,
}

#[derive(Default)]
pub struct ScanSummary {
    /// Has no name.
    pub source: Source,
    /// Empty unless the content is a file.
    pub file_text: String,
    /// The remaining text, if the policy dropped a fragment.
    pub filtered_text: Option<String>,
}

impl From<Source> for ScanSummary {
    fn from(source: Source) -> Self {
        Self { source, ..Self::default() }
    }
}

impl ScanSummary {
    pub fn to_source(&self, name: String) -> Source {
        Source { name, ..self.source.clone() }
    }

    /// Returns a file's `UntrustedContent::text`. It is never empty, because that would mean the message's text.
    pub fn to_traced_text(&self) -> String {
        format!("{} ", self.file_text)
    }
}

pub fn summarize_report(
    report: &ScanResponse,
    policy: &Policy,
    digest: blake3::Hash,
    kind: ContentKind,
) -> ScanSummary {
    let file_text: String = if kind == ContentKind::File {
        report.fragments.iter().flat_map(|fragment| [&*fragment.text, "\n"]).collect()
    } else {
        String::new()
    };
    ScanSummary {
        source: Source { digest: digest.as_bytes().to_vec(), ..report.to_source() },
        file_text: get_prefix(&file_text, MAX_FILE_TEXT_BYTES).into(),
        filtered_text: filter_fragments(report, policy),
    }
}

/// Returns `None` if the policy drops no fragment.
fn filter_fragments(report: &ScanResponse, policy: &Policy) -> Option<String> {
    let drops_hidden = policy.scanner.drop.contains(&DroppedTurns::Hidden);
    let drops_flagged = policy.scanner.drop.contains(&DroppedTurns::Flagged);
    let is_dropped = |fragment: &Fragment| (fragment.hidden && drops_hidden) || (fragment.flagged && drops_flagged);
    if !report.fragments.iter().any(is_dropped) {
        return None;
    }
    // An injected instruction that no single fragment contains cannot be dropped alone.
    let spans_fragments = |finding: &Fragment| matches!(&*finding.location, "across fragments" | "source");
    if drops_flagged && report.get_top_finding().is_some_and(spans_fragments) {
        return Some(REMOVAL_NOTICE.into());
    }
    let retained =
        report.fragments.iter().filter(|fragment| !is_dropped(fragment) && !fragment.location.ends_with("source"));
    let texts = retained.map(|fragment| fragment.text.replace(is_invisible, ""));
    Some(texts.chain([REMOVAL_NOTICE.into()]).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_policy;

    #[test]
    fn policy_selects_dropped_fragments() {
        for (dropped, flagged_location, expected_prefix) in [
            ("", "line 3", None),
            ("'hidden'", "line 3", Some("plain\nflagged\n")),
            ("'flagged'", "line 3", Some("plain\nhidden\n")),
            ("'flagged'", "across fragments", Some("")),
        ] {
            let fragments = vec![
                Fragment { text: "plain".into(), ..Fragment::default() },
                Fragment { text: "hidden".into(), hidden: true, ..Fragment::default() },
                Fragment {
                    text: "flagged".into(),
                    flagged: true,
                    location: flagged_location.into(),
                    ..Default::default()
                },
            ];
            let report = ScanResponse { fragments, ..ScanResponse::default() };
            let policy = build_policy(&format!("scanner.drop = [{dropped}]"));
            let expected = expected_prefix.map(|prefix| format!("{prefix}{REMOVAL_NOTICE}"));
            assert_eq!(filter_fragments(&report, &policy), expected, "{dropped} {flagged_location}");
        }
    }
}
