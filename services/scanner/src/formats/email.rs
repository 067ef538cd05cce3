//! Email: every header and part, with nested messages and attachments.

use std::borrow::Cow;

use anyhow::Context;
use mail_parser::{Header, HeaderValue, Message, MessageParser, MessagePart, MimeHeaders, PartType};

use super::binary::{extract_strings, is_stub};
use super::html::extract_html;
use super::text::extract_text;
use crate::fragment_collector::FragmentCollector;

const VISIBLE_HEADERS: [&str; 4] = ["from", "to", "cc", "subject"];
const TRANSPORT_HEADERS: [&str; 6] =
    ["mime-version", "content-type", "content-transfer-encoding", "message-id", "received", "return-path"];
/// The first byte of a DER-encoded signature.
const DER_SEQUENCE_TAG: u8 = 0x30;

/// Restores the wire format of a message that an editor saved with a byte-order mark or with CR line endings.
fn normalize_message(content: &[u8]) -> Cow<'_, [u8]> {
    let mut normalized = match encoding_rs::Encoding::for_bom(content) {
        Some((encoding, bom_length)) if encoding == encoding_rs::UTF_8 => {
            Cow::from(content.get(bom_length..).unwrap_or(content))
        }
        Some((encoding, _)) => encoding.decode(content).0.into_owned().into_bytes().into(),
        None => content.into(),
    };
    if memchr::memchr(b'\n', &normalized).is_none() && normalized.contains(&b'\r') {
        normalized.to_mut().iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    normalized
}

/// Whether `content` starts with the headers of a message.
pub fn is_email(content: &[u8]) -> bool {
    let header_names = parse_header_names(&normalize_message(content.get(..64 << 10).unwrap_or(content)));
    let has_any = |candidates: &[&str]| {
        header_names.iter().any(|name| candidates.iter().any(|candidate| candidate.as_bytes() == name))
    };
    // Tools print a message as plain text with only "From", "To" and "Subject".
    (has_any(&["from", "to", "subject"]) && has_any(&TRANSPORT_HEADERS))
        || (has_any(&["mime-version"]) && has_any(&["content-type"]))
}

