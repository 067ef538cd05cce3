//! Builders for this crate's tests.

use std::io::{Cursor, Write};

use backstop_proto::ScanResponse;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::extraction::extract_report;

/// Formats each fragment as `location: text` or `location (hidden): text`.
pub fn format_fragments(report: &ScanResponse) -> Vec<String> {
    let mut lines = Vec::new();
    for fragment in &report.fragments {
        let marker = if fragment.hidden { " (hidden)" } else { "" };
        lines.push(format!("{}{marker}: {}", fragment.location, fragment.text));
    }
    lines
}

pub fn extract_fragments(content: impl AsRef<[u8]>) -> Vec<String> {
    format_fragments(&extract_report(content.as_ref()))
}

/// Whether the fragment that contains `sample` is hidden. Panics if there is none.
pub fn is_sample_hidden(content: impl AsRef<[u8]>) -> bool {
    let report = extract_report(content.as_ref());
    report.fragments.iter().find(|fragment| fragment.text.contains("sample")).unwrap().hidden
}

/// `entries` maps names to contents.
pub fn build_zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for &(name, content) in entries {
        archive.start_file(name, options).unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn build_office_file(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut entries = vec![("[Content_Types].xml", "<Types/>")];
    entries.extend_from_slice(parts);
    build_zip(&entries)
}

/// A page of 200 by 200 points with the content stream `operators`, in which `/F` is Helvetica.
pub fn build_pdf(operators: &str, extra_objects: &str) -> String {
    format!(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n\
        3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R\
        /Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n\
        4 0 obj<</Length {}>>stream\n{operators}\nendstream endobj\n{extra_objects}\ntrailer<</Root 1 0 R>>\n%%EOF",
        operators.len()
    )
}
