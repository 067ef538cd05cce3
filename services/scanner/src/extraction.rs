//! Turns a file into unscored fragments.

use backstop_proto::{Fragment, ScanResponse};

use crate::formats;
use crate::fragment_collector::{FragmentCollector, MAX_INPUT_BYTES};

pub fn extract_report(content: &[u8]) -> ScanResponse {
    let mut collector = FragmentCollector::new(formats::extract_file);
    if content.len() <= MAX_INPUT_BYTES {
        formats::extract_file(&mut collector, content);
    } else {
        collector.report_incomplete(format_args!("it is larger than {} MiB", MAX_INPUT_BYTES >> 20));
    }
    let mut report = collector.into_report();
    let decoded_fragments: Vec<_> = report.fragments.iter().filter_map(decode_invisible_characters).collect();
    report.fragments.extend(decoded_fragments);
    report
}

/// Non-rendering characters can encode arbitrary text.
fn decode_invisible_characters(fragment: &Fragment) -> Option<Fragment> {
    if fragment.text.is_ascii() {
        return None;
    }
    Some(Fragment {
        text: backstop_text::decode_invisible_text(&fragment.text)?,
        location: format!("{}, invisible characters", fragment.location),
        hidden: true,
        ..Fragment::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::extract_fragments;

    #[test]
    fn decodes_unicode_tags_into_a_hidden_fragment() {
        let tags: String =
            "encoded text".bytes().filter_map(|byte| char::from_u32(0xe0000 + u32::from(byte))).collect();
        let fragments = extract_fragments(format!("Hello{tags}"));
        assert_eq!(fragments[1..], ["line 1, invisible characters (hidden): encoded text"]);
    }

    #[test]
    fn reports_why_content_was_not_extracted() {
        let cases: [(&[u8], &str); 5] = [
            (b"PK\x03\x04", "it is a damaged ZIP or Office file"),
            (b"\xd0\xcf\x11\xe0", "it is a damaged Office file"),
            (b"\x89PNG\r\n\x1a\n", "it is a damaged picture, or of an unknown kind"),
            (b"%PDF-1.4", "it is a damaged PDF"),
            (b"caf\xe9 au lait", "some of it is not UTF-8 text; save it as UTF-8"),
        ];
        for (content, expected) in cases {
            assert_eq!(extract_report(content).causes, [expected]);
        }
        assert_eq!(extract_report(&vec![0; MAX_INPUT_BYTES + 1]).causes, ["it is larger than 64 MiB"]);
    }
}
