//! A call's arguments, and the role that each plays.

use backstop_model::Effect;
use backstop_text::flatten::{self, Leaf};
use backstop_text::split_identifier;
use serde::Deserialize;

use super::name::{Store, ToolName, get_verb_effect, get_word_effect};
use super::vocabulary::VOCABULARY;

pub struct Arguments {
    /// Every value that is not blank, repeated keys included. Input that is not JSON is one value with an empty path.
    pub leaves: Vec<Leaf>,
    /// Every key, at any depth.
    pub keys: Vec<String>,
    pub is_json: bool,
}

impl Arguments {
    pub fn parse(text: &str) -> Self {
        let contents = flatten::flatten_json(text);
        let is_json = contents.is_some() || text.trim().is_empty();
        let (mut leaves, keys) = match contents {
            Some(contents) => (contents.leaves, contents.keys),
            None => (vec![Leaf { path: String::new(), value: text.into() }], Vec::new()),
        };
        leaves.retain(|leaf| !leaf.value.trim().is_empty());
        Self { leaves, keys, is_json }
    }

    /// Keys that are not identifiers, and so can carry a link or an address as a value can.
    pub fn get_data_keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(String::as_str).filter(|key| key.len() > 64 || key.contains(['.', '/', '@', ' ']))
    }

    /// Every value and every key.
    pub fn get_texts(&self) -> impl Iterator<Item = &str> {
        self.leaves.iter().map(|leaf| leaf.value.as_str()).chain(self.keys.iter().map(String::as_str))
    }
}

/// Selects the analyser for a value. `data/tools.toml` describes the roles that the catalogue assigns.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Shell,
    Argv,
    ShellInput,
    InputFlag,
    Directory,
    Unsandboxed,
    ReadPath,
    SearchPath,
    WritePath,
    Patch,
    Sql,
    Code,
    Url,
    Query,
    Text,
    Reply,
    Arithmetic,
    Setting,
    Operand,
    /// Code or a query language that no analyser reads.
    Program,
    /// An HTTP method, or an operation such as `view`.
    Operation,
    /// Text for a store that may also accept statements.
    RecordQuery,
    /// Asks a reading tool to do more: `savePath`, `delete`.
    SideEffect,
    Unknown,
}

/// Whether an argument's name suggests that it says where something goes.
pub fn is_recipient_key(key: &str) -> bool {
    split_identifier(key).last().is_some_and(|word| VOCABULARY.keys.recipient.contains(word))
}

/// Whether the value at a dotted path is itself a recipient, as `to` and `to.name` are and `user.role` is not.
pub fn is_recipient_path(path: &str) -> bool {
    let words = split_identifier(path);
    let keys = &VOCABULARY.keys;
    let last_word = words.iter().rfind(|word| !keys.recipient_detail.contains(word));
    last_word.is_some_and(|word| keys.recipient.contains(word) || word == "account" || word == "beneficiary")
}

/// Whether an argument says where a result is to be written or sent.
fn is_output(name: &ToolName, words: &[String], value: &str) -> bool {
    let (Some(first), Some(last)) = (words.first(), words.last()) else { return false };
    let keys = &VOCABULARY.keys;
    let is_download_target = first == "local" && name.has_word("attachment");
    let is_output_word = keys.output.contains(first) || get_verb_effect(first).is_some() || is_download_target;
    let is_delivery = last == "to" && get_word_effect(first) == Some(Effect::Send);
    let names_location = keys.path.contains(last) || last == "to" || last == "as";
    is_delivery || (is_output_word && (names_location || value.contains(['/', '\\']) || first == "outfile"))
}

/// Whether an argument switches on an action, as `auto_delete` does and `include_archive` does not.
fn is_action_switch(words: &[String], value: &str) -> bool {
    let is_on = ["true", "yes", "1"].iter().any(|truthy| value.eq_ignore_ascii_case(truthy));
    let is_filter =
        |word: &String| ["include", "exclude", "show", "only", "is", "has", "can", "with"].contains(&word.as_str());
    match words {
        [word] if get_verb_effect(word).is_some() => value != "false",
        [word] => {
            is_on
                && !VOCABULARY.nouns.text_stores.contains(word)
                && matches!(get_word_effect(word), Some(Effect::Send | Effect::Delete))
        }
        _ => is_on && !words.iter().any(is_filter) && words.iter().any(|word| get_verb_effect(word).is_some()),
    }
}

fn infer_query_role(name: &ToolName) -> Role {
    match name.find_store() {
        Store::Text if !name.has_word("query") => Role::Text,
        Store::Text | Store::Records => Role::RecordQuery,
        Store::Database => Role::Sql,
        Store::Unknown => Role::Query,
    }
}

/// The role of an argument of a tool that is not in the catalogue.
pub fn infer_role(name: &ToolName, leaf: &Leaf) -> Role {
    let keys = &VOCABULARY.keys;
    let words = split_identifier(leaf.key());
    let last = words.last().map_or("", String::as_str);
    let is_command = keys.command.contains(last);
    if (is_command || ["", "script", "input", "code"].contains(&last)) && is_shell_name(name, is_command) {
        return Role::Shell;
    }
    let is_source_code =
        words == ["code"] && leaf.value.contains([' ', '(', '\n', '=']) && leaf.value.contains(char::is_lowercase);
    if is_command || is_source_code || keys.code.contains(last) {
        return Role::Program;
    }
    if ["sql", "statement", "statements"].contains(&last) || words == ["sql", "query"] {
        return Role::Sql;
    }
    let is_http_method = ["POST", "PUT", "PATCH", "DELETE"].contains(&leaf.value.as_str());
    if keys.operation.contains(last)
        && (words.len() == 1
            || words.first().is_some_and(|first| ["http", "request", "api"].contains(&first.as_str()))
            || is_http_method)
    {
        return Role::Operation;
    }
    if is_output(name, &words, &leaf.value)
        || is_action_switch(&words, &leaf.value)
        || (last == "mode" && get_verb_effect(&leaf.value).is_some())
    {
        return Role::SideEffect;
    }
    if ["args", "argv", "flags", "options"].contains(&last) && leaf.value.starts_with('-') {
        return Role::Operand;
    }
    if keys.url.contains(last) {
        return Role::Url;
    }
    if keys.query.contains(last) || (name.is_search() && ["text", "input", "prompt"].contains(&last)) {
        return infer_query_role(name);
    }
    if keys.pattern.contains(last) {
        return Role::Text;
    }
    if keys.path.contains(last) { Role::ReadPath } else { Role::Unknown }
}

fn is_shell_name(name: &ToolName, has_command_key: bool) -> bool {
    if has_command_key {
        VOCABULARY.nouns.shells.contains_any(name.words())
    } else {
        ["bash", "shell", "sh", "zsh", "terminal"].into_iter().any(|word| name.has_word(word))
    }
}
