//! Decides which content of a request is untrusted.

use std::borrow::Cow;

use backstop_config::{Guard, Input, Policy};
use backstop_model::CallMatcher;
use backstop_policy::analysis::is_inert;
use backstop_proto::{Call, Conversation, Message, Role, Source, UntrustedContent};
use backstop_providers::{FileContent, Part, RequestMessage};
use backstop_text::get_prefix;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::relayed_results::find_relayed_results;
use super::row_limit::truncate_rows;
use super::scan_summary::{ContentKind, ScanSummary};
use super::untrusted_tags::{TextSpan, find_tagged_spans, get_untagged_text};
use crate::pipeline::shadow::Enforcement;

const UNKNOWN_RESULT_NAME: &str = "a tool's result";
const MAX_SOURCE_NAME_BYTES: usize = 200;

pub struct TaintAnalysis {
    /// One for each message of the request, as yet without `untrusted`.
    pub messages: Vec<Message>,
    pub untrusted_parts: Vec<UntrustedPart>,
}

pub struct UntrustedPart {
    pub message_index: usize,
    pub part_index: usize,
    /// The text to put between delimiters, if any.
    pub span: Option<TextSpan>,
    source_name: String,
    /// The text for argument provenance. Empty if that is the message's own text, or a file's.
    traced_text: String,
}

pub enum ScanInput<'a> {
    Content(Cow<'a, [u8]>, ContentKind),
    /// The model receives the content, and Backstop does not.
    Unavailable(Source),
}

/// How far the text parts of a message are trusted. Files and unknown parts never are.
#[derive(Clone, Copy)]
enum TextTrust<'a> {
    /// Only tagged spans are untrusted.
    Trusted,
    /// The text may be a tool's result. It gets no delimiters, because it may also contain the user's own text.
    Relayed,
    Untrusted {
        source_name: &'a str,
    },
}

/// Finds the untrusted parts, applies the row limit to tool results, and moves the calls out of `request_messages`.
/// `chained_calls` are those of the history that the provider stores.
pub fn analyze_messages<'a>(
    request_messages: &mut [RequestMessage],
    chained_calls: impl Iterator<Item = &'a Call>,
    policy: &Policy,
) -> TaintAnalysis {
    let is_inert_call = |call: &Call| is_inert(policy, &call.name, &call.arguments);
    let mut matcher = CallMatcher::default();
    for call in chained_calls {
        matcher.add_call(&call.id, &call.name, is_inert_call(call));
    }
    let is_relayed = find_relayed_results(request_messages, |call| {
        !policy.tools.get(&call.name).trusts_output() && !is_inert_call(call)
    });
    let mut analysis = TaintAnalysis { messages: Vec::new(), untrusted_parts: Vec::new() };
    for (message, is_relayed) in request_messages.iter_mut().zip(is_relayed) {
        for call in &message.calls {
            matcher.add_call(&call.id, &call.name, is_inert_call(call));
        }
        let matched_call = if message.role == Role::Tool { matcher.match_result(&message.call_id) } else { None };
        let tool = matched_call.map(|(name, _)| policy.tools.get(name));
        if let Some(max_row_count) = tool.as_ref().and_then(|tool| tool.max_rows())
            && let [Part::Text(result)] = &mut message.parts[..]
            && Enforcement::for_guard(policy, Guard::Limits).is_enforced()
        {
            truncate_rows(result, max_row_count);
        }
        let text = get_untagged_text(message);
        let is_trusted_result =
            matched_call.is_some_and(|(_, is_inert)| *is_inert) || tool.is_some_and(|tool| tool.trusts_field(&text));
        let trust = match message.role {
            Role::Tool if !is_trusted_result => {
                TextTrust::Untrusted { source_name: matched_call.map_or(UNKNOWN_RESULT_NAME, |(name, _)| name) }
            }
            Role::User if policy.input == Input::Mixed => TextTrust::Untrusted { source_name: "the message" },
            _ if is_relayed => TextTrust::Relayed,
            _ => TextTrust::Trusted,
        };
        analysis.add_message(message, text, trust);
    }
    analysis
}

impl TaintAnalysis {
    fn add_message(&mut self, message: &mut RequestMessage, text: String, trust: TextTrust) {
        let message_index = self.messages.len();
        for (part_index, (part, tagged_span)) in message.parts.iter().zip(find_tagged_spans(message)).enumerate() {
            let new_part = |source_name: &str| UntrustedPart {
                message_index,
                part_index,
                span: None,
                source_name: get_prefix(source_name, MAX_SOURCE_NAME_BYTES).into(),
                traced_text: String::new(),
            };
            self.untrusted_parts.push(match (part, trust) {
                (Part::Text(text), TextTrust::Untrusted { source_name }) => {
                    let span = TextSpan { with_tags: 0..text.len(), content: 0..text.len() };
                    UntrustedPart { span: Some(span), ..new_part(source_name) }
                }
                (Part::Text(_), TextTrust::Relayed) => new_part(UNKNOWN_RESULT_NAME),
                (Part::Text(text), TextTrust::Trusted) => {
                    let Some(span) = tagged_span else { continue };
                    // The space keeps an empty span from meaning the message's own text.
                    let traced_text = format!("{} ", &text[span.content.clone()]);
                    UntrustedPart { span: Some(span), traced_text, ..new_part("pasted text") }
                }
                (Part::Unknown { name, json }, _) => UntrustedPart { traced_text: json.clone(), ..new_part(name) },
                (Part::File { name, .. }, _) => new_part(name),
            });
        }
        self.messages.push(Message {
            role: message.role.into(),
            text,
            calls: std::mem::take(&mut message.calls),
            call_id: std::mem::take(&mut message.call_id),
            failed: message.is_error,
            untrusted: Vec::new(),
        });
    }
}

