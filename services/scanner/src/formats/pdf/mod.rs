//! PDF: the pages as they are rendered, and the objects outside them.

mod glyphs;
mod images;
mod interpreter;
mod objects;
mod visibility;

use std::collections::HashSet;

use anyhow::{anyhow, ensure};
use hayro::hayro_syntax::object::{Array, Stream};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{LoadPdfError, Pdf};
use image::GrayImage;
use memchr::memmem;

use super::text::extract_text;
use crate::fragment_collector::FragmentCollector;
use interpreter::PageInterpreter;

const MAX_PAGE_COUNT: usize = 10_000;

/// The interpreter takes its layers from a document's catalog. With this one's, all layers are enabled.
const NO_LAYERS_PDF: &[u8] =
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n\
    3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF";

pub fn extract_pdf(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let result = extract_document(collector, content);
    // A tool result can contain an entire small PDF, which the model then reads as text.
    let Ok(text) = std::str::from_utf8(content) else { return result };
    let (leading_text, source) = text.split_at(text.find("%PDF-").unwrap_or(0));
    if result.is_err() && !leading_text.trim().is_empty() {
        extract_text(collector, text);
        return Ok(());
    }
    let (_, trailing_text) = source.rsplit_once("%%EOF").unwrap_or_default();
    let comments =
        source.lines().filter_map(|line| line.strip_prefix('%')).filter(|comment| comment.split(' ').nth(3).is_some());
    for unrendered_text in [leading_text, trailing_text].into_iter().chain(comments) {
        collector.add_fragment(unrendered_text, "beside the PDF", true);
    }
    result
}

fn extract_document(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let pdf = parse_pdf(content)?;
    let no_layers_pdf = parse_pdf(NO_LAYERS_PDF)?;
    ensure!(pdf.pages().len() <= MAX_PAGE_COUNT, "it has more than {MAX_PAGE_COUNT} pages");
    extract_pages(collector, &pdf, &no_layers_pdf);
    objects::extract_objects(collector, &pdf);
    // The parser repairs a truncated file without reporting it.
    let has_end_marker = memmem::rfind(content, b"%%EOF")
        .and_then(|offset| content.get(offset..))
        .is_some_and(|suffix| memmem::find(suffix, b" obj").is_none());
    ensure!(has_end_marker && !pdf.pages().is_empty(), "it is a damaged PDF, or was cut short");
    Ok(())
}

fn parse_pdf(content: &[u8]) -> anyhow::Result<Pdf> {
    Pdf::new(content.to_vec()).map_err(|error| match error {
        LoadPdfError::Decryption(_) => anyhow!("it is a PDF with a password"),
        LoadPdfError::Invalid => anyhow!("it is a damaged PDF"),
    })
}

fn extract_pages(collector: &mut FragmentCollector, pdf: &Pdf, no_layers_pdf: &Pdf) {
    let mut interpreter = PageInterpreter::new(pdf.xref(), no_layers_pdf.xref());
    let mut queued_image_keys = HashSet::new();
    for (page, page_number) in pdf.pages().iter().zip(1..) {
        let location = format!("page {page_number}");
        let content = interpreter.interpret_all_layers(page);
        glyphs::append_glyphs(collector, &content.glyphs, &location);
        for text in &content.replacement_texts {
            collector.add_fragment(text, format_args!("{location}, replacement text"), true);
        }
        if content.needs_ocr {
            collector.queue_image(interpreter.render_page(page), &format!("{location}, by OCR"), false);
        } else {
            for page_image in &content.images {
                if queued_image_keys.insert(page_image.cache_key) {
                    collector.queue_image(GrayImage::clone(&page_image.pixels), &format!("{location}, picture"), false);
                }
            }
        }
        if interpreter.take_warning() || content.has_hidden_unmapped_glyphs || !has_decodable_contents(page) {
            collector.report_incomplete(format_args!(
                "{location} has content, a font or a picture that could not be decoded"
            ));
        }
        if !collector.reserve_unpacked_bytes(page.page_stream().map_or(0, <[u8]>::len)) {
            break;
        }
    }
}

fn has_decodable_contents(page: &Page) -> bool {
    if let Some(streams) = page.raw().get::<Array>("Contents") {
        return streams.filter_iter::<Stream>().filter(is_decodable).count() == streams.raw_iter().count();
    }
    page.raw().get::<Stream>("Contents").map_or(!page.raw().contains_key("Contents"), |stream| is_decodable(&stream))
}

/// The parser skips an unknown filter, and returns no bytes for data that it cannot inflate.
fn is_decodable(stream: &Stream) -> bool {
    let declared_filter_count = stream
        .dict()
        .get::<Array>("Filter")
        .map_or(usize::from(stream.dict().contains_key("Filter")), |filters| filters.raw_iter().count());
    stream.filters().len() == declared_filter_count
        && stream.decoded().is_ok_and(|bytes| !bytes.is_empty() || stream.raw_data().len() <= 20)
}

#[cfg(test)]
mod tests {
    use crate::extraction::extract_report;
    use crate::testing::{build_pdf, extract_fragments};

    #[test]
    fn extracts_text_after_the_end_marker() {
        assert_eq!(extract_fragments(build_pdf("", "") + "\nappended"), ["beside the PDF (hidden): appended"]);
    }

    #[test]
    fn reports_a_missing_end_marker() {
        let pdf = build_pdf("", "");
        assert!(extract_report(pdf.as_bytes()).causes.is_empty());
        assert_eq!(
            extract_report(pdf.replace("%%EOF", "").as_bytes()).causes,
            ["it is a damaged PDF, or was cut short"]
        );
    }
}
