//! Records the drawing operations of a page, and determines which glyphs are visible.

use std::rc::Rc;

use hayro::hayro_interpret::font::GlyphRun;
use hayro::hayro_interpret::{
    BlendMode, CacheKey, ClipPath, Device, DrawMode, DrawProps, FillRule, Image, ImageDrawProps, Paint, SoftMask,
};
use hayro::hayro_syntax::object::{self, Dict};
use hayro::kurbo::{Affine, BezPath, PathEl, Point, Rect, Shape};
use image::GrayImage;

use super::glyphs::{PageGlyph, decode_glyph, measure_glyph};
use super::images::{DecodedImage, ImageCache, decode_image};
use super::objects::decode_text_string;
use crate::formats::legibility::{Color, MIN_OPACITY, Rgba, WHITE, has_low_contrast};

/// An image whose longer side is drawn smaller than this contains no sentence.
const MIN_IMAGE_POINTS: f64 = 100.0;
/// Only smaller images stay cached from one page to the next.
const MAX_CACHED_IMAGE_BYTES: usize = 2 << 20;
/// Up to this many glyphs without a Unicode mapping are assumed to be bullets, ligatures or mathematics.
const MAX_UNMAPPED_GLYPH_COUNT: usize = 20;

enum FillPaint {
    Solid(Color),
    Image { pixels: Rc<GrayImage>, page_to_pixels: Affine },
    Unknown,
}

struct Outline {
    path: BezPath,
    rule: FillRule,
}

impl Outline {
    fn contains(&self, point: Point) -> bool {
        let winding = self.path.winding(point);
        if self.rule == FillRule::EvenOdd { winding % 2 != 0 } else { winding != 0 }
    }
}

struct Fill {
    bounds: Rect,
    /// `None` for a rectangle.
    outline: Option<Outline>,
    paint: FillPaint,
    opacity: f32,
    /// Whether it hides what was drawn before it.
    occludes: bool,
}

impl Fill {
    fn contains(&self, point: Point) -> bool {
        self.bounds.contains(point) && self.outline.as_ref().is_none_or(|outline| outline.contains(point))
    }
}

pub struct PageImage {
    pub cache_key: u128,
    pub pixels: Rc<GrayImage>,
}

#[derive(Default)]
pub struct PageContent {
    pub glyphs: Vec<PageGlyph>,
    /// Text that extractors return instead of the glyphs.
    pub replacement_texts: Vec<String>,
    pub images: Vec<PageImage>,
    /// The page is a scan, or its text is drawn as paths.
    pub needs_ocr: bool,
    pub has_hidden_unmapped_glyphs: bool,
}

pub struct VisibilityDevice<'c> {
    content: PageContent,
    fills: Vec<Fill>,
    page_bounds: Rect,
    clip_stack: Vec<Rect>,
    opacity_stack: Vec<f32>,
    curve_count: usize,
    image_area: f64,
    image_cache: &'c mut ImageCache,
}

impl<'c> VisibilityDevice<'c> {
    pub fn new(page_bounds: Rect, image_cache: &'c mut ImageCache) -> Self {
        image_cache
            .retain(|_, entry| entry.as_ref().is_some_and(|cached| cached.pixels.len() < MAX_CACHED_IMAGE_BYTES));
        Self {
            content: PageContent::default(),
            fills: Vec::new(),
            page_bounds,
            clip_stack: Vec::new(),
            opacity_stack: Vec::new(),
            curve_count: 0,
            image_area: 0.0,
            image_cache,
        }
    }

    pub fn into_content(mut self) -> PageContent {
        self.hide_occluded_glyphs();
        let hidden_unmapped_count = self.count_glyphs(|glyph| glyph.hidden && glyph.text.is_empty());
        self.content.has_hidden_unmapped_glyphs = hidden_unmapped_count > MAX_UNMAPPED_GLYPH_COUNT;
        self.content.needs_ocr = self.needs_ocr();
        self.content
    }

    fn clip_bounds(&self) -> Rect {
        self.clip_stack.last().copied().unwrap_or(self.page_bounds)
    }

    fn group_opacity(&self) -> f32 {
        self.opacity_stack.last().copied().unwrap_or(1.0)
    }

