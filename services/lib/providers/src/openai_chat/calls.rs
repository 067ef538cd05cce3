//! The calls in a message or a delta.

use backstop_proto::Call;
use serde_json::{Value, json};

use crate::calls::{parse_wire, serialize_arguments, set_arguments};
use crate::json::{get_str, remove_field};

/// The field names of one type of call or tool.
#[derive(Clone, Copy)]
pub(super) struct CallLayout {
    /// The object that contains the name and the arguments.
    pub container: &'static str,
    arguments: &'static str,
}

/// Returns `None` if the type of `call` is unknown or ambiguous.
pub(super) fn detect_layout(call: &Value) -> Option<CallLayout> {
    match get_str(call, "type") {
        "function" | "" if call["custom"].is_null() => {
            Some(CallLayout { container: "function", arguments: "arguments" })
        }
        "custom" if call["function"].is_null() => Some(CallLayout { container: "custom", arguments: "input" }),
        _ => None,
    }
}

/// Parses an element of `tool_calls`, and leaves `wire` empty.
pub(super) fn parse_call(call: &Value) -> Call {
    let id = get_str(call, "id").into();
    if let Some(layout) = detect_layout(call)
        && let Some(name) = call[layout.container]["name"].as_str()
    {
        let arguments = serialize_arguments(&call[layout.container][layout.arguments]);
        return Call { id, name: name.into(), arguments, ..Call::default() };
    }
    Call { id, name: get_str(call, "type").into(), arguments: call.to_string(), opaque: true, ..Call::default() }
}

pub(super) fn parse_call_with_wire(call: &Value) -> Call {
    Call { wire: call.to_string(), ..parse_call(call) }
}

/// Parses a call outside `tool_calls`: the legacy `function_call`, or one in an unknown `field`.
pub(super) fn parse_field_call(field: &str, value: &Value) -> Call {
    let wire = json!({"field": field, "value": value}).to_string();
    if field == "function_call"
        && let Some(name) = value["name"].as_str()
    {
        let arguments = serialize_arguments(&value["arguments"]);
        return Call { id: name.into(), name: name.into(), arguments, wire, ..Call::default() };
    }
    Call { name: field.into(), arguments: value.to_string(), opaque: true, wire, ..Call::default() }
}

/// Removes every field that may contain a call, and returns the names and values.
pub(super) fn take_call_fields(message: &mut Value) -> Vec<(String, Value)> {
    let fields = message.as_object().into_iter().flatten();
    let call_fields = fields.filter(|(name, value)| may_contain_call(name, value));
    let names: Vec<_> = call_fields.map(|(name, _)| name.clone()).collect();
    names.into_iter().filter_map(|name| remove_field(message, &name).map(|value| (name, value))).collect()
}

fn may_contain_call(name: &str, value: &Value) -> bool {
    (name.contains("call") || name.contains("tool_use"))
        && (value.is_object() || value.as_array().is_some_and(|calls| !calls.is_empty()))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MessageKind {
    Buffered,
    /// Its calls have an `index`.
    Delta,
}

/// Writes `calls` into `message`. Returns the finish reason, or `None` if `calls` is empty.
pub(super) fn insert_calls(message: &mut Value, calls: &[Call], kind: MessageKind) -> Option<&'static str> {
    let mut tool_calls = Vec::new();
    for call in calls {
        let mut wire = parse_wire(call);
        if let Some(field) = get_wire_field(&wire).map(str::to_owned) {
            if !call.opaque {
                set_arguments(&mut wire["value"], "arguments", call);
            }
            message[field] = wire["value"].take();
            continue;
        }
        if !call.opaque
            && let Some(layout) = detect_layout(&wire)
        {
            set_arguments(&mut wire[layout.container], layout.arguments, call);
        }
        if kind == MessageKind::Delta {
            wire["index"] = tool_calls.len().into();
        } else {
            remove_field(&mut wire, "index");
        }
        tool_calls.push(wire);
    }
    if tool_calls.is_empty() {
        return (!calls.is_empty()).then_some("function_call");
    }
    message["tool_calls"] = tool_calls.into();
    Some("tool_calls")
}

/// Returns the field name if `wire` comes from [`parse_field_call`].
fn get_wire_field(wire: &Value) -> Option<&str> {
    if wire.as_object()?.len() == 2 { wire["field"].as_str() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_or_ambiguous_calls_are_opaque() {
        let cases = [
            (json!({"function": {"name": "a"}}), false),
            (json!({"type": "custom", "custom": {"name": "a"}}), false),
            (json!({"type": "function", "function": {"name": "a"}, "custom": {"name": "b"}}), true),
            (json!({"type": "function", "function": {}}), true),
            (json!({"type": "future"}), true),
        ];
        for (call, expected) in cases {
            assert_eq!(parse_call(&call).opaque, expected, "{call}");
        }
    }

    #[test]
    fn legacy_function_call_round_trips() {
        let original = json!({"content": null, "function_call": {"name": "a", "arguments": "{}"}});
        let mut message = original.clone();
        let fields = take_call_fields(&mut message);
        assert_eq!(message, json!({"content": null}));

        let calls: Vec<_> = fields.iter().map(|(field, value)| parse_field_call(field, value)).collect();
        assert_eq!(insert_calls(&mut message, &calls, MessageKind::Buffered), Some("function_call"));
        assert_eq!(message, original);
    }
}
