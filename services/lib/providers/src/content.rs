//! Message content that is a string or an array of typed parts, as in OpenAI's and Anthropic's formats.

use serde_json::{Value, json};

use crate::json::get_str;

pub enum Part<'a> {
    Text(&'a mut String),
    File {
        name: String,
        content: FileContent,
        /// The entire part, so that it can be replaced.
        value: &'a mut Value,
    },
    /// A part of an unknown type. It is forwarded unchanged, and is untrusted.
    Unknown {
        name: String,
        json: String,
    },
}

impl<'a> Part<'a> {
    pub(crate) fn new_unknown(value: &Value) -> Self {
        Self::Unknown { name: format!("content of the kind `{}`", get_str(value, "type")), json: value.to_string() }
    }

    /// The request's `field` refers to content that the provider stores.
    pub(crate) fn new_stored(field: &str, value: &'a mut Value) -> Self {
        Self::File { name: format!("the provider's stored {field}"), content: FileContent::Unavailable, value }
    }
}

#[derive(Debug, PartialEq)]
pub enum FileContent {
    Base64(String),
    Text(String),
    /// A URL, a file id or audio: the model receives the content, but Backstop cannot scan it.
    Unavailable,
}

impl FileContent {
    /// Parses a `data:` URL, or bare base64.
    pub(crate) fn parse_inline(data: &Value) -> Self {
        let Some(data) = data.as_str() else { return Self::Unavailable };
        let encoded = match data.strip_prefix("data:") {
            Some(url) => url.split_once(";base64,").map(|(_, encoded)| encoded),
            None => Some(data),
        };
        match encoded {
            Some(encoded) if !encoded.contains(':') => Self::Base64(encoded.into()),
            _ => Self::Unavailable,
        }
    }
}

pub(crate) struct Attachment<'a> {
    /// If empty, the part's type is used.
    pub name: &'a str,
    pub content: FileContent,
}

/// Returns `None` if the part is not a file.
pub(crate) type AttachmentParser = fn(&Value) -> Option<Attachment<'_>>;

pub(crate) fn parse_parts(content: &mut Value, parse_attachment: AttachmentParser) -> Vec<Part<'_>> {
    match content {
        Value::Null => Vec::new(),
        Value::Array(parts) => parts.iter_mut().map(|part| parse_part(part, parse_attachment)).collect(),
        part => vec![parse_part(part, parse_attachment)],
    }
}

/// Parses the `content` field of `message`, which may be missing.
pub(crate) fn parse_content_field(message: &mut Value, parse_attachment: AttachmentParser) -> Vec<Part<'_>> {
    message.get_mut("content").map(|content| parse_parts(content, parse_attachment)).unwrap_or_default()
}

fn parse_part(part: &mut Value, parse_attachment: AttachmentParser) -> Part<'_> {
    let part_type = get_str(part, "type");
    if let Some(Attachment { name, content }) = parse_attachment(part) {
        let name = if name.is_empty() { part_type } else { name };
        return Part::File { name: name.to_owned(), content, value: part };
    }
    let text = match part_type {
        "text" | "input_text" | "output_text" if part["text"].is_string() => &mut part["text"],
        "refusal" if part["refusal"].is_string() => &mut part["refusal"],
        _ => part,
    };
    match text {
        Value::String(text) => Part::Text(text),
        unknown => Part::new_unknown(unknown),
    }
}

pub(crate) fn build_text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(crate) fn join_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(|part| get_str(part, "text")).collect(),
        _ => String::new(),
    }
}

pub(crate) fn append_paragraph(content: &mut Value, paragraph: &str) {
    match content {
        Value::String(text) if !text.is_empty() => text.extend(["\n\n", paragraph]),
        Value::Array(parts) => parts.push(build_text_part(paragraph)),
        _ => *content = paragraph.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_base64_is_inline_content() {
        let cases = [
            (json!("data:image/png;base64,AAAA"), FileContent::Base64("AAAA".into())),
            (json!("AAAA"), FileContent::Base64("AAAA".into())),
            (json!("data:text/plain,hello"), FileContent::Unavailable),
            (json!("https://files.example/a.png"), FileContent::Unavailable),
            (json!(null), FileContent::Unavailable),
        ];
        for (data, expected) in cases {
            assert_eq!(FileContent::parse_inline(&data), expected, "{data}");
        }
    }

    #[test]
    fn malformed_text_parts_are_unknown() {
        let cases = [
            (json!("a"), true),
            (json!({"type": "refusal", "refusal": "a"}), true),
            (json!({"type": "text", "text": ["a"]}), false),
            (json!({"type": "future", "text": "a"}), false),
            (json!(1), false),
        ];
        for (mut part, is_text) in cases {
            assert_eq!(matches!(parse_part(&mut part, |_| None), Part::Text(_)), is_text, "{part}");
        }
    }

    #[test]
    fn paragraph_is_appended_to_any_content() {
        let cases = [
            (json!(null), json!("b")),
            (json!(""), json!("b")),
            (json!("a"), json!("a\n\nb")),
            (json!([]), json!([{"type": "text", "text": "b"}])),
        ];
        for (mut content, expected) in cases {
            append_paragraph(&mut content, "b");
            assert_eq!(content, expected);
        }
    }
}
