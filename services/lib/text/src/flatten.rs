//! Flattens JSON and YAML into unescaped values. Duplicate keys are all retained.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use yaml_rust2::parser::{Event, Parser};

const MAX_DEPTH: usize = 128;
/// Bounds the cost of a long key, which is copied for each value nested in it.
const MAX_PATH_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    /// The keys from the root to the value, joined with dots. Array indexes are omitted.
    pub path: String,
    pub value: String,
}

impl Leaf {
    /// Whether the leaf is the field `name`, or is nested in it.
    pub fn is_within_field(&self, name: &str) -> bool {
        self.path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub fn key(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

/// All scalar values and keys of a document.
#[derive(Default)]
pub struct FlatDocument {
    pub leaves: Vec<Leaf>,
    pub keys: Vec<String>,
}

fn join_path(path: &str, key: &str) -> String {
    let separator = if path.is_empty() { "" } else { "." };
    // A dot inside a key is escaped, to distinguish it from nesting.
    let path = format!("{path}{separator}{}", crate::get_prefix(key, MAX_PATH_BYTES).replace('.', "\\."));
    crate::get_prefix(&path, MAX_PATH_BYTES).to_owned()
}

pub fn flatten_json(text: &str) -> Option<FlatDocument> {
    let mut contents = FlatDocument::default();
    let mut deserializer = serde_json::Deserializer::from_str(text);
    LeafCollector { path: "", contents: &mut contents }.deserialize(&mut deserializer).ok()?;
    deserializer.end().ok().map(|()| contents)
}

/// Parses JSON. Returns `None` if an object has a duplicate key, since parsers differ on which value applies.
pub fn parse_unambiguous_json(text: &str) -> Option<Value> {
    let value = serde_json::from_str(text).ok()?;
    (count_keys(&value) == flatten_json(text)?.keys.len()).then_some(value)
}

fn count_keys(value: &Value) -> usize {
    match value {
        Value::Object(fields) => fields.len() + fields.values().map(count_keys).sum::<usize>(),
        Value::Array(items) => items.iter().map(count_keys).sum(),
        _ => 0,
    }
}

/// Flattens JSON, or a YAML mapping or sequence. Aliases are not expanded.
pub fn flatten_document(text: &str) -> Option<FlatDocument> {
    flatten_json(text).or_else(|| flatten_yaml(text))
}

struct LeafCollector<'a> {
    path: &'a str,
    contents: &'a mut FlatDocument,
}

impl LeafCollector<'_> {
    fn push_leaf<E>(self, value: impl ToString) -> Result<(), E> {
        self.contents.leaves.push(Leaf { path: self.path.into(), value: value.to_string() });
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for LeafCollector<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for LeafCollector<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.push_leaf(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push_leaf(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.push_leaf(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push_leaf(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.push_leaf(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(LeafCollector { path: self.path, contents: self.contents })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            fields.next_value_seed(LeafCollector { path: &join_path(self.path, &key), contents: self.contents })?;
            self.contents.keys.push(key);
        }
        Ok(())
    }
}

/// A YAML collection that has started and not yet ended.
enum Collection {
    Sequence { path: String },
    Mapping { path: String, pending_key: Option<String> },
}

fn flatten_yaml(text: &str) -> Option<FlatDocument> {
    let mut parser = Parser::new_from_str(text);
    let mut stack = Vec::new();
    let mut contents = FlatDocument::default();
    loop {
        let (event, _) = parser.next_token().ok()?;
        match event {
            Event::StreamEnd => return Some(contents),
            Event::SequenceEnd | Event::MappingEnd => {
                stack.pop();
            }
            Event::Scalar(..) | Event::Alias(_) | Event::SequenceStart(..) | Event::MappingStart(..) => {
                let path = match (stack.last_mut(), &event) {
                    (Some(Collection::Mapping { pending_key: key @ None, .. }), Event::Scalar(name, ..)) => {
                        contents.keys.push(name.clone());
                        *key = Some(name.clone());
                        continue;
                    }
                    (Some(Collection::Mapping { path, pending_key }), _) => join_path(path, &pending_key.take()?),
                    (Some(Collection::Sequence { path }), _) => path.clone(),
                    (None, Event::Scalar(..)) => return None,
                    (None, _) => String::new(),
                };
                if stack.len() > MAX_DEPTH {
                    return None;
                }
                match event {
                    Event::Scalar(value, ..) => contents.leaves.push(Leaf { path, value }),
                    Event::SequenceStart(..) => stack.push(Collection::Sequence { path }),
                    Event::MappingStart(..) => stack.push(Collection::Mapping { path, pending_key: None }),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_leaves(text: &str) -> Vec<String> {
        flatten_document(text).unwrap().leaves.iter().map(|leaf| format!("{}={}", leaf.path, leaf.value)).collect()
    }

    #[test]
    fn retains_values_of_duplicate_keys() {
        assert_eq!(
            format_leaves(r#"{"to": "a", "to": ["\u0062"], "n": {"x": 1, "y": null}}"#),
            ["to=a", "to=b", "n.x=1"]
        );
    }

    #[test]
    fn duplicate_keys_are_ambiguous() {
        assert!(parse_unambiguous_json(r#"{"a": {"a": 1}, "b": [{"a": 2}]}"#).is_some());
        assert!(parse_unambiguous_json(r#"{"b": [{"a": 1, "a": 2}]}"#).is_none());
    }

    #[test]
    fn escapes_dots_in_keys() {
        assert_eq!(format_leaves(r#"{"a.b": 1, "a": {"b": 2}}"#), [r"a\.b=1", "a.b=2"]);
    }

    #[test]
    fn flattens_yaml_and_rejects_prose() {
        assert_eq!(format_leaves("- body: \"one\\\n    \\ two\"\n  to: [a]\n"), ["body=one two", "to=a"]);
        assert!(flatten_document("Just a sentence.").is_none());
    }
}
