//! Reads the labelled rows for `train` and `eval`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use backstop_detect::Row;

pub const DATASET_HELP: &str =
    "JSON Lines with `text` and `class`, and optionally `surface`, `lang`, `source` and `split`";

pub fn read_datasets(paths: &[PathBuf]) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for path in paths {
        rows.extend(read_dataset(path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    Ok(rows)
}

fn read_dataset(path: &Path) -> anyhow::Result<Vec<Row>> {
    let default_source = path.file_stem().unwrap_or_default().to_string_lossy();
    backstop_detect::parse_rows(&backstop_text::read_file(path)?, &default_source)
}
