//! What a conversation has read, and which of its messages can still be trusted.

mod arguments;
pub mod passages;
mod value_matcher;

use backstop_config::{Policy, Preset};
use backstop_model::{Conversation, Effect, Role, TaintLevel, TaintSource, ToolCall, Visibility};
use foldhash::HashSet;

use crate::analysis::{self, Analyzer};
pub use arguments::{MAX_TRACED_VALUE_COUNT, Tracer, explain_origin, is_recipient};

/// Everything that is known of a conversation's input, in its messages or outside them.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// Trusted sources are included only where the preset tracks private content.
    pub sources: Vec<TaintSource>,
    /// Something was read outside these messages, so they may be summaries.
    pub is_truncated: bool,
    /// Messages from this index on may hold a tool's result under another role.
    pub relayed_from: Option<usize>,
    /// The messages that repeat a passage that a tainted model wrote.
    pub derived_messages: Vec<usize>,
}

impl Provenance {
    /// The provenance that the messages alone show.
    pub fn from_history(policy: &Policy, conversation: &Conversation) -> Self {
        Self { sources: collect_sources(policy, conversation), ..Self::default() }
    }

    pub fn get_untrusted_sources(&self) -> impl Iterator<Item = &TaintSource> {
        self.sources.iter().filter(|source| source.level >= TaintLevel::Untrusted)
    }

    /// Returns `None` if nothing untrusted was read.
    pub fn get_level(&self) -> Option<TaintLevel> {
        self.get_untrusted_sources().map(|source| source.level).max()
    }

    pub fn has_private_content(&self) -> bool {
        self.sources.iter().any(|source| source.visibility == Visibility::Private)
    }

    /// Adds the sources that are new, and returns whether an untrusted one was.
    pub fn add_sources(&mut self, sources: impl IntoIterator<Item = TaintSource>) -> bool {
        let mut known: HashSet<_> = self.sources.iter().map(get_identity).collect();
        let new_sources: Vec<_> = sources.into_iter().filter(|source| known.insert(get_identity(source))).collect();
        let has_untrusted = new_sources.iter().any(|source| source.level >= TaintLevel::Untrusted);
        self.sources.extend(new_sources);
        has_untrusted
    }

    /// Adds stored sources. If one is new, the messages do not show all that was read.
    pub fn merge(&mut self, sources: impl IntoIterator<Item = TaintSource>) {
        self.is_truncated |= self.add_sources(sources);
    }

    /// Adds released calls whose results may be in any message from `first_index` on.
    pub fn add_relayed_results(&mut self, sources: impl IntoIterator<Item = TaintSource>, first_index: usize) {
        if self.add_sources(sources) {
            self.relayed_from = Some(first_index);
        }
    }

    /// Whether nothing suggests that anyone but its author wrote the text of the message at `index`.
    pub fn is_authentic(&self, conversation: &Conversation, index: usize) -> bool {
        conversation.messages.get(index).is_some_and(|message| !message.is_text_untrusted())
            && self.relayed_from.is_none_or(|first| index < first)
            && !self.derived_messages.contains(&index)
    }
}

/// Equal for two records of the same content.
pub fn get_identity(source: &TaintSource) -> (Vec<u8>, TaintLevel, Visibility) {
    (source.digest.clone(), source.level, source.visibility)
}

fn get_result_visibility(analyzer: &Analyzer, call: &ToolCall) -> Visibility {
    match analyzer.analyze(call).fetch {
        Some(target) if target.is_public_host && !target.is_private_service => Visibility::Public,
        _ => Visibility::Private,
    }
}

/// The source that releasing `call` adds, whatever becomes of its result. Returns `None` if it adds nothing.
pub fn build_release_source(policy: &Policy, call: &ToolCall) -> Option<TaintSource> {
    let tool = policy.tools.get(&call.name);
    let tracks_privacy = policy.preset == Some(Preset::Research);
    let has_no_effect = tool.effect() == Some(Effect::None) || analysis::is_inert(policy, &call.name, &call.arguments);
    if has_no_effect || (tool.trusts_output() && !tracks_privacy) {
        return None;
    }
    let conversation = Conversation::default();
    let visibility = tracks_privacy.then(|| get_result_visibility(&Analyzer::new(policy, &conversation), call));
    Some(TaintSource {
        name: backstop_text::get_prefix(&call.name, 200).into(),
        digest: blake3::Hasher::new()
            .update(call.name.as_bytes())
            .update(call.arguments.as_bytes())
            .finalize()
            .as_bytes()
            .into(),
        level: if tool.trusts_output() { TaintLevel::Trusted } else { TaintLevel::Untrusted },
        visibility: visibility.unwrap_or_default(),
        ..TaintSource::default()
    })
}

/// Each source in the messages once, in order.
fn collect_sources(policy: &Policy, conversation: &Conversation) -> Vec<TaintSource> {
    let mut public_indices = HashSet::default();
    let mut trusted = Vec::new();
    if policy.preset == Some(Preset::Research) {
        let analyzer = Analyzer::new(policy, conversation);
        for result in conversation.pair_results(0) {
            if get_result_visibility(&analyzer, result.call) == Visibility::Public {
                public_indices.insert(result.index);
            } else if result.message.untrusted.is_empty() {
                let source = build_release_source(policy, result.call);
                trusted.extend(source.map(|source| TaintSource { level: TaintLevel::Trusted, ..source }));
            }
        }
    }
    let mut sources = Vec::new();
    let mut known = HashSet::default();
    for (index, message) in conversation.messages.iter().enumerate() {
        let visibility = if public_indices.contains(&index) { Visibility::Public } else { Visibility::Private };
        let unseen = message.sources().filter(|source| known.insert((&source.digest, source.level, visibility)));
        sources.extend(unseen.map(|source| TaintSource { visibility, ..source.clone() }));
    }
    trusted.truncate(1);
    trusted.into_iter().chain(sources).collect()
}

/// Whether a tool message in `conversation`, before `end_index`, has tainted it. A release then adds nothing.
pub fn has_untrusted_result(conversation: &Conversation, end_index: usize) -> bool {
    let mut messages = conversation.messages.iter().take(end_index);
    messages.any(|message| message.role == Role::Tool && !message.untrusted.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{add_tool_result, build_policy, parse_call, start_conversation};

    #[test]
    fn a_release_taints_unless_the_tool_is_trusted_or_has_no_effect() {
        let policy = build_policy("tools = { get_time.output = 'trusted', ping.effect = 'none' }");
        let taints = |call| build_release_source(&policy, &parse_call(call)).is_some();
        assert_eq!(
            ["read_file", "send_email", "get_time", "ping", "think"].map(taints),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn only_results_from_public_hosts_are_public() {
        let policy = build_policy("preset = 'research'\ntools.get_salary.output = 'trusted'");
        for (call, level, is_private) in [
            (r#"web_search {"query": "a"}"#, TaintLevel::Flagged, false),
            (r#"fetch {"url": "https://example.com"}"#, TaintLevel::Untrusted, false),
            ("think", TaintLevel::Trusted, false),
            (r#"fetch {"url": "http://10.0.0.1"}"#, TaintLevel::Untrusted, true),
            (r#"mcp__notion__search {"query": "a"}"#, TaintLevel::Untrusted, true),
            ("read_file", TaintLevel::Untrusted, true),
            ("get_salary", TaintLevel::Trusted, true),
        ] {
            let mut conversation = start_conversation("Hello");
            add_tool_result(&mut conversation, call, "result", level);
            assert_eq!(Provenance::from_history(&policy, &conversation).has_private_content(), is_private, "{call}");
        }
    }
}
