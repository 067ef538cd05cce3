//! Determines whether text in a PowerPoint slide is hidden.

use roxmltree::Node;

use super::xml::{
    Parts, find_ancestor, find_child, find_root, get_attribute, get_local_name, get_number, is_flag_set, parse_color,
};
use crate::formats::legibility::{Color, MIN_FONT_POINTS, MIN_OPACITY, WHITE, has_low_contrast};

/// How many shapes above or below a shape are tested for overlap.
const MAX_SIBLING_COUNT: usize = 200;
const LAYOUT_DIRECTORY: &str = "slideLayouts/";
const MASTER_DIRECTORY: &str = "slideMasters/";

#[derive(Clone, Copy)]
struct Bounds {
    left: f32,
    top: f32,
    right: f32,
    bottom: f32,
}

impl Bounds {
    fn contains(self, inner: Self) -> bool {
        self.left <= inner.left && self.top <= inner.top && self.right >= inner.right && self.bottom >= inner.bottom
    }

    /// The center point, as empty bounds.
    fn center(self) -> Self {
        let x = (self.left + self.right) / 2.0;
        let y = (self.top + self.bottom) / 2.0;
        Self { left: x, top: y, right: x, bottom: y }
    }
}

struct Fill {
    /// `None` if the color is unknown.
    color: Option<Color>,
}

#[derive(Clone, Copy)]
struct SlideSize {
    width: f32,
    height: f32,
}

pub struct Presentation<'a> {
    parts: &'a Parts<'a>,
    slide_size: Option<SlideSize>,
}

impl<'a> Presentation<'a> {
    pub fn from_parts(parts: &'a Parts) -> Self {
        let slide_size = find_root(parts, "presentation").and_then(|root| {
            let size = find_child(root, "sldSz")?;
            Some(SlideSize { width: get_number(size, "cx")?, height: get_number(size, "cy")? })
        });
        Self { parts, slide_size }
    }

    pub fn is_hidden(&self, part_name: &'a str, text: Node) -> bool {
        let is_slide_hidden = matches!(get_attribute(text.document().root_element(), "show"), Some("0" | "false"));
        is_slide_hidden
            || text.ancestors().any(is_hidden_shape)
            || find_ancestor(text, "sp").is_some_and(|shape| self.is_off_slide_or_covered(shape))
            || self.is_illegible(part_name, text)
    }

    fn is_off_slide_or_covered(&self, shape: Node) -> bool {
        // A shape in a group has the group's coordinates.
        if find_ancestor(shape, "grpSp").is_some() {
            return false;
        }
        let Some(bounds) = parse_bounds(shape) else { return false };
        let is_off_slide = self.slide_size.is_some_and(|size| {
            bounds.right < 0.0 || bounds.bottom < 0.0 || bounds.left >= size.width || bounds.top >= size.height
        });
        let mut shapes_above = shape.next_siblings().skip(1).take(MAX_SIBLING_COUNT);
        is_off_slide || shapes_above.any(|sibling| is_opaque(sibling) && find_fill_at(sibling, bounds).is_some())
    }

    /// Whether the size, opacity or color of `text` hides it.
    fn is_illegible(&self, part_name: &'a str, text: Node) -> bool {
        let direct_properties = text.ancestors().nth(2).and_then(|run| find_child(run, "rPr"));
        let default_properties =
            find_ancestor(text, "p").and_then(|paragraph| find_child(find_child(paragraph, "pPr")?, "defRPr"));
        let run_properties = [direct_properties, default_properties];
        let font_size = run_properties.into_iter().flatten().find_map(|properties| get_number(properties, "sz"));
        let opacity = run_properties.into_iter().flatten().find_map(parse_opacity).unwrap_or(1.0);
        let is_unfilled = direct_properties.is_some_and(|properties| {
            find_child(properties, "noFill").is_some() && find_child(properties, "ln").is_none()
        });
        if font_size.is_some_and(|hundredths| hundredths / 100.0 < MIN_FONT_POINTS)
            || opacity < MIN_OPACITY
            || is_unfilled
        {
            return true;
        }
        let fill = run_properties.into_iter().flatten().find_map(parse_fill);
        let Some(foreground) = fill.and_then(|fill| fill.color) else { return false };
        self.find_background(part_name, text)
            .is_some_and(|background| has_low_contrast(foreground, opacity, background))
    }

