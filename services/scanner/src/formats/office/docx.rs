//! Determines whether text in a Word document is hidden.

use std::collections::HashMap;

use roxmltree::Node;

use super::xml::{
    Parts, find_ancestor, find_child, find_root, get_attribute, get_local_name, get_number, is_flag_set, parse_color,
};
use crate::formats::legibility::{Color, MIN_FONT_POINTS, WHITE, has_low_contrast};

const MAX_INHERITANCE_DEPTH: usize = 16;
const MIN_WIDTH_PERCENT: f32 = 15.0;

pub struct Styles<'a> {
    by_id: HashMap<&'a str, Node<'a, 'a>>,
    run_defaults: Option<Node<'a, 'a>>,
    /// The style of a paragraph without a `pStyle`.
    default_paragraph_style: Option<Node<'a, 'a>>,
    page_color: Color,
}

impl<'a> Styles<'a> {
    pub fn from_parts(parts: &'a Parts) -> Self {
        let root = find_root(parts, "styles");
        Self {
            by_id: root
                .iter()
                .flat_map(Node::children)
                .filter_map(|style| Some((get_attribute(style, "styleId")?, style)))
                .collect(),
            run_defaults: root.and_then(|root| find_child(find_child(root, "docDefaults")?, "rPrDefault")),
            default_paragraph_style: root
                .iter()
                .flat_map(Node::children)
                .find(|style| get_attribute(*style, "type") == Some("paragraph") && is_flag_set(*style, "default")),
            page_color: find_root(parts, "document")
                .and_then(|document| parse_color(get_attribute(find_child(document, "background")?, "color")?))
                .unwrap_or(WHITE),
        }
    }

    pub fn is_hidden(&self, text: Node<'a, 'a>) -> bool {
        // A `Fallback` duplicates a drawing for old applications, and no current one displays it.
        if text.ancestors().any(|ancestor| ["del", "moveFrom", "Fallback"].contains(&get_local_name(ancestor))) {
            return true;
        }
        let paragraph_properties = find_ancestor(text, "p").and_then(|paragraph| find_child(paragraph, "pPr"));
        let run_properties = self.collect_run_properties(text, paragraph_properties);
        if hides_run(&run_properties) {
            return true;
        }
        let Some(foreground) = find_property(&run_properties, "color").and_then(parse_text_color) else { return false };
        let shading = run_properties
            .iter()
            .copied()
            .chain(paragraph_properties)
            .chain(self.resolve_styles(paragraph_properties, "pStyle").filter_map(|style| find_child(style, "pPr")))
            .chain(find_ancestor(text, "tc").and_then(|cell| find_child(cell, "tcPr")))
            .find_map(parse_shading);
        match shading {
            Some(background) => has_low_contrast(foreground, 1.0, background),
            None => has_low_contrast(foreground, 1.0, self.page_color) && !self.has_unknown_background(text),
        }
    }

    /// Yields the style named by the child `reference_name` of `properties`, and then its base styles.
    fn resolve_styles(&self, properties: Option<Node>, reference_name: &str) -> impl Iterator<Item = Node<'a, 'a>> {
        let style = properties.and_then(|properties| self.find_referenced_style(properties, reference_name));
        std::iter::successors(style, move |style| self.find_referenced_style(*style, "basedOn"))
            .take(MAX_INHERITANCE_DEPTH)
    }

    fn find_referenced_style(&self, parent: Node, reference_name: &str) -> Option<Node<'a, 'a>> {
        self.by_id.get(get_attribute(find_child(parent, reference_name)?, "val")?).copied()
    }

    /// Returns the `rPr` elements that apply to `text`, highest precedence first.
    fn collect_run_properties(
        &self,
        text: Node<'a, 'a>,
        paragraph_properties: Option<Node<'a, 'a>>,
    ) -> Vec<Node<'a, 'a>> {
        let direct_properties = find_ancestor(text, "r").and_then(|run| find_child(run, "rPr"));
        let has_paragraph_style =
            paragraph_properties.and_then(|properties| find_child(properties, "pStyle")).is_some();
        let default_style = if has_paragraph_style { None } else { self.default_paragraph_style };
        let styles = self
            .resolve_styles(direct_properties, "rStyle")
            .chain(self.resolve_styles(paragraph_properties, "pStyle"))
            .chain(default_style)
            .chain(self.run_defaults);
        direct_properties.into_iter().chain(styles.filter_map(|style| find_child(style, "rPr"))).collect()
    }