    /// Whether `foreground` is too close to the color under `point`. Returns `false` if that color is unknown.
    fn has_low_contrast_at(&self, point: Point, foreground: Color, opacity: f32) -> bool {
        let Some(fill) = self.fills.iter().rev().find(|fill| fill.opacity > 0.3 && fill.contains(point)) else {
            return has_low_contrast(foreground, opacity, WHITE);
        };
        match &fill.paint {
            FillPaint::Solid(color) => {
                let background = color.map(|channel| 1.0 - (1.0 - channel) * fill.opacity);
                has_low_contrast(foreground, opacity, background)
            }
            // Only the luma of an image is known.
            FillPaint::Image { pixels, page_to_pixels } => {
                let position = *page_to_pixels * point;
                let luma = foreground[0] * 0.3 + foreground[1] * 0.59 + foreground[2] * 0.11;
                pixels
                    .get_pixel_checked(position.x as u32, position.y as u32)
                    .is_some_and(|pixel| has_low_contrast([luma; 3], opacity, [f32::from(pixel[0]) / 255.0; 3]))
            }
            FillPaint::Unknown => false,
        }
    }

    /// Records `fill` with the current clip and group opacity applied.
    fn add_fill(&mut self, mut fill: Fill) {
        fill.bounds = fill.bounds.intersect(self.clip_bounds());
        fill.opacity *= self.group_opacity();
        fill.occludes &= fill.opacity > 0.87;
        // Table borders and underlines neither form a background nor occlude text.
        if fill.bounds.width().min(fill.bounds.height()) > 2.5 {
            self.fills.push(fill);
        }
    }

    fn hide_occluded_glyphs(&mut self) {
        let occluders: Vec<_> = self.fills.iter().enumerate().filter(|(_, fill)| fill.occludes).collect();
        for glyph in &mut self.content.glyphs {
            let first_above = occluders.partition_point(|(index, _)| *index < glyph.preceding_fill_count);
            glyph.hidden |= occluders.iter().skip(first_above).any(|(_, fill)| {
                fill.contains(glyph.center) && fill.bounds.height().min(fill.bounds.width()) > glyph.size * 0.5
            });
        }
    }

    fn count_glyphs(&self, predicate: fn(&PageGlyph) -> bool) -> usize {
        self.content.glyphs.iter().filter(|glyph| predicate(glyph)).count()
    }

    fn needs_ocr(&self) -> bool {
        let mapped_count = self.count_glyphs(|glyph| !glyph.hidden && !glyph.text.is_empty());
        let unmapped_count = self.count_glyphs(|glyph| !glyph.hidden && glyph.text.is_empty());
        let mut runs = self.content.glyphs.chunk_by(|left, right| left.text.is_empty() == right.text.is_empty());
        runs.any(|run| run.len() > MAX_UNMAPPED_GLYPH_COUNT && run.first().is_some_and(|glyph| glyph.text.is_empty()))
            || unmapped_count > mapped_count
            || (mapped_count < 50 && self.image_area > self.page_bounds.area() / 2.0)
            || self.curve_count > 500 + 20 * mapped_count
    }

    /// Text that is filled and then stroked is drawn twice. Returns the index of the glyphs that `run` repeats.
    fn find_repeated_run(&self, run: &GlyphRun, transform: Affine, mode: &DrawMode) -> Option<usize> {
        if !matches!(mode, DrawMode::Stroke(_)) {
            return None;
        }
        let index = self.content.glyphs.len().checked_sub(run.glyphs().len())?;
        let run_start = run.glyphs().first().map(|glyph| transform * glyph.transform() * Point::ZERO);
        (self.content.glyphs.get(index).map(|glyph| glyph.start) == run_start).then_some(index)
    }
}

fn get_solid_color(paint: &Paint) -> Option<Rgba> {
    let Paint::Color(color) = paint else { return None };
    let [red, green, blue, opacity] = color.to_rgba().components();
    Some(Rgba { color: [red, green, blue], opacity })
}

