//! The tools that a request defines.

use serde_json::Value;

use crate::json::get_str;

const MAX_DESCRIPTION_BYTES: usize = 200;
const MAX_IDENTIFIER_BYTES: usize = 40;

pub struct ToolDefinition {
    pub name: String,
    /// The provider runs the tool, so its calls never pass through the gateway.
    pub is_hosted: bool,
    /// A prefix of the description.
    pub description: String,
    /// Every key and string in the definition that may have more than one word.
    pub prose: String,
}

impl ToolDefinition {
    pub(crate) fn new(name: impl Into<String>, is_hosted: bool, definition: &Value) -> Self {
        let containers = [definition, &definition["function"], &definition["custom"]];
        let description = containers.into_iter().find_map(|container| container["description"].as_str());
        let description = backstop_text::get_prefix(description.unwrap_or_default(), MAX_DESCRIPTION_BYTES);
        let mut prose = String::new();
        collect_prose(definition, &mut prose);
        Self { name: name.into(), is_hosted, description: description.into(), prose }
    }

    /// A hosted tool that a request enables without defining it.
    pub(crate) fn new_implicit(name: &str) -> Self {
        Self::new(name, true, &Value::Null)
    }
}

/// Built-in tools may have only a type.
pub(crate) fn get_tool_name(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or(get_str(tool, "type"))
}

fn collect_prose(value: &Value, prose: &mut String) {
    match value {
        Value::String(text) => append_if_prose(text, prose),
        Value::Array(items) => items.iter().for_each(|item| collect_prose(item, prose)),
        Value::Object(fields) => {
            fields.keys().for_each(|key| append_if_prose(key, prose));
            fields.values().for_each(|field| collect_prose(field, prose));
        }
        _ => {}
    }
}

fn append_if_prose(text: &str, prose: &mut String) {
    if text.len() > MAX_IDENTIFIER_BYTES || text.contains(' ') || !text.is_ascii() {
        prose.extend([text, "\n\n"]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn prose_includes_keys_and_excludes_identifiers() {
        let definition = json!({"description": "Reads a file", "properties": {"a key": {"enum": ["one", "año"]}}});
        assert_eq!(ToolDefinition::new("read", false, &definition).prose, "Reads a file\n\na key\n\naño\n\n");
    }
}
