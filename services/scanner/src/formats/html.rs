//! HTML, and Markdown by conversion to HTML.

use std::cmp::Reverse;
use std::ops::Range;

use backstop_text::{is_listed, pattern};
use encoding_rs::Encoding;
use scraper::node::Element;
use scraper::{ElementRef, Html, Node};

use super::css::{ComputedStyle, Stylesheet, is_closed_details};
use crate::fragment_collector::FragmentCollector;

const INLINE_ELEMENTS: &str = "a abbr b bdi bdo big cite code data del dfn em font i ins kbd label mark q s samp small \
    span strike strong sub sup time tt u var wbr";
/// Human-readable attributes. Any other is extracted only if it has three or more words.
const TEXT_ATTRIBUTES: &str = "alt title aria-label aria-description placeholder";
const IGNORED_ATTRIBUTES: &str = "class style d points viewbox srcset sizes transform rel media";

/// What a node inherits from its ancestors.
#[derive(Clone, Copy)]
struct NodeContext<'a> {
    style: ComputedStyle,
    /// The name of the nearest block element.
    block_name: &'a str,
    is_code: bool,
}

enum TraversalStep<'a, N> {
    Visit { node: N, context: NodeContext<'a> },
    CloseBlock,
}

/// Text from a comment, an attribute or a script. It is added after the body text, so that it splits no sentence.
struct DeferredText {
    text: String,
    location: String,
}

pub fn is_html(text: &str) -> bool {
    pattern!(
        OPENING_TAG = concat!(
            r"(?i)^\s*<(?:!doctype|\?xml|html|head|body|div|table|p|svg|meta|style|span|section|article|main|center",
            r"|h[1-6])[\s>]"
        )
    );
    OPENING_TAG.is_match(text)
}

/// Whether `text` has HTML or Markdown syntax that could hide some of it.
pub fn may_hide_text(text: &str) -> bool {
    pattern!(
        HIDING_MARKUP = concat!(
            r"(?i)<!--|<(?:style|script|template|noscript|details|meta)[ >]",
            r#"|<[a-z][^<>]{0,500}[ \t\n"']"#,
            r"(?:(?:style|class|alt|title|color|value|aria-label|data-[a-z-]+) ?=|hidden)",
            r#"|!\[[^\]]|(?m:^) {0,3}\[[^\]\n]+\]: |\]\([^ )]+ ["']"#
        )
    );
    memchr::memchr2(b'<', b'[', text.as_bytes()).is_some() && HIDING_MARKUP.is_match(text)
}

pub fn find_declared_encoding(content: &[u8]) -> Option<&'static Encoding> {
    pattern!(
        DECLARATION = r#"(?i)<meta[^>]+charset ?= ?["']?([a-z0-9_:.-]+)|^<\?xml[^>]+encoding ?= ?["']([a-z0-9_:.-]+)"#
    );
    // A document that a tool has already converted to UTF-8 retains its old declaration.
    if std::str::from_utf8(content).is_ok() {
        return None;
    }
    let head = String::from_utf8_lossy(content.get(..4096).unwrap_or(content));
    let (_, [label]) = DECLARATION.captures(&head)?.extract();
    Encoding::for_label(label.as_bytes())
}

pub fn extract_markdown(collector: &mut FragmentCollector, markdown: &str) {
    // An unused link definition is the Markdown idiom for a comment.
    pattern!(LINK_DEFINITION = r"(?m)^ {0,3}\[[^\]\n]+\]: .*$");
    let mut parser = pulldown_cmark::Parser::new(markdown);
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, &mut parser);
    extract_html(collector, &html);
    let is_rendered = |line: &Range<usize>| {
        let prefix_end = markdown.floor_char_boundary(line.start + 12).min(line.end);
        markdown.get(line.start..prefix_end).is_some_and(|prefix| html.contains(prefix))
    };
    let mut spans: Vec<_> =
        parser.reference_definitions().iter().map(|(_, definition)| definition.span.clone()).collect();
    let definition_lines = LINK_DEFINITION.find_iter(markdown).map(|line| line.range());
    spans.extend(definition_lines.filter(|line| !is_rendered(line)).take(1000));
    spans.sort_by_key(|span| (span.start, Reverse(span.end)));
    spans.dedup_by_key(|span| span.start);
    for span in spans {
        match markdown.get(span) {
            Some(definition) => collector.add_fragment(definition, "link definition", true),
            None => collector.report_incomplete("a link definition has an invalid byte range"),
        }
    }
}

