//! Printable strings in binary data, such as Windows metafiles and objects embedded in Office files.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::fragment_collector::FragmentCollector;

/// Adds the printable strings in `bytes`, whether a character takes one byte or two, as one fragment.
pub fn extract_strings(collector: &mut FragmentCollector, bytes: &[u8], location: &str, hidden: bool) {
    collector.add_fragment(&find_strings(bytes).join("\n"), location, hidden);
}

fn find_strings(bytes: &[u8]) -> Vec<String> {
    static PRINTABLE_RUN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:[ -~\xc0-\xfe]\x00){3,}|[ -~]{6,}").expect("a built-in pattern is valid")
    });
    PRINTABLE_RUN
        .find_iter(bytes)
        .map(|run| run.as_bytes().iter().filter(|byte| **byte != 0).map(|byte| char::from(*byte)).collect::<String>())
        // Compressed data has printable runs too, but they contain no words.
        .filter(|run| run.split(' ').any(|word| word.len() > 1 && word.chars().all(char::is_alphabetic)))
        .collect()
}

/// Whether `content` is a PDF or a PNG that ends before any renderable data.
pub fn is_stub(content: &[u8]) -> bool {
    let contains = |needle: &str| memchr::memmem::find(content, needle.as_bytes()).is_some();
    (content.starts_with(b"\x89PNG") && !contains("IDAT"))
        || (content.starts_with(b"%PDF-")
            && !["/Page", "/ObjStm", "/Root"].into_iter().any(contains)
            && content.len() < 4096)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_ascii_and_utf16_strings_that_contain_a_word() {
        assert_eq!(find_strings(b"\x01plain text\x02w\0i\0d\0e\0\x03x9$k2#q7\x04short"), ["plain text", "wide"]);
    }

    #[test]
    fn detects_stubs() {
        let cases: [(&[u8], bool); 4] =
            [(b"\x89PNG", true), (b"\x89PNG IDAT", false), (b"%PDF-1.4", true), (b"%PDF-1.4 /Root", false)];
        for (content, expected) in cases {
            assert_eq!(is_stub(content), expected, "{}", content.escape_ascii());
        }
    }
}