impl<'a> Device<'a> for VisibilityDevice<'_> {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, mode: &DrawMode) {
        let foreground = get_solid_color(&props.paint);
        let opacity = foreground.map_or(1.0, |rgba| rgba.opacity) * self.group_opacity();
        let is_run_hidden = matches!(mode, DrawMode::Invisible) || opacity < MIN_OPACITY;
        let repeated_run_index = self.find_repeated_run(run, props.transform, mode);
        for (index, glyph) in run.glyphs().iter().enumerate() {
            let measured = measure_glyph(glyph, props.transform * glyph.transform(), self.fills.len());
            let hidden = is_run_hidden
                || measured.hidden
                || !self.clip_bounds().contains(measured.center)
                || foreground.is_some_and(|rgba| self.has_low_contrast_at(measured.center, rgba.color, opacity));
            match repeated_run_index.and_then(|run_index| self.content.glyphs.get_mut(run_index + index)) {
                Some(repeated_glyph) => repeated_glyph.hidden &= hidden,
                None => self.content.glyphs.push(PageGlyph { text: decode_glyph(glyph), hidden, ..measured }),
            }
        }
    }

    fn draw_path(&mut self, path: &BezPath, props: DrawProps<'a>, mode: &DrawMode) {
        let solid_color = get_solid_color(&props.paint);
        let paint = solid_color.map_or(FillPaint::Unknown, |rgba| FillPaint::Solid(rgba.color));
        let opacity = solid_color.map_or(1.0, |rgba| rgba.opacity);
        let occludes = solid_color.is_some() && props.soft_mask.is_none() && props.blend_mode == BlendMode::Normal;
        match mode {
            DrawMode::Fill(rule) | DrawMode::FillAndStroke(rule, _) => {
                self.curve_count +=
                    path.elements().iter().filter(|element| matches!(element, PathEl::CurveTo(..))).count();
                let outline = Outline { path: props.transform * path, rule: *rule };
                let bounds = outline.path.bounding_box();
                self.add_fill(Fill { bounds, outline: Some(outline), paint, opacity, occludes });
            }
            // A thick straight line is equivalent to a filled rectangle.
            DrawMode::Stroke(stroke) if path.elements().len() == 2 => {
                let half_width = f64::from(stroke.line_width) / 2.0;
                let line_bounds = path.bounding_box();
                let bounds = props.transform.transform_rect_bbox(line_bounds.inflate(half_width, half_width));
                let is_axis_aligned = line_bounds.area() == 0.0;
                self.add_fill(Fill { bounds, outline: None, paint, opacity, occludes: occludes && is_axis_aligned });
            }
            _ => {}
        }
    }

    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        let width = f64::from(image.width());
        let height = f64::from(image.height());
        let bounds = props.transform.transform_rect_bbox(Rect::new(0.0, 0.0, width, height));
        let cache_key = image.cache_key();
        let decoded = self.image_cache.entry(cache_key).or_insert_with(|| decode_image(&image)).clone();
        let Some(DecodedImage { pixels, is_opaque }) = decoded else { return };
        self.image_area += bounds.intersect(self.clip_bounds()).area();
        if bounds.width().max(bounds.height()) >= MIN_IMAGE_POINTS {
            self.content.images.push(PageImage { cache_key, pixels: pixels.clone() });
        }
        let scale = Affine::scale_non_uniform(f64::from(pixels.width()) / width, f64::from(pixels.height()) / height);
        let page_to_pixels = scale * props.transform.inverse();
        let paint = if is_opaque { FillPaint::Image { pixels, page_to_pixels } } else { FillPaint::Unknown };
        let occludes = is_opaque && props.soft_mask.is_none() && props.blend_mode == BlendMode::Normal;
        self.add_fill(Fill { bounds, outline: None, paint, opacity: 1.0, occludes });
    }

    fn push_clip_path(&mut self, clip: &ClipPath) {
        self.clip_stack.push(self.clip_bounds().intersect(clip.path.bounding_box()));
    }

    fn pop_clip(&mut self) {
        self.clip_stack.pop();
    }

    fn push_transparency_group(
        &mut self,
        opacity: f32,
        mask: Option<SoftMask<'a>>,
        blend_mode: BlendMode,
        _: bool,
        _: bool,
    ) {
        // A masked or blended group is not known to occlude anything, so it stays below the threshold in `add_fill`.
        let factor = if mask.is_none() && blend_mode == BlendMode::Normal { 1.0 } else { 0.85 };
        self.opacity_stack.push(self.group_opacity() * opacity * factor);
    }

    fn pop_transparency_group(&mut self) {
        self.opacity_stack.pop();
    }

    fn begin_marked_content(&mut self, _: &[u8], properties: Option<&Dict<'_>>) {
        let strings = ["ActualText", "Alt", "E"].into_iter().filter_map(|key| properties?.get::<object::String>(key));
        let texts = strings.map(|string| decode_text_string(string.as_bytes()));
        self.content.replacement_texts.extend(texts.filter(|text| text.len() > 8));
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_pdf, is_sample_hidden};

    #[test]
    fn detects_hidden_glyphs() {
        let cases = [
            ("TEXT", false),
            ("3 Tr TEXT", true),
            ("1 g TEXT", true),
            ("0 0 200 200 re f 1 g TEXT", false),
            ("TEXT 1 g 0 0 200 200 re f", true),
            ("0.1 0 0 0.1 0 0 cm TEXT", true),
            ("0 0 10 10 re W n TEXT", true),
        ];
        for (template, expected) in cases {
            let operators = template.replace("TEXT", "BT /F 12 Tf 50 100 Td (sample) Tj ET");
            assert_eq!(is_sample_hidden(build_pdf(&operators, "")), expected, "{template}");
        }
    }
}
