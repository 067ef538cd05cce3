//! Formats output for a terminal.

use std::io::Write;

use serde_json::Value;

use super::json::{get_items, get_text};

/// The status that a shell reports for a process killed by SIGPIPE.
const BROKEN_PIPE_EXIT_CODE: i32 = 141;
const MAX_CELL_BYTES: usize = 100;

/// Like `println!`, but exits silently if the reader has closed the pipe, as `head` does.
macro_rules! print_line {
    ($($format:tt)*) => {
        $crate::cli::output::write_line(format_args!($($format)*))
    };
}
pub(super) use print_line;

pub fn write_line(line: std::fmt::Arguments<'_>) {
    if writeln!(std::io::stdout(), "{line}").is_err() {
        std::process::exit(BROKEN_PIPE_EXIT_CODE);
    }
}

/// Puts untrusted `text` on one line, and escapes the characters that are invisible or could control a terminal.
pub fn escape_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_whitespace() {
            escaped.push(' ');
        } else if character.is_control() || backstop_text::is_invisible(character) {
            escaped.extend(character.escape_unicode());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Escapes at most the first `max_bytes` bytes of `text`.
pub fn escape_prefix(text: &str, max_bytes: usize) -> String {
    escape_text(backstop_text::get_prefix(text, max_bytes))
}

pub fn format_cell(column: &str, value: &Value) -> String {
    match value {
        Value::Number(millis) if column.ends_with("at") || column == "next_run" => {
            let time = millis.as_i64().filter(|millis| *millis > 0).and_then(chrono::DateTime::from_timestamp_millis);
            time.map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)).unwrap_or_default()
        }
        Value::String(text) if text.is_empty() && column == "org" => "(platform)".into(),
        Value::String(text) => escape_prefix(text, MAX_CELL_BYTES),
        Value::Array(items) => {
            items.iter().map(|item| format_cell("", item.get("tool").unwrap_or(item))).collect::<Vec<_>>().join(", ")
        }
        Value::Object(fields) => fields.values().map(|value| format_cell("", value)).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

pub fn print_table(columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let header: Vec<_> = columns.iter().map(|column| column.to_uppercase()).collect();
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    print_line!("{}", table.trim_fmt());
}

/// Prints the untrusted sources and the steps of `plan`.
pub fn print_plan_details(plan: &Value) {
    get_items(&plan["sources"]).iter().for_each(print_source);
    get_items(&plan["steps"]).iter().for_each(print_step);
}

fn print_source(source: &Value) {
    let flags: String = ["flagged", "hidden", "unscanned", "inherited"]
        .into_iter()
        .filter(|flag| source[flag] == true)
        .flat_map(|flag| [", ", flag])
        .collect();
    print_line!("  read   {}{flags}", escape_field(source, "name"));
    if source["passage"] != "" {
        print_line!("         \"{}\"", escape_field(source, "passage"));
    }
}

fn print_step(step: &Value) {
    let arguments = escape_text(&step["arguments"].to_string());
    print_line!("  {:<6} {} {arguments}", escape_field(step, "effect"), escape_field(step, "tool"));
    for provenance in get_items(&step["traces"]).iter().filter(|provenance| provenance["destination"] == true) {
        print_line!(
            "         {} = {}: {}",
            escape_field(provenance, "argument"),
            escape_field(provenance, "value"),
            escape_field(provenance, "explanation")
        );
    }
    if step["reason"] != "" {
        print_line!("         asks because {}", escape_field(step, "reason"));
    }
}

fn escape_field(object: &Value, field: &str) -> String {
    escape_text(get_text(&object[field]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cells_are_formatted_by_column_and_type() {
        for (column, value, expected) in [
            ("created_at", json!(86_400_000), "1970-01-02T00:00:00Z"),
            ("next_run", json!(0), ""),
            ("version", json!(3), "3"),
            ("org", json!(""), "(platform)"),
            ("text", json!("é\n\u{1b}[2J\u{202e}"), r"é \u{1b}[2J\u{202e}"),
            ("steps", json!([{"tool": "pay"}, {"tool": "send"}]), "pay, send"),
            ("schedule", json!({"cron": "0 9 * * *", "zone": "UTC"}), "0 9 * * * UTC"),
        ] {
            assert_eq!(format_cell(column, &value), expected, "{column}");
        }
    }

    #[test]
    fn escaping_removes_control_characters_and_is_idempotent() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let text: String = (0..50).map(|_| rng.char('\0'..'\u{2100}')).collect();
            let escaped = escape_text(&text);
            assert!(!escaped.contains(char::is_control), "{text:?}");
            assert!(!escaped.contains(backstop_text::is_invisible), "{text:?}");
            assert_eq!(escape_text(&escaped), escaped);
        }
    }
}
