//! Decodes the images of a PDF to grayscale.

use std::collections::HashMap;
use std::rc::Rc;

use hayro::hayro_interpret::{Image, ImageData, LumaData};
use image::GrayImage;

#[derive(Clone)]
pub struct DecodedImage {
    pub pixels: Rc<GrayImage>,
    pub is_opaque: bool,
}

/// Decoding results by cache key, because an image such as a letterhead is on every page.
pub type ImageCache = HashMap<u128, Option<DecodedImage>>;

pub fn compute_luma(&[red, green, blue]: &[u8; 3]) -> u8 {
    ((u32::from(red) * 77 + u32::from(green) * 150 + u32::from(blue) * 29) >> 8) as u8
}

pub fn decode_image(source: &Image) -> Option<DecodedImage> {
    let mut decoded = None;
    match source {
        Image::Stencil(stencil) => stencil.with_stencil(|mask, _| decoded = convert_stencil(&mask), None),
        Image::Raster(raster) => raster.with_rgba(|data, alpha| decoded = convert_raster(data, alpha.as_ref()), None),
    }
    decoded
}

fn convert_stencil(mask: &LumaData) -> Option<DecodedImage> {
    let pixels = GrayImage::from_raw(mask.width, mask.height, mask.data.iter().map(|coverage| !coverage).collect())?;
    Some(DecodedImage { pixels: Rc::new(pixels), is_opaque: false })
}

/// Composites `data` over white if `alpha` has the same size.
fn convert_raster(data: ImageData, alpha: Option<&LumaData>) -> Option<DecodedImage> {
    let width = data.width();
    let height = data.height();
    let mut luma_values: Vec<u8> = match data {
        ImageData::Luma(luma) => luma.data,
        ImageData::Rgb(rgb) => rgb.data.as_chunks().0.iter().map(compute_luma).collect(),
    };
    if let Some(alpha) = alpha.filter(|alpha| alpha.data.len() == luma_values.len()) {
        for (luma, opacity) in luma_values.iter_mut().zip(&alpha.data) {
            *luma = !((u32::from(!*luma) * u32::from(*opacity) / 255) as u8);
        }
    }
    let pixels = GrayImage::from_raw(width, height, luma_values)?;
    Some(DecodedImage { pixels: Rc::new(pixels), is_opaque: alpha.is_none() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn luma_of_gray_is_its_channel_value() {
        for value in 0..=u8::MAX {
            assert_eq!(compute_luma(&[value; 3]), value);
        }
    }
}
