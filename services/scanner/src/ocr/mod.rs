//! Recognizes text in images with tesseract, which is started once for all of a file's images.

mod low_contrast;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use backstop_proto::Fragment;
use image::{GrayImage, ImageResult, imageops};

use low_contrast::{MAX_LOW_CONTRAST, amplify_low_contrast};

const MAX_IMAGE_COUNT: usize = 100;
const MAX_TOTAL_PIXEL_COUNT: u64 = 400_000_000;
/// Tesseract misreads characters at screen resolution, so an image whose longer side is below this is upscaled.
const MIN_UNSCALED_PIXELS: u32 = 1300;

struct QueuedImage {
    image: GrayImage,
    location: String,
    hidden: bool,
}

#[derive(Default)]
pub struct OcrQueue {
    images: Vec<QueuedImage>,
    pixel_count: u64,
}

/// Whether `image` is too small to contain a sentence.
pub fn is_icon(image: &GrayImage) -> bool {
    let (width, height) = image.dimensions();
    width.min(height) < 8 || width.max(height) < 80
}

impl OcrQueue {
    /// Queues `image` unchanged, and again with its low-contrast text amplified. Fails once a limit is exceeded.
    pub fn push(&mut self, image: GrayImage, location: String, hidden: bool) -> anyhow::Result<()> {
        self.pixel_count += u64::from(image.width()) * u64::from(image.height());
        ensure!(
            self.images.len() < 2 * MAX_IMAGE_COUNT && self.pixel_count <= MAX_TOTAL_PIXEL_COUNT,
            "it has more than {MAX_IMAGE_COUNT} pictures, or {} million pixels",
            MAX_TOTAL_PIXEL_COUNT / 1_000_000
        );
        let amplified = amplify_low_contrast(&image).map(|image| QueuedImage {
            image,
            location: format!("{location}, low contrast"),
            hidden: true,
        });
        if measure_luma_range(&image) > MAX_LOW_CONTRAST {
            self.images.push(QueuedImage { image, location, hidden });
        }
        self.images.extend(amplified);
        Ok(())
    }

    /// Returns one fragment for each queued image.
    pub fn recognize_text(self) -> anyhow::Result<Vec<Fragment>> {
        if self.images.is_empty() {
            return Ok(Vec::new());
        }
        let texts = run_tesseract(&self.images)?;
        let fragments = self.images.into_iter().zip(texts).map(|(queued, text)| Fragment {
            text,
            location: queued.location,
            hidden: queued.hidden,
            ..Fragment::default()
        });
        Ok(fragments.collect())
    }
}

fn measure_luma_range(image: &GrayImage) -> u8 {
    let mut min_luma = u8::MAX;
    let mut max_luma = u8::MIN;
    for &luma in image.as_raw() {
        min_luma = min_luma.min(luma);
        max_luma = max_luma.max(luma);
    }
    max_luma.saturating_sub(min_luma)
}

fn run_tesseract(images: &[QueuedImage]) -> anyhow::Result<Vec<String>> {
    let input_directory = tempfile::tempdir()?;
    let mut path_list = String::new();
    for (index, queued) in images.iter().enumerate() {
        let path = input_directory.path().join(format!("{index}.bmp"));
        save_image(&queued.image, &path)?;
        path_list.push_str(&path.to_string_lossy());
        path_list.push('\n');
    }
    let list_path = input_directory.path().join("list");
    std::fs::write(&list_path, path_list)?;
    let languages = detect_languages()?;
    let output = build_tesseract_command().arg(list_path).args(["stdout", "-l", languages]).output()?;
    let texts: Vec<_> = String::from_utf8_lossy(&output.stdout).split('\x0c').map(str::to_owned).collect();
    ensure!(output.status.success() && texts.len() >= images.len(), "tesseract failed");
    Ok(texts)
}

fn save_image(image: &GrayImage, path: &Path) -> ImageResult<()> {
    let (width, height) = image.dimensions();
    if width.max(height) < MIN_UNSCALED_PIXELS {
        imageops::resize(image, width * 2, height * 2, imageops::FilterType::CatmullRom).save(path)
    } else {
        image.save(path)
    }
}

/// Returns the value of tesseract's `-l` option.
fn detect_languages() -> anyhow::Result<&'static str> {
    let output = build_tesseract_command().arg("--list-langs").output().context("tesseract is not installed")?;
    let has_spanish = String::from_utf8_lossy(&output.stdout).lines().any(|language| language == "spa");
    Ok(if has_spanish { "eng+spa" } else { "eng" })
}

fn build_tesseract_command() -> Command {
    let mut command = Command::new("tesseract");
    command.env("OMP_THREAD_LIMIT", "1").stdin(Stdio::null());
    command
}
