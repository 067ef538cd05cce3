//! Parses a text in each Markdown dialect that a renderer might use.

use std::borrow::Cow;

use pulldown_cmark::{OffsetIter, Options, Parser};

/// Applies `inspect` to the events of each dialect that could parse `text` differently: CommonMark, its common
/// extensions, and both with raw HTML disabled.
pub fn map_dialects<T>(text: &str, inspect: impl Fn(&mut OffsetIter) -> T) -> Vec<T> {
    const EXTENSIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_FOOTNOTES).union(Options::ENABLE_MATH);
    // The parser does not end every kind of line at a lone carriage return.
    let normalized: Cow<str> =
        if text.contains('\r') { text.replace("\r\n", " \n").replace('\r', "\n").into() } else { text.into() };
    let text: &str = &normalized;
    let without_html = text.contains('<').then(|| text.replace('<', "x"));
    let may_use_extensions = text.contains(['|', '$']) || text.contains("[^");
    let mut results = Vec::new();
    for source in [Some(text), without_html.as_deref()].into_iter().flatten() {
        results.push(inspect(&mut Parser::new_ext(source, Options::empty()).into_offset_iter()));
        if may_use_extensions {
            results.push(inspect(&mut Parser::new_ext(source, EXTENSIONS).into_offset_iter()));
        }
    }
    results
}

pub fn holds_in_all_dialects(text: &str, predicate: impl Fn(&mut OffsetIter) -> bool) -> bool {
    !map_dialects(text, predicate).contains(&false)
}
