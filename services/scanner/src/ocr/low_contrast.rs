//! Amplifies text that has almost the luma of its background, so that OCR can recognize it.

use image::{GrayImage, Luma};

/// Luma differences up to this, out of 255, are hard to see.
pub const MAX_LOW_CONTRAST: u8 = 48;
const TILE_SIZE: u32 = 48;
/// High-contrast pixels are masked in tiles of this size, with a margin of one tile.
const MASK_TILE_SIZE: u32 = 4;
const MIN_DARK_PIXEL_COUNT: u32 = 300;

#[derive(Clone, Copy)]
struct Tile {
    left: u32,
    top: u32,
    right: u32,
    bottom: u32,
}

impl Tile {
    /// A square of side `size`, clipped to the image's dimensions.
    fn new(left: u32, top: u32, size: u32, (width, height): (u32, u32)) -> Self {
        Self { left, top, right: width.min(left + size), bottom: height.min(top + size) }
    }

    fn points(self) -> impl Iterator<Item = (u32, u32)> {
        (self.top..self.bottom).flat_map(move |y| (self.left..self.right).map(move |x| (x, y)))
    }
}

fn split_into_tiles(dimensions: (u32, u32), size: u32) -> impl Iterator<Item = Tile> {
    let (width, height) = dimensions;
    let step = size as usize;
    (0..height)
        .step_by(step)
        .flat_map(move |top| (0..width).step_by(step).map(move |left| Tile::new(left, top, size, dimensions)))
}

#[expect(clippy::indexing_slicing, reason = "a `Tile` is clipped to the dimensions of `image`")]
fn get_luma(image: &GrayImage, point: (u32, u32)) -> u8 {
    image[point][0]
}

#[expect(clippy::indexing_slicing, reason = "a `Tile` is clipped to the dimensions of `image`")]
fn set_luma(image: &mut GrayImage, point: (u32, u32), luma: u8) {
    image[point] = Luma([luma]);
}

#[expect(clippy::indexing_slicing, reason = "`histogram` has an entry for every `u8`")]
fn compute_histogram(image: &GrayImage, tile: Tile) -> [usize; 256] {
    let mut histogram = [0; 256];
    tile.points().for_each(|point| histogram[usize::from(get_luma(image, point))] += 1);
    histogram
}

/// Renders pixels that differ only slightly from a uniform background in black on white.
/// Returns `None` if there are fewer than `MIN_DARK_PIXEL_COUNT`.
pub fn amplify_low_contrast(image: &GrayImage) -> Option<GrayImage> {
    let mut contrast = measure_contrast(image)?;
    mask_high_contrast(&mut contrast);
    let mut amplified = GrayImage::from_pixel(image.width(), image.height(), Luma([255]));
    let mut dark_pixel_count = 0;
    for tile in split_into_tiles(image.dimensions(), TILE_SIZE) {
        let max_contrast = u32::from(tile.points().map(|point| get_luma(&contrast, point)).max()?);
        if max_contrast < 2 {
            continue;
        }
        for point in tile.points() {
            let luma = 255 - (u32::from(get_luma(&contrast, point)) * 255 / max_contrast) as u8;
            set_luma(&mut amplified, point, luma);
            dark_pixel_count += u32::from(luma < 128);
        }
    }
    (dark_pixel_count >= MIN_DARK_PIXEL_COUNT).then_some(amplified)
}

/// Returns each pixel's difference from the most frequent luma of its tile, or 255 if the tile is not uniform.
fn measure_contrast(image: &GrayImage) -> Option<GrayImage> {
    let mut contrast = GrayImage::new(image.width(), image.height());
    for tile in split_into_tiles(image.dimensions(), TILE_SIZE) {
        let histogram = compute_histogram(image, tile);
        let (background, background_count) = (0..=u8::MAX).zip(histogram).max_by_key(|(_, count)| *count)?;
        let is_uniform = background_count * 5 >= tile.points().count() * 2;
        tile.points().for_each(|point| {
            let difference = if is_uniform { get_luma(image, point).abs_diff(background) } else { 255 };
            set_luma(&mut contrast, point, difference);
        });
    }
    Some(contrast)
}

/// Zeroes the pixels around ordinary text, whose anti-aliased edges have low contrast too.
fn mask_high_contrast(contrast: &mut GrayImage) {
    let dimensions = contrast.dimensions();
    let high_contrast_tiles: Vec<_> = split_into_tiles(dimensions, MASK_TILE_SIZE)
        .filter(|tile| tile.points().any(|point| get_luma(contrast, point) > MAX_LOW_CONTRAST))
        .collect();
    for tile in high_contrast_tiles {
        let left = tile.left.saturating_sub(MASK_TILE_SIZE);
        let top = tile.top.saturating_sub(MASK_TILE_SIZE);
        Tile::new(left, top, 3 * MASK_TILE_SIZE, dimensions).points().for_each(|point| set_luma(contrast, point, 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A square of side `size` in the top left corner of a white image.
    fn draw_square(size: u32, luma: u8) -> GrayImage {
        GrayImage::from_fn(100, 60, |x, y| Luma([if x < size && y < size { luma } else { 255 }]))
    }

    #[test]
    fn amplifies_only_large_low_contrast_areas() {
        assert_eq!(amplify_low_contrast(&draw_square(20, 250)), Some(draw_square(20, 0)));
        for (size, luma) in [(20, 0), (20, 254), (20, 255), (10, 250)] {
            assert!(amplify_low_contrast(&draw_square(size, luma)).is_none(), "size {size}, luma {luma}");
        }
    }

    #[test]
    fn tiles_cover_each_pixel_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut visit_counts = GrayImage::new(random.u32(1..60), random.u32(1..60));
            for point in split_into_tiles(visit_counts.dimensions(), random.u32(1..50)).flat_map(Tile::points) {
                visit_counts[point][0] += 1;
            }
            assert!(visit_counts.pixels().all(|count| count[0] == 1));
        }
    }
}
