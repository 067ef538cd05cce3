//! Decides which links of a conversation the model's response may repeat.

use backstop_config::{Input, Policy};
use backstop_proto::{Message, Role};
use backstop_text::urls::{find_urls, normalize_urls};

const MAX_LINK_COUNT: usize = 2000;

/// Returns the links that the user typed and, if the policy cites sources, those of unflagged content.
/// Above `MAX_LINK_COUNT`, typed links and then recent ones take precedence.
pub fn collect_allowed_links(messages: &[Message], policy: &Policy) -> Vec<String> {
    let user_messages = if policy.input == Input::Typed { messages } else { &[] };
    let typed_texts = user_messages.iter().filter(|message| message.role() == Role::User).map(|message| &message.text);
    let cited_messages = if policy.cites_sources() { messages } else { &[] };
    let cited_texts = cited_messages.iter().flat_map(get_citable_texts);
    let links = typed_texts.rev().chain(cited_texts.rev()).flat_map(|text| find_urls(text)).take(MAX_LINK_COUNT);
    // In JSON text, a backslash starts an escape sequence after the link.
    normalize_urls(links.map(|link| link.split('\\').next().unwrap_or(link)))
}

/// Returns the untrusted texts that are neither flagged nor unscanned, or the text of a trusted tool result.
fn get_citable_texts(message: &Message) -> impl DoubleEndedIterator<Item = &String> {
    let is_trusted_result = message.role() == Role::Tool && message.untrusted.is_empty();
    message
        .untrusted
        .iter()
        .filter(|content| content.source.as_ref().is_some_and(|source| !source.is_suspect()))
        .map(|content| if content.text.is_empty() { &message.text } else { &content.text })
        .chain(is_trusted_result.then_some(&message.text))
}

#[cfg(test)]
mod tests {
    use backstop_proto::{Source, UntrustedContent};

    use super::*;
    use crate::pipeline::testing::build_policy;

    fn build_untrusted_result(text: &str, flagged: bool) -> Message {
        let content = UntrustedContent { source: Some(Source { flagged, ..Source::default() }), text: String::new() };
        Message { untrusted: vec![content], ..Message::new(Role::Tool, text) }
    }

    #[test]
    fn links_are_allowed_by_origin() {
        let typed = "https://typed.example/a";
        let trusted = "https://trusted.example/a";
        let unflagged = "https://unflagged.example/a";
        let messages = [
            Message::new(Role::User, typed),
            Message::new(Role::Assistant, "https://model.example/a"),
            Message::new(Role::Tool, trusted),
            build_untrusted_result(unflagged, false),
            build_untrusted_result("https://flagged.example/a", true),
        ];
        for (toml, expected) in [
            ("", vec![typed]),
            ("input = 'mixed'", vec![]),
            ("output.cite_sources = true", vec![typed, trusted, unflagged]),
        ] {
            let links = collect_allowed_links(&messages, &build_policy(toml));
            assert_eq!(links.len(), expected.len(), "{toml}");
            assert_eq!(links, normalize_urls(expected), "{toml}");
        }
    }
}
