//! Runs the analyser that each argument's role selects.

use backstop_model::{Effect, HoldReason, ToolCall};
use backstop_text::{flatten, urls};
use serde_json::Value;

use super::arguments::{Arguments, Role};
use super::name::{Store, ToolName};
use super::operation::get_operation_effect;
use super::path::{self, Workspace};
use super::shell::{CommandScope, Shell};
use super::vocabulary::VOCABULARY;
use super::{FetchTarget, LocalAction, RoleValue, code, sql, url};

/// Choosing among many addresses is itself a message.
const MAX_BARE_URL_COUNT: usize = 5;

pub struct Context<'a> {
    pub name: &'a ToolName,
    pub is_catalogued: bool,
    /// The operator's policy gives the tool an effect.
    pub is_declared: bool,
}

pub struct Findings {
    /// The least that the arguments make the call do.
    pub effect: Effect,
    pub local_action: Option<LocalAction>,
    pub reads_credentials: bool,
}

fn pair_roles<'a>(arguments: &'a Arguments, roles: &[Role]) -> Vec<RoleValue<'a>> {
    roles.iter().copied().zip(arguments.leaves.iter().map(|leaf| leaf.value.as_str())).collect()
}

fn select<'a>(values: &[RoleValue<'a>], expected: Role) -> impl Iterator<Item = &'a str> {
    values.iter().filter(move |(role, _)| *role == expected).map(|(_, value)| *value)
}

fn select_effect_if(condition: bool, effect: Effect) -> Effect {
    if condition { effect } else { Effect::None }
}

impl Findings {
    /// `get_workspace` is called only for a command or an edit.
    pub fn collect<'w>(
        arguments: &Arguments,
        roles: &[Role],
        context: &Context,
        get_workspace: &dyn Fn() -> &'w Workspace,
    ) -> Self {
        let values = pair_roles(arguments, roles);
        let data_keys = (!context.is_catalogued).then(|| arguments.get_data_keys());
        let keys = data_keys.into_iter().flatten().map(|key| (Role::Unknown, key));
        let effects = values.iter().copied().chain(keys).map(|(role, value)| analyze_value(role, value, context));
        let mut effect = effects.fold(Effect::None, Effect::raise);
        // `query_cache {"input": "FLUSHALL"}` is in a language that no analyser reads.
        let is_unread_query = context.name.has_word("query")
            && matches!(context.name.find_store(), Store::Database | Store::Unknown)
            && roles.contains(&Role::Unknown)
            && !roles.iter().any(|role| matches!(role, Role::Sql | Role::Query));
        effect = effect.raise(select_effect_if(is_unread_query && !context.is_declared, Effect::Execute));

        let has_role = |expected: &[Role]| roles.iter().any(|role| expected.contains(role));
        let mut local_action = None;
        if has_role(&[Role::Shell, Role::Argv, Role::ShellInput, Role::Code]) {
            let scope = analyze_commands(&values, get_workspace());
            effect = effect.raise(select_effect_if(scope != Ok(CommandScope::ReadOnly), Effect::Execute));
            local_action = Some(match scope {
                Err(reason) => LocalAction::EscapingCommand(reason),
                // An unknown tool may run its command on any machine.
                Ok(_) if !context.is_catalogued && roles.contains(&Role::Url) => {
                    LocalAction::EscapingCommand(HoldReason::Network)
                }
                Ok(_) => LocalAction::Command,
            });
        } else if has_role(&[Role::WritePath, Role::Patch]) {
            effect = effect.raise(Effect::Write);
            local_action = Some(analyze_edits(&values, get_workspace()));
        }
        Self { effect, local_action, reads_credentials: values.iter().any(reads_credentials) }
    }
}

fn reads_credentials((role, value): &RoleValue) -> bool {
    if !matches!(role, Role::ReadPath | Role::SearchPath | Role::Operand) || value.len() > path::MAX_PATH_BYTES {
        return false;
    }
    let path = path::resolve("", value.trim());
    path::is_credential(&path) || (*role == Role::SearchPath && path::contains_credentials(&path))
}

fn analyze_value(role: Role, value: &str, context: &Context) -> Effect {
    let analyze_statement = || select_effect_if(sql::contains_action(value), Effect::Execute);
    let is_inferred = !context.is_declared && !context.is_catalogued;
    match role {
        Role::Sql => select_effect_if(!sql::is_read_only(value), Effect::Execute),
        Role::Program => Effect::Execute,
        Role::Operand => select_effect_if(value.trim_start().starts_with('-'), Effect::Execute),
        Role::SideEffect => Effect::Write,
        Role::Operation => get_operation_effect(value),
        Role::Arithmetic => select_effect_if(!code::is_arithmetic(value), Effect::Execute),
        Role::Reply => select_effect_if(url::embeds_resource(value), Effect::Send),
        Role::Url => Effect::Fetch,
        Role::Query if context.name.is_web() => Effect::Fetch,
        Role::Query if context.is_catalogued && !context.is_declared => Effect::Fetch,
        // The operator's `read` says that an unknown store is private. It cannot say so of the web.
        Role::Query => analyze_statement().raise(select_effect_if(!context.is_declared, Effect::Fetch)),
        Role::RecordQuery => {
            analyze_statement().raise(select_effect_if(code::is_query_program(value), Effect::Execute))
        }
        Role::ReadPath | Role::SearchPath => {
            select_effect_if(is_inferred && code::contains_injected_command(value), Effect::Execute)
                .raise(select_effect_if(url::contains_explicit_link(value), Effect::Fetch))
        }
        Role::Unknown if is_inferred => analyze_statement()
            .raise(select_effect_if(code::contains_injected_command(value), Effect::Execute))
            .raise(select_effect_if(url::contains_link(value), Effect::Fetch)),
        Role::Unknown => analyze_statement().raise(select_effect_if(url::contains_explicit_link(value), Effect::Fetch)),
        Role::Shell
        | Role::Argv
        | Role::ShellInput
        | Role::InputFlag
        | Role::Directory
        | Role::Unsandboxed
        | Role::WritePath
        | Role::Patch
        | Role::Code
        | Role::Text
        | Role::Setting => Effect::None,
    }
}

