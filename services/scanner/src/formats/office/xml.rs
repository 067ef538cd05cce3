//! Accessors for Office XML. Names are compared without their namespace, which differs in Strict files.

use std::collections::BTreeMap;

use roxmltree::{Document, Node};

use crate::formats::legibility::{BLACK, Color, WHITE};

/// The XML parts of a file, by name.
pub type Parts<'a> = BTreeMap<&'a str, Document<'a>>;

pub fn get_local_name<'a>(node: Node<'a, '_>) -> &'a str {
    node.tag_name().name()
}

pub fn get_attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value())
}

pub fn get_number(node: Node, attribute_name: &str) -> Option<f32> {
    get_attribute(node, attribute_name)?.parse().ok()
}

pub fn is_flag_set(node: Node, attribute_name: &str) -> bool {
    matches!(get_attribute(node, attribute_name), Some("1" | "true"))
}

pub fn find_child<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    node.children().find(|child| get_local_name(*child) == name)
}

pub fn find_ancestor<'a, 'input>(node: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    node.ancestors().find(|ancestor| get_local_name(*ancestor) == name)
}

pub fn find_root<'a>(parts: &'a Parts, name: &str) -> Option<Node<'a, 'a>> {
    parts.values().map(Document::root_element).find(|root| get_local_name(*root) == name)
}

/// Returns the elements under `root_name/list_name`.
pub fn list_elements<'a>(parts: &'a Parts, root_name: &str, list_name: &str) -> Vec<Node<'a, 'a>> {
    let list = find_root(parts, root_name).and_then(|root| find_child(root, list_name));
    list.iter().flat_map(Node::children).filter(Node::is_element).collect()
}

pub fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Parses `RRGGBB`, `AARRGGBB` or a color name. The theme's two main colors are assumed to be white and black.
pub fn parse_color(value: &str) -> Option<Color> {
    match value {
        "bg1" | "lt1" | "background1" | "light1" => Some(WHITE),
        "tx1" | "dk1" | "text1" | "dark1" => Some(BLACK),
        "darkYellow" => Some([0.5, 0.5, 0.0]),
        _ => {
            let has_alpha = value.len() == 8 && u32::from_str_radix(value, 16).is_ok();
            let parsed = csscolorparser::parse(if has_alpha { value.get(2..)? } else { value }).ok()?;
            Some([parsed.r, parsed.g, parsed.b])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_colors() {
        let cases =
            [("FFFFFF", Some(WHITE)), ("FF0000FF", Some([0.0, 0.0, 1.0])), ("tx1", Some(BLACK)), ("auto", None)];
        for (value, expected) in cases {
            assert_eq!(parse_color(value), expected, "{value}");
        }
    }
}
