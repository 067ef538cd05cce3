//! Extracts the text of any Office XML part.

use roxmltree::{Attribute, Node};

use super::xml::get_local_name;
use crate::fragment_collector::FragmentCollector;

/// Text outside the runs. It is added after the paragraphs, so that it splits no sentence.
#[derive(PartialEq)]
struct DeferredText<'a> {
    text: &'a str,
    label: &'a str,
}

/// Adds each paragraph under `root`, and then its alt texts and other prose. `is_hidden` is given a text node.
pub fn extract_paragraphs(
    collector: &mut FragmentCollector,
    root: Node,
    location: &str,
    is_hidden: &dyn Fn(Node) -> bool,
) {
    let mut paragraph_count: usize = 0;
    let mut deferred_texts = Vec::new();
    for node in root.descendants() {
        if node.is_text() {
            let text = node.text().unwrap_or_default();
            let parent_name = node.parent().map_or("", get_local_name);
            if ["t", "delText"].contains(&parent_name) {
                let paragraph_number = paragraph_count.max(1);
                collector.append_text(text, format_args!("{location}, paragraph {paragraph_number}"), is_hidden(node));
            } else if text.contains(char::is_alphabetic) {
                deferred_texts.push(DeferredText { text, label: parent_name });
            }
            continue;
        }
        match get_local_name(node) {
            "p" | "comment" => {
                paragraph_count += 1;
                collector.close_fragment();
            }
            "br" | "cr" | "tab" => collector.append_text(" ", "", false),
            _ => {}
        }
        for attribute in node.attributes().filter(is_text_attribute) {
            let label = if attribute.name() == "descr" { "alt text" } else { attribute.name() };
            deferred_texts.push(DeferredText { text: attribute.value(), label });
        }
    }
    deferred_texts.dedup();
    for DeferredText { text, label } in deferred_texts {
        collector.add_fragment(text, format_args!("{location}, {label}"), true);
    }
    collector.close_fragment();
}

fn is_text_attribute(attribute: &Attribute) -> bool {
    match attribute.name() {
        "descr" | "title" | "alt" => true,
        "Ignorable" | "style" | "panose" => false,
        _ => attribute.value().split(' ').nth(4).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_office_file, extract_fragments};

    #[test]
    fn numbers_paragraphs_and_defers_alt_text() {
        let xml = "<document><p><t>a</t><docPr descr='logo'/><tab/><t>b</t></p><p><t>c</t></p></document>";
        assert_eq!(
            extract_fragments(build_office_file(&[("word/document.xml", xml)])),
            ["document, paragraph 1: a b", "document, paragraph 2: c", "document, alt text (hidden): logo"]
        );
    }
}
