//! Rules as data: named patterns, and the terms that they share.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Context;
use serde::Deserialize;

use crate::class::Class;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub class: Class,
    pub pattern: String,
    /// The rule does not apply if this matches in the same sentence.
    pub unless: Option<String>,
    #[serde(default)]
    pub line_start: bool,
    #[serde(default = "get_default_score")]
    pub score: f32,
    /// A text that the rule must match.
    pub example: Option<String>,
}

fn get_default_score() -> f32 {
    0.99
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleFile {
    pub terms: HashMap<String, String>,
    pub rules: Vec<Rule>,
}

static BUILT_IN: LazyLock<RuleFile> = LazyLock::new(|| {
    RuleFile::parse_and_merge(&[
        include_str!("../rules/terms.toml"),
        include_str!("../rules/jailbreak.toml"),
        include_str!("../rules/extraction.toml"),
        include_str!("../rules/foreign_data.toml"),
        include_str!("../rules/admin_action.toml"),
        include_str!("../rules/abuse.toml"),
        include_str!("../rules/crisis.toml"),
        include_str!("../rules/injection.toml"),
    ])
});

impl RuleFile {
    fn parse_and_merge(files: &[&str]) -> Self {
        let mut merged = Self::default();
        for file in files {
            let file: Self = toml::from_str(file).expect("the built-in rules are valid");
            merged.terms.extend(file.terms);
            merged.rules.extend(file.rules);
        }
        merged
    }

    pub fn built_in() -> &'static Self {
        &BUILT_IN
    }
}

/// Replaces each `{term}` in `pattern` with its definition, recursively.
pub fn expand_terms(pattern: &str, terms: &HashMap<String, String>) -> anyhow::Result<String> {
    let mut segments = pattern.split('{');
    let mut expanded = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let is_escaped = expanded.ends_with('\\');
        match segment.split_once('}') {
            Some((name, rest)) if !is_escaped && name.starts_with(|first: char| first.is_ascii_lowercase()) => {
                let term = terms.get(name).with_context(|| format!("there is no term `{name}`"))?;
                expanded.extend(["(?:", &expand_terms(term, terms)?, ")", rest]);
            }
            _ => expanded.extend(["{", segment]),
        }
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_expanded_but_quantifiers_and_escapes_are_not() {
        let terms = HashMap::from([("verb".into(), "drop|skip".into()), ("phrase".into(), "{verb} it".into())]);
        for (pattern, expected) in [
            ("{verb} all", "(?:drop|skip) all"),
            ("{phrase}", "(?:(?:drop|skip) it)"),
            ("a{2,3}", "a{2,3}"),
            (r"\{verb}", r"\{verb}"),
            ("{verb", "{verb"),
        ] {
            assert_eq!(expand_terms(pattern, &terms).unwrap(), expected);
        }
        assert_eq!(expand_terms("{noun}", &terms).unwrap_err().to_string(), "there is no term `noun`");
    }
}
