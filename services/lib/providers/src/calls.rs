//! Conversions between a [`Call`] and the provider's JSON for it.

use backstop_proto::Call;
use serde_json::{Value, json};

/// Returns `call` as its provider wrote it. The result is always an object.
pub(crate) fn parse_wire(call: &Call) -> Value {
    serde_json::from_str(&call.wire).ok().filter(Value::is_object).unwrap_or_else(|| json!({}))
}

/// Some providers send arguments as an object, not as a string of JSON.
pub(crate) fn serialize_arguments(arguments: &Value) -> String {
    match arguments {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Sets `container[field]` to the arguments of `call`, unless they are as the provider wrote them.
pub(crate) fn set_arguments(container: &mut Value, field: &str, call: &Call) {
    if container.is_object() && serialize_arguments(&container[field]) != call.arguments {
        container[field] = call.arguments.clone().into();
    }
}
