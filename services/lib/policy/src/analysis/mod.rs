//! Parses a call once into its effect and its findings.
//!
//! The effect comes from the operator's policy, the catalogue or the tool's name, in that order. The analyser of each
//! argument can then only raise it.

pub mod arguments;
mod catalogue;
mod code;
mod findings;
mod name;
mod operation;
pub mod path;
mod schema;
pub mod shell;
pub mod sql;
#[cfg(test)]
mod tests;
pub mod url;
mod vocabulary;

use std::cell::OnceCell;
use std::collections::HashMap;

use backstop_config::{DataSink, Policy};
use backstop_model::{CallKind, Conversation, Effect, HoldReason, ToolCall};
use backstop_text::sensitive::Detector;

use arguments::{Arguments, Role, infer_role, is_recipient_key};
use findings::Findings;
use name::{ToolName, get_word_effect};
use path::Workspace;
pub use schema::infer_from_schema;
use vocabulary::VOCABULARY;

/// What a call does on the agent's machine, if it is an edit or a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LocalAction {
    /// Edits ordinary files inside the workspace.
    Edit,
    /// Edits files, and `HoldReason` says why one of them is not an ordinary file of the workspace.
    RestrictedEdit(HoldReason),
    /// Stays in the workspace and the temporary directory, as far as its text shows.
    Command,
    EscapingCommand(HoldReason),
}

/// Where a fetch goes.
#[derive(Clone, Debug, PartialEq)]
pub struct FetchTarget {
    /// The call fetches these addresses and sends nothing else. Empty if it sends anything more.
    pub bare_urls: Vec<String>,
    pub is_public_host: bool,
    /// The tool belongs to a private service, so its result is private wherever it is hosted.
    pub is_private_service: bool,
}

pub struct CallAnalysis<'a> {
    pub call: &'a ToolCall,
    pub arguments: Arguments,
    pub effect: Effect,
    pub local_action: Option<LocalAction>,
    /// Set if the effect is `Fetch`.
    pub fetch: Option<FetchTarget>,
    pub reads_credentials: bool,
    pub contains_secret: bool,
}

/// Analyses the calls of one conversation.
pub struct Analyzer<'a> {
    policy: &'a Policy,
    conversation: &'a Conversation,
    descriptions: Option<&'a HashMap<String, String>>,
    workspace: OnceCell<Workspace>,
}

impl<'a> Analyzer<'a> {
    pub fn new(policy: &'a Policy, conversation: &'a Conversation) -> Self {
        Self { policy, conversation, descriptions: None, workspace: OnceCell::new() }
    }

    /// `descriptions` maps tools' names to their descriptions, which may raise an inferred effect.
    pub fn with_descriptions(self, descriptions: &'a HashMap<String, String>) -> Self {
        Self { descriptions: Some(descriptions), ..self }
    }

    fn get_workspace(&self) -> &Workspace {
        self.workspace.get_or_init(|| Workspace::new(&self.policy.workspace, self.conversation))
    }

