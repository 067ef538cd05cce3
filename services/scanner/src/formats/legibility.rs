//! The thresholds below which rendered text counts as hidden, for all formats.

/// Red, green and blue, from 0 to 1.
pub type Color = [f32; 3];
pub const WHITE: Color = [1.0; 3];
pub const BLACK: Color = [0.0; 3];

pub const MIN_FONT_POINTS: f32 = 3.5;
pub const MIN_OPACITY: f32 = 0.13;
const MIN_CHANNEL_CONTRAST: f32 = 0.13;

#[derive(Clone, Copy)]
pub struct Rgba {
    pub color: Color,
    pub opacity: f32,
}

/// Whether `foreground`, drawn at `opacity`, is too close to `background` in every channel to be noticed.
pub fn has_low_contrast(foreground: Color, opacity: f32, background: Color) -> bool {
    let mut channels = foreground.iter().zip(background);
    channels.all(|(foreground, background)| (foreground - background).abs() * opacity < MIN_CHANNEL_CONTRAST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contrast_depends_on_every_channel_and_on_opacity() {
        let cases = [([0.9; 3], 1.0, true), ([1.0, 1.0, 0.0], 1.0, false), (BLACK, 1.0, false), (BLACK, 0.1, true)];
        for (foreground, opacity, expected) in cases {
            assert_eq!(has_low_contrast(foreground, opacity, WHITE), expected, "{foreground:?} at {opacity}");
        }
    }
}