    /// A table style or a shape may fill the background in ways that are not modelled here.
    fn has_unknown_background(&self, text: Node<'a, 'a>) -> bool {
        let table_properties = find_ancestor(text, "tbl").and_then(|table| find_child(table, "tblPr"));
        let has_table_shading = self
            .resolve_styles(table_properties, "tblStyle")
            .any(|style| style.descendants().filter_map(parse_shading).any(|color| color != WHITE));
        has_table_shading || find_ancestor(text, "wsp").is_some_and(has_non_white_fill)
    }
}

fn find_property<'a>(run_properties: &[Node<'a, 'a>], name: &str) -> Option<Node<'a, 'a>> {
    run_properties.iter().find_map(|properties| find_child(*properties, name))
}

/// Whether `run_properties` hide text on any background.
fn hides_run<'a>(run_properties: &[Node<'a, 'a>]) -> bool {
    let get_value = |name: &str| get_number(find_property(run_properties, name)?, "val");
    let has_vanish = find_property(run_properties, "vanish")
        .is_some_and(|vanish| !matches!(get_attribute(vanish, "val"), Some("0" | "false" | "off")));
    let is_too_small = get_value("sz").is_some_and(|half_points| half_points / 2.0 < MIN_FONT_POINTS)
        || get_value("w").is_some_and(|percent| percent < MIN_WIDTH_PERCENT);
    let is_unfilled = find_property(run_properties, "textFill")
        .is_some_and(|fill| find_child(fill, "noFill").is_some())
        && find_property(run_properties, "textOutline").is_none();
    has_vanish || is_too_small || is_unfilled
}

fn parse_text_color(color: Node) -> Option<Color> {
    let is_theme_adjusted = get_attribute(color, "themeShade").is_some() || get_attribute(color, "themeTint").is_some();
    let theme_color = if is_theme_adjusted { None } else { get_attribute(color, "themeColor") };
    theme_color.and_then(parse_color).or_else(|| parse_color(get_attribute(color, "val")?))
}

fn parse_shading(properties: Node) -> Option<Color> {
    let highlight = find_child(properties, "highlight").and_then(|highlight| get_attribute(highlight, "val"));
    highlight.and_then(parse_color).or_else(|| parse_color(get_attribute(find_child(properties, "shd")?, "fill")?))
}

fn has_non_white_fill(shape: Node) -> bool {
    find_child(shape, "spPr")
        .and_then(|properties| find_child(properties, "solidFill")?.first_element_child())
        .is_some_and(|color| get_attribute(color, "val").and_then(parse_color) != Some(WHITE))
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_office_file, is_sample_hidden};

    const STYLES: &str = "<styles><style styleId='base'><rPr><vanish/></rPr></style>\
        <style styleId='derived'><basedOn val='base'/></style>\
        <style styleId='cyclic'><basedOn val='cyclic'/></style></styles>";

    #[test]
    fn detects_run_properties_that_hide_text() {
        let cases = [
            ("", false),
            ("<vanish/>", true),
            ("<sz val='6'/>", true),
            ("<sz val='7'/>", false),
            ("<color val='FFFFFF'/>", true),
            ("<color val='FFFFFF'/><shd fill='000000'/>", false),
            ("<rStyle val='derived'/>", true),
            ("<rStyle val='derived'/><vanish val='0'/>", false),
            ("<rStyle val='cyclic'/>", false),
        ];
        for (properties, expected) in cases {
            let document = format!("<document><p><r><rPr>{properties}</rPr><t>sample</t></r></p></document>");
            let file = build_office_file(&[("word/document.xml", document.as_str()), ("word/styles.xml", STYLES)]);
            assert_eq!(is_sample_hidden(file), expected, "{properties}");
        }
    }
}