impl UntrustedPart {
    pub fn get_scan_input<'a>(&self, request_messages: &'a [RequestMessage]) -> ScanInput<'a> {
        match &request_messages[self.message_index].parts[self.part_index] {
            Part::Text(text) => {
                let content = self.span.as_ref().map_or(text.as_str(), |span| &text[span.content.clone()]);
                ScanInput::Content(content.as_bytes().into(), ContentKind::Text)
            }
            Part::Unknown { json, .. } => ScanInput::Content(json.as_bytes().into(), ContentKind::Text),
            Part::File { name, content, value } => match decode_file(content) {
                Some(bytes) => ScanInput::Content(bytes, ContentKind::File),
                None => ScanInput::Unavailable(new_unscanned_source(name, value.to_string().as_bytes())),
            },
        }
    }

    pub fn into_content(self, part: &Part, scan: &ScanSummary) -> UntrustedContent {
        let text = if matches!(part, Part::File { .. }) { scan.to_traced_text() } else { self.traced_text };
        UntrustedContent { source: Some(scan.to_source(self.source_name)), text }
    }
}

fn decode_file(content: &FileContent) -> Option<Cow<'_, [u8]>> {
    match content {
        FileContent::Base64(encoded) => {
            let encoded: String = encoded.lines().collect();
            BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok().map(Cow::Owned)
        }
        FileContent::Text(text) => Some(text.as_bytes().into()),
        FileContent::Unavailable => None,
    }
}

/// Returns the source of content that Backstop cannot read. Its digest is the hash of `identifier`.
pub fn new_unscanned_source(name: &str, identifier: &[u8]) -> Source {
    Source {
        name: get_prefix(name, MAX_SOURCE_NAME_BYTES).into(),
        digest: blake3::hash(identifier).as_bytes().to_vec(),
        unscanned: true,
        passage:
            "Backstop cannot see this content: it is a URL, a file id, a recording or data that the provider holds"
                .into(),
        ..Source::default()
    }
}

/// Adds sources that the model receives outside the request's messages, as a system message with the text `label`.
pub fn prepend_sources(conversation: &mut Conversation, sources: Vec<Source>, label: &str) {
    // A space means that there is no text. An empty string would mean the message's text.
    let untrusted = sources.into_iter().map(|source| UntrustedContent { source: Some(source), text: " ".into() });
    conversation.messages.insert(0, Message { untrusted: untrusted.collect(), ..Message::new(Role::System, label) });
}

#[cfg(test)]
mod tests {
    use backstop_providers::{OpenAiChat, ProviderAdapter};
    use serde_json::{Value, json};

    use super::*;
    use crate::pipeline::testing::{build_call_message, build_message, build_policy};

    fn analyze(toml: &str, messages: &Value) -> TaintAnalysis {
        let mut request = json!({"messages": messages});
        analyze_messages(&mut OpenAiChat.messages_mut(&mut request), std::iter::empty(), &build_policy(toml))
    }

    #[test]
    fn untrusted_content_is_named_by_its_origin() {
        let call = build_call_message("read_page");
        let result = build_message("tool", "a");
        let user_message = build_message("user", "a");
        let file = json!([{"type": "file", "file": {"filename": "a.pdf", "file_id": "1"}}]);
        for (toml, messages, expected) in [
            ("", json!([build_message("system", "a"), user_message]), &[][..]),
            ("input = 'mixed'", json!([user_message]), &["the message"]),
            ("", json!([build_message("user", "<untrusted>a</untrusted>")]), &["pasted text"]),
            ("", json!([build_message("user", file)]), &["a.pdf"]),
            ("", json!([call, result]), &["read_page"]),
            ("tools.read_page.output = 'trusted'", json!([call, result]), &[]),
            ("tools.read_page.output = 'trusted'", json!([result]), &[UNKNOWN_RESULT_NAME]),
            ("", json!([call, user_message]), &[UNKNOWN_RESULT_NAME]),
        ] {
            let parts = analyze(toml, &messages).untrusted_parts;
            let names: Vec<_> = parts.iter().map(|part| part.source_name.as_str()).collect();
            assert_eq!(names, expected, "{toml} {messages}");
        }
    }

    #[test]
    fn row_limit_applies_unless_shadowed() {
        let messages = json!([build_call_message("read_page"), build_message("tool", "[1,2]")]);
        for (shadow, expected) in [("", "[1]\n[Only the first 1 of 2 rows are shown.]"), ("'limits'", "[1,2]")] {
            let toml = format!("shadow = [{shadow}]\ntools.read_page.max_rows = 1");
            assert_eq!(analyze(&toml, &messages).messages[1].text, expected);
        }
    }

    #[test]
    fn base64_may_have_line_breaks_and_padding() {
        for (encoded, expected) in [("YW\nI=", Some(&b"ab"[..])), ("YWI", Some(b"ab")), ("!", None)] {
            assert_eq!(decode_file(&FileContent::Base64(encoded.into())).as_deref(), expected, "{encoded}");
        }
    }
}
