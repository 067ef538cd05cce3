//! Puts untrusted content, and optionally user messages, between tags that their author cannot forge.

use backstop_config::{Input, Policy};
use backstop_crypto::Keyring;
use backstop_proto::Role;
use backstop_providers::{Part, ProviderAdapter, RequestMessage};

use super::scan_summary::ScanSummary;
use super::untrusted_tags::TextSpan;

const TAG_SUFFIX_BYTES: usize = 12;

pub fn must_wrap_user_messages(policy: &Policy) -> bool {
    (policy.scanner.wrap_user || !policy.routes.is_empty()) && policy.input == Input::Typed
}

pub struct Delimiter<'a> {
    pub keyring: &'a Keyring,
    pub adapter: &'a dyn ProviderAdapter,
}

impl Delimiter<'_> {
    /// Wraps the `span` of a text. A file is replaced with its filtered text if the policy dropped a fragment of it.
    pub fn wrap_untrusted_part(&self, part: &mut Part, span: Option<&TextSpan>, scan: &ScanSummary) {
        match part {
            Part::Text(text) => {
                let Some(span) = span else { return };
                let content = scan.filtered_text.as_deref().unwrap_or(&text[span.content.clone()]);
                let wrapped = self.wrap_text("untrusted", content, &scan.source.digest);
                **text = if span.with_tags.len() == text.len() {
                    wrapped
                } else {
                    [&text[..span.with_tags.start], &wrapped, &text[span.with_tags.end..]].concat()
                };
            }
            Part::File { value, .. } => {
                if let Some(text) = &scan.filtered_text {
                    **value = self.adapter.build_text_part(&self.wrap_text("untrusted", text, &scan.source.digest));
                }
            }
            Part::Unknown { .. } => {}
        }
    }

    pub fn wrap_user_messages(&self, messages: &mut [RequestMessage]) {
        let user_messages = messages.iter_mut().filter(|message| message.role == Role::User);
        for part in user_messages.flat_map(|message| &mut message.parts) {
            if let Part::Text(text) = part {
                **text = self.wrap_text("user", text, text.as_bytes());
            }
        }
    }

    fn wrap_text(&self, tag_name: &str, text: &str, digest: &[u8]) -> String {
        // The suffix depends on the text and on a secret: it is the same on every turn, and unknown to the author.
        let suffix = &self.keyring.keyed_hash("delimiter", [digest])[..TAG_SUFFIX_BYTES];
        ["<", tag_name, "-", suffix, ">\n", text, "\n</", tag_name, "-", suffix, ">"].concat()
    }
}

#[cfg(test)]
mod tests {
    use backstop_providers::OpenAiChat;

    use super::*;

    #[test]
    fn span_is_replaced_with_delimited_text() {
        let keyring = Keyring::new("secret");
        let delimiter = Delimiter { keyring: &keyring, adapter: &OpenAiChat };
        let suffix = &keyring.keyed_hash("delimiter", [""])[..12];
        let span = TextSpan { with_tags: 1..4, content: 2..3 };
        for (filtered_text, expected) in [(None, "b"), (Some("filtered"), "filtered")] {
            let mut text = "a[b]c".to_owned();
            let scan = ScanSummary { filtered_text: filtered_text.map(Into::into), ..ScanSummary::default() };
            delimiter.wrap_untrusted_part(&mut Part::Text(&mut text), Some(&span), &scan);
            assert_eq!(text, format!("a<untrusted-{suffix}>\n{expected}\n</untrusted-{suffix}>c"));
        }
    }
}
