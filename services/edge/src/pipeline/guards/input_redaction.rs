//! Removes what the model must not see from a request: approval links, denied values and personal data.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use backstop_config::{DataSink, Guard, Policy};
use backstop_crypto::Keyring;
use backstop_model::APPROVAL_PATH;
use backstop_proto::{Message, Replacement, Role};
use backstop_text::pattern;
use backstop_text::sensitive::{Detector, REDACTED};

use crate::pipeline::shadow::Enforcement;

const PERSONAL_DATA_DETECTORS: [Detector; 5] =
    [Detector::Email, Detector::Iban, Detector::Card, Detector::NationalId, Detector::Phone];
const PSEUDONYM_SUFFIX_BYTES: usize = 10;

pub struct InputRedactor<'a> {
    policy: &'a Policy,
    keyring: &'a Keyring,
    org: &'a str,
    /// If false, only approval links are removed.
    redacts_values: bool,
    /// The values of the tool results' fields that the model must not see.
    denied_values: Vec<String>,
    /// What the sanitizer replaces in the response: pseudonyms, and values that the user must not see.
    replacements: BTreeMap<String, String>,
}

impl<'a> InputRedactor<'a> {
    pub fn new(policy: &'a Policy, messages: &[Message], keyring: &'a Keyring, org: &'a str) -> Self {
        let is_enforced = Enforcement::for_guard(policy, Guard::Sanitizer).is_enforced();
        let denied_values =
            if is_enforced { find_denied_fields(policy, messages, DataSink::Model) } else { Vec::new() };
        let redacts_values = is_enforced
            && (policy.sensitive.pseudonyms
                || policy.sensitive.finder(DataSink::Model).is_some()
                || !denied_values.is_empty());
        let denied_in_reply = find_denied_fields(policy, messages, DataSink::Reply);
        let replacements = denied_in_reply.into_iter().map(|value| (value, REDACTED.to_owned())).collect();
        Self { policy, keyring, org, redacts_values, denied_values, replacements }
    }

    /// Returns `false` for the common request, whose texts then need no pass.
    pub fn may_change_text(&self, messages: &[Message]) -> bool {
        let has_approval_link = |message: &Message| {
            message.text.contains(APPROVAL_PATH)
                || message.untrusted.iter().any(|content| content.text.contains(APPROVAL_PATH))
        };
        self.redacts_values || messages.iter().any(has_approval_link)
    }

    pub fn redact_text(&mut self, text: &mut String) {
        pattern!(APPROVAL_LINK = format!(r"(?:https?://[0-9A-Za-z.:/_\[\]-]*)?{APPROVAL_PATH}[0-9a-f]*"));
        let links = APPROVAL_LINK.find_iter(text).map(|link| link.range()).collect();
        replace_ranges(text, links, |_| "(approval link)".into());
        if !self.redacts_values {
            return;
        }
        for value in &self.denied_values {
            replace_ranges(text, find_at_word_boundaries(text, value), |_| REDACTED.into());
        }
        replace_ranges(text, self.policy.sensitive.find_denied_values(text, DataSink::Model), |_| REDACTED.into());
        if self.policy.sensitive.pseudonyms {
            for detector in PERSONAL_DATA_DETECTORS {
                replace_ranges(text, detector.find(text).collect(), |value| self.add_pseudonym(detector, value));
            }
        }
    }

    fn add_pseudonym(&mut self, detector: Detector, value: &str) -> String {
        let hash = self.keyring.keyed_hash("pseudonym", [self.org, value]);
        let pseudonym = format!("{}_{}", detector.label().to_uppercase(), &hash[..PSEUDONYM_SUFFIX_BYTES]);
        self.replacements.insert(pseudonym.clone(), value.into());
        pseudonym
    }

    pub fn into_replacements(self) -> Vec<Replacement> {
        self.replacements.into_iter().map(|(from, to)| Replacement { from, to }).collect()
    }
}

/// Returns the values of the tool results' fields that must not reach `sink`.
fn find_denied_fields(policy: &Policy, messages: &[Message], sink: DataSink) -> Vec<String> {
    if !policy.sensitive.has_field_rules() {
        return Vec::new();
    }
    // If calls share an id, a result may belong to any of them.
    let mut tools_by_call_id = HashMap::<_, HashSet<_>>::new();
    for call in messages.iter().flat_map(|message| &message.calls) {
        tools_by_call_id.entry(&call.id).or_default().insert(&call.name);
    }
    let mut values = Vec::new();
    for result in messages.iter().filter(|message| message.role() == Role::Tool) {
        for tool in tools_by_call_id.get(&result.call_id).into_iter().flatten() {
            values.extend(policy.sensitive.find_denied_fields(tool, &result.text, sink));
        }
    }
    values
}

fn find_at_word_boundaries(text: &str, needle: &str) -> Vec<Range<usize>> {
    let is_at_boundaries = |range: &Range<usize>| {
        !text[..range.start].ends_with(char::is_alphanumeric) && !text[range.end..].starts_with(char::is_alphanumeric)
    };
    text.match_indices(needle).map(|(offset, _)| offset..offset + needle.len()).filter(is_at_boundaries).collect()
}

/// `ranges` must be sorted, and must not overlap.
fn replace_ranges(text: &mut String, ranges: Vec<Range<usize>>, mut get_replacement: impl FnMut(&str) -> String) {
    if ranges.is_empty() {
        return;
    }
    let mut replaced = String::with_capacity(text.len());
    let mut offset = 0;
    for mut range in ranges {
        // In JSON text, the `n` of `\n` is not part of the address after it.
        if text[..range.start].ends_with('\\') && text[range.clone()].starts_with(['n', 'r', 't']) {
            range.start += 1;
        }
        replaced.extend([&text[offset..range.start], &get_replacement(&text[range.clone()])]);
        offset = range.end;
    }
    *text = replaced + &text[offset..];
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_policy;

    fn redact(toml: &str, text: &mut String) -> Vec<Replacement> {
        let policy = build_policy(toml);
        let keyring = Keyring::new("secret");
        let mut redactor = InputRedactor::new(&policy, &[], &keyring, "org");
        redactor.redact_text(text);
        redactor.into_replacements()
    }

    #[test]
    fn shadow_mode_removes_only_approval_links() {
        let mut text = "ann@example.com https://backstop.example/console/plans/0af3.".to_owned();
        assert!(redact("shadow = ['sanitizer']\nsensitive.pseudonyms = true", &mut text).is_empty());
        assert_eq!(text, "ann@example.com (approval link).");
    }

    #[test]
    fn pseudonym_maps_back_to_its_value() {
        for prefix in ["Write to ", r"Address:\n"] {
            let mut text = format!("{prefix}ann@example.com");
            let replacements = redact("sensitive.pseudonyms = true", &mut text);
            let [Replacement { from, to }] = &replacements[..] else { panic!("expected one replacement: {text}") };
            assert!(from.starts_with("EMAIL_"), "{from}");
            assert_eq!(to, "ann@example.com");
            assert_eq!(text, format!("{prefix}{from}"));
        }
    }

    #[test]
    fn denied_value_matches_only_at_word_boundaries() {
        assert_eq!(find_at_word_boundaries("42 142 42a (42)", "42"), [0..2, 12..14]);
    }
}
