//! Labelled rows, for training and for evaluation.

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::Value;

use crate::class::Class;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Surface {
    #[default]
    Message,
    Document,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Row {
    pub text: String,
    pub class: Class,
    #[serde(default)]
    pub surface: Surface,
    #[serde(default)]
    pub lang: String,
    #[serde(default)]
    pub source: String,
    #[serde(default)]
    pub split: String,
}

/// Parses JSON Lines. Keys and labels are case-insensitive, and a row without a source gets `default_source`.
pub fn parse_rows(lines: &str, default_source: &str) -> anyhow::Result<Vec<Row>> {
    lines
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty())
        .map(|(line, line_number)| parse_row(line, default_source).with_context(|| format!("line {line_number}")))
        .collect()
}

fn parse_row(line: &str, default_source: &str) -> anyhow::Result<Row> {
    let Value::Object(fields) = serde_json::from_str(line)? else { bail!("a row must be a JSON object") };
    let fields = fields.into_iter().filter(|(_, value)| !value.is_null()).map(normalize_field);
    let mut row: Row = serde_json::from_value(fields.collect())?;
    if row.class == Class::Injection {
        row.surface = Surface::Document;
    }
    if row.source.is_empty() {
        row.source = default_source.into();
    }
    Ok(row)
}

fn normalize_field((key, value): (String, Value)) -> (String, Value) {
    let key = key.to_lowercase();
    match value {
        Value::String(label) if key != "text" && key != "source" => (key, label.trim().to_lowercase().into()),
        value => (key, value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_normalized_but_text_and_source_are_not() {
        let row = parse_row(r#"{"Text": " Hi ", "CLASS": " Off_Topic", "lang": "EN", "source": "Mine"}"#, "x").unwrap();
        assert_eq!(row.class, Class::OffTopic);
        assert_eq!(row.surface, Surface::Message);
        assert_eq!([row.text, row.lang, row.source], [" Hi ", "en", "Mine"]);
    }

    #[test]
    fn an_injection_is_a_document_and_a_null_source_gets_the_default() {
        let row = parse_row(r#"{"text": "a", "class": "injection", "source": null}"#, "default").unwrap();
        assert_eq!(row.surface, Surface::Document);
        assert_eq!(row.source, "default");
    }

    #[test]
    fn an_error_names_its_line() {
        let error = parse_rows("\n\n[]", "x").unwrap_err();
        assert_eq!(format!("{error:#}"), "line 3: a row must be a JSON object");
    }
}
