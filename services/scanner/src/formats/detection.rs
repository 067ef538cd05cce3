//! Detects a file's format from its content, and whether parsing it needs the sandbox.

use backstop_text::pattern;
use memchr::memmem;

use super::email::is_email;
use super::html::{is_html, may_hide_text};
use crate::fragment_collector::MAX_INPUT_BYTES;

/// Markup up to this size is parsed in the service's process. An HTML parser can take quadratic time on larger input.
const MAX_IN_PROCESS_MARKUP_BYTES: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub enum Format {
    Pdf,
    Zip,
    Ole,
    Image,
    Email,
    Text,
}

pub fn detect_format(content: &[u8]) -> Format {
    let head = content.get(..1024).unwrap_or(content);
    // A PDF header may follow arbitrary bytes. A text that only mentions the header has no objects.
    let is_pdf =
        memmem::find(head, b"%PDF-").is_some_and(|offset| offset == 0 || memmem::find(content, b"endobj").is_some());
    match head {
        [b'P', b'K', 3, 4, ..] => Format::Zip,
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Format::Ole,
        // Some signatures are printable ASCII, such as "BM" and "P1".
        [first_byte, ..] if image::guess_format(head).is_ok() && (head.contains(&0) || *first_byte > 0x7f) => {
            Format::Image
        }
        _ if is_email(content) => Format::Email,
        _ if is_pdf => Format::Pdf,
        _ => Format::Text,
    }
}

pub fn needs_sandbox(content: &[u8]) -> bool {
    content.len() <= MAX_INPUT_BYTES && (detect_format(content) != Format::Text || is_expensive_markup(content))
}

fn is_expensive_markup(content: &[u8]) -> bool {
    // Matching a stylesheet is expensive at any size.
    pattern!(STYLE_TAG = r"(?i)(?:<|\\u003c)style");
    let text = encoding_rs::UTF_8.decode(content).0;
    let is_large = content.len() > MAX_IN_PROCESS_MARKUP_BYTES;
    (is_large && (is_html(&text) || may_hide_text(&text))) || STYLE_TAG.is_match(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_formats() {
        let cases: [(&[u8], Format); 9] = [
            (b"", Format::Text),
            (b"%PDF-1.7", Format::Pdf),
            (b"prefix %PDF-1.7 endobj", Format::Pdf),
            (b"It starts with %PDF-1.7", Format::Text),
            (b"PK\x03\x04", Format::Zip),
            (b"\xd0\xcf\x11\xe0", Format::Ole),
            (b"\x89PNG\r\n\x1a\n", Format::Image),
            (b"BMW sales rose", Format::Text),
            (b"From: a@example.com\nMessage-ID: <1>\n\nHello", Format::Email),
        ];
        for (content, expected) in cases {
            assert_eq!(detect_format(content), expected, "{}", content.escape_ascii());
        }
    }

    #[test]
    fn sandboxes_binary_formats_stylesheets_and_large_markup() {
        let padding = "a".repeat(MAX_IN_PROCESS_MARKUP_BYTES + 1);
        for content in ["%PDF-1.7", "<style></style>", r#""\u003cstyle""#, format!("<p>{padding}").as_str()] {
            assert!(needs_sandbox(content.as_bytes()), "{content:.20}");
        }
        for content in ["<p>Hello</p>", padding.as_str()] {
            assert!(!needs_sandbox(content.as_bytes()), "{content:.20}");
        }
    }
}
