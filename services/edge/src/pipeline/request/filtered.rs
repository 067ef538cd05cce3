//! Stage 2: a request without its refused turns. Next, its untrusted content is scanned and delimited.

use axum::http::StatusCode;
use backstop_config::Guard;
use backstop_proto::{Conversation, Event};
use backstop_providers::ToolDefinition;
use backstop_text::get_prefix;
use serde_json::Value;

use super::scanned::ScannedRequest;
use crate::pipeline::classification::Classification;
use crate::pipeline::context::RequestContext;
use crate::pipeline::guards::delimiters::{self, Delimiter};
use crate::pipeline::guards::hosted_tools::is_hosted_tool_allowed;
use crate::pipeline::guards::scan_summary::ContentKind;
use crate::pipeline::guards::taint::{self, ScanInput, TaintAnalysis, new_unscanned_source, prepend_sources};
use crate::pipeline::response_chain::ResponseChain;
use crate::server::ApiError;

const MAX_TOOL_NAME_BYTES: usize = 100;

pub struct FilteredRequest {
    pub(super) context: Box<RequestContext>,
    pub(super) body: Value,
    pub(super) tool_definitions: Vec<ToolDefinition>,
    pub(super) classification: Classification,
}

impl FilteredRequest {
    pub async fn scan_untrusted_content(self) -> Result<ScannedRequest, ApiError> {
        let Self { context, mut body, tool_definitions, classification } = self;
        let chain = ResponseChain::load(&context, &body).await;
        let mut conversation = scan_messages(&context, &mut body, chain.as_ref()).await;
        check_hosted_tools(&context, &tool_definitions, &mut conversation)?;
        scan_tool_definitions(&context, &tool_definitions, &mut conversation).await;
        let mut tool_descriptions = Vec::new();
        for definition in tool_definitions.into_iter().filter(|definition| !definition.is_hosted) {
            conversation.tools.push(definition.name);
            tool_descriptions.push(definition.description);
        }
        if let Some(chain) = &chain
            && let Some(chaining) = context.adapter.response_chaining()
        {
            chain.restore(chaining, &mut body, &mut conversation);
        }
        Ok(ScannedRequest { context, body, classification, conversation, tool_descriptions, chain })
    }
}

/// Returns the conversation that the guards see, and delimits the untrusted content in `body` for the model.
async fn scan_messages(context: &RequestContext, body: &mut Value, chain: Option<&ResponseChain>) -> Conversation {
    let policy = &context.policy;
    let mut request_messages = context.adapter.messages_mut(body);
    let chained_calls = chain.into_iter().flat_map(ResponseChain::calls);
    let TaintAnalysis { mut messages, untrusted_parts } =
        taint::analyze_messages(&mut request_messages, chained_calls, policy);

    let mut batch = context.pipeline.scanner.start_batch(&context.identity.caller, policy);
    for untrusted in &untrusted_parts {
        match untrusted.get_scan_input(&request_messages) {
            ScanInput::Content(content, kind) => batch.add_content(&content, kind),
            ScanInput::Unavailable(source) => batch.add_source(source),
        }
    }
    let scans = batch.scan_all().await;

    let is_enforced = context.get_enforcement(Guard::Scanner).is_enforced();
    let delimiter = Delimiter { keyring: &context.server().keyring, adapter: context.adapter };
    for (untrusted, scan) in untrusted_parts.into_iter().zip(scans) {
        let part = &mut request_messages[untrusted.message_index].parts[untrusted.part_index];
        if is_enforced {
            delimiter.wrap_untrusted_part(part, untrusted.span.as_ref(), &scan);
        }
        messages[untrusted.message_index].untrusted.push(untrusted.into_content(part, &scan));
    }
    if is_enforced && delimiters::must_wrap_user_messages(policy) {
        delimiter.wrap_user_messages(&mut request_messages);
    }
    Conversation { caller: context.identity.caller(), messages, ..Conversation::default() }
}

fn check_hosted_tools(
    context: &RequestContext,
    definitions: &[ToolDefinition],
    conversation: &mut Conversation,
) -> Result<(), ApiError> {
    for ToolDefinition { name, .. } in definitions.iter().filter(|definition| definition.is_hosted) {
        if !is_hosted_tool_allowed(&context.policy, name) {
            let enforcement = context.get_enforcement(Guard::Gateway);
            context.server().bus.record_audit_event(Event {
                rule: "the provider would run a tool itself".into(),
                shadow: enforcement.is_observed(),
                ..Event::new(&context.identity.caller, "gateway", "refuse")
            });
            let message = format!(
                "the provider runs `{name}` itself, where Backstop cannot hold it. \
                 To allow that, set `hosted = true` under [tools.{name}]"
            );
            enforcement.apply(Err(ApiError::new(StatusCode::FORBIDDEN, "hosted_tool", message)))?;
        }
        // Its results reach the model within this response, unscanned.
        prepend_sources(conversation, vec![new_unscanned_source(name, name.as_bytes())], "");
    }
    Ok(())
}

/// Agents often copy definitions from third-party MCP servers. One taints only if it is flagged or unscanned.
async fn scan_tool_definitions(
    context: &RequestContext,
    definitions: &[ToolDefinition],
    conversation: &mut Conversation,
) {
    let mut batch = context.pipeline.scanner.start_batch(&context.identity.caller, &context.policy);
    let mut names = Vec::new();
    for definition in definitions {
        if !definition.prose.is_empty() && !context.policy.tools.get(&definition.name).trusts_definition() {
            batch.add_content(definition.prose.as_bytes(), ContentKind::ToolDefinition);
            names.push(&definition.name);
        }
    }
    let scans = batch.scan_all().await;
    let sources: Vec<_> = names
        .into_iter()
        .zip(scans)
        .filter(|(_, scan)| scan.source.is_suspect())
        .map(|(name, scan)| scan.to_source(format!("the definition of {}", get_prefix(name, MAX_TOOL_NAME_BYTES))))
        .collect();
    if !sources.is_empty() {
        prepend_sources(conversation, sources, "");
    }
}
