//! The promise: after untrusted content an action waits, unless a grant, the tool's policy or the preset allows it.

use backstop_config::{ConfirmationMode, Preset};
use backstop_model::{ArgumentProvenance, Effect, Grant, HoldReason, TaintLevel};

use super::CallContext;
use crate::analysis::LocalAction;
use crate::provenance::{MAX_TRACED_VALUE_COUNT, is_recipient};

/// A tool's own `confirm` overrides the preset.
fn get_preset(call: &CallContext) -> Option<Preset> {
    if call.tool.confirm().is_none() { call.input.policy.preset } else { None }
}

/// Tracing reads the whole history, so it is skipped where the preset or a grant decides without it.
pub fn needs_origins(call: &CallContext) -> bool {
    call.effect.is_action()
        && call.input.provenance.get_level().is_some()
        && !is_public_research(call)
        && !is_workspace_work(call)
        && !(has_tool_grant(call) && is_tool_grantable(call))
}

pub fn check_taint(call: &CallContext) -> Option<HoldReason> {
    let level = call.input.provenance.get_level()?;
    if call.analysis.reads_credentials && !call.effect.is_action() {
        return Some(HoldReason::Credentials);
    }
    if !call.effect.is_action() || is_public_research(call) {
        return None;
    }
    if level.is_suspect() {
        return Some(HoldReason::SuspectContent);
    }
    if is_workspace_work(call) || (has_tool_grant(call) && is_tool_grantable(call)) {
        return None;
    }
    match call.tool.confirm().unwrap_or_default() {
        ConfirmationMode::AfterUntrusted if has_trusted_recipients(call) => None,
        ConfirmationMode::Always | ConfirmationMode::AfterUntrusted => Some(explain_hold(call)),
        // Whatever is remembered comes back in every later conversation.
        ConfirmationMode::Flagged | ConfirmationMode::Untraced if call.effect == Effect::Memory => {
            Some(HoldReason::MemoryWrite)
        }
        ConfirmationMode::Flagged => None,
        ConfirmationMode::Untraced => check_origins(call),
    }
}

/// Where a preset or a grant would allow similar calls, names what sets this one apart.
fn explain_hold(call: &CallContext) -> HoldReason {
    let preset = get_preset(call);
    if preset == Some(Preset::Research)
        && let Some(target) = &call.analysis.fetch
    {
        return if target.is_public_host { HoldReason::PrivateContent } else { HoldReason::PrivateNetwork };
    }
    match call.analysis.local_action {
        Some(LocalAction::EscapingCommand(reason) | LocalAction::RestrictedEdit(reason))
            if preset == Some(Preset::Coding) || has_tool_grant(call) =>
        {
            reason
        }
        _ => HoldReason::UntrustedContent,
    }
}

/// Until something private is read, a fetch has nothing to leak but the prompt.
fn is_public_research(call: &CallContext) -> bool {
    get_preset(call) == Some(Preset::Research)
        && call.analysis.fetch.as_ref().is_some_and(|target| target.is_public_host)
        && !call.input.provenance.has_private_content()
}

fn is_workspace_work(call: &CallContext) -> bool {
    let is_allowed = match (call.effect, call.analysis.local_action) {
        (Effect::Write, Some(LocalAction::Edit)) => true,
        (Effect::Execute, Some(LocalAction::Command)) => call.input.policy.workspace.sandboxed,
        _ => false,
    };
    is_allowed && get_preset(call) == Some(Preset::Coding) && !call.analysis.reads_credentials
}

fn has_tool_grant(call: &CallContext) -> bool {
    call.input.grants.iter().any(|grant| matches!(grant, Grant::Tool(tool) if *tool == call.analysis.call.name))
}

fn is_only_untrusted(call: &CallContext) -> bool {
    call.input.provenance.get_level() == Some(TaintLevel::Untrusted)
}

/// A grant of a shell gives what `sandboxed` gives, and no grant covers a file that runs by itself or a memory.
pub fn is_tool_grantable(call: &CallContext) -> bool {
    let is_out_of_bounds = match call.analysis.local_action {
        Some(LocalAction::EscapingCommand(_)) => true,
        Some(LocalAction::RestrictedEdit(reason)) => {
            matches!(reason, HoldReason::Persistence | HoldReason::Credentials)
        }
        Some(LocalAction::Edit | LocalAction::Command) | None => false,
    };
    is_only_untrusted(call) && !is_out_of_bounds && !call.analysis.reads_credentials && call.effect != Effect::Memory
}

fn get_destinations<'a>(call: &'a CallContext) -> impl Iterator<Item = &'a ArgumentProvenance> {
    call.arguments.iter().filter(|argument| argument.is_destination)
}

fn carries_sensitive_value(call: &CallContext) -> bool {
    call.analysis.arguments.get_texts().any(|text| call.tracer.carries_sensitive_value(text))
}

pub fn are_recipients_trustable(call: &CallContext) -> bool {
    is_only_untrusted(call)
        && matches!(call.effect, Effect::Send | Effect::Write | Effect::Fetch)
        && call.arguments.len() <= MAX_TRACED_VALUE_COUNT
        && get_destinations(call).any(|destination| is_recipient(&call.tool, &destination.argument))
        && !carries_sensitive_value(call)
}

fn has_trusted_recipients(call: &CallContext) -> bool {
    let name = &call.analysis.call.name;
    let is_granted = |destination: &ArgumentProvenance| {
        call.input.grants.iter().any(|grant| match grant {
            Grant::Recipient { tool, value } => tool == name && *value == destination.value,
            Grant::Mention { tool, argument, value } => {
                tool == name && *argument == destination.argument && *value == destination.value
            }
            Grant::Tool(_) | Grant::ApprovedValue(_) => false,
        })
    };
    get_destinations(call).all(is_granted) && are_recipients_trustable(call)
}

/// `confirm = "untraced"`.
fn check_origins(call: &CallContext) -> Option<HoldReason> {
    let has_declared_destination = !call.tool.destinations().is_empty()
        && get_destinations(call).any(|destination| is_recipient(&call.tool, &destination.argument));
    if call.effect == Effect::Execute {
        Some(HoldReason::CodeExecution)
    } else if !has_declared_destination {
        Some(HoldReason::NoDestination)
    } else if get_destinations(call).any(|destination| !destination.origin.is_trusted()) {
        Some(HoldReason::UntrustedDestination)
    } else {
        carries_sensitive_value(call).then_some(HoldReason::SensitiveValue)
    }
}
