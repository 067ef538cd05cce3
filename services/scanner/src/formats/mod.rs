//! Dispatches a file to the extractor for its format.

mod binary;
mod css;
mod detection;
mod email;
mod html;
mod image;
mod legibility;
mod office;
mod ole;
mod pdf;
mod text;

use crate::fragment_collector::FragmentCollector;
use detection::{Format, detect_format};

pub use detection::needs_sandbox;
pub use text::is_json;

pub fn extract_file(collector: &mut FragmentCollector, content: &[u8]) {
    let result = match detect_format(content) {
        Format::Pdf => pdf::extract_pdf(collector, content),
        Format::Zip => office::extract_archive(collector, content),
        Format::Ole => ole::extract_compound_file(collector, content),
        Format::Image => image::extract_image(collector, content),
        Format::Email => email::extract_email(collector, content),
        Format::Text => text::extract_encoded_text(collector, content),
    };
    if let Err(error) = result {
        collector.report_incomplete(error);
    }
}
