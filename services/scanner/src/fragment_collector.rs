//! Collects the fragments of a file and of its nested files, and enforces the size and nesting limits.

use std::fmt::Display;

use backstop_proto::{Fragment, ScanResponse};
use image::GrayImage;

use crate::ocr::{self, OcrQueue};

/// The maximum size of an input file.
pub const MAX_INPUT_BYTES: usize = 64 << 20;
/// The maximum total size of one file's contents after decompression.
const MAX_UNPACKED_BYTES: usize = 512 << 20;
const MAX_TEXT_BYTES: usize = 128 << 20;
const MAX_NESTING_DEPTH: usize = 8;
const MAX_CAUSE_COUNT: usize = 20;
const MAX_CONTAINER_NAME_BYTES: usize = 120;

pub type Extractor = fn(&mut FragmentCollector, &[u8]);

/// A part, an attachment or an embedded file.
struct Container {
    name: String,
    hidden: bool,
}

pub struct FragmentCollector {
    report: ScanResponse,
    /// The containers that lead to the current file, outermost first.
    containers: Vec<Container>,
    /// Whether text may still be appended to the last fragment.
    is_fragment_open: bool,
    unpacked_bytes: usize,
    text_bytes: usize,
    ocr_queue: OcrQueue,
    /// Injected, so that container formats can recurse without importing the dispatcher that imports them.
    nested_extractor: Extractor,
}

impl FragmentCollector {
    pub fn new(nested_extractor: Extractor) -> Self {
        Self {
            report: ScanResponse::default(),
            containers: Vec::new(),
            is_fragment_open: false,
            unpacked_bytes: 0,
            text_bytes: 0,
            ocr_queue: OcrQueue::default(),
            nested_extractor,
        }
    }

    /// Extends the last fragment if it is open and has the same visibility, so that text runs do not split a sentence.
    pub fn append_text(&mut self, text: &str, location: impl Display, hidden: bool) {
        self.text_bytes += text.len();
        if self.text_bytes > MAX_TEXT_BYTES {
            self.report_incomplete(format_args!("it holds more than {} MiB of text", MAX_TEXT_BYTES >> 20));
            return;
        }
        let is_blank = text.trim().is_empty();
        let hidden = hidden || self.is_in_hidden_container();
        match self.report.fragments.last_mut() {
            Some(last) if self.is_fragment_open && (is_blank || last.hidden == hidden) => last.text.push_str(text),
            _ if is_blank => {}
            _ => {
                let location = self.prefix_with_containers(location);
                let fragment = Fragment { text: text.trim_start().into(), location, hidden, ..Fragment::default() };
                self.report.fragments.push(fragment);
                self.is_fragment_open = true;
            }
        }
    }

    pub fn close_fragment(&mut self) {
        self.is_fragment_open = false;
    }

    /// Adds `text` as a separate fragment, unless it is blank.
    pub fn add_fragment(&mut self, text: &str, location: impl Display, hidden: bool) {
        self.close_fragment();
        self.append_text(text, location, hidden);
        self.close_fragment();
    }

    /// Queues `image` for OCR, which runs in `into_report`.
    pub fn queue_image(&mut self, image: GrayImage, location: &str, hidden: bool) {
        if ocr::is_icon(&image) {
            return;
        }
        let location = self.prefix_with_containers(location);
        let hidden = hidden || self.is_in_hidden_container();
        if let Err(error) = self.ocr_queue.push(image, location, hidden) {
            self.report_incomplete(error);
        }
    }

    /// Records why some content was not extracted. Users see `cause`.
    pub fn report_incomplete(&mut self, cause: impl Display) {
        let cause = self.prefix_with_containers(cause);
        if self.report.causes.len() < MAX_CAUSE_COUNT && !self.report.causes.contains(&cause) {
            self.report.causes.push(cause);
        }
    }

