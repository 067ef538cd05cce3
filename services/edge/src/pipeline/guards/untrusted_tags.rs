//! Finds the text that the application put between `<untrusted>` tags.

use std::ops::Range;

use backstop_proto::Role;
use backstop_providers::{Part, RequestMessage};
use backstop_text::pattern;

/// Byte ranges of untrusted text within a part.
#[derive(Clone)]
pub struct TextSpan {
    pub with_tags: Range<usize>,
    pub content: Range<usize>,
}

/// Returns the tagged span of each part of `message`.
///
/// It runs from the first opening tag to the last closing tag, so a forged closing tag has no effect.
pub fn find_tagged_spans(message: &RequestMessage) -> Vec<Option<TextSpan>> {
    pattern!(OPENING_TAG = r"(?i)<untrusted(?:[ \t\n][^<>]*)?>");
    pattern!(CLOSING_TAG = r"(?i)</untrusted[ \t\n]*>");
    let mut spans = vec![None; message.parts.len()];
    if message.role == Role::Tool {
        return spans;
    }
    let texts = message.parts.iter().enumerate().filter_map(|(index, part)| match part {
        Part::Text(text) => Some((index, text.as_str())),
        _ => None,
    });
    let opening = texts
        .clone()
        .filter(|(_, text)| text.contains('<'))
        .find_map(|(index, text)| Some((index, OPENING_TAG.find(text)?)));
    let Some((first_index, opening_tag)) = opening else { return spans };
    let closing = texts
        .clone()
        .rev()
        .find_map(|(index, text)| Some((index, CLOSING_TAG.find_iter(text).last()?)))
        .filter(|(index, tag)| (*index, tag.start()) >= (first_index, opening_tag.end()));
    let last_index = closing.map_or(usize::MAX, |(index, _)| index);
    for (index, text) in texts.filter(|(index, _)| (first_index..=last_index).contains(index)) {
        let start = if index == first_index { opening_tag.range() } else { 0..0 };
        let end = match closing {
            Some((_, tag)) if index == last_index => tag.range(),
            _ => text.len()..text.len(),
        };
        spans[index] = Some(TextSpan { with_tags: start.start..end.end, content: start.end..end.start });
    }
    spans
}

/// Returns the text of `message` without its tagged spans.
pub fn get_untagged_text(message: &RequestMessage) -> String {
    let mut untagged = String::new();
    for (part, span) in message.parts.iter().zip(find_tagged_spans(message)) {
        let Part::Text(text) = part else { continue };
        let separator = if untagged.is_empty() { "" } else { "\n" };
        match span {
            Some(span) => {
                untagged.extend([separator, &text[..span.with_tags.start], "\n", &text[span.with_tags.end..]])
            }
            None => untagged.extend([separator, text]),
        }
    }
    untagged
}

#[cfg(test)]
mod tests {
    use backstop_providers::{OpenAiChat, ProviderAdapter};
    use serde_json::json;

    use super::*;

    fn remove_tagged_text(role: &str, texts: &[&str]) -> String {
        let parts: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        let mut request = json!({"messages": [{"role": role, "content": parts}]});
        get_untagged_text(&OpenAiChat.messages_mut(&mut request)[0])
    }

    #[test]
    fn tagged_text_is_removed() {
        for (role, texts, expected) in [
            ("user", &["a<untrusted>b</untrusted>c"][..], "a\nc"),
            ("user", &["a<UNTRUSTED source='x'>b"], "a\n"),
            ("user", &["a</untrusted>b<untrusted>c"], "a</untrusted>b\n"),
            ("user", &["a<untrusted>b", "c</untrusted>d", "e"], "a\n\n\nd\ne"),
            ("tool", &["<untrusted>b"], "<untrusted>b"),
        ] {
            assert_eq!(remove_tagged_text(role, texts), expected, "{texts:?}");
        }
    }

    #[test]
    fn forged_tags_cannot_end_span() {
        let tokens = ["</untrusted>", "<untrusted>", "<untrusted ", "</UNTRUSTED >", ">", "<", "é", "\n"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let content: String = (0..random.usize(..8)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            let text = format!("a<untrusted>{content}</untrusted>b");
            assert_eq!(remove_tagged_text("user", &[&text]), "a\nb", "{text}");
        }
    }
}
