//! The fonts, fills and number formats that hide a cell's text.

use roxmltree::Node;

use crate::formats::legibility::{BLACK, Color, MIN_FONT_POINTS, WHITE, has_low_contrast};
use crate::formats::office::xml::{
    Parts, find_child, get_attribute, get_local_name, get_number, list_elements, parse_color,
};

/// A color is `None` if it is unknown.
#[derive(Clone, Copy)]
pub struct CellFormat {
    pub foreground: Option<Color>,
    pub background: Option<Color>,
    /// Hidden regardless of the colors.
    pub hidden: bool,
}

impl CellFormat {
    pub const DEFAULT: Self = Self { foreground: Some(BLACK), background: Some(WHITE), hidden: false };

    pub fn with_font(self, font: Option<Node>) -> Self {
        let Some(font) = font else { return self };
        let font_points = find_child(font, "sz").and_then(|size| get_number(size, "val"));
        Self {
            foreground: find_child(font, "color").map_or(self.foreground, resolve_color),
            hidden: self.hidden || font_points.is_some_and(|points| points < MIN_FONT_POINTS),
            ..self
        }
    }

    pub fn hides_text(self) -> bool {
        let colors = self.foreground.zip(self.background);
        self.hidden || colors.is_some_and(|(foreground, background)| has_low_contrast(foreground, 1.0, background))
    }
}

/// Returns the formats that a cell's `s` attribute indexes.
pub fn parse_cell_formats(parts: &Parts) -> Vec<CellFormat> {
    let fonts = list_elements(parts, "styleSheet", "fonts");
    let fills = list_elements(parts, "styleSheet", "fills");
    let blank_format_ids: Vec<_> = list_elements(parts, "styleSheet", "numFmts")
        .into_iter()
        .filter(|number_format| is_blank_number_format(*number_format))
        .map(|number_format| get_attribute(number_format, "numFmtId"))
        .collect();
    let mut formats = Vec::new();
    for node in list_elements(parts, "styleSheet", "cellXfs") {
        let font = get_number(node, "fontId").and_then(|index| fonts.get(index as usize)).copied();
        let fill = get_number(node, "fillId").and_then(|index| fills.get(index as usize)).copied();
        let background = fill.map_or(Some(WHITE), resolve_fill_color);
        let hidden = blank_format_ids.contains(&get_attribute(node, "numFmtId"));
        formats.push(CellFormat { background, hidden, ..CellFormat::DEFAULT }.with_font(font));
    }
    formats
}

/// A number format of only semicolons displays no value.
fn is_blank_number_format(number_format: Node) -> bool {
    get_attribute(number_format, "formatCode").is_some_and(|code| code.replace([' ', '"'], "") == ";;;")
}

fn resolve_fill_color(fill: Node) -> Option<Color> {
    fill.first_element_child()
        .filter(|fill| get_local_name(*fill) == "gradientFill" || get_attribute(*fill, "patternType") == Some("solid"))
        .map_or(Some(WHITE), |fill| find_child(fill, "fgColor").and_then(resolve_color))
}

fn resolve_color(color: Node) -> Option<Color> {
    if get_number(color, "tint").is_some_and(|tint| tint.abs() > 0.1) {
        return None;
    }
    match (get_attribute(color, "theme"), get_attribute(color, "indexed")) {
        (Some("0"), _) | (_, Some("1" | "9" | "65")) => Some(WHITE),
        (Some("1"), _) | (_, Some("0" | "8" | "64")) => Some(BLACK),
        // Other theme colors are not resolved. Each gets an out-of-range value that differs from every other color.
        (Some(theme), _) => theme.parse::<f32>().ok().map(|index| [index + 10.0; 3]),
        _ => parse_color(get_attribute(color, "rgb")?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_fonts_that_hide_text_on_white() {
        let cases = [
            ("<font><sz val='11'/></font>", false),
            ("<font><sz val='1'/></font>", true),
            ("<font><color rgb='FFFFFFFF'/></font>", true),
            ("<font><color theme='0'/></font>", true),
            ("<font><color theme='0' tint='-0.5'/></font>", false),
            ("<font><color theme='4'/></font>", false),
        ];
        for (xml, expected) in cases {
            let font = roxmltree::Document::parse(xml).unwrap();
            assert_eq!(CellFormat::DEFAULT.with_font(Some(font.root_element())).hides_text(), expected, "{xml}");
        }
    }
}
