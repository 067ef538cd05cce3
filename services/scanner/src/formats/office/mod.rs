//! Word, Excel and PowerPoint files, and other ZIP archives.
//!
//! Every part is extracted. The three formats differ in what makes text hidden.

mod docx;
mod paragraphs;
mod pptx;
mod xlsx;
mod xml;

use std::io::{Cursor, Read};

use anyhow::{Context, ensure};
use roxmltree::Document;

use super::binary::extract_strings;
use crate::fragment_collector::FragmentCollector;
use paragraphs::extract_paragraphs;
use xml::{Parts, get_file_name, get_local_name};

const MAX_ENTRY_COUNT: usize = 20_000;
/// Neither fonts nor printer settings reach a model, and a thumbnail shows content that is extracted anyway.
const IGNORED_PATH_SUBSTRINGS: [&str; 3] = ["printerSettings", "/fonts/", "docProps/thumbnail"];

struct ArchiveEntry {
    name: String,
    bytes: Vec<u8>,
}

pub fn extract_archive(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let entries = unpack_archive(collector, content)?;
    if entries.iter().any(|entry| entry.name == "[Content_Types].xml") {
        extract_office_file(collector, &entries);
        return Ok(());
    }
    for entry in entries.iter().filter(|entry| !entry.bytes.is_empty()) {
        collector.with_container(&entry.name, false, |collector| collector.extract_nested_file(&entry.bytes));
    }
    Ok(())
}

/// Returns no entries if their total size exceeds the collector's limit.
fn unpack_archive(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<Vec<ArchiveEntry>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(content)).context("it is a damaged ZIP or Office file")?;
    ensure!(archive.len() <= MAX_ENTRY_COUNT, "it has more than {MAX_ENTRY_COUNT} parts");
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let file = archive.by_index(index).context("a part has a password, or cannot be unpacked")?;
        let name = String::from_utf8_lossy(file.name_raw()).replace('\\', "/");
        let declared_size = file.size();
        if !collector.reserve_unpacked_bytes(declared_size as usize) {
            return Ok(Vec::new());
        }
        let mut bytes = Vec::new();
        let is_valid =
            file.take(declared_size + 1).read_to_end(&mut bytes).is_ok_and(|size| size as u64 <= declared_size);
        ensure!(is_valid, "a part is damaged");
        entries.push(ArchiveEntry { name, bytes });
    }
    Ok(entries)
}

fn extract_office_file(collector: &mut FragmentCollector, entries: &[ArchiveEntry]) {
    let markup_texts: Vec<_> = entries
        .iter()
        .map(|entry| backstop_text::decode_text(&entry.bytes).filter(|text| text.trim_start().starts_with('<')))
        .collect();
    let mut parts = Parts::new();
    for (entry, markup) in entries.iter().zip(&markup_texts) {
        if let Some(source) = markup.as_deref()
            && !entry.name.contains(".htm")
            && let Ok(part) = Document::parse(source)
        {
            parts.insert(entry.name.as_str(), part);
        } else {
            extract_non_xml_part(collector, entry, markup.is_some());
        }
    }
    extract_xml_parts(collector, &parts);
}

fn extract_non_xml_part(collector: &mut FragmentCollector, entry: &ArchiveEntry, is_markup: bool) {
    let name = entry.name.as_str();
    let is_ignored = !is_markup && IGNORED_PATH_SUBSTRINGS.iter().any(|substring| name.contains(substring));
    if entry.bytes.is_empty() || is_ignored {
        return;
    }
    let is_media = name.contains("/media/");
    if is_media && [".emf", ".wmf"].iter().any(|extension| name.ends_with(extension)) {
        extract_strings(collector, &entry.bytes, name, false);
    } else {
        collector.with_container(name, !is_media, |collector| collector.extract_nested_file(&entry.bytes));
    }
}

fn extract_xml_parts(collector: &mut FragmentCollector, parts: &Parts) {
    let styles = docx::Styles::from_parts(parts);
    let workbook = xlsx::Workbook::from_parts(parts);
    let presentation = pptx::Presentation::from_parts(parts);
    let mut roots: Vec<_> = parts.iter().map(|(name, part)| (*name, part.root_element())).collect();
    // The main content comes first. Comparing lengths sorts `slide2` before `slide10`.
    roots.sort_by_key(|(name, root)| {
        let is_main_content = ["document", "sld", "worksheet"].contains(&get_local_name(*root));
        (!is_main_content, name.len(), *name)
    });
    for (name, root) in roots {
        let location = get_file_name(name).trim_end_matches(".xml");
        match get_local_name(root) {
            "document" | "hdr" | "ftr" | "footnotes" | "endnotes" => {
                extract_paragraphs(collector, root, location, &|text| styles.is_hidden(text));
            }
            "sld" => extract_paragraphs(collector, root, location, &|text| presentation.is_hidden(name, text)),
            "worksheet" => workbook.extract_sheet(collector, name, root),
            "sst" => {}
            "wsDr" | "chartSpace" | "dataModel" => {
                extract_paragraphs(collector, root, location, &|text| text.ancestors().any(pptx::is_hidden_shape));
            }
            _ => extract_paragraphs(collector, root, location, &|_| true),
        }
    }
    workbook.extract_unused_strings(collector);
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_office_file, build_zip, extract_fragments};

    #[test]
    fn non_xml_entries_are_hidden_only_in_office_files() {
        let entries = [("a/notes.txt", "one"), ("a/fonts/b.txt", "two")];
        assert_eq!(
            extract_fragments(build_zip(&entries)),
            ["a/notes.txt › line 1: one", "a/fonts/b.txt › line 1: two"]
        );
        assert_eq!(extract_fragments(build_office_file(&entries)), ["a/notes.txt › line 1 (hidden): one"]);
    }
}
