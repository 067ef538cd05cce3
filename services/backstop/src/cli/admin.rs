//! The commands that administer a running Backstop.

use std::os::unix::process::CommandExt;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::admin_args::{
    AdminCommand, AuditArgs, GateArgs, KeyCommand, KillSwitchArgs, MemberCommand, MemoryCommand, OrgArgs, OrgCommand,
    PlanCommand, ResourceArgs, ScheduleCommand, UserCommand,
};
use super::json::get_items;
use super::output::{print_line, print_plan_details};
use super::remote::{Output, RemoteArgs, print_rows};
use crate::api_client::ApiClient;
use crate::secrets::{AGENT_KEY_VAR, read_env_var};

const PLAN_COLUMNS: &[&str] = &["id", "state", "org", "person", "steps", "created_at", "decided_by"];
const SCHEDULE_COLUMNS: &[&str] = &["id", "org", "person", "steps", "schedule", "next_run"];
const MEMORY_COLUMNS: &[&str] = &["id", "state", "org", "person", "shared", "version", "text"];
const VERSION_COLUMNS: &[&str] = &["version", "state", "changed_by", "changed_at", "text"];
const MEMBER_COLUMNS: &[&str] = &["org", "person", "role", "email"];
const KEY_COLUMNS: &[&str] = &["id", "org", "agent", "person", "scopes", "created_at", "expires_at"];
const AUDIT_COLUMNS: &[&str] = &["at", "org", "person", "layer", "kind", "class", "decided_by", "rule", "plan"];
const KILL_SWITCH_COLUMNS: &[&str] = &["org", "stopped", "changed_by", "reason", "changed_at"];

const DEFAULT_AUDIT_ROW_COUNT: usize = 50;
const MILLIS_PER_DAY: i64 = 86_400_000;

/// Returns whether the command's check passed.
pub async fn run_admin_command(command: AdminCommand) -> anyhow::Result<bool> {
    match command {
        AdminCommand::Plans(args) => run_plan_command(args).await?,
        AdminCommand::Schedules(args) => run_schedule_command(args).await?,
        AdminCommand::Memories(args) => run_memory_command(args).await?,
        AdminCommand::Orgs(args) => run_org_command(args).await?,
        AdminCommand::Members(args) => run_member_command(args).await?,
        AdminCommand::Keys(args) => run_key_command(args).await?,
        AdminCommand::People(args) => run_user_command(args).await?,
        AdminCommand::Audit(args) => list_audit_events(args).await?,
        AdminCommand::Status(remote) => return print_status(&remote).await,
        AdminCommand::Stop(args) => set_kill_switch(args, true).await?,
        AdminCommand::Resume(args) => set_kill_switch(args, false).await?,
        AdminCommand::Gate(args) => return exec_unless_stopped(args).await,
    }
    Ok(true)
}

async fn run_plan_command(args: ResourceArgs<PlanCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    match subcommand.unwrap_or(PlanCommand::List { state: "waiting".into() }) {
        PlanCommand::List { state } => {
            let state = if state == "all" { "" } else { state.as_str() };
            remote.print_collection("plans", PLAN_COLUMNS, &[("state", state)]).await
        }
        PlanCommand::Show { id } => print_plan(&remote, &id).await,
        PlanCommand::Approve { id, allow_tool, trust_destinations } => {
            let body = json!({"allow_tool": allow_tool.unwrap_or_default(), "trust_destinations": trust_destinations});
            remote.send_and_print(Method::POST, &["plans", &id, "approve"], body, Output::Table(PLAN_COLUMNS)).await
        }
        PlanCommand::Reject { id } => reject_plan(&remote, &id).await,
    }
}

async fn print_plan(remote: &RemoteArgs, id: &str) -> anyhow::Result<()> {
    let plan = remote.create_client()?.get_json(&["plans", id], &[]).await?;
    if remote.json {
        print_line!("{plan}");
    } else {
        print_rows(PLAN_COLUMNS, std::slice::from_ref(&plan));
        print_plan_details(&plan);
    }
    Ok(())
}

