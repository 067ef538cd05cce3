//! The text of a PDF outside its pages: metadata, annotations, form fields, bookmarks and attachments.

use backstop_text::pattern;
use hayro::hayro_syntax::Pdf;
use hayro::hayro_syntax::object::{self, Dict, MaybeRef, Name, Object, Stream};

use crate::fragment_collector::{Extractor, FragmentCollector};

/// Keys whose strings are binary data or input to the renderer.
const NON_TEXT_KEYS: &str = "ID O U OE UE Perms Cert DA DS CheckSum CharSet Panose Registry Ordering CreationDate \
    ModDate M NM Lang Limits Names D Dest";
/// Keys that lead only to numbers and references, and are slow to resolve.
const SKIPPED_KEYS: [&str; 8] = ["Parent", "P", "Pg", "Widths", "W", "Resources", "FontDescriptor", "Length"];
const MAX_DEPTH: usize = 32;
/// The annotation flags `Hidden` and `NoView`.
const HIDDEN_ANNOTATION_FLAGS: u32 = 2 | 32;

/// A text string is UTF-16 or UTF-8 with a byte-order mark, and otherwise close to Windows-1252.
pub fn decode_text_string(bytes: &[u8]) -> String {
    encoding_rs::WINDOWS_1252.decode(bytes).0.into_owned()
}

pub fn extract_objects(collector: &mut FragmentCollector, pdf: &Pdf) {
    for object in pdf.objects() {
        match object {
            Object::Dict(dictionary) => extract_dictionary(collector, &dictionary, 0),
            Object::Stream(stream) => extract_dictionary(collector, stream.dict(), 0),
            _ => {}
        }
    }
}

fn extract_dictionary(collector: &mut FragmentCollector, dictionary: &Dict, depth: usize) {
    if get_name(dictionary, "Type") == "OCMD" && get_name(dictionary, "P").ends_with("Off") {
        collector.report_incomplete("it has content that is shown only while a layer is off");
    }
    // The interpreter skips an annotation that is flagged as hidden, but other extractors do not.
    if dictionary.contains_key("Rect")
        && dictionary.get::<u32>("F").is_some_and(|flags| flags & HIDDEN_ANNOTATION_FLAGS != 0)
        && let Some(appearance) = dictionary.get::<Dict>("AP").and_then(|appearances| appearances.get::<Stream>("N"))
    {
        extract_stream(collector, &appearance, "hidden annotation", extract_string_operands);
    }
    if depth >= MAX_DEPTH {
        return;
    }
    for (key, value) in dictionary.entries().filter(|(key, _)| !SKIPPED_KEYS.contains(&key.as_str())) {
        extract_entry(collector, dictionary, key.as_str(), value, depth);
    }
}

fn extract_entry(collector: &mut FragmentCollector, parent: &Dict, key: &str, value: MaybeRef<Object>, depth: usize) {
    let is_direct = matches!(value, MaybeRef::NotRef(_));
    let resolved = match value {
        MaybeRef::NotRef(object) => Some(object),
        MaybeRef::Ref(_) => parent.get::<Object>(key),
    };
    match resolved {
        Some(Object::String(string)) if is_text_key(key) && !parent.contains_key("ByteRange") => {
            collector.add_fragment(&decode_text_string(string.as_bytes()), format_location(parent, key), true);
        }
        Some(Object::Stream(stream)) if key == "Metadata" => {
            extract_stream(collector, &stream, "metadata", extract_xmp)
        }
        Some(Object::Stream(stream)) if ["JS", "RC", "V", "XFA"].contains(&key) => {
            extract_stream(collector, &stream, &format_location(parent, key), FragmentCollector::extract_nested_file);
        }
        Some(Object::Dict(files)) if key == "EF" => extract_attachment(collector, parent, &files),
        Some(Object::Array(packets)) if key == "XFA" => {
            for packet in packets.filter_iter::<Stream>() {
                extract_stream(collector, &packet, "form", FragmentCollector::extract_nested_file);
            }
        }
        Some(Object::Dict(dictionary)) if is_direct => extract_dictionary(collector, &dictionary, depth + 1),
        // An indirect array is extracted here too: as a top-level object it has no key to identify its strings.
        Some(Object::Array(items)) if depth < MAX_DEPTH && key != "ColorSpace" => {
            for item in items.raw_iter().filter(|item| may_contain_text(key, item)) {
                extract_entry(collector, parent, key, item, depth + 1);
            }
        }
        _ => {}
    }
}

