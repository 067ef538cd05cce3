//! Truncates a tool's result to the number of rows that its policy allows.

use serde_json::Value;

/// The rows are the items of a JSON array, of the longest array in a JSON object, or the lines of any other text.
pub fn truncate_rows(result: &mut String, max_row_count: usize) {
    let row_count;
    if let Ok(mut value) = serde_json::from_str::<Value>(result) {
        let Some(rows) = find_longest_array(&mut value).filter(|rows| rows.len() > max_row_count) else { return };
        row_count = rows.len();
        rows.truncate(max_row_count);
        *result = value.to_string();
    } else {
        row_count = result.lines().count();
        if row_count <= max_row_count {
            return;
        }
        result.truncate(result.split_inclusive('\n').take(max_row_count).map(str::len).sum());
    }
    result.push_str(&format!("\n[Only the first {max_row_count} of {row_count} rows are shown.]"));
}

fn find_longest_array(value: &mut Value) -> Option<&mut Vec<Value>> {
    match value {
        Value::Object(fields) => fields.values_mut().filter_map(find_longest_array).max_by_key(|array| array.len()),
        other => other.as_array_mut(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_above_limit_are_removed() {
        for (result, expected_rows) in [
            ("[1, 2, 3]", "[1,2]"),
            (r#"{"a": [1], "b": {"c": [1, 2, 3]}}"#, r#"{"a":[1],"b":{"c":[1,2]}}"#),
            ("a\nb\nc", "a\nb\n"),
        ] {
            let mut result = result.to_owned();
            truncate_rows(&mut result, 2);
            assert_eq!(result, format!("{expected_rows}\n[Only the first 2 of 3 rows are shown.]"));
        }
    }

    #[test]
    fn result_within_limit_is_unchanged() {
        for original in ["", "[1, 2]", "a\nb\n", "{\n\"a\": 1\n}"] {
            let mut result = original.to_owned();
            truncate_rows(&mut result, 2);
            assert_eq!(result, original);
        }
    }
}
