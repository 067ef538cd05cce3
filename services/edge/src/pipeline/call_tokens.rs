//! A call that the model proxy released gets a single-use token, so that the MCP proxy does not authorize it again.

use backstop_proto::{Call, Caller, GetEntryRequest, GetKillSwitchRequest, PutEntryRequest, RpcError, now};
use backstop_text::flatten::parse_unambiguous_json;
use serde_json::json;

use crate::server::Server;

const TOKEN_TTL_MS: i64 = 10 * 60_000;
const SEPARATORS: [char; 5] = ['_', '.', '-', '/', ':'];

/// Each client has its own way to prefix a tool's name with its server's, so the key has only the name's last segment.
/// Returns `None` if the arguments are not unambiguous JSON.
fn build_token_key(caller: &Caller, user: &str, call: &Call) -> Option<String> {
    let mut arguments = parse_unambiguous_json(&call.arguments)?;
    arguments.sort_all_objects();
    Some(json!(["pass", caller.agent, user, call.name.rsplit(SEPARATORS).next(), arguments]).to_string())
}

/// An MCP client is often shared, and names no user. The alias points it to the user's token, which stays single-use.
fn build_alias_key(anonymous_key: &str) -> String {
    format!("{anonymous_key} for")
}

/// Whether `released_name` is `tool_name`, with no prefix or with one that ends in `mcp_server`.
fn is_same_tool(released_name: &str, mcp_server: &str, tool_name: &str) -> bool {
    released_name
        .strip_suffix(tool_name)
        .is_some_and(|prefix| prefix.is_empty() || prefix.trim_end_matches(SEPARATORS).ends_with(mcp_server))
}

pub async fn issue_call_tokens(server: &Server, caller: &Caller, calls: Vec<&Call>) {
    if server.policies.get_policy(caller).mcp.is_empty() {
        return;
    }
    for call in calls {
        let Some(key) = build_token_key(caller, &caller.person, call) else { continue };
        let Some(anonymous_key) = build_token_key(caller, "", call) else { continue };
        put_entry(server, caller, key.clone(), &call.name).await;
        put_entry(server, caller, build_alias_key(&anonymous_key), &key).await;
    }
}

/// A token is valid once, for the same agent and user, and not while the kill switch is on.
pub async fn redeem_call_token(
    server: &Server,
    caller: &Caller,
    mcp_server: &str,
    call: &Call,
) -> Result<bool, RpcError> {
    let Some(mut key) = build_token_key(caller, &caller.person, call) else { return Ok(false) };
    if caller.person.is_empty() {
        key = take_entry(server, caller, build_alias_key(&key)).await?.unwrap_or(key);
    }
    let released_name = take_entry(server, caller, key).await?;
    if !released_name.is_some_and(|name| is_same_tool(&name, mcp_server, &call.name)) {
        return Ok(false);
    }
    Ok(!server.bus.call(GetKillSwitchRequest { org: caller.org.clone() }).await?.stopped)
}

async fn put_entry(server: &Server, caller: &Caller, name: String, value: &str) {
    let expires_at = now() + TOKEN_TTL_MS;
    // If this fails, the call is only authorized a second time.
    let _ =
        server.bus.call(PutEntryRequest { caller: Some(caller.clone()), name, value: value.into(), expires_at }).await;
}

async fn take_entry(server: &Server, caller: &Caller, name: String) -> Result<Option<String>, RpcError> {
    let entry = server.bus.call(GetEntryRequest { org: caller.org.clone(), name, take: true }).await?;
    Ok(entry.value.and_then(|value| String::from_utf8(value).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::testing::build_call;

    #[test]
    fn token_key_matches_stored_format() {
        let caller = Caller { agent: "agent".into(), ..Caller::default() };
        let key = build_token_key(&caller, "ann", &build_call("mcp__mail__send", r#"{"b": 1, "a": 2}"#));
        assert_eq!(key.as_deref(), Some(r#"["pass","agent","ann","send",{"a":2,"b":1}]"#));
    }

    #[test]
    fn tool_prefix_must_name_mcp_server() {
        for (released_name, expected) in
            [("send", true), ("mcp__mail__send", true), ("mail.send", true), ("chat_send", false), ("mail_post", false)]
        {
            assert_eq!(is_same_tool(released_name, "mail", "send"), expected, "{released_name}");
        }
    }
}