async fn reject_plan(remote: &RemoteArgs, id: &str) -> anyhow::Result<()> {
    remote.send_and_print(Method::POST, &["plans", id, "reject"], json!({}), Output::Table(PLAN_COLUMNS)).await
}

async fn run_schedule_command(args: ResourceArgs<ScheduleCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    match subcommand.unwrap_or(ScheduleCommand::List) {
        ScheduleCommand::List => remote.print_collection("plans", SCHEDULE_COLUMNS, &[("state", "scheduled")]).await,
        ScheduleCommand::Runs { id } => remote.print_collection("plans", PLAN_COLUMNS, &[("parent", &id)]).await,
        ScheduleCommand::Cancel { id } => reject_plan(&remote, &id).await,
    }
}

async fn run_memory_command(args: ResourceArgs<MemoryCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    let table = Output::Table(MEMORY_COLUMNS);
    match subcommand.unwrap_or(MemoryCommand::List { state: None, person: None }) {
        MemoryCommand::List { state, person } => {
            let query =
                [("state", state.as_deref().unwrap_or_default()), ("person", person.as_deref().unwrap_or_default())];
            remote.print_collection("memories", MEMORY_COLUMNS, &query).await
        }
        MemoryCommand::Versions { id } => {
            remote.print_list(&["memories", &id, "versions"], "memories", VERSION_COLUMNS, &[], usize::MAX).await
        }
        MemoryCommand::Confirm { id } => {
            remote.send_and_print(Method::POST, &["memories", &id, "confirm"], json!({}), table).await
        }
        MemoryCommand::Forget { id } => {
            remote.send_and_print(Method::DELETE, &["memories", &id], json!({}), table).await
        }
        MemoryCommand::Undo { id } => {
            remote.send_and_print(Method::POST, &["memories", &id, "undo"], json!({}), table).await
        }
        MemoryCommand::Withdraw { origin, org } => {
            let body = json!({"origin": origin, "org": org.org});
            remote.send_and_print(Method::POST, &["memories", "withdraw"], body, Output::Table(&["withdrawn"])).await
        }
    }
}

async fn run_org_command(args: ResourceArgs<OrgCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    match subcommand.unwrap_or(OrgCommand::List) {
        OrgCommand::List => remote.print_collection("orgs", &["org"], &[]).await,
        OrgCommand::Create { name } => {
            remote.send_and_print(Method::POST, &["orgs"], json!({"org": name}), Output::Done).await
        }
    }
}

async fn run_member_command(args: ResourceArgs<MemberCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    match subcommand.unwrap_or(MemberCommand::List(OrgArgs::default())) {
        MemberCommand::List(org) => remote.print_collection("members", MEMBER_COLUMNS, &[("org", &org.org)]).await,
        MemberCommand::Set { person, role, email, org } => {
            let body = json!({"role": role, "email": email.unwrap_or_default(), "org": org.org});
            remote.send_and_print(Method::PUT, &["members", &person], body, Output::Done).await
        }
        MemberCommand::Remove { person, org } => {
            remote.send_and_print(Method::PUT, &["members", &person], json!({"org": org.org}), Output::Done).await
        }
    }
}

async fn run_key_command(args: ResourceArgs<KeyCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    match subcommand.unwrap_or(KeyCommand::List(OrgArgs::default())) {
        KeyCommand::List(org) => remote.print_collection("keys", KEY_COLUMNS, &[("org", &org.org)]).await,
        KeyCommand::Create { agent, person, scopes, expire_days, org } => {
            let expires_at = expire_days.map_or(0, |days| backstop_proto::now() + i64::from(days) * MILLIS_PER_DAY);
            let body = json!({
                "agent": agent.unwrap_or_default(),
                "person": person.unwrap_or_default(),
                "scopes": scopes,
                "expires_at": expires_at,
                "org": org.org,
            });
            remote.send_and_print(Method::POST, &["keys"], body, Output::Secret).await
        }
        KeyCommand::Rotate { id, grace_seconds } => {
            let body = json!({"grace_seconds": grace_seconds});
            remote.send_and_print(Method::POST, &["keys", &id, "rotate"], body, Output::Secret).await
        }
        KeyCommand::Revoke { id } => {
            remote.send_and_print(Method::DELETE, &["keys", &id], json!({}), Output::Done).await
        }
    }
}

