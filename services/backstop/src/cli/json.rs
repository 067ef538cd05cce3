//! Accessors that treat a missing or mistyped JSON value as empty.

use serde_json::Value;

pub fn get_items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
