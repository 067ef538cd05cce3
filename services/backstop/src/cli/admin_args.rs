//! The arguments of the commands that administer a running Backstop.

use std::ffi::OsString;

use clap::{Args, Subcommand};

use super::remote::RemoteArgs;

#[derive(Args)]
pub struct ResourceArgs<T: Subcommand> {
    #[command(flatten)]
    pub remote: RemoteArgs,
    #[command(subcommand)]
    pub subcommand: Option<T>,
}

#[derive(Args, Default)]
pub struct OrgArgs {
    /// For staff: another organisation than the key's own
    #[arg(long, default_value = "", hide_default_value = true)]
    pub org: String,
}

#[derive(Args)]
pub struct KillSwitchArgs {
    /// For staff: one organisation instead of the whole platform
    #[arg(long)]
    pub org: Option<String>,
    #[arg(long, default_value = "", hide_default_value = true)]
    pub reason: String,
    #[command(flatten)]
    pub remote: RemoteArgs,
}

#[derive(Args)]
pub struct AuditArgs {
    #[arg(long)]
    pub layer: Option<String>,
    #[arg(long)]
    pub kind: Option<String>,
    #[arg(long)]
    pub person: Option<String>,
    #[arg(long)]
    pub plan: Option<String>,
    #[arg(long)]
    pub org: Option<String>,
    /// Such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    pub since: Option<chrono::DateTime<chrono::FixedOffset>>,
    /// [default: 50 in a table, and all as JSON]
    #[arg(long)]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub remote: RemoteArgs,
}

#[derive(Args)]
pub struct GateArgs {
    #[command(flatten)]
    pub org: OrgArgs,
    #[command(flatten)]
    pub remote: RemoteArgs,
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum AdminCommand {
    /// List, show, approve and reject plans
    Plans(ResourceArgs<PlanCommand>),
    /// List and cancel schedules
    Schedules(ResourceArgs<ScheduleCommand>),
    /// List, confirm, forget and withdraw memories
    Memories(ResourceArgs<MemoryCommand>),
    /// List and create organisations
    Orgs(ResourceArgs<OrgCommand>),
    /// List and change members
    Members(ResourceArgs<MemberCommand>),
    /// List, create, rotate and revoke keys
    Keys(ResourceArgs<KeyCommand>),
    /// Export or erase a person's data
    #[command(subcommand_required = true)]
    People(ResourceArgs<UserCommand>),
    /// List audit events, newest first
    Audit(AuditArgs),
    /// Show the kill switches. Exits with 1 if actions are stopped
    Status(RemoteArgs),
    /// Turn the kill switch on
    Stop(KillSwitchArgs),
    /// Turn the kill switch off
    Resume(KillSwitchArgs),
    /// Run a command unless the kill switch is on. Exits with 1 if it is, and with 2 if it cannot be read
    Gate(GateArgs),
}

#[derive(Subcommand)]
pub enum PlanCommand {
    List {
        /// Or `all`, or `standing` for approvals that still allow a tool or trust a destination
        #[arg(long, default_value = "waiting")]
        state: String,
    },
    Show {
        id: String,
    },
    Approve {
        id: String,
        /// Also allow this tool for the rest of the conversation
        #[arg(long, value_name = "TOOL")]
        allow_tool: Option<String>,
        /// Also trust the plan's destinations from now on
        #[arg(long, conflicts_with = "allow_tool")]
        trust_destinations: bool,
    },
    Reject {
        id: String,
    },
}

#[derive(Subcommand)]
pub enum ScheduleCommand {
    List,
    /// The runs of one schedule, with those that were skipped
    Runs {
        id: String,
    },
    Cancel {
        id: String,
    },
}

#[derive(Subcommand)]
pub enum MemoryCommand {
    List {
        /// stored, proposed or forgotten
        #[arg(long)]
        state: Option<String>,
        #[arg(long)]
        person: Option<String>,
    },
    Versions {
        id: String,
    },
    Confirm {
        id: String,
    },
    Forget {
        id: String,
    },
    Undo {
        id: String,
    },
    /// Forget everything that was learned from one document or tool
    Withdraw {
        origin: String,
        #[command(flatten)]
        org: OrgArgs,
    },
}

#[derive(Subcommand)]
pub enum OrgCommand {
    List,
    Create { name: String },
}

#[derive(Subcommand)]
pub enum MemberCommand {
    List(OrgArgs),
    Set {
        person: String,
        #[arg(long, value_parser = ["member", "admin", "owner", "staff"])]
        role: String,
        #[arg(long)]
        email: Option<String>,
        #[command(flatten)]
        org: OrgArgs,
    },
    /// Also revokes their keys
    Remove {
        person: String,
        #[command(flatten)]
        org: OrgArgs,
    },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    List(OrgArgs),
    /// Prints the key, which cannot be shown again
    Create {
        #[arg(long, required_unless_present = "person", conflicts_with = "person")]
        agent: Option<String>,
        #[arg(long)]
        person: Option<String>,
        /// Limit it to these groups of routes
        #[arg(long, value_delimiter = ',', value_parser = backstop_proto::SCOPES)]
        scopes: Vec<String>,
        #[arg(long, value_name = "N")]
        expire_days: Option<u16>,
        #[command(flatten)]
        org: OrgArgs,
    },
    Rotate {
        id: String,
        /// How long the old key still works
        #[arg(long, value_name = "N", default_value_t = 3600)]
        grace_seconds: u32,
    },
    Revoke {
        id: String,
    },
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Prints their memories, plans and audit events as JSON Lines
    Export {
        person: String,
        #[command(flatten)]
        org: OrgArgs,
    },
    Erase {
        person: String,
        #[command(flatten)]
        org: OrgArgs,
    },
}
