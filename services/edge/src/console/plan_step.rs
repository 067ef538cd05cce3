//! Renders one step of a plan: its call, its arguments and their provenance.

use backstop_proto::{ArgumentProvenance, Origin, Step};
use backstop_text::flatten::{Leaf, flatten_json};
use maud::{Markup, html};
use serde_json::Value;

use super::code_points::render_with_code_points;
use super::hold_reasons::render_hold_reason;
use super::language::Language;
use super::plan_labels::{get_effect_message_id, select_origin_label};

/// The step's effect and the name of its tool.
pub fn render_step_summary(language: Language, step: &Step) -> Markup {
    let tool_name = step.call.as_ref().map_or("", |call| &call.name);
    html! { (language.get_text(get_effect_message_id(step))) " " code { (render_with_code_points(tool_name)) } }
}

pub fn render_step(language: Language, step: &Step) -> Markup {
    let arguments = step.call.as_ref().map_or("", |call| &call.arguments);
    let leaves = match flatten_json(arguments) {
        Some(contents) => contents.leaves,
        None => vec![Leaf { path: String::new(), value: arguments.into() }],
    };
    let mut empty_leaves = Vec::new();
    collect_empty_leaves("", serde_json::from_str(arguments).unwrap_or_default(), &mut empty_leaves);
    html! {
        section.card {
            h2 { (render_step_summary(language, step)) }
            dl {
                @for leaf in &leaves {
                    dt { (render_with_code_points(&leaf.path)) }
                    dd {
                        div.value { (render_with_code_points(&leaf.value)) }
                        @for provenance in step.arguments.iter().filter(|provenance| applies_to(provenance, leaf)) {
                            (render_origin(language, provenance, &leaf.value))
                        }
                    }
                }
                @for leaf in &empty_leaves {
                    dt { (render_with_code_points(&leaf.path)) }
                    dd { code { (render_with_code_points(&leaf.value)) } }
                }
            }
            (render_hold_reason(language, step))
            details {
                summary { (language.get_text("approval-exact-call")) }
                pre { (render_with_code_points(arguments)) }
            }
        }
    }
}

/// Flattening drops `null`, `{}` and `[]`, but an empty filter may be the most important argument of a call.
fn collect_empty_leaves(path: &str, value: Value, leaves: &mut Vec<Leaf>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (name, value) in fields {
                let field_path = if path.is_empty() { name } else { format!("{path}.{name}") };
                collect_empty_leaves(&field_path, value, leaves);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                collect_empty_leaves(path, item, leaves);
            }
        }
        Value::Null | Value::Object(_) | Value::Array(_) if !path.is_empty() => {
            leaves.push(Leaf { path: path.into(), value: value.to_string() });
        }
        _ => {}
    }
}

/// A destination may be only a substring of its argument.
fn applies_to(provenance: &ArgumentProvenance, leaf: &Leaf) -> bool {
    provenance.argument == leaf.path
        && (leaf.value == provenance.value || (provenance.destination && leaf.value.contains(&provenance.value)))
}

fn render_origin(language: Language, provenance: &ArgumentProvenance, argument_value: &str) -> Markup {
    let label = select_origin_label(provenance);
    html! {
        span class={ "tag " (label.css_class) } {
            @if provenance.value.trim() != argument_value.trim() { (render_with_code_points(&provenance.value)) ": " }
            (language.get_text(label.message_id))
            @if matches!(provenance.origin(), Origin::Trusted | Origin::Untrusted) { " " }
            (render_with_code_points(&provenance.source))
        }
    }
}

#[cfg(test)]
mod tests {
    use backstop_proto::{ArgumentProvenance, Origin};
    use serde_json::json;

    use super::{collect_empty_leaves, render_origin};
    use crate::console::language::Language;

    #[test]
    fn collects_empty_values_below_the_root() {
        let cases = [
            (json!({}), ""),
            (json!({"text": "", "count": 0}), ""),
            (json!({"filter": {}, "ids": []}), "filter={} ids=[]"),
            (json!({"query": {"terms": [{"owner": null}, 1]}}), "query.terms.owner=null"),
        ];
        for (arguments, expected) in cases {
            let mut leaves = Vec::new();
            collect_empty_leaves("", arguments, &mut leaves);
            let formatted: Vec<_> = leaves.iter().map(|leaf| format!("{}={}", leaf.path, leaf.value)).collect();
            assert_eq!(formatted.join(" "), expected);
        }
    }

    #[test]
    fn an_origin_tag_shows_the_source_and_a_partial_value() {
        let cases = [
            (Origin::Person, "", "a", r#"<span class="tag green">written by the person<bdi></bdi></span>"#),
            (
                Origin::Untrusted,
                "b",
                "a c",
                r#"<span class="tag amber"><bdi>a</bdi>: appears only in <bdi>b</bdi></span>"#,
            ),
        ];
        for (origin, source, argument_value, expected) in cases {
            let provenance = ArgumentProvenance {
                origin: origin.into(),
                source: source.into(),
                value: "a".into(),
                ..ArgumentProvenance::default()
            };
            assert_eq!(render_origin(Language::English, &provenance, argument_value).into_string(), expected);
        }
    }
}
