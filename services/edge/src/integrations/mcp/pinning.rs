//! Loads and stores the digests of tool definitions, and requests approval where `pin_rules` requires it.

use backstop_config::Guard;
use backstop_proto::{Call, Caller, GetEntryRequest, PutEntryRequest, RpcError, Source};
use rmcp::model::Tool;
use serde_json::json;

use super::authorization::authorize_detached_call;
use super::pin_rules::{Admission, PinStatus};
use crate::pipeline::{ContentKind, Enforcement, Pipeline};

/// Returns whether the agent may use `tool`.
pub async fn admit_tool(
    pipeline: &Pipeline,
    caller: &Caller,
    server_name: &str,
    tool: &Tool,
) -> Result<bool, RpcError> {
    let bus = &pipeline.server.bus;
    // A pin applies to every user of the agent.
    let caller = Caller {
        org: caller.org.clone(),
        agent: caller.agent.clone(),
        conversation: format!("the tools of {server_name}"),
        ..Caller::default()
    };
    let mut definition = json!(tool);
    definition.sort_all_objects();
    let definition_json = definition.to_string();
    let digest = blake3::hash(definition_json.as_bytes());
    let entry_name = format!("pin {} {server_name} {}", caller.agent, tool.name);
    let pin = bus.call(GetEntryRequest { org: caller.org.clone(), name: entry_name.clone(), take: false }).await?;
    let status = PinStatus::from_digests(pin.value.as_deref(), digest.as_bytes());
    if status == PinStatus::Same {
        return Ok(true);
    }

    let policy = pipeline.server.policies.get_policy(&caller);
    let scan = pipeline.scanner.scan(&caller, &policy, definition_json.into(), ContentKind::Text).await;
    if let Some(question) = status.with_scan(&scan.source).get_admin_question() {
        let call = Call {
            name: "trust_mcp_tool".into(),
            arguments: json!({"server": server_name, "definition": definition}).to_string(),
            admin_question: question.into(),
            ..Call::default()
        };
        let source_name = format!("the definition of {}", backstop_text::get_prefix(&tool.name, 100));
        let source = Source { name: source_name, ..scan.source.clone() };
        // Each definition has a conversation of its own.
        let requester =
            Caller { conversation: digest.to_string(), person: format!("MCP server {server_name}"), ..caller.clone() };
        let authorization = authorize_detached_call(bus, requester, call, source, Vec::new()).await?;
        match Admission::from_authorization(&authorization) {
            Admission::Deny => return Ok(false),
            Admission::AllowUnpinned => return Ok(true),
            Admission::Pin => {}
        }
    }

    // A scan in shadow mode does not show that the definition is clean.
    if Enforcement::for_guard(&policy, Guard::Scanner).is_enforced() {
        let value = digest.as_bytes().to_vec();
        bus.call(PutEntryRequest { caller: Some(caller), name: entry_name, value, expires_at: i64::MAX }).await?;
    }
    Ok(true)
}
