//! Runs the PDF interpreter and renderer on the pages of one document.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hayro::hayro_interpret::{
    Context, InterpreterCache, InterpreterSettings, InterpreterWarning, TransformExt, interpret_page,
};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::xref::XRef;
use hayro::kurbo::Rect;
use hayro::vello_cpu::color::palette::css::WHITE;
use image::GrayImage;

use super::glyphs::PageGlyph;
use super::images::{ImageCache, compute_luma};
use super::visibility::{PageContent, VisibilityDevice};

/// The longer side of a page that is rendered for OCR.
const RENDERED_PAGE_PIXELS: f32 = 2400.0;

pub struct PageInterpreter<'a> {
    xref: &'a XRef,
    /// From a document without layers, so that the interpreter draws all of them.
    no_layers_xref: &'a XRef,
    cache: InterpreterCache<'a>,
    image_cache: ImageCache,
    settings: InterpreterSettings,
    has_warning: Arc<AtomicBool>,
}

impl<'a> PageInterpreter<'a> {
    pub fn new(xref: &'a XRef, no_layers_xref: &'a XRef) -> Self {
        let has_warning = Arc::new(AtomicBool::new(false));
        let sink_flag = has_warning.clone();
        let warning_sink = Arc::new(move |warning| {
            let is_relevant = !matches!(warning, InterpreterWarning::UnresolvedAnnotationAppearance);
            sink_flag.fetch_or(is_relevant, Ordering::Relaxed);
        });
        let settings = InterpreterSettings { warning_sink, ..InterpreterSettings::default() };
        Self {
            xref,
            no_layers_xref,
            cache: InterpreterCache::new(),
            image_cache: ImageCache::new(),
            settings,
            has_warning,
        }
    }

    /// Glyphs in disabled layers come last, and are hidden.
    pub fn interpret_all_layers(&mut self, page: &Page<'a>) -> PageContent {
        let mut content = self.interpret_enabled_layers(page, self.xref);
        if self.xref.has_optional_content_groups() {
            let build_key = |glyph: &PageGlyph| (glyph.start.x.to_bits(), glyph.start.y.to_bits(), glyph.text.clone());
            let enabled_keys: HashSet<_> = content.glyphs.iter().map(build_key).collect();
            for glyph in self.interpret_enabled_layers(page, self.no_layers_xref).glyphs {
                if !enabled_keys.contains(&build_key(&glyph)) {
                    content.glyphs.push(PageGlyph { hidden: true, ..glyph });
                }
            }
        }
        content
    }

    /// The catalog of `layers_xref` determines which layers are enabled.
    fn interpret_enabled_layers(&mut self, page: &Page<'a>, layers_xref: &'a XRef) -> PageContent {
        let (width, height) = page.render_dimensions();
        let bounds = Rect::new(0.0, 0.0, width.into(), height.into());
        let transform = page.initial_transform(true).to_kurbo();
        let mut context = Context::new(transform, bounds, &self.cache, layers_xref, self.settings.clone());
        let mut device = VisibilityDevice::new(bounds, &mut self.image_cache);
        interpret_page(page, &mut context, &mut device);
        device.into_content()
    }

    pub fn render_page<'p>(&self, page: &'p Page<'p>) -> GrayImage {
        let (width, height) = page.render_dimensions();
        let scale = RENDERED_PAGE_PIXELS / width.max(height);
        let pixmap_settings = hayro::PixmapSettings { x_scale: scale, y_scale: scale, bg_color: WHITE };
        let render_settings = hayro::RenderSettings::default();
        let pixmap =
            hayro::render(page, &hayro::RenderCache::new(), &self.settings, &render_settings, &pixmap_settings);
        let pixels = pixmap.data().iter().map(|pixel| compute_luma(&[pixel.r, pixel.g, pixel.b])).collect();
        GrayImage::from_raw(pixmap.width().into(), pixmap.height().into(), pixels).unwrap_or_default()
    }

    /// Whether any content failed to decode since the last call.
    pub fn take_warning(&self) -> bool {
        self.has_warning.swap(false, Ordering::Relaxed)
    }
}