fn analyze_commands(values: &[RoleValue], workspace: &Workspace) -> Result<CommandScope, HoldReason> {
    if select(values, Role::Unsandboxed).any(|value| !["false", "use_default"].contains(&value)) {
        return Err(HoldReason::SandboxEscape);
    }
    let is_input = select(values, Role::InputFlag).any(|value| !value.eq_ignore_ascii_case("false"));
    let mut shell = Shell::new(workspace);
    for directory in select(values, Role::Directory) {
        shell.change_directory(directory)?;
    }
    for (role, value) in values {
        match role {
            Role::Shell if !is_input => shell.analyze_script(value)?,
            Role::Shell | Role::ShellInput => shell.analyze_input(value)?,
            Role::Code => shell.analyze_cell(value)?,
            _ => {}
        }
    }
    shell.analyze_argv(select(values, Role::Argv))?;
    shell.finish()
}

fn analyze_edits(values: &[RoleValue], workspace: &Workspace) -> LocalAction {
    let patched = select(values, Role::Patch).flat_map(path::find_patched_paths);
    let paths: Vec<_> =
        select(values, Role::WritePath).chain(patched).map(|path| path::resolve("", path.trim())).collect();
    let reasons: Vec<_> = paths.iter().filter_map(|path| workspace.check_write(path).err()).collect();
    let most_specific = reasons.iter().find(|reason| **reason != HoldReason::OutsideWorkspace).or(reasons.first());
    match most_specific {
        Some(reason) => LocalAction::RestrictedEdit(*reason),
        None if paths.is_empty() => LocalAction::RestrictedEdit(HoldReason::UnknownCommand),
        None if paths.iter().all(|path| workspace.contains(path)) => LocalAction::Edit,
        // The temporary directory is shared with other programs, unless there is a sandbox.
        None if workspace.is_sandboxed() => LocalAction::Edit,
        None => LocalAction::RestrictedEdit(HoldReason::OutsideWorkspace),
    }
}

pub fn classify_fetch_target(call: &ToolCall, arguments: &Arguments, roles: &[Role], name: &ToolName) -> FetchTarget {
    let is_public = |(role, value): RoleValue| match role {
        Role::Url => url::is_public(value),
        Role::Query | Role::Text => true,
        _ => !value.starts_with(r"\\") && urls::find_urls(value).all(url::is_public),
    };
    FetchTarget {
        bare_urls: find_bare_urls(call, arguments, roles).unwrap_or_default(),
        is_public_host: pair_roles(arguments, roles).into_iter().all(is_public),
        is_private_service: name.names_private_service(),
    }
}

/// Reads the parsed JSON, because a key with an empty value has no leaf and is still sent.
fn find_bare_urls(call: &ToolCall, arguments: &Arguments, roles: &[Role]) -> Option<Vec<String>> {
    let Value::Object(fields) = flatten::parse_unambiguous_json(&call.arguments)? else { return None };
    let is_link = |text: &str| urls::find_urls(text).next() == Some(text);
    let mut urls = Vec::new();
    for (key, value) in &fields {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let role = arguments.leaves.iter().zip(roles).find(|(leaf, _)| leaf.path == *key).map(|(_, role)| *role);
        let normalized_key = key.replace(['_', '-'], "").to_lowercase();
        let is_local = match role {
            _ if items.iter().any(|item| item.is_object() || item.is_array()) => return None,
            Some(Role::Url | Role::ReadPath | Role::Unknown)
                if items.iter().all(|item| item.as_str().is_some_and(is_link)) =>
            {
                urls.extend(items.iter().filter_map(Value::as_str).map(str::to_owned));
                true
            }
            // Only the catalogue gives a fetch's arguments these roles.
            Some(Role::Text) => !VOCABULARY.keys.query.contains(&normalized_key),
            Some(Role::Setting) => true,
            Some(Role::Operation) => value.as_str().is_some_and(|method| method.eq_ignore_ascii_case("get")),
            // Strict function calling fills optional arguments with null.
            None if ["headers", "params", "body", "data"].contains(&normalized_key.as_str()) => value.is_null(),
            _ => VOCABULARY.keys.fetch_setting.contains(&normalized_key),
        };
        if !is_local {
            return None;
        }
    }
    (urls.len() <= MAX_BARE_URL_COUNT).then_some(urls)
}