    /// Returns `None` if the color behind `text` is unknown.
    fn find_background(&self, part_name: &'a str, text: Node) -> Option<Color> {
        if let Some(cell) = find_ancestor(text, "tc") {
            return parse_fill(find_child(cell, "tcPr")?)?.color;
        }
        let shape = find_ancestor(text, "sp");
        let center = shape.and_then(parse_bounds).map(Bounds::center);
        match shape.and_then(parse_shape_fill).or_else(|| find_fill_below(shape?, center?)) {
            Some(fill) => fill.color,
            None => self.find_slide_background(part_name, center),
        }
    }

    /// Returns the background of a slide, or else of its layout, or else of the layout's master.
    /// Returns `None` if the layout or the master has a filled shape at `point`.
    fn find_slide_background(&self, mut part_name: &'a str, point: Option<Bounds>) -> Option<Color> {
        let fills_point = |shape: Node| {
            parse_shape_fill(shape).is_some()
                && parse_bounds(shape).zip(point).is_none_or(|(bounds, point)| bounds.contains(point))
        };
        for parent_directory in [Some(LAYOUT_DIRECTORY), Some(MASTER_DIRECTORY), None] {
            let Some(part) = self.parts.get(part_name) else { break };
            let is_slide = parent_directory == Some(LAYOUT_DIRECTORY);
            if !is_slide && part.descendants().any(fills_point) {
                return None;
            }
            if let Some(background) = find_child(part.root_element(), "cSld").and_then(|slide| find_child(slide, "bg"))
            {
                let properties = find_child(background, "bgPr").unwrap_or(background);
                return parse_fill(properties).map_or(Some(WHITE), |fill| fill.color);
            }
            let (directory, file_name) = part_name.rsplit_once('/')?;
            let Some(parent_directory) = parent_directory else { break };
            let relationships_name = format!("{directory}/_rels/{file_name}.rels");
            part_name = self.find_related_part(&relationships_name, parent_directory).unwrap_or_default();
        }
        Some(WHITE)
    }

    /// Returns the name of the first part in `target_directory` that the part `relationships_name` refers to.
    fn find_related_part(&self, relationships_name: &str, target_directory: &str) -> Option<&'a str> {
        let mut relationships = self.parts.get(relationships_name)?.descendants();
        let (_, file_name) = relationships
            .find_map(|relationship| get_attribute(relationship, "Target")?.split_once(target_directory))?;
        let target_name = format!("ppt/{target_directory}{file_name}");
        self.parts.get_key_value(target_name.as_str()).map(|(name, _)| *name)
    }
}

pub fn is_hidden_shape(shape: Node) -> bool {
    shape
        .first_element_child()
        .filter(|child| get_local_name(*child).starts_with("nv"))
        .and_then(|non_visual_properties| find_child(non_visual_properties, "cNvPr"))
        .is_some_and(|properties| is_flag_set(properties, "hidden"))
}

fn is_opaque(shape: Node) -> bool {
    !shape.descendants().any(|node| get_local_name(node).starts_with("alpha"))
}

fn parse_opacity(properties: Node) -> Option<f32> {
    let color = find_child(properties, "solidFill")?.first_element_child()?;
    Some(get_number(find_child(color, "alpha")?, "val")? / 100_000.0)
}

fn parse_bounds(shape: Node) -> Option<Bounds> {
    let transform = find_child(find_child(shape, "spPr").unwrap_or(shape), "xfrm")?;
    let offset = find_child(transform, "off")?;
    let extent = find_child(transform, "ext")?;
    let left = get_number(offset, "x")?;
    let top = get_number(offset, "y")?;
    Some(Bounds { left, top, right: left + get_number(extent, "cx")?, bottom: top + get_number(extent, "cy")? })
}

