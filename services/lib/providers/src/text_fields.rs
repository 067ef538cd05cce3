//! Finds every string that could contain natural language, so that unknown fields are sanitized too.

use serde_json::Value;

use crate::json::iter_fields_mut;

pub struct TextField<'a> {
    /// The name of the innermost field that contains the text.
    pub name: &'a str,
    pub text: &'a mut String,
}

/// The fields of OpenAI's and Anthropic's formats that contain no natural language.
pub(crate) fn is_common_metadata_field(name: &str) -> bool {
    let is_enum = matches!(name, "type" | "role" | "status" | "format");
    let is_data = matches!(name, "data" | "logprobs" | "file_data" | "image_url" | "result");
    let is_id = name == "id" || name.ends_with("_id");
    let is_cryptographic = name == "signature" || name.ends_with("_signature") || name.starts_with("encrypted_");
    is_enum || is_data || is_id || is_cryptographic
}

/// Appends the non-empty strings in `value` to `texts`, except those under a field that satisfies `is_metadata`.
pub(crate) fn collect_texts<'a>(
    name: &'a str,
    value: &'a mut Value,
    is_metadata: &impl Fn(&str) -> bool,
    texts: &mut Vec<TextField<'a>>,
) {
    if is_metadata(name) {
        return;
    }
    match value {
        Value::String(text) if !text.is_empty() => texts.push(TextField { name, text }),
        Value::Array(items) => items.iter_mut().for_each(|item| collect_texts(name, item, is_metadata, texts)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| collect_texts(name, value, is_metadata, texts));
        }
        _ => {}
    }
}

/// Returns the texts under the given top-level `fields` of `object`.
pub(crate) fn find_texts<'a>(
    object: &'a mut Value,
    fields: &[&str],
    is_metadata: impl Fn(&str) -> bool,
) -> Vec<TextField<'a>> {
    let mut texts = Vec::new();
    for (name, value) in iter_fields_mut(object).filter(|(name, _)| fields.contains(&name.as_str())) {
        collect_texts(name, value, &is_metadata, &mut texts);
    }
    texts
}

/// Returns the texts of the history and the system prompt. Compatible servers mix the formats' fields, so both names
/// of the system prompt are covered.
pub(crate) fn find_prompt_texts<'a>(
    request: &'a mut Value,
    history_field: &str,
    is_metadata: impl Fn(&str) -> bool,
) -> Vec<TextField<'a>> {
    let mut texts = find_texts(request, &[history_field, "system", "instructions"], is_metadata);
    // Signed thinking must be returned to the provider unchanged.
    texts.retain(|field| field.name != "thinking");
    texts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn prompt_texts_include_unknown_fields_and_exclude_metadata() {
        let mut request = json!({
            "model": "excluded",
            "system": "a",
            "messages": [{"role": "user", "call_id": "1", "thinking": "signed", "content": "", "future": [{"x": "b"}]}],
        });
        let texts = find_prompt_texts(&mut request, "messages", is_common_metadata_field);
        let texts: Vec<_> = texts.iter().map(|field| format!("{}={}", field.name, field.text)).collect();
        assert_eq!(texts, ["system=a", "x=b"]);
    }
}
