//! Finds, reads and copies the files of a scan, and checks their paths against the allowed sources.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::ensure;
use backstop_config::Glob;
use backstop_scanner::MAX_INPUT_BYTES;
use bytes::Bytes;
use walkdir::WalkDir;

/// Lists the files under `roots` recursively, except those whose canonical path is in `excluded_paths`.
pub fn list_files(roots: &[PathBuf], excluded_paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let entries = roots.iter().flat_map(|root| {
        let walker = WalkDir::new(root).follow_links(true).sort_by_file_name();
        walker.into_iter().filter_entry(|entry| entry.file_name() != ".git")
    });
    let mut files = Vec::new();
    for entry in entries {
        let entry = match entry {
            // Reading the path will fail too, which quarantines it.
            Err(error) if error.depth() > 0 => {
                files.extend(error.path().map(Path::to_owned));
                continue;
            }
            entry => entry?,
        };
        let is_scannable = entry.file_type().is_file() || (entry.depth() == 0 && !entry.file_type().is_dir());
        if is_scannable && !entry.path().canonicalize().is_ok_and(|path| excluded_paths.contains(&path)) {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Reads at most one byte over the scanner's limit, so that the scanner detects an oversized file.
pub fn read_content(path: &Path) -> std::io::Result<Bytes> {
    let mut content = Vec::new();
    std::fs::File::open(path)?.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut content)?;
    Ok(content.into())
}

/// Removes `.` components and repeated separators, so that a file has one name in the manifest.
pub fn normalize_path(path: &Path) -> String {
    let normalized: PathBuf = path.components().filter(|component| *component != Component::CurDir).collect();
    normalized.to_string_lossy().into_owned()
}

/// An empty `allowed_sources` allows every path.
pub fn is_source_allowed(path: &Path, allowed_sources: &[Glob]) -> bool {
    if allowed_sources.is_empty() {
        return true;
    }
    let name = normalize_path(path);
    Glob::matches_any(allowed_sources, &name) && !name.contains("/../") && is_target_allowed(path, allowed_sources)
}

/// A symbolic link in an allowed directory may point outside of it.
fn is_target_allowed(path: &Path, allowed_sources: &[Glob]) -> bool {
    let Ok(target) = path.canonicalize() else { return false };
    let Ok(working_directory) = Path::new(".").canonicalize() else { return false };
    let is_allowed = |path: &Path| Glob::matches_any(allowed_sources, &normalize_path(path));
    (path.starts_with("..") && !path.is_symlink())
        || is_allowed(&target)
        || target.strip_prefix(working_directory).is_ok_and(is_allowed)
}

pub fn create_output_directory(output_directory: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(output_directory)?;
    ensure!(
        output_directory.read_dir()?.next().is_none(),
        "{} is not empty, and may hold files that are no longer admitted",
        output_directory.display()
    );
    Ok(())
}

/// Writes `content` to `path` under `output_directory`, ignoring the root and `..` components of `path`.
pub fn write_copy(output_directory: &Path, path: &Path, content: &[u8]) -> std::io::Result<()> {
    let relative_path: PathBuf = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    let output_path = output_directory.join(relative_path);
    std::fs::create_dir_all(output_path.parent().unwrap_or(output_directory))?;
    std::fs::write(output_path, content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equivalent_paths_have_one_name() {
        for path in ["docs/a.txt", "./docs/a.txt", "docs//a.txt", "docs/./a.txt"] {
            assert_eq!(normalize_path(Path::new(path)), "docs/a.txt");
        }
    }

    #[test]
    fn symbolic_links_and_parent_components_cannot_leave_an_allowed_source() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for path in ["allowed/a.txt", "other/b.txt"] {
            write_copy(&root, Path::new(path), b"text").unwrap();
        }
        std::os::unix::fs::symlink(root.join("other/b.txt"), root.join("allowed/link.txt")).unwrap();
        let allowed_sources = [Glob::from(format!("{}/allowed/*", root.display()))];
        for (path, expected) in [
            ("allowed/a.txt", true),
            ("other/b.txt", false),
            ("allowed/link.txt", false),
            ("allowed/../other/b.txt", false),
        ] {
            assert_eq!(is_source_allowed(&root.join(path), &allowed_sources), expected, "{path}");
        }
    }
}