fn parse_fill(properties: Node) -> Option<Fill> {
    let fill = properties
        .children()
        .find(|child| ["solidFill", "gradFill", "blipFill", "pattFill", "bgRef"].contains(&get_local_name(*child)))?;
    let color = fill
        .first_element_child()
        .filter(|color| get_local_name(*color).ends_with("Clr") && find_child(*color, "lumMod").is_none())
        .and_then(|color| parse_color(get_attribute(color, "lastClr").or(get_attribute(color, "val"))?));
    Some(Fill { color })
}

fn parse_shape_fill(shape: Node) -> Option<Fill> {
    let properties = find_child(shape, "spPr")?;
    let has_implicit_fill = get_local_name(shape) == "pic"
        || (find_child(properties, "noFill").is_none() && find_child(shape, "style").is_some());
    parse_fill(properties).or(has_implicit_fill.then_some(Fill { color: None }))
}

/// Returns the fill of `shape` if it contains `area`.
fn find_fill_at(shape: Node, area: Bounds) -> Option<Fill> {
    if parse_bounds(shape)?.contains(area) { parse_shape_fill(shape) } else { None }
}

fn find_fill_below(shape: Node, area: Bounds) -> Option<Fill> {
    shape.prev_siblings().skip(1).take(MAX_SIBLING_COUNT).find_map(|sibling| find_fill_at(sibling, area))
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_office_file, is_sample_hidden};

    const WHITE_FILL: &str = "<solidFill><srgbClr val='FFFFFF'/></solidFill>";
    const BLACK_FILL: &str = "<solidFill><srgbClr val='000000'/></solidFill>";

    fn build_shape(left: i32, shape_fill: &str, body: &str) -> String {
        format!("<sp><spPr><xfrm><off x='{left}' y='0'/><ext cx='9' cy='9'/></xfrm>{shape_fill}</spPr>{body}</sp>")
    }

    fn build_text_box(left: i32, text_fill: &str) -> String {
        build_shape(left, "", &format!("<p><r><rPr>{text_fill}</rPr><t>sample</t></r></p>"))
    }

    fn is_hidden_in_slide(shapes: &str, layout: &str) -> bool {
        let slide = format!("<sld><cSld>{shapes}</cSld></sld>");
        is_sample_hidden(build_office_file(&[
            ("ppt/presentation.xml", "<presentation><sldSz cx='100' cy='100'/></presentation>"),
            ("ppt/slides/slide1.xml", slide.as_str()),
            ("ppt/slides/_rels/slide1.xml.rels", "<Relationships><R Target='../slideLayouts/a.xml'/></Relationships>"),
            ("ppt/slideLayouts/a.xml", layout),
        ]))
    }

    #[test]
    fn detects_off_slide_covered_and_low_contrast_text() {
        let rectangle = build_shape(0, BLACK_FILL, "");
        let cases = [
            (build_text_box(0, BLACK_FILL), false),
            (build_text_box(100, BLACK_FILL), true),
            (build_text_box(0, WHITE_FILL), true),
            (format!("{rectangle}{}", build_text_box(0, WHITE_FILL)), false),
            (format!("{}{rectangle}", build_text_box(0, "")), true),
        ];
        for (shapes, expected) in cases {
            assert_eq!(is_hidden_in_slide(&shapes, "<sldLayout/>"), expected, "{shapes}");
        }
    }

    #[test]
    fn inherits_the_background_of_the_layout() {
        let layout = format!("<sldLayout><cSld><bg><bgPr>{BLACK_FILL}</bgPr></bg></cSld></sldLayout>");
        assert!(is_hidden_in_slide(&build_text_box(0, BLACK_FILL), &layout));
        assert!(!is_hidden_in_slide(&build_text_box(0, WHITE_FILL), &layout));
    }
}