    /// Counts bytes unpacked from a container. Returns `false` once the total exceeds `MAX_UNPACKED_BYTES`.
    pub fn reserve_unpacked_bytes(&mut self, byte_count: usize) -> bool {
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(byte_count);
        if self.unpacked_bytes > MAX_UNPACKED_BYTES {
            self.report_incomplete(format_args!("it unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20));
        }
        self.unpacked_bytes <= MAX_UNPACKED_BYTES
    }

    /// Runs `extract` with `name` prefixed to its locations and causes. If `hidden`, so are all of its fragments.
    pub fn with_container(&mut self, name: &str, hidden: bool, extract: impl FnOnce(&mut Self)) {
        if self.containers.len() >= MAX_NESTING_DEPTH {
            self.report_incomplete(format_args!("it nests files more than {MAX_NESTING_DEPTH} deep"));
            return;
        }
        self.close_fragment();
        self.containers
            .push(Container { name: backstop_text::get_prefix(name, MAX_CONTAINER_NAME_BYTES).into(), hidden });
        extract(self);
        self.containers.pop();
        self.close_fragment();
    }

    /// Extracts a file of any format. Call it inside `with_container`, which bounds the recursion.
    pub fn extract_nested_file(&mut self, content: &[u8]) {
        let extract = self.nested_extractor;
        extract(self, content);
    }

    /// The name of the innermost container.
    pub fn container_name(&self) -> Option<&str> {
        self.containers.last().map(|container| container.name.as_str())
    }

    pub fn into_report(mut self) -> ScanResponse {
        match std::mem::take(&mut self.ocr_queue).recognize_text() {
            Ok(fragments) => {
                for fragment in fragments {
                    self.add_fragment(&fragment.text, &fragment.location, fragment.hidden);
                }
            }
            Err(error) => self.report_incomplete(format_args!("a picture was not read: {error}")),
        }
        for fragment in &mut self.report.fragments {
            fragment.text.truncate(fragment.text.trim_end().len());
        }
        self.report
    }

    fn prefix_with_containers(&self, suffix: impl Display) -> String {
        let path: String = self.containers.iter().flat_map(|container| [container.name.as_str(), " › "]).collect();
        format!("{path}{suffix}")
    }

    fn is_in_hidden_container(&self) -> bool {
        self.containers.iter().any(|container| container.hidden)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::format_fragments;

    fn extract_recursively(collector: &mut FragmentCollector, content: &[u8]) {
        collector.with_container("a", false, |collector| collector.extract_nested_file(content));
    }

    fn build_collector() -> FragmentCollector {
        FragmentCollector::new(extract_recursively)
    }

    #[test]
    fn merges_runs_until_the_visibility_changes() {
        let mut collector = build_collector();
        collector.append_text(" one", "run 1", false);
        collector.append_text(" ", "run 2", true);
        collector.append_text("two ", "run 3", false);
        collector.append_text("three", "run 4", true);
        assert_eq!(format_fragments(&collector.into_report()), ["run 1: one two", "run 4 (hidden): three"]);
    }

    #[test]
    fn nested_fragments_inherit_the_location_and_visibility() {
        let mut collector = build_collector();
        collector.with_container("part", true, |collector| collector.append_text("inner", "line 1", false));
        collector.append_text("outer", "line 2", false);
        assert_eq!(format_fragments(&collector.into_report()), ["part › line 1 (hidden): inner", "line 2: outer"]);
    }

    #[test]
    fn limits_the_nesting_depth() {
        let mut collector = build_collector();
        collector.extract_nested_file(b"");
        assert_eq!(collector.into_report().causes, [format!("{}it nests files more than 8 deep", "a › ".repeat(8))]);
    }

    #[test]
    fn reports_the_unpacked_size_limit_once() {
        let mut collector = build_collector();
        assert!(collector.reserve_unpacked_bytes(MAX_UNPACKED_BYTES));
        assert!(!collector.reserve_unpacked_bytes(1));
        assert!(!collector.reserve_unpacked_bytes(usize::MAX));
        assert_eq!(collector.into_report().causes, ["it unpacks to more than 512 MiB"]);
    }
}
