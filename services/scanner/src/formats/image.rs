//! Image files: their metadata, and their pixels for OCR.

use std::io::Cursor;

use anyhow::{Context, ensure};
use image::codecs::{gif::GifDecoder, png::PngDecoder, webp::WebPDecoder};
use image::{AnimationDecoder, DynamicImage, GrayAlphaImage, GrayImage, ImageDecoder, ImageFormat, ImageReader, Luma};

use super::binary::extract_strings;
use crate::fragment_collector::FragmentCollector;

const MAX_PIXEL_COUNT: u64 = 100_000_000;
/// A pixel with a lower alpha counts as transparent.
const MIN_OPAQUE_ALPHA: u8 = 128;
const DAMAGED_CAUSE: &str = "it is a damaged picture, or of an unknown kind";

pub fn extract_image(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let reader = ImageReader::new(Cursor::new(content)).with_guessed_format()?;
    let mut decoder = reader.into_decoder().context(DAMAGED_CAUSE)?;
    let (width, height) = decoder.dimensions();
    let orientation = decoder.orientation().context(DAMAGED_CAUSE)?;
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXEL_COUNT,
        "it is a picture of more than {} million pixels",
        MAX_PIXEL_COUNT / 1_000_000
    );
    for metadata in [decoder.exif_metadata(), decoder.xmp_metadata()].into_iter().flatten().flatten() {
        extract_strings(collector, &metadata, "metadata", true);
    }
    extract_png_text(collector, content);
    let mut decoded = DynamicImage::from_decoder(decoder).context(DAMAGED_CAUSE)?;
    decoded.apply_orientation(orientation);
    queue_renderings(collector, &decoded.into_luma_alpha8());
    ensure!(has_multiple_frames(content) == Some(false), "only the first frame or page of the picture was read");
    Ok(())
}

fn extract_png_text(collector: &mut FragmentCollector, content: &[u8]) {
    let Ok(reader) = png::Decoder::new(Cursor::new(content)).read_info() else { return };
    let info = reader.info();
    let compressed_texts = info.compressed_latin1_text.iter().map(|chunk| chunk.get_text());
    let utf8_texts = info.utf8_text.iter().map(|chunk| chunk.get_text());
    let uncompressed_texts = info.uncompressed_latin1_text.iter().map(|chunk| chunk.text.clone());
    for text in compressed_texts.chain(utf8_texts).flatten().chain(uncompressed_texts) {
        if !text.contains("xpacket") {
            collector.add_fragment(&text, "metadata", true);
        }
    }
}

fn queue_renderings(collector: &mut FragmentCollector, source: &GrayAlphaImage) {
    collector.queue_image(composite_over_background(source, 255), "picture", false);
    // A model may get a transparent image over black, or without its alpha channel.
    let transparent_count = source.pixels().filter(|pixel| pixel[1] < MIN_OPAQUE_ALPHA).count();
    if transparent_count * 4 > source.pixels().len() {
        collector.queue_image(composite_over_background(source, 0), "picture over black", true);
        collector.queue_image(isolate_transparent_pixels(source), "transparent part of picture", true);
    }
}

fn composite_over_background(source: &GrayAlphaImage, background_luma: u32) -> GrayImage {
    map_pixels(source, |channels| {
        let [luma, alpha] = channels.map(u32::from);
        ((luma * alpha + background_luma * (255 - alpha)) / 255) as u8
    })
}

fn isolate_transparent_pixels(source: &GrayAlphaImage) -> GrayImage {
    map_pixels(source, |[luma, alpha]| if alpha < MIN_OPAQUE_ALPHA { luma } else { 0 })
}

/// Applies `compute_luma` to the `[luma, alpha]` channels of each pixel of `source`.
fn map_pixels(source: &GrayAlphaImage, compute_luma: impl Fn([u8; 2]) -> u8) -> GrayImage {
    let mut output = GrayImage::new(source.width(), source.height());
    for (output_pixel, source_pixel) in output.pixels_mut().zip(source.pixels()) {
        *output_pixel = Luma([compute_luma(source_pixel.0)]);
    }
    output
}

/// Returns `None` if `content` cannot be decoded.
fn has_multiple_frames(content: &[u8]) -> Option<bool> {
    Some(match image::guess_format(content).ok()? {
        ImageFormat::Gif => GifDecoder::new(Cursor::new(content)).ok()?.into_frames().nth(1).is_some(),
        ImageFormat::Png => PngDecoder::new(Cursor::new(content)).ok()?.is_apng().ok()?,
        ImageFormat::WebP => WebPDecoder::new(Cursor::new(content)).ok()?.has_animation(),
        ImageFormat::Tiff => tiff::decoder::Decoder::new(Cursor::new(content)).ok()?.more_images(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renders_opaque_and_transparent_pixels() {
        let source = GrayAlphaImage::from_raw(2, 1, vec![10, 255, 20, 0]).unwrap();
        assert_eq!(composite_over_background(&source, 255).into_raw(), [10, 255]);
        assert_eq!(composite_over_background(&source, 0).into_raw(), [10, 0]);
        assert_eq!(isolate_transparent_pixels(&source).into_raw(), [0, 20]);
    }
}
