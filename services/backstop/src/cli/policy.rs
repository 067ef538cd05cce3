//! `backstop policy`: drafts a policy from tool schemas, and explains a policy's decisions on a conversation.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use backstop_config::Config;
use backstop_model::Effect;
use backstop_policy::analysis::arguments::is_recipient_key;
use backstop_policy::analysis::infer_from_schema;
use reqwest::Method;
use serde_json::{Value, json};

use super::json::{get_items, get_text};
use super::output::{escape_text, print_line, print_plan_details};
use crate::api_client::ApiClient;
use crate::embedded_server::EmbeddedServer;

/// Audit events are written asynchronously.
const AUDIT_WRITE_DELAY: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Draft a policy from a JSON list of tools, in OpenAI's, Anthropic's or MCP's form
    Suggest { tools: PathBuf },
    /// Check a configuration, and explain what it does with each call of a recorded chat
    Check {
        /// A chat completions request, or its list of messages
        conversation: Option<PathBuf>,
        #[arg(long, env = "BACKSTOP_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
        /// The person's roles, with commas between them
        #[arg(long, default_value = "", hide_default_value = true)]
        roles: String,
    },
}

pub async fn run_policy_command(command: PolicyCommand) -> anyhow::Result<()> {
    match command {
        PolicyCommand::Suggest { tools } => suggest_policy(&tools),
        PolicyCommand::Check { conversation: Some(conversation), config, roles } => {
            replay_conversation(Config::load(config.as_deref())?, &conversation, &roles).await
        }
        PolicyCommand::Check { conversation: None, config, .. } => {
            let path = config.context("pass --config, a conversation, or both")?;
            Config::load(Some(&path))?;
            print_line!("The configuration is valid.");
            Ok(())
        }
    }
}

fn read_document(path: &Path, field: &str) -> anyhow::Result<Value> {
    let parse_file = || parse_document(&backstop_text::read_file(path)?, field);
    parse_file().with_context(|| format!("cannot read {}", path.display()))
}

/// Returns an object with an array under `field`. `text` is that object, a JSON-RPC response with it, or the array.
fn parse_document(text: &str, field: &str) -> anyhow::Result<Value> {
    let value: Value = serde_json::from_str(text)?;
    let document = if value.is_array() { json!({field: value}) } else { value.get("result").cloned().unwrap_or(value) };
    ensure!(document[field].is_array(), "it is neither a list nor an object with `{field}`");
    Ok(document)
}

fn suggest_policy(tools_path: &Path) -> anyhow::Result<()> {
    let document = read_document(tools_path, "tools")?;
    print_line!("# Drafted from names and arguments. Check each effect against what the tool really does.");
    print_line!("# Add output = \"trusted\" only where no outsider can write any part of the result.");
    let mut seen_names = HashSet::new();
    for tool in get_items(&document["tools"]) {
        let definition = tool.get("function").unwrap_or(tool);
        let name = definition["name"].as_str().context("a tool has no name")?;
        if seen_names.insert(name) {
            print_tool_policy(name, definition);
        }
    }
    Ok(())
}

fn print_tool_policy(name: &str, definition: &Value) {
    let properties = ["parameters", "input_schema", "inputSchema"]
        .into_iter()
        .find_map(|field| definition[field]["properties"].as_object());
    let parameters: Vec<_> = properties.into_iter().flat_map(|object| object.keys()).map(String::as_str).collect();
    let destinations: Vec<_> = parameters.iter().copied().filter(|key| is_recipient_key(key)).collect();
    let mut effect = infer_from_schema(name, get_text(&definition["description"]), &parameters);
    if !effect.is_action() && definition["annotations"]["readOnlyHint"] == false {
        effect = Effect::Write;
    }
    print_line!("\n[tools.{}]\neffect = \"{}\"", Value::from(name), effect.label());
    if effect.is_action() && effect != Effect::Execute && !destinations.is_empty() {
        print_line!("destinations = {}", toml::Value::from(destinations));
        print_line!("# confirm = \"untraced\"  # runs unattended when somebody vouches for every destination");
    }
}

/// Sends each recorded assistant message through the guards as the model's reply, and prints the decision.
async fn replay_conversation(config: Config, conversation_path: &Path, roles: &str) -> anyhow::Result<()> {
    let mut request = read_document(conversation_path, "messages")?;
    let messages = get_items(&request["messages"]).to_vec();
    let server = EmbeddedServer::start(config.into_dry_run()).await?;
    let replies: Vec<_> =
        messages.iter().enumerate().skip(1).filter(|(_, message)| message["role"] == "assistant").collect();
    ensure!(!replies.is_empty(), "there is nothing to check: no message after the first has the role `assistant`");
    let tool_names: BTreeSet<_> = messages.iter().flat_map(get_called_tools).collect();
    request["tools"] = tool_names.iter().map(|name| json!({"type": "function", "function": {"name": name}})).collect();
    request["stream"] = false.into();

    for (index, reply) in replies {
        request["messages"] = messages[..index].into();
        let response = server.send_chat_request(&server.agent, &request, roles, reply).await?;
        let decision = get_text(&response["backstop"]["decision"]);
        let called_tools = get_called_tools(reply);
        let summary = if called_tools.is_empty() { "text".to_owned() } else { escape_text(&called_tools.join(", ")) };
        print_line!("message {}: {decision:<6} {summary}", index + 1);
        if let Some(plan_id) = response["backstop"]["plan"].as_str() {
            print_plan_details(&server.admin.get_json(&["plans", plan_id], &[]).await?);
            // The recorded conversation continued, so it is replayed as if the plan had been approved.
            server.admin.send_json(Method::POST, &["plans", plan_id, "approve"], json!({})).await?;
        } else if decision != "allow" {
            print_decision_cause(&server.admin, decision).await?;
        }
    }
    Ok(())
}

fn get_called_tools(message: &Value) -> Vec<&str> {
    get_items(&message["tool_calls"]).iter().filter_map(|call| call["function"]["name"].as_str()).collect()
}

/// Prints the layer and the rule of the latest audit event whose kind is `decision`.
async fn print_decision_cause(client: &ApiClient, decision: &str) -> anyhow::Result<()> {
    tokio::time::sleep(AUDIT_WRITE_DELAY).await;
    let page = client.get_json(&["audit"], &[("kind", decision)]).await?;
    let event = &page["events"][0];
    let layer = event["layer"].as_str().unwrap_or("gateway");
    let rule = event["rule"].as_str().filter(|rule| !rule.is_empty());
    let cause = rule.or(event["class"].as_str()).unwrap_or("a limit was reached");
    print_line!("  {layer}: {cause}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn document_is_an_array_an_object_or_a_json_rpc_response() {
        for text in ["[1]", r#"{"tools": [1]}"#, r#"{"id": 7, "result": {"tools": [1]}}"#] {
            assert_eq!(parse_document(text, "tools").unwrap(), json!({"tools": [1]}), "{text}");
        }
        for text in ["", "7", "{}", r#"{"tools": {}}"#] {
            assert!(parse_document(text, "tools").is_err(), "{text}");
        }
    }
}
