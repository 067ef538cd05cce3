//! Measures glyphs and joins them into text. A PDF has no words or lines, only positions.

use hayro::hayro_interpret::font::Glyph;
use hayro::hayro_interpret::hayro_cmap::BfString;
use hayro::kurbo::{Affine, Point, Vec2};

use crate::formats::legibility::MIN_FONT_POINTS;
use crate::fragment_collector::FragmentCollector;

/// A glyph's outline is given in thousandths of its size.
const UNITS_PER_EM: f64 = 1000.0;

/// A glyph in page coordinates.
pub struct PageGlyph {
    /// Empty if the font has no Unicode mapping for it.
    pub text: String,
    pub start: Point,
    pub end: Point,
    pub center: Point,
    pub direction: Vec2,
    pub size: f64,
    pub hidden: bool,
    /// The number of fills that were drawn before it.
    pub preceding_fill_count: usize,
}

/// Returns a `PageGlyph` without text, which is hidden if it is too small to read.
pub fn measure_glyph(glyph: &Glyph, transform: Affine, preceding_fill_count: usize) -> PageGlyph {
    let advance = match glyph {
        Glyph::Outline(outline) => outline.advance_width(),
        Glyph::Type3(type3) => type3.advance_width(),
    };
    let advance = f64::from(advance.unwrap_or(500.0));
    let start = transform * Point::ZERO;
    let baseline = transform * Point::new(UNITS_PER_EM, 0.0) - start;
    let em_width = baseline.hypot();
    let em_height = (transform * Point::new(0.0, UNITS_PER_EM) - start).hypot();
    // A Type 3 font defines its own units, so its size is unknown.
    let is_type3 = matches!(glyph, Glyph::Type3(_));
    let size = if is_type3 { em_height.max(em_width * advance / UNITS_PER_EM * 1.5) } else { em_height };
    PageGlyph {
        text: String::new(),
        start,
        end: transform * Point::new(advance, 0.0),
        center: transform * Point::new(advance / 2.0, UNITS_PER_EM * 0.3),
        direction: baseline / em_width.max(1e-9),
        size,
        hidden: (!is_type3 || size < 0.5) && (size < f64::from(MIN_FONT_POINTS) || em_width < 1.0),
        preceding_fill_count,
    }
}

pub fn decode_glyph(glyph: &Glyph) -> String {
    match glyph.as_unicode() {
        Some(BfString::Char(character)) => character.to_string(),
        Some(BfString::String(text)) => text,
        None => String::new(),
    }
}

pub fn append_glyphs(collector: &mut FragmentCollector, glyphs: &[PageGlyph], location: &str) {
    let mut previous: Option<&PageGlyph> = None;
    for glyph in glyphs {
        if let Some(previous) = previous {
            if is_overprint(previous, glyph) {
                continue;
            }
            if let Some(separator) = infer_separator(previous, glyph) {
                collector.append_text(separator, location, false);
            }
        }
        collector.append_text(&glyph.text, location, glyph.hidden);
        previous = Some(glyph);
    }
    collector.close_fragment();
}

/// Bold is sometimes simulated by drawing a glyph twice.
fn is_overprint(previous: &PageGlyph, glyph: &PageGlyph) -> bool {
    glyph.text == previous.text
        && (glyph.start - previous.start).hypot() < 0.3 * (previous.end - previous.start).hypot()
        && glyph.hidden == previous.hidden
}

fn infer_separator(previous: &PageGlyph, glyph: &PageGlyph) -> Option<&'static str> {
    let gap = glyph.start - previous.end;
    let size = previous.size.max(glyph.size);
    if gap.cross(previous.direction).abs() > size * 0.6 {
        return Some("\n");
    }
    let baseline_gap = gap.dot(previous.direction);
    let is_word_gap = baseline_gap > size * 0.15 || baseline_gap < -2.0 * size;
    (is_word_gap && previous.text != " " && glyph.text != " ").then_some(" ")
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_pdf, extract_fragments};

    #[test]
    fn infers_separators_from_positions() {
        let cases = [
            ("(a) Tj (b) Tj", "page 1: ab"),
            ("(a) Tj 20 0 Td (b) Tj", "page 1: a b"),
            ("(a) Tj 0 -20 Td (b) Tj", "page 1: a\nb"),
            ("(a) Tj 0.2 0 Td (a) Tj", "page 1: a"),
        ];
        for (operators, expected) in cases {
            let pdf = build_pdf(&format!("BT /F 12 Tf 50 100 Td {operators} ET"), "");
            assert_eq!(extract_fragments(pdf), [expected]);
        }
    }
}
