//! Lenient access to the fields of a JSON object: a field that is missing or of another type counts as empty.

use serde_json::Value;

pub fn get_str<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

pub fn get_array<'a>(value: &'a Value, field: &str) -> &'a [Value] {
    value[field].as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn get_array_mut<'a>(value: &'a mut Value, field: &str) -> &'a mut [Value] {
    get_vec_mut(value, field).map_or(&mut [], Vec::as_mut_slice)
}

pub(crate) fn get_vec_mut<'a>(value: &'a mut Value, field: &str) -> Option<&'a mut Vec<Value>> {
    value.get_mut(field)?.as_array_mut()
}

pub(crate) fn iter_fields_mut(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flatten()
}

/// Preserves the order of the other fields.
pub fn remove_field(value: &mut Value, field: &str) -> Option<Value> {
    value.as_object_mut()?.shift_remove(field)
}
