//! The headline and body of an alert.

use backstop_model::APPROVAL_PATH;
use backstop_proto::Event;

pub fn get_headline(event: &Event) -> &'static str {
    match event.kind.as_str() {
        "block" => "One person is being blocked repeatedly",
        "leak" => "A reply was cut because it leaked the system prompt",
        "stop" => "The kill switch is on",
        "resume" => "The kill switch is off",
        _ => "A plan is waiting for approval",
    }
}

/// For a held plan, the body ends with the approval link if `public_url` is set.
pub fn format_body(event: &Event, public_url: Option<&str>) -> String {
    let fields = [
        ("Organisation", &event.org),
        ("Agent", &event.agent),
        ("Person", &event.person),
        ("Class", &event.class),
        ("Decided by", &event.decided_by),
        ("Plan", &event.plan),
        ("Trace", &event.trace_id),
    ];
    let mut lines = vec![format!("{}.", get_headline(event))];
    for (name, value) in fields {
        if !value.is_empty() {
            // Quoted and escaped, so that a value cannot inject a line.
            lines.push(format!("{name}: {value:?}"));
        }
    }
    if let Some(url) = public_url
        && event.kind == "hold"
    {
        lines.push(format!("{}{APPROVAL_PATH}{}", url.trim_end_matches('/'), event.plan));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLIC_URL: Option<&str> = Some("https://backstop.example/");

    #[test]
    fn body_escapes_values_and_omits_empty_fields() {
        let event = Event { kind: "stop".into(), decided_by: "ana\nPlan: 1".into(), ..Event::default() };
        assert_eq!(format_body(&event, PUBLIC_URL), "The kill switch is on.\nDecided by: \"ana\\nPlan: 1\"");
    }

    #[test]
    fn held_plan_has_a_link_only_with_a_public_url() {
        let event = Event { kind: "hold".into(), plan: "p1".into(), ..Event::default() };
        let body = "A plan is waiting for approval.\nPlan: \"p1\"";
        assert_eq!(format_body(&event, None), body);
        assert_eq!(format_body(&event, PUBLIC_URL), format!("{body}\nhttps://backstop.example{APPROVAL_PATH}p1"));
    }
}
