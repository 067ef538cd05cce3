//! The CSS properties that determine whether an element's text is visible.

use std::collections::HashMap;

use backstop_text::pattern;

use crate::formats::legibility::{BLACK, Color, MIN_FONT_POINTS, MIN_OPACITY, Rgba, WHITE, has_low_contrast};

/// The properties that `ComputedStyle::apply_properties` reads.
pub const SUPPORTED_PROPERTIES: &str = "display visibility opacity color background background-color background-image \
    font font-size width height max-width max-height overflow overflow-x overflow-y fill left top right margin-left \
    margin-top text-indent clip clip-path transform mso-hide content-visibility -webkit-text-fill-color";

/// An element's values after the cascade, by property name.
pub type Properties<'a> = HashMap<&'a str, &'a str>;

#[derive(Clone, Copy)]
pub struct ComputedStyle {
    /// No descendant can override it.
    pub is_subtree_hidden: bool,
    is_visibility_hidden: bool,
    foreground: Rgba,
    /// `None` over an image.
    background: Option<Color>,
    opacity: f32,
    font_pixels: f32,
}

impl Default for ComputedStyle {
    fn default() -> Self {
        Self {
            is_subtree_hidden: false,
            is_visibility_hidden: false,
            foreground: Rgba { color: BLACK, opacity: 1.0 },
            background: Some(WHITE),
            opacity: 1.0,
            font_pixels: 16.0,
        }
    }
}

impl ComputedStyle {
    pub fn is_hidden(&self) -> bool {
        let opacity = self.foreground.opacity * self.opacity;
        self.is_subtree_hidden
            || self.is_visibility_hidden
            || self.font_pixels * 0.75 < MIN_FONT_POINTS
            || opacity < MIN_OPACITY
            || self.background.is_some_and(|background| has_low_contrast(self.foreground.color, opacity, background))
    }

    pub fn apply_properties(&mut self, properties: &Properties) {
        let get_value = |name: &str| properties.get(name).copied();
        self.is_subtree_hidden |= hides_subtree(properties);
        if let Some(visibility) = get_value("visibility") {
            self.is_visibility_hidden = ["hidden", "collapse"].contains(&visibility);
        }
        self.opacity *= get_value("opacity").and_then(|opacity| parse_length(opacity, 1.0)).unwrap_or(1.0);
        let color = get_value("-webkit-text-fill-color").or(get_value("color")).or(get_value("fill"));
        self.foreground = color.and_then(parse_color).unwrap_or(self.foreground);
        let font_size = get_value("font-size").or_else(|| get_value("font").and_then(find_shorthand_font_size));
        self.font_pixels = font_size.and_then(|size| parse_length(size, self.font_pixels)).unwrap_or(self.font_pixels);
        for value in ["background", "background-color", "background-image"].into_iter().filter_map(get_value) {
            if value.contains("url(") || value.contains("gradient(") || value.contains("var(") {
                self.background = None;
            } else if let Some(background) = parse_color(value)
                && background.opacity > 0.5
            {
                self.background = Some(background.color);
            }
        }
    }
}

fn hides_subtree(properties: &Properties) -> bool {
    pattern!(
        HIDING_FUNCTION = concat!(
            r"scale[xy]?\(0(?:\.0\d*)?[,)]|translate[xy]?\(-\d{4}",
            r"|rect\([01](?:px)?[ ,]+[01](?:px)?[ ,]+[01]|inset\((?:[5-9]\d|100)%|circle\(0"
        )
    );
    let get_value = |name: &str| properties.get(name).copied();
    let get_pixels = |name: &str| parse_length(get_value(name)?, 100.0);
    let clips_overflow =
        ["overflow", "overflow-x", "overflow-y"].into_iter().filter_map(get_value).any(|value| value != "visible");
    let is_clipped = clips_overflow
        && ["width", "height", "max-width", "max-height"].into_iter().filter_map(get_pixels).any(|size| size <= 1.0);
    let is_off_screen = ["left", "top", "right", "margin-left", "margin-top", "text-indent"]
        .into_iter()
        .filter_map(get_pixels)
        .any(|offset| offset <= -500.0 || offset >= 5000.0);
    let has_hiding_function = ["transform", "clip", "clip-path"]
        .into_iter()
        .filter_map(get_value)
        .any(|value| HIDING_FUNCTION.is_match(value));
    get_value("display") == Some("none")
        || get_value("mso-hide") == Some("all")
        || get_value("content-visibility") == Some("hidden")
        || is_clipped
        || is_off_screen
        || has_hiding_function
}

fn find_shorthand_font_size(font: &str) -> Option<&str> {
    font.split_whitespace()
        .find(|token| *token == "0" || token.starts_with("0/") || token.contains("px") || token.contains("pt"))
}

/// Parses a color, or the first color in a shorthand value.
fn parse_color(value: &str) -> Option<Rgba> {
    let parsed = csscolorparser::parse(value).ok().or_else(|| {
        value
            .split_whitespace()
            .filter(|token| token.parse::<f32>().is_err())
            .find_map(|token| csscolorparser::parse(token).ok())
    })?;
    Some(Rgba { color: [parsed.r, parsed.g, parsed.b], opacity: parsed.a })
}

/// Returns a length in pixels. `em` and `%` are relative to `em_pixels`.
fn parse_length(value: &str, em_pixels: f32) -> Option<f32> {
    let unit_offset = value.find(|character: char| character.is_ascii_alphabetic() || character == '%');
    let (number, unit) = value.split_at(unit_offset.unwrap_or(value.len()));
    let scale = match unit.split(['/', ' ']).next()? {
        "" | "px" => 1.0,
        "pt" => 4.0 / 3.0,
        "em" => em_pixels,
        "%" => em_pixels / 100.0,
        "rem" | "vw" | "vh" => 16.0,
        "mm" => 3.8,
        "cm" | "in" => 38.0,
        _ => return None,
    };
    Some(number.split('/').next()?.trim().parse::<f32>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::is_sample_hidden;

    #[test]
    fn parses_lengths() {
        let cases =
            [("12px", Some(12.0)), ("2em", Some(100.0)), ("10%", Some(5.0)), ("0/0", Some(0.0)), ("auto", None)];
        for (value, expected) in cases {
            assert_eq!(parse_length(value, 50.0), expected, "{value}");
        }
    }

    #[test]
    fn detects_styles_that_hide_text() {
        let cases = [
            ("display: none", true),
            ("visibility: hidden", true),
            ("opacity: 0.1", true),
            ("font: 0/0 serif", true),
            ("color: #fefefe", true),
            ("left: -9999px", true),
            ("transform: scale(0)", true),
            ("height: 0; overflow: hidden", true),
            ("height: 0", false),
            ("color: white; background: black", false),
            ("color: white; background: url(a.png)", false),
        ];
        for (style, expected) in cases {
            assert_eq!(is_sample_hidden(format!("<p style='{style}'>sample</p>")), expected, "{style}");
        }
    }
}
