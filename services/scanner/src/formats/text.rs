//! Plain text, CSV, JSON and YAML.

use std::collections::HashSet;

use anyhow::ensure;
use backstop_text::flatten::{self, FlatDocument};

use super::html::{extract_html, extract_markdown, find_declared_encoding, is_html, may_hide_text};
use crate::fragment_collector::FragmentCollector;

/// Paragraphs are merged into fragments of about this size.
const TARGET_FRAGMENT_BYTES: usize = 1200;

pub fn extract_encoded_text(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let (text, _, is_malformed) = find_declared_encoding(content).unwrap_or(encoding_rs::UTF_8).decode(content);
    if is_malformed || memchr::memchr(0, text.as_bytes()).is_some() {
        let invalid_count = text.chars().filter(|character| matches!(character, '\0'..='\x06' | '\u{fffd}')).count();
        ensure!(
            invalid_count * 10 < text.len().max(30),
            "its format is unknown, or it is text in an encoding other than UTF-8 or UTF-16 with a byte-order mark"
        );
    }
    extract_text(collector, &text);
    ensure!(!text.starts_with("{\\rtf"), "it is RTF, which is read only roughly");
    ensure!(!is_malformed, "some of it is not UTF-8 text; save it as UTF-8");
    Ok(())
}

pub fn is_json(text: &str) -> bool {
    starts_like_json(text) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn starts_like_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"'])
}

pub fn extract_text(collector: &mut FragmentCollector, text: &str) {
    if starts_like_json(text)
        && let Some(contents) = flatten::flatten_json(text)
    {
        extract_fields(collector, contents);
    } else if let Some(records) = parse_json_lines(text) {
        for contents in records {
            extract_fields(collector, contents);
        }
    } else if is_html(text) {
        extract_html(collector, text);
    } else if may_hide_text(text) {
        extract_markdown(collector, text);
    } else if text.contains('\\')
        && let Some(contents) = flatten::flatten_document(text)
    {
        // YAML needs a parser only for its escapes. The parser skips comments, but a model does not.
        extract_fields(collector, contents);
        let comments: Vec<_> = text.lines().filter_map(|line| Some(line.split_once('#')?.1)).collect();
        collector.add_fragment(&comments.join("\n"), "comments", false);
    } else {
        extract_plain_text(collector, text);
    }
}

fn parse_json_lines(text: &str) -> Option<Vec<FlatDocument>> {
    if !text.starts_with('{') {
        return None;
    }
    text.lines().filter(|line| !line.trim().is_empty()).map(flatten::flatten_json).collect()
}

fn extract_fields(collector: &mut FragmentCollector, mut contents: FlatDocument) {
    for leaves in contents.leaves.chunk_by(|left, right| left.path == right.path) {
        let location = leaves.first().map(|leaf| leaf.path.as_str()).filter(|path| !path.is_empty()).unwrap_or("value");
        for leaf in leaves {
            extract_value(collector, &leaf.value, location);
        }
        collector.close_fragment();
    }
    let mut seen_keys = HashSet::new();
    contents.keys.retain(|key| seen_keys.insert(key.clone()));
    collector.add_fragment(&contents.keys.join("\n"), "keys", false);
}

/// Tools return HTML, and more JSON, inside JSON strings.
fn extract_value(collector: &mut FragmentCollector, value: &str, location: &str) {
    if value.starts_with(['{', '['])
        && let Some(contents) = flatten::flatten_json(value)
    {
        collector.with_container(location, false, |collector| extract_fields(collector, contents));
    } else if value.contains('<') && may_hide_text(value) {
        collector.with_container(location, false, |collector| extract_markdown(collector, value));
        collector.add_fragment(value, format_args!("{location}, source"), false);
    } else {
        collector.append_text(value, location, false);
        collector.append_text("\n", location, false);
    }
}

fn extract_plain_text(collector: &mut FragmentCollector, text: &str) {
    // A fragment ends only at the end of a sentence, so that no injected instruction is split.
    let ends_sentence = |prefix: &str| prefix.trim_end_matches('\r').ends_with(['.', '!', '?', '。']);
    let sentence_ends =
        memchr::memchr_iter(b'\n', text.as_bytes()).filter(|offset| text.get(..*offset).is_some_and(ends_sentence));
    let mut start = 0;
    let mut line_number = 1;
    for end in sentence_ends.chain([text.len()]) {
        // `start` advances only past a chunk that was added, so the last chunk includes all remaining text.
        if (end - start >= TARGET_FRAGMENT_BYTES || end == text.len())
            && let Some(chunk) = text.get(start..end)
        {
            let leading_whitespace = backstop_text::get_prefix(chunk, chunk.len() - chunk.trim_start().len());
            let first_line_number = line_number + count_newlines(leading_whitespace);
            collector.add_fragment(chunk, format_args!("line {first_line_number}"), false);
            start = end;
            line_number += count_newlines(chunk);
        }
    }
}

fn count_newlines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

#[cfg(test)]
mod tests {
    use crate::extraction::extract_report;
    use crate::testing::extract_fragments;

    #[test]
    fn locates_values_by_path_and_text_by_line() {
        let cases: [(&str, &[&str]); 5] = [
            ("\n\nHello", &["line 3: Hello"]),
            (r#"{"a": {"b": ["x", "y"]}}"#, &["a.b: x\ny", "keys: b\na"]),
            (r#"["[\"x\"]"]"#, &["value › value: x"]),
            ("{\"a\": 1}\n{\"b\": 2}", &["a: 1", "keys: a", "b: 2", "keys: b"]),
            (r#"a: "\x41" # note"#, &["a: A", "keys: a", "comments: note"]),
        ];
        for (content, expected) in cases {
            assert_eq!(extract_fragments(content), expected);
        }
    }

    #[test]
    fn plain_text_fragments_preserve_every_word_and_its_line() {
        const TOKENS: [&str; 6] = ["word ", "año ", "end.\n", "終。\r\n", "\n", "  "];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let text: String = (0..random.usize(..2000)).map(|_| TOKENS[random.usize(..TOKENS.len())]).collect();
            let fragments = extract_report(text.as_bytes()).fragments;
            assert!(fragments.iter().flat_map(|fragment| fragment.text.split_whitespace()).eq(text.split_whitespace()));
            for fragment in &fragments {
                let line_number: usize = fragment.location.strip_prefix("line ").unwrap().parse().unwrap();
                let line = text.lines().nth(line_number - 1).unwrap();
                assert_eq!(line.trim(), fragment.text.lines().next().unwrap().trim());
            }
        }
    }
}