async fn run_user_command(args: ResourceArgs<UserCommand>) -> anyhow::Result<()> {
    let ResourceArgs { remote, subcommand } = args;
    match subcommand.context("say `export` or `erase`")? {
        UserCommand::Export { person, org } => export_user_data(&remote, &person, &org.org).await,
        UserCommand::Erase { person, org } => {
            remote.send_and_print(Method::DELETE, &["people", &person], json!({"org": org.org}), Output::Done).await
        }
    }
}

async fn export_user_data(remote: &RemoteArgs, user: &str, org: &str) -> anyhow::Result<()> {
    ensure!(!user.is_empty(), "name the person");
    let org = remote.resolve_org(org).await?;
    let client = remote.create_client()?;
    for (path, field) in [("memories", "memories"), ("plans", "plans"), ("audit", "events")] {
        let print_record = |row: Value| {
            if row["org"] == *org {
                print_line!("{}", json!({"in": field, "record": row}));
            }
        };
        client.for_each_row(&[path], field, &[("person", user)], usize::MAX, print_record).await?;
    }
    Ok(())
}

async fn list_audit_events(args: AuditArgs) -> anyhow::Result<()> {
    let since = args.since.map_or(0, |since| since.timestamp_millis()).to_string();
    let query = [
        ("layer", args.layer.as_deref().unwrap_or_default()),
        ("kind", args.kind.as_deref().unwrap_or_default()),
        ("person", args.person.as_deref().unwrap_or_default()),
        ("plan", args.plan.as_deref().unwrap_or_default()),
        ("org", args.org.as_deref().unwrap_or_default()),
        ("since", since.as_str()),
    ];
    let max_rows = args.limit.unwrap_or(if args.remote.json { usize::MAX } else { DEFAULT_AUDIT_ROW_COUNT });
    args.remote.print_list(&["audit"], "events", AUDIT_COLUMNS, &query, max_rows).await
}

/// Returns whether actions are allowed.
async fn print_status(remote: &RemoteArgs) -> anyhow::Result<bool> {
    let status = remote.create_client()?.get_json(&["killswitch"], &[]).await?;
    if remote.json {
        print_line!("{status}");
    } else {
        print_line!("Actions are {}.", if status["stopped"] == true { "stopped" } else { "allowed" });
        let kill_switches = get_items(&status["switches"]);
        if !kill_switches.is_empty() {
            print_rows(KILL_SWITCH_COLUMNS, kill_switches);
        }
    }
    Ok(status["stopped"] == false)
}

async fn set_kill_switch(args: KillSwitchArgs, is_stopped: bool) -> anyhow::Result<()> {
    let KillSwitchArgs { org, reason, remote } = args;
    // Stopping must work while the keeper is down, so `org` is validated only if organisations can be listed.
    if let Some(org) = &org
        && remote.resolve_org("").await.is_ok()
    {
        remote.resolve_org(org).await?;
    }
    let body = json!({"stopped": is_stopped, "org": org, "reason": reason});
    remote.send_and_print(Method::PUT, &["killswitch"], body, Output::Table(KILL_SWITCH_COLUMNS)).await
}

/// Replaces this process with the command, or returns `false` if the kill switch is on.
async fn exec_unless_stopped(args: GateArgs) -> anyhow::Result<bool> {
    let GateArgs { org, remote, command } = args;
    let client = match remote.create_client() {
        Ok(client) => client,
        Err(error) => ApiClient { url: remote.url, key: read_env_var(AGENT_KEY_VAR).ok_or(error)? },
    };
    let status = client.get_json(&["killswitch"], &[("org", &org.org)]).await?;
    if status["stopped"] != false {
        eprintln!("The kill switch is on, so the command was not run.");
        return Ok(false);
    }
    let error = std::process::Command::new(&command[0]).args(&command[1..]).exec();
    Err(error).with_context(|| format!("cannot run {}", command[0].display()))
}