fn is_text_key(key: &str) -> bool {
    !NON_TEXT_KEYS.split(' ').any(|non_text_key| non_text_key == key)
}

fn may_contain_text(array_key: &str, item: &MaybeRef<Object>) -> bool {
    match item {
        MaybeRef::NotRef(Object::Dict(_)) => true,
        MaybeRef::NotRef(Object::String(_)) => ["Opt", "V"].contains(&array_key),
        _ => false,
    }
}

fn extract_attachment(collector: &mut FragmentCollector, file_specification: &Dict, files: &Dict) {
    let file_name = ["UF", "F"]
        .into_iter()
        .find_map(|key| file_specification.get::<object::String>(key))
        .map(|name| decode_text_string(name.as_bytes()));
    let container_name = format!("attachment {}", file_name.unwrap_or_default());
    let mut streams: Vec<_> = files.keys().filter_map(|key| files.get::<Stream>(key)).collect();
    streams.dedup_by_key(|stream| stream.obj_id());
    for stream in &streams {
        extract_stream(collector, stream, &container_name, FragmentCollector::extract_nested_file);
    }
}

fn extract_stream(collector: &mut FragmentCollector, stream: &Stream, container_name: &str, extract: Extractor) {
    collector.with_container(container_name, true, |collector| match stream.decoded() {
        Ok(bytes) if collector.reserve_unpacked_bytes(bytes.len()) => extract(collector, &bytes),
        _ => collector.report_incomplete("it could not be unpacked"),
    });
}

fn extract_xmp(collector: &mut FragmentCollector, content: &[u8]) {
    pattern!(VALUE = r#">([^<]+)<|="([^"]* [^"]* [^"]*)""#);
    let xml = String::from_utf8_lossy(content);
    for captures in VALUE.captures_iter(&xml) {
        let (_, [value]) = captures.extract();
        // Skip base64 thumbnails.
        if value.len() < 500 || value.contains(' ') {
            collector.add_fragment(&htmlize::unescape(value), "XMP", true);
        }
    }
}

/// Extracts the literal strings of a content stream without interpreting it.
fn extract_string_operands(collector: &mut FragmentCollector, content: &[u8]) {
    pattern!(STRING_OPERAND = r"\(((?:[^()\\]|\\.)*)\)(\s*(?:Tj|'|\]))?");
    let operators = decode_text_string(content);
    let mut text = String::new();
    for captures in STRING_OPERAND.captures_iter(&operators) {
        text.push_str(&captures[1]);
        if captures.get(2).is_some() {
            text.push(' ');
        }
    }
    collector.add_fragment(&text, "text", true);
}

fn get_name(dictionary: &Dict, key: &str) -> String {
    dictionary.get::<Name>(key).map(|name| name.as_str().to_owned()).unwrap_or_default()
}

fn format_location(dictionary: &Dict, key: &str) -> String {
    let category = if dictionary.contains_key("FT") || get_name(dictionary, "Subtype") == "Widget" {
        "form field"
    } else if dictionary.contains_key("Rect") {
        "annotation"
    } else if ["Alt", "ActualText"].contains(&key) {
        "alt text"
    } else {
        "metadata"
    };
    format!("{category}, {}", backstop_text::get_prefix(key, 40))
}

#[cfg(test)]
mod tests {
    use crate::testing::{build_pdf, extract_fragments};

    #[test]
    fn locates_strings_by_their_dictionary() {
        let cases = [
            ("/Title(text)/ModDate(2020)", "metadata, Title (hidden): text"),
            ("/Rect[0 0 9 9]/Contents(text)", "annotation, Contents (hidden): text"),
            ("/FT/Ch/Opt[(text)]", "form field, Opt (hidden): text"),
            ("/K<</Alt(text)>>", "alt text, Alt (hidden): text"),
        ];
        for (entries, expected) in cases {
            assert_eq!(extract_fragments(build_pdf("", &format!("5 0 obj<<{entries}>>endobj"))), [expected]);
        }
    }
}
