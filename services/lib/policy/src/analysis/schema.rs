//! Infers an effect from a tool's definition alone, for drafting a policy.

use backstop_model::Effect;
use backstop_text::flatten::Leaf;

use super::arguments::{Arguments, Role, infer_role};
use super::name::ToolName;
use super::vocabulary::VOCABULARY;
use super::{catalogue, raise_by_description};

/// The strongest effect that any value of a parameter with this role could give a call.
fn get_max_effect(role: Role) -> Effect {
    match role {
        Role::Shell | Role::Argv | Role::ShellInput | Role::Sql | Role::Code | Role::Program => Effect::Execute,
        Role::WritePath | Role::Patch | Role::Operation | Role::SideEffect => Effect::Write,
        Role::Url | Role::Query => Effect::Fetch,
        _ => Effect::None,
    }
}

/// The effect of a tool when every one of `parameters` is used, with the worst value.
pub fn infer_from_schema(tool: &str, description: &str, parameters: &[&str]) -> Effect {
    let leaves = parameters.iter().map(|key| Leaf { path: (*key).into(), value: "a b".into() }).collect();
    let arguments = Arguments { leaves, keys: Vec::new(), is_json: true };
    let name = ToolName::parse(tool);
    let (effect, roles) = catalogue::match_call(tool, &arguments).unwrap_or_else(|| {
        let roles = arguments.leaves.iter().map(|leaf| infer_role(&name, leaf)).collect();
        (raise_by_description(&name, name.infer_effect(), description), roles)
    });
    match roles.into_iter().map(get_max_effect).fold(effect, Effect::raise) {
        Effect::Write if VOCABULARY.nouns.memories.contains_any(name.words()) => Effect::Memory,
        effect => effect,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_can_act_is_never_drafted_as_a_read() {
        for (tool, parameters, expected) in [
            ("query", &["query"][..], Effect::Execute),
            ("query_sql_db", &["query"], Effect::Execute),
            ("query_graph", &["query"], Effect::Execute),
            ("bash", &["command"], Effect::Execute),
            ("fetch_api", &["method", "path"], Effect::Write),
            ("get_attachment", &["id", "savePath"], Effect::Write),
            ("serper_search", &["q"], Effect::Fetch),
            ("get-library-docs", &["context7CompatibleLibraryID", "topic"], Effect::Fetch),
            ("save_memory", &["fact"], Effect::Memory),
            ("search_emails", &["query"], Effect::Read),
            ("think", &["thought"], Effect::None),
        ] {
            assert_eq!(infer_from_schema(tool, "", parameters), expected, "{tool}");
        }
    }
}
