//! OLE compound files: Office files from before 2007, and objects embedded in current ones.

use std::io::{Cursor, Read};

use anyhow::{Context, ensure};

use super::binary::extract_strings;
use super::detection::{Format, detect_format};
use crate::fragment_collector::FragmentCollector;

const DAMAGED_CAUSE: &str = "it is a damaged Office file";

pub fn extract_compound_file(collector: &mut FragmentCollector, content: &[u8]) -> anyhow::Result<()> {
    let mut file = cfb::CompoundFile::open(Cursor::new(content)).context(DAMAGED_CAUSE)?;
    ensure!(!file.exists("/EncryptedPackage"), "it is an Office file with a password");
    let paths: Vec<_> = file.walk().filter(|entry| entry.is_stream()).map(|entry| entry.path().to_owned()).collect();
    for path in paths {
        let mut bytes = Vec::new();
        file.open_stream(&path).and_then(|mut stream| stream.read_to_end(&mut bytes)).context(DAMAGED_CAUSE)?;
        if !collector.reserve_unpacked_bytes(bytes.len()) {
            break;
        }
        let name = path.to_string_lossy().replace(char::is_control, "");
        let payload = strip_package_header(&name, &bytes);
        if matches!(detect_format(payload), Format::Pdf | Format::Zip | Format::Ole) {
            collector.with_container(&name, true, |collector| collector.extract_nested_file(payload));
        } else {
            extract_strings(collector, &bytes, &name, true);
        }
    }
    // A model gets an embedded object as its preview image, which is extracted too. A standalone file has no preview.
    let is_embedded = collector.container_name().is_some_and(|name| name.contains("/embeddings/"));
    ensure!(
        is_embedded,
        "it is an Office file from before 2007, which is read only roughly; save it in a current format"
    );
    Ok(())
}

/// In an `Ole10Native` stream, the packaged file follows a header that contains its name.
fn strip_package_header<'a>(stream_name: &str, bytes: &'a [u8]) -> &'a [u8] {
    if !stream_name.ends_with("Ole10Native") {
        return bytes;
    }
    let offset = ["%PDF-", "PK\x03\x04"].iter().find_map(|signature| memchr::memmem::find(bytes, signature.as_bytes()));
    offset.and_then(|offset| bytes.get(offset..)).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strips_the_header_of_package_streams_only() {
        assert_eq!(strip_package_header("/Ole10Native", b"a.pdf %PDF-1.4"), b"%PDF-1.4");
        assert_eq!(strip_package_header("/Ole10Native", b"a.txt text"), b"a.txt text");
        assert_eq!(strip_package_header("/Contents", b"a.pdf %PDF-1.4"), b"a.pdf %PDF-1.4");
    }
}