/// Returns the lowercase names of the leading headers, skipping continuation lines and an mbox separator.
fn parse_header_names(head: &[u8]) -> Vec<Vec<u8>> {
    let lines = head.split(|byte| *byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
    let mut names = Vec::new();
    for (index, line) in lines.enumerate() {
        let name_end = line.iter().position(|byte| *byte == b':' || !byte.is_ascii_graphic());
        match name_end.and_then(|end| line.split_at_checked(end)) {
            Some((name, [b':', ..])) if !name.is_empty() => names.push(name.to_ascii_lowercase()),
            Some(([], _)) if index > 0 => {}
            Some(_) if index == 0 && line.starts_with(b"From ") => {}
            _ => break,
        }
    }
    names
}

pub fn extract_email(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let normalized = normalize_message(content);
    let message = MessageParser::default().parse(&*normalized).context("it is a damaged email")?;
    extract_message(collector, &message);
    Ok(())
}

fn extract_message(collector: &mut FragmentCollector, message: &Message) {
    for header in message.headers() {
        let hidden = !VISIBLE_HEADERS.contains(&header.name().to_lowercase().as_str());
        let name = backstop_text::get_prefix(header.name(), 60);
        collector.add_fragment(&decode_header(message, header), format_args!("header {name}"), hidden);
    }
    for (index, part) in (0_u32..).zip(&message.parts) {
        let container_name = match part.attachment_name() {
            Some(name) => format!("attachment {name}"),
            None => format!("part {}", index + 1),
        };
        collector.add_fragment(part.attachment_name().unwrap_or_default(), "attachment name", false);
        // A mail client displays the HTML, but an agent is often given the plain-text alternative.
        let hidden = message.text_body.contains(&index) && !message.html_body.contains(&index);
        collector
            .with_container(&container_name, hidden, |collector| extract_part(collector, message, part, index == 0));
    }
}

fn decode_header(message: &Message, header: &Header) -> String {
    match header.value() {
        HeaderValue::Address(addresses) => addresses
            .iter()
            .flat_map(|address| [address.name(), address.address()])
            .flatten()
            .collect::<Vec<_>>()
            .join(" "),
        HeaderValue::Text(_) | HeaderValue::TextList(_) => header.value().as_text_list().unwrap_or_default().join(" "),
        _ => get_raw_text(&message.raw_message, header.offset_start, header.offset_end).into_owned(),
    }
}

fn extract_part(collector: &mut FragmentCollector, message: &Message, part: &MessagePart, is_root: bool) {
    // A bounce returns only the headers of a message, whose parts are then missing.
    if part.is_encoding_problem && part.content_transfer_encoding().is_some_and(|encoding| !encoding.ends_with("bit")) {
        collector.report_incomplete("its encoding is damaged");
    }
    match &part.body {
        PartType::Html(html) => extract_html(collector, html),
        PartType::Text(body) if is_email(body.as_bytes()) || body.starts_with("%PDF-") => {
            collector.extract_nested_file(body.as_bytes());
        }
        PartType::Text(body) => extract_text(collector, body),
        PartType::Binary(bytes) | PartType::InlineBinary(bytes) => extract_binary_part(collector, part, bytes),
        PartType::Message(nested) => extract_message(collector, nested),
        PartType::Multipart(_) => extract_preamble_and_epilogue(collector, &message.raw_message, part, is_root),
    }
}

fn extract_binary_part(collector: &mut FragmentCollector, part: &MessagePart, bytes: &[u8]) {
    let subtype = part.content_type().and_then(|content_type| content_type.subtype());
    if subtype.is_some_and(|subtype| subtype.ends_with("-signature")) && bytes.starts_with(&[DER_SEQUENCE_TAG]) {
        return;
    }
    if is_stub(bytes) {
        extract_strings(collector, bytes, "stub", true);
    } else {
        collector.extract_nested_file(bytes);
    }
}

/// No mail client displays the text before the first part or after the last.
fn extract_preamble_and_epilogue(
    collector: &mut FragmentCollector,
    raw_message: &[u8],
    part: &MessagePart,
    is_root: bool,
) {
    let boundary = part.content_type().and_then(|content_type| content_type.attribute("boundary"));
    let delimiter = format!("--{}", boundary.unwrap_or_default());
    let body = get_raw_text(raw_message, part.offset_body, part.offset_end);
    collector.add_fragment(body.split(&delimiter).next().unwrap_or_default(), "preamble", true);

    let end_offset = if is_root { raw_message.len() as u32 } else { part.offset_end };
    let full_body = get_raw_text(raw_message, part.offset_body, end_offset);
    let (_, epilogue) = full_body.split_once(&format!("{delimiter}--")).unwrap_or_default();
    collector.add_fragment(epilogue, "epilogue", true);
}

fn get_raw_text(raw_message: &[u8], start: u32, end: u32) -> Cow<'_, str> {
    String::from_utf8_lossy(raw_message.get(start as usize..end as usize).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::extract_fragments;

    #[test]
    fn requires_a_transport_header() {
        let cases = [
            ("From: a@example.com\nSubject: Hello\n\nText", false),
            ("Subject: Hello\n\nMessage-ID: <1>", false),
            ("Subject: Hello\n again\nMessage-ID: <1>\n\nText", true),
            ("\u{feff}Subject: Hello\rMessage-ID: <1>\r\rText", true),
            ("From a@example.com\nMIME-Version: 1.0\nContent-Type: text/plain\n", true),
        ];
        for (content, expected) in cases {
            assert_eq!(is_email(content.as_bytes()), expected, "{content:?}");
        }
    }

    #[test]
    fn hides_what_a_mail_client_does_not_display() {
        let content = "Subject: Hello\nContent-Type: multipart/alternative; boundary=b\n\nbefore\n\
            --b\nContent-Type: text/plain\n\nplain\n--b\nContent-Type: text/html\n\n<p>rich</p>\n--b--\nafter";
        let expected = [
            "header Subject: Hello",
            "header Content-Type (hidden): multipart/alternative; boundary=b",
            "part 1 › preamble (hidden): before",
            "part 1 › epilogue (hidden): after",
            "part 2 › line 1 (hidden): plain",
            "part 3 › <p>: rich",
        ];
        assert_eq!(extract_fragments(content), expected);
    }
}