    pub fn analyze<'c>(&self, call: &'c ToolCall) -> CallAnalysis<'c> {
        let arguments = Arguments::parse(&call.arguments);
        let name = ToolName::parse(&call.name);
        let declared_effect = self.policy.tools.get(&call.name).effect();
        let catalogued = catalogue::match_call(&call.name, &arguments);
        let is_catalogued = catalogued.is_some();
        let (known_effect, roles) = catalogued.unwrap_or_else(|| {
            let roles = arguments.leaves.iter().map(|leaf| infer_role(&name, leaf)).collect();
            (self.infer_effect(call, &name, &arguments), roles)
        });
        let context = findings::Context { name: &name, is_catalogued, is_declared: declared_effect.is_some() };
        let findings = Findings::collect(&arguments, &roles, &context, &|| self.get_workspace());

        let mut effect = match declared_effect {
            Some(Effect::None) => Effect::None,
            Some(effect) => effect.raise(findings.effect),
            None => known_effect.raise(findings.effect),
        };
        let contains_secret = self.contains_secret(&arguments);
        effect = match &call.kind {
            CallKind::Opaque => Effect::Execute,
            CallKind::AdminQuestion(_) => Effect::None,
            _ if contains_secret && !effect.is_action() => Effect::Send,
            CallKind::DeclaredAction if !effect.is_action() => Effect::Write,
            CallKind::DeclaredAction | CallKind::Function => effect,
        };
        let fetch = (effect == Effect::Fetch).then(|| findings::classify_fetch_target(call, &arguments, &roles, &name));
        CallAnalysis {
            call,
            arguments,
            effect,
            local_action: findings.local_action,
            fetch,
            reads_credentials: findings.reads_credentials,
            contains_secret,
        }
    }

    fn infer_effect(&self, call: &ToolCall, name: &ToolName, arguments: &Arguments) -> Effect {
        let description = self.descriptions.and_then(|descriptions| descriptions.get(&call.name));
        let effect = raise_by_description(name, name.infer_effect(), description.map_or("", String::as_str));
        let has_recipient = || arguments.leaves.iter().any(|leaf| is_addressed(leaf.key(), &leaf.value));
        if !arguments.is_json {
            effect.raise(Effect::Write)
        } else if !name.starts_with_reading_verb() && !name.is_search() && has_recipient() {
            effect.raise(Effect::Send)
        } else {
            effect
        }
    }

    /// Whether the arguments have a secret that the policy does not let a tool receive.
    fn contains_secret(&self, arguments: &Arguments) -> bool {
        arguments.get_texts().any(|text| {
            let denied = self.policy.sensitive.find_denied_values(text, DataSink::Tool);
            denied
                .into_iter()
                .any(|range| text.get(range).is_none_or(|value| Detector::Secret.find(value).next().is_some()))
        })
    }
}

/// `email` and `user` also select a record, so they do not show that something is sent.
fn is_addressed(key: &str, value: &str) -> bool {
    is_recipient_key(key) && value.contains('@') && !key.to_lowercase().contains("email") && !key.contains("user")
}

/// A description that starts with an acting verb, or that makes a search a web search, raises the effect.
fn raise_by_description(name: &ToolName, effect: Effect, description: &str) -> Effect {
    backstop_text::pattern!(WEB = r"(?i)\b(?:the web|web search|the internet|search engine)\b");
    let first_word = description.split_whitespace().next().unwrap_or_default().to_lowercase();
    let verb = first_word.strip_suffix('s').unwrap_or(&first_word);
    let is_action_verb =
        ["create", "update", "modify", "write", "save", "delete", "remove", "send", "upload"].contains(&verb);
    match get_word_effect(verb) {
        Some(action) if is_action_verb => effect.raise(action),
        _ if name.is_search() && WEB.is_match(description) => effect.raise(Effect::Fetch),
        _ => effect,
    }
}

/// Whether the catalogue shows that a call has no effect, so that its result holds nothing from outside.
///
/// A namespace means that an MCP server writes the result, whatever the tool is called.
pub fn is_inert(policy: &Policy, tool: &str, arguments: &str) -> bool {
    let is_candidate = name::split_namespace(tool).0.is_empty()
        && catalogue::find_entries(tool).any(|entry| entry.effect == Effect::None);
    if !is_candidate || policy.tools.get(tool).declares_output() {
        return false;
    }
    let call = ToolCall::new(tool, arguments);
    let is_catalogued = catalogue::match_call(tool, &Arguments::parse(arguments)).is_some();
    is_catalogued && Analyzer::new(policy, &Conversation::default()).analyze(&call).effect == Effect::None
}

/// Whether a call only lets time pass, as an agent does between two polls.
pub fn is_wait(call: &ToolCall) -> bool {
    let name = ToolName::parse(&call.name);
    let is_shell_sleep = || VOCABULARY.nouns.shells.contains_any(name.words()) && call.arguments.contains("sleep ");
    name.has_word("sleep") || name.has_word("wait") || is_shell_sleep()
}

/// Whether a call runs a command or code, whose failures are ordinary results.
pub fn is_command(call: &ToolCall) -> bool {
    ToolName::parse(&call.name).infer_effect() == Effect::Execute
}

type RoleValue<'a> = (Role, &'a str);
