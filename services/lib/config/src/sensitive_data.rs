//! Sensitive data: its categories, how each is detected, and the sinks that may receive it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use backstop_text::sensitive::{Detector, Finder};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sensitivity {
    Personal,
    Secret,
    Commercial,
    Public,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataSink {
    Model,
    Reply,
    Tool,
}

/// Word boundaries are ASCII, so that the patterns also run over a stream.
const WORD_BOUNDARY: &str = r"(?-u:\b)";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DataCategory {
    kind: Sensitivity,
    #[serde(default)]
    detectors: Vec<Detector>,
    #[serde(default)]
    patterns: Vec<String>,
    #[serde(default)]
    terms: Vec<String>,
    /// Each is a tool's name, a dot, and a field of its results.
    #[serde(default)]
    fields: Vec<String>,
    may_go: Option<Vec<DataSink>>,
}

impl DataCategory {
    fn new_default_secrets() -> Self {
        Self {
            kind: Sensitivity::Secret,
            detectors: vec![Detector::Secret],
            patterns: Vec::new(),
            terms: Vec::new(),
            fields: Vec::new(),
            may_go: None,
        }
    }

    fn allows_sink(&self, sink: DataSink) -> bool {
        let default_sinks: &[DataSink] = match self.kind {
            Sensitivity::Secret | Sensitivity::Commercial => &[DataSink::Model],
            Sensitivity::Personal => &[DataSink::Model, DataSink::Reply],
            Sensitivity::Public => &[DataSink::Model, DataSink::Reply, DataSink::Tool],
        };
        self.may_go.as_deref().unwrap_or(default_sinks).contains(&sink)
    }

    fn build_patterns(&self) -> impl Iterator<Item = (String, Option<Detector>)> {
        let detector_patterns = self.detectors.iter().map(|detector| (detector.pattern(), Some(*detector)));
        let custom_patterns = self.patterns.iter().map(|pattern| pattern.replace(r"\b", WORD_BOUNDARY));
        let term_patterns = self.terms.iter().map(|term| build_term_pattern(term));
        detector_patterns.chain(custom_patterns.chain(term_patterns).map(|pattern| (pattern, None)))
    }
}

/// The pattern matches `term` as entire words, ignoring case and the width of whitespace.
fn build_term_pattern(term: &str) -> String {
    let is_word_character = |character: char| character.is_ascii_alphanumeric();
    let start = if term.starts_with(is_word_character) { WORD_BOUNDARY } else { "" };
    let end = if term.ends_with(is_word_character) { WORD_BOUNDARY } else { "" };
    let words: Vec<_> = term.split_whitespace().map(regex::escape).collect();
    format!("{start}(?i:{}){end}", words.join(r"\s{1,8}"))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawConfig {
    pseudonyms: bool,
    data: BTreeMap<String, DataCategory>,
}

#[derive(Deserialize)]
#[serde(try_from = "RawConfig")]
pub struct SensitiveDataPolicy {
    pub pseudonyms: bool,
    categories: Vec<DataCategory>,
    /// Indexed by `DataSink`, and compiled on first use.
    finders: [OnceLock<Option<Finder>>; 3],
}

impl Default for SensitiveDataPolicy {
    fn default() -> Self {
        Self::try_from(RawConfig::default()).expect("the default sensitive data policy is valid")
    }
}

impl TryFrom<RawConfig> for SensitiveDataPolicy {
    type Error = String;

    fn try_from(config: RawConfig) -> Result<Self, String> {
        for (name, category) in &config.data {
            Finder::new(category.build_patterns().collect()).map_err(|error| format!("`{name}`: {error}"))?;
            if category.fields.iter().any(|field| !field.contains('.')) {
                return Err(format!("`{name}`: write a field as \"tool.field\""));
            }
        }
        let mut categories: Vec<_> = config.data.into_values().collect();
        if !categories.iter().any(|category| category.detectors.contains(&Detector::Secret)) {
            categories.push(DataCategory::new_default_secrets());
        }
        Ok(Self { pseudonyms: config.pseudonyms, categories, finders: Default::default() })
    }
}

impl SensitiveDataPolicy {
    fn get_denied_categories(&self, sink: DataSink) -> impl Iterator<Item = &DataCategory> {
        self.categories.iter().filter(move |category| !category.allows_sink(sink))
    }

    /// Returns the finder of the values that `sink` may not receive, or `None` if it may receive all.
    pub fn finder(&self, sink: DataSink) -> Option<&Finder> {
        let finder = self.finders[sink as usize].get_or_init(|| {
            let patterns: Vec<_> = self.get_denied_categories(sink).flat_map(DataCategory::build_patterns).collect();
            (!patterns.is_empty()).then(|| Finder::new(patterns).expect("each pattern was validated"))
        });
        finder.as_ref()
    }

    pub fn find_denied_values(&self, text: &str, sink: DataSink) -> Vec<Range<usize>> {
        self.finder(sink).map(|finder| finder.find_all(text)).unwrap_or_default()
    }

    pub fn has_field_rules(&self) -> bool {
        self.categories.iter().any(|category| !category.fields.is_empty())
    }

    /// Returns the values in a tool's result that `sink` may not receive because of the field that holds them.
    pub fn find_denied_fields(&self, tool: &str, result: &str, sink: DataSink) -> Vec<String> {
        let fields: Vec<_> = self
            .get_denied_categories(sink)
            .flat_map(|category| &category.fields)
            .filter_map(|field| field.strip_prefix(tool)?.strip_prefix('.'))
            .collect();
        if fields.is_empty() {
            return Vec::new();
        }
        let document = backstop_text::flatten::flatten_document(result).unwrap_or_default();
        let denied_leaves = document.leaves.into_iter().filter(|leaf| {
            !leaf.value.trim().is_empty()
                && fields.iter().any(|field| leaf.is_within_field(field) || leaf.key() == *field)
        });
        denied_leaves.map(|leaf| leaf.value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_matches_entire_words_in_any_case() {
        let pattern = regex::Regex::new(&build_term_pattern("Project X")).unwrap();
        for (text, expected) in [("see project \n x.", true), ("Project Xenon", false), ("subproject X", false)] {
            assert_eq!(pattern.is_match(text), expected, "{text}");
        }
    }

    #[test]
    fn a_field_is_denied_only_for_its_tool_and_its_sinks() {
        let policy: SensitiveDataPolicy =
            toml::from_str("data.cost = { kind = 'commercial', fields = ['stock.cost'] }").unwrap();
        for (tool, sink, expected) in [
            ("stock", DataSink::Reply, vec!["high"]),
            ("stock", DataSink::Model, vec![]),
            ("orders", DataSink::Reply, vec![]),
        ] {
            assert_eq!(policy.find_denied_fields(tool, r#"{"name": "bolt", "cost": "high"}"#, sink), expected);
        }
    }
}
