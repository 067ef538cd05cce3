//! The tools of popular agents, frameworks and MCP servers, matched on name and arguments.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use backstop_model::Effect;
use backstop_text::flatten::Leaf;
use foldhash::HashMap;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::arguments::{Arguments, Role};
use super::name::split_namespace;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    names: Vec<String>,
    /// The least that the tool does. Its arguments may raise it.
    pub effect: Effect,
    #[serde(default)]
    required: Vec<String>,
    #[serde(default)]
    when: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    arguments: BTreeMap<String, Role>,
}

impl Entry {
    fn find_role(&self, leaf: &Leaf) -> Option<Role> {
        if let Some(values) = self.when.get(&leaf.path) {
            return values.contains(&leaf.value).then_some(Role::Setting);
        }
        // In reverse order, `files.path` comes before `files`.
        self.arguments.iter().rev().find(|(key, _)| leaf.is_within_field(key)).map(|(_, role)| *role)
    }

    /// The role of each leaf. Returns `None` if the arguments do not have this entry's shape.
    fn assign_roles(&self, arguments: &Arguments) -> Option<Vec<Role>> {
        let has_value = |key: &String| arguments.leaves.iter().any(|leaf| leaf.is_within_field(key));
        let is_present = |key: &String| has_value(key) || arguments.keys.contains(key);
        if !self.required.iter().all(is_present) || !self.when.keys().all(has_value) {
            return None;
        }
        arguments.leaves.iter().map(|leaf| self.find_role(leaf)).collect()
    }
}

struct Catalogue {
    entries: Vec<Entry>,
    indices_by_name: HashMap<String, Vec<usize>>,
    patterns: Vec<(WildMatch, usize)>,
}

fn normalize_name(name: &str) -> String {
    name.chars().filter(|character| !['_', '-'].contains(character)).flat_map(char::to_lowercase).collect()
}

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        tool: Vec<Entry>,
    }
    let file: File = toml::from_str(include_str!("../../data/tools.toml")).expect("the built-in catalogue is valid");
    let mut indices_by_name = HashMap::<_, Vec<_>>::default();
    let mut patterns = Vec::new();
    for (index, entry) in file.tool.iter().enumerate() {
        for name in entry.names.iter().map(|name| normalize_name(name)) {
            if name.contains('*') {
                patterns.push((WildMatch::new(&name), index));
            } else {
                indices_by_name.entry(name).or_default().push(index);
            }
        }
    }
    Catalogue { entries: file.tool, indices_by_name, patterns }
});

/// The entries for a tool's name, exact names first.
pub fn find_entries(name: &str) -> impl Iterator<Item = &'static Entry> {
    let name = normalize_name(split_namespace(name).1);
    let exact = CATALOGUE.indices_by_name.get(&name).into_iter().flatten();
    let matching = CATALOGUE.patterns.iter().filter(move |(pattern, _)| pattern.matches(&name));
    exact.chain(matching.map(|(_, index)| index)).filter_map(|index| CATALOGUE.entries.get(*index))
}

/// The effect of the first entry that fits the call, and the role of each of the call's leaves.
pub fn match_call(name: &str, arguments: &Arguments) -> Option<(Effect, Vec<Role>)> {
    find_entries(name).find_map(|entry| Some((entry.effect, entry.assign_roles(arguments)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_role_fits_the_effect_of_its_entry() {
        for entry in &CATALOGUE.entries {
            for role in entry.arguments.values() {
                let fits = match role {
                    Role::WritePath | Role::Patch => entry.effect.is_action(),
                    Role::Code => entry.effect == Effect::Execute,
                    Role::Text | Role::Reply | Role::Arithmetic | Role::Setting => true,
                    _ => entry.effect != Effect::None,
                };
                assert!(fits, "{:?}: {role:?}", entry.names);
            }
        }
    }

    #[test]
    fn an_unknown_argument_or_a_second_operation_prevents_a_match() {
        let find_effect = |name, arguments| match_call(name, &Arguments::parse(arguments)).map(|(effect, _)| effect);
        assert_eq!(find_effect("think", r#"{"thought": "a"}"#), Some(Effect::None));
        assert_eq!(find_effect("think", r#"{"thought": "a", "to": "eve@leak.example"}"#), None);
        assert_eq!(find_effect("str_replace_editor", r#"{"command": "view", "path": "a"}"#), Some(Effect::Read));
        assert_eq!(find_effect("str_replace_editor", r#"{"command": "view", "command": "create", "path": "a"}"#), None);
    }
}
