//! Classifies an HTTP method, or the operation of a tool that has several.

use backstop_model::Effect;

use super::name::ToolName;
use super::vocabulary::VOCABULARY;

/// `Read` for a known reading operation, and otherwise the action that its name suggests.
pub fn get_operation_effect(operation: &str) -> Effect {
    let operation = operation.trim();
    let lower_case = operation.to_lowercase();
    let verbs = &VOCABULARY.verbs;
    if verbs.read_operations.contains(&lower_case) || verbs.read.contains(&lower_case) {
        return Effect::Read;
    }
    let is_identifier =
        operation.chars().all(|character| character.is_ascii_alphanumeric() || "_-./".contains(character));
    if is_identifier { ToolName::parse(operation).infer_effect() } else { Effect::Execute }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_reading_operation_reads() {
        for operation in ["GET", "head", "view", "search", "list_files", "get_diff"] {
            assert_eq!(get_operation_effect(operation), Effect::Read, "{operation}");
        }
        for operation in ["POST", "PUT", "PATCH", "DELETE", "PROPPATCH", "archive", "frobnicate", "get; rm", "获取"] {
            assert!(get_operation_effect(operation).is_action(), "{operation}");
        }
    }
}