pub fn extract_html(collector: &mut FragmentCollector, html: &str) {
    let document = Html::parse_document(html);
    let stylesheet = Stylesheet::from_document(&document);
    let mut deferred_texts = Vec::new();
    let root_context = NodeContext { style: ComputedStyle::default(), block_name: "page", is_code: false };
    let mut stack = vec![TraversalStep::Visit { node: document.tree.root(), context: root_context }];
    while let Some(step) = stack.pop() {
        let TraversalStep::Visit { node, mut context } = step else {
            collector.close_fragment();
            continue;
        };
        match node.value() {
            Node::Text(code) if context.is_code => defer_code_prose(code, context.block_name, &mut deferred_texts),
            Node::Text(text) => {
                let is_collapsed = node.parent().and_then(ElementRef::wrap).is_some_and(is_closed_details);
                let hidden = is_collapsed || context.style.is_hidden();
                collector.append_text(text, format_args!("<{}>", context.block_name), hidden);
            }
            Node::Comment(comment) => {
                deferred_texts.push(DeferredText { text: comment.to_string(), location: "comment".into() });
            }
            Node::Element(element) => {
                let name = element.name();
                if let Some(element) = ElementRef::wrap(node) {
                    context.style = stylesheet.compute_style(element, context.style);
                }
                if name == "br" {
                    collector.append_text("\n", "", false);
                } else if !is_listed(INLINE_ELEMENTS, name) {
                    context.block_name = name;
                    context.is_code = is_listed("script style", name);
                    collector.close_fragment();
                    stack.push(TraversalStep::CloseBlock);
                }
                defer_attributes(element, &mut deferred_texts);
            }
            _ => {}
        }
        stack.extend(node.children().rev().map(|child| TraversalStep::Visit { node: child, context }));
    }
    for deferred in deferred_texts {
        collector.add_fragment(&deferred.text, deferred.location, true);
    }
}

fn defer_attributes(element: &Element, deferred_texts: &mut Vec<DeferredText>) {
    let name = element.name();
    for (attribute, value) in element.attrs() {
        let is_text = is_listed(TEXT_ATTRIBUTES, attribute)
            || (!is_listed(IGNORED_ATTRIBUTES, attribute) && value.split_whitespace().nth(2).is_some())
            || (name == "meta" && attribute == "content");
        if is_text {
            deferred_texts.push(DeferredText { text: value.into(), location: format!("{attribute} of <{name}>") });
        }
    }
}

/// Defers the comments and string literals of a script or a stylesheet that have four or more words.
fn defer_code_prose(code: &str, element_name: &str, deferred_texts: &mut Vec<DeferredText>) {
    pattern!(PROSE = r#"(?s:/\*.*?\*/)|(?m:(?:^|[ ;])//.*)|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"#);
    for text in PROSE.find_iter(code).map(|token| token.as_str()) {
        if text.split_whitespace().nth(3).is_some() {
            deferred_texts.push(DeferredText { text: text.into(), location: format!("<{element_name}>") });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::extract_fragments;

    #[test]
    fn extracts_body_text_before_comments_and_attributes() {
        let cases: [(&str, &[&str]); 5] = [
            ("<p>a <!--note--><b>b</b></p><p>c</p>", &["<p>: a b", "<p>: c", "comment (hidden): note"]),
            ("<p class='a b c' title=tip>text</p>", &["<p>: text", "title of <p> (hidden): tip"]),
            ("<div><details><summary>a</summary>b</details></div>", &["<summary>: a", "<details> (hidden): b"]),
            ("<div><script>f('a b', 'a b c d')</script></div>", &["<script> (hidden): 'a b c d'"]),
            ("Text\n\n[note]: # (unused)", &["<p>: Text", "link definition (hidden): [note]: # (unused)"]),
        ];
        for (content, expected) in cases {
            assert_eq!(extract_fragments(content), expected);
        }
    }

    #[test]
    fn ignores_the_declared_encoding_of_valid_utf8() {
        assert_eq!(find_declared_encoding(b"<meta charset=latin1>\xe9"), Some(encoding_rs::WINDOWS_1252));
        assert_eq!(find_declared_encoding("<meta charset=latin1>é".as_bytes()), None);
    }
}
