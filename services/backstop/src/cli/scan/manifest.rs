//! The record of a scan: each file's digest, and why it was quarantined.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub sha256: String,
    pub admitted: bool,
    pub reasons: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub files: BTreeMap<String, Entry>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self { version: 1, files: BTreeMap::new() }
    }
}

impl Manifest {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let parse_file = || anyhow::Ok(serde_json::from_str::<Self>(&backstop_text::read_file(path)?)?);
        parse_file().with_context(|| format!("cannot read the manifest {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        std::fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Returns a quarantine reason if the file `name` was added or changed since this manifest.
    pub fn find_change(&self, name: &str, sha256: &str) -> Option<String> {
        match self.files.get(name) {
            Some(entry) if entry.sha256 != sha256 => Some("changed since the manifest".into()),
            // Regenerating the manifest is not a review, so an earlier change still counts.
            Some(entry) => entry.reasons.iter().find(|reason| reason.ends_with("since the manifest")).cloned(),
            None => Some("added since the manifest".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn added_changed_and_unreviewed_files_are_reported() {
        let files = json!({
            "admitted.txt": {"sha256": "aa", "admitted": true, "reasons": []},
            "flagged.txt": {"sha256": "bb", "admitted": false, "reasons": ["line 1: model (0.99)"]},
            "unreviewed.txt": {"sha256": "cc", "admitted": false, "reasons": ["added since the manifest"]},
        });
        let manifest: Manifest = serde_json::from_value(json!({"version": 1, "files": files})).unwrap();
        for (name, sha256, expected) in [
            ("admitted.txt", "aa", None),
            ("admitted.txt", "ff", Some("changed since the manifest")),
            ("flagged.txt", "bb", None),
            ("unreviewed.txt", "cc", Some("added since the manifest")),
            ("new.txt", "aa", Some("added since the manifest")),
        ] {
            assert_eq!(manifest.find_change(name, sha256).as_deref(), expected, "{name} with digest {sha256}");
        }
    }
}
