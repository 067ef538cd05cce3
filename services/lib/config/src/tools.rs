//! Policy for tools. A name may match several entries, and each setting comes from the most specific one.

use std::collections::HashMap;
use std::panic::catch_unwind;

use backstop_model::Effect;
use backstop_text::flatten;
use serde::Deserialize;
use url::Url;
use wildmatch::WildMatch;

use crate::env_var::EnvVarName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfirmationMode {
    Always,
    #[default]
    AfterUntrusted,
    Untraced,
    Flagged,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Trust {
    Trusted,
    Untrusted,
}

/// A name pattern in which `*` matches any sequence and `?` matches one character.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Glob(WildMatch);

impl From<String> for Glob {
    fn from(pattern: String) -> Self {
        Self(WildMatch::new(&pattern))
    }
}

impl Glob {
    pub fn matches_any(globs: &[Self], name: &str) -> bool {
        globs.iter().any(|glob| glob.0.matches(name))
    }
}

/// An expression in the Common Expression Language.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Condition {
    pub source: String,
    program: cel::Program,
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        match catch_unwind(|| cel::Program::compile(&source).map_err(|error| error.to_string())) {
            Ok(Ok(program)) => Ok(Self { source, program }),
            Ok(Err(error)) => Err(format!("`{source}` is not valid CEL: {error}")),
            Err(_) => Err(format!("`{source}` is not valid CEL")),
        }
    }
}

impl Condition {
    /// A missing argument, a wrong type or a repeated key fails the condition.
    pub fn is_satisfied(&self, arguments: &str, person: &str, roles: &[String]) -> bool {
        // Some providers send an empty string for a call with no arguments.
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        let Some(arguments) = flatten::parse_unambiguous_json(arguments) else { return false };
        let mut context = cel::Context::default();
        let bindings = [
            context.add_variable("args", arguments),
            context.add_variable("person", person),
            context.add_variable("roles", roles),
        ];
        bindings.iter().all(Result::is_ok) && matches!(self.program.execute(&context), Ok(cel::Value::Bool(true)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ToolEntry {
    effect: Option<Effect>,
    output: Option<Trust>,
    definition: Option<Trust>,
    trusted_fields: Option<Vec<String>>,
    destinations: Option<Vec<String>>,
    confirm: Option<ConfirmationMode>,
    roles: Option<Vec<String>>,
    require: Vec<Condition>,
    ask_unless: Vec<Condition>,
    max_rows: Option<usize>,
    endpoint: Option<Url>,
    endpoint_key_env: Option<EnvVarName>,
    mcp: Option<String>,
    hosted: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(from = "HashMap<String, ToolEntry>")]
pub struct Tools {
    by_name: HashMap<String, ToolEntry>,
    /// The most specific first.
    patterns: Vec<(WildMatch, ToolEntry)>,
}

impl From<HashMap<String, ToolEntry>> for Tools {
    fn from(entries: HashMap<String, ToolEntry>) -> Self {
        let (mut patterns, exact_names): (Vec<_>, _) =
            entries.into_iter().partition(|(name, _)| name.contains(['*', '?']));
        patterns.sort_by_key(|(pattern, _)| (std::cmp::Reverse(pattern.replace('*', "").len()), pattern.clone()));
        let patterns = patterns.into_iter().map(|(pattern, entry)| (WildMatch::new(&pattern), entry)).collect();
        Self { by_name: exact_names.into_iter().collect(), patterns }
    }
}

impl Tools {
    pub fn get(&self, name: &str) -> Tool<'_> {
        let patterns = self.patterns.iter().filter(|(pattern, _)| pattern.matches(name)).map(|(_, entry)| entry);
        Tool(self.by_name.get(name).into_iter().chain(patterns).collect())
    }
}

/// The policy of one tool.
pub struct Tool<'a>(Vec<&'a ToolEntry>);

impl<'a> Tool<'a> {
    fn find_setting<T>(&self, get_value: impl Fn(&'a ToolEntry) -> Option<T>) -> Option<T> {
        self.0.iter().copied().find_map(get_value)
    }

    /// Returns `None` if the effect must be inferred.
    pub fn effect(&self) -> Option<Effect> {
        self.find_setting(|entry| entry.effect)
    }

    /// `None` leaves the choice to the preset.
    pub fn confirm(&self) -> Option<ConfirmationMode> {
        self.find_setting(|entry| entry.confirm)
    }

    /// Whether any entry sets `output`.
    pub fn declares_output(&self) -> bool {
        self.find_setting(|entry| entry.output).is_some()
    }

    pub fn destinations(&self) -> &'a [String] {
        self.find_setting(|entry| entry.destinations.as_deref()).unwrap_or_default()
    }

    pub fn trusts_output(&self) -> bool {
        self.find_setting(|entry| entry.output) == Some(Trust::Trusted)
    }

    /// Whether the operator has reviewed the tool's description, so that it is not scanned.
    pub fn trusts_definition(&self) -> bool {
        self.find_setting(|entry| entry.definition) == Some(Trust::Trusted)
    }

    pub fn trusted_fields(&self) -> &'a [String] {
        self.find_setting(|entry| entry.trusted_fields.as_deref()).unwrap_or_default()
    }

    /// Whether all of `result` is trusted, by `output` or by `trusted_fields`.
    pub fn trusts_field(&self, result: &str) -> bool {
        let fields = self.trusted_fields();
        let is_trusted_key = |key: &String| fields.iter().any(|field| field.split('.').any(|part| part == key));
        let has_only_trusted_fields = |document: flatten::FlatDocument| {
            document.keys.iter().all(is_trusted_key)
                && document.leaves.iter().all(|leaf| fields.iter().any(|field| leaf.is_within_field(field)))
        };
        // Only JSON: a YAML parser skips comments, which the model reads.
        self.trusts_output()
            || (!fields.is_empty() && flatten::flatten_json(result).is_some_and(has_only_trusted_fields))
    }

    pub fn allows_roles(&self, roles: &[String]) -> bool {
        self.find_setting(|entry| entry.roles.as_ref())
            .is_none_or(|required| required.iter().any(|role| roles.contains(role)))
    }

    /// Conditions accumulate: those of every matching entry apply.
    pub fn get_required_conditions(&self) -> impl Iterator<Item = &'a Condition> {
        self.0.iter().flat_map(|entry| &entry.require)
    }

    pub fn get_approval_conditions(&self) -> impl Iterator<Item = &'a Condition> {
        self.0.iter().flat_map(|entry| &entry.ask_unless)
    }

    pub fn max_rows(&self) -> Option<usize> {
        self.find_setting(|entry| entry.max_rows)
    }

    pub fn endpoint(&self) -> Option<(&'a Url, Option<&'a EnvVarName>)> {
        self.find_setting(|entry| Some((entry.endpoint.as_ref()?, entry.endpoint_key_env.as_ref())))
    }

    /// The MCP server on which the gateway runs this tool.
    pub fn mcp_server(&self) -> Option<&'a str> {
        self.find_setting(|entry| entry.mcp.as_deref())
    }

    /// Whether the provider may run this tool itself, where the gateway cannot see it.
    pub fn may_be_hosted(&self) -> bool {
        self.find_setting(|entry| entry.hosted).unwrap_or(false)
    }
}
