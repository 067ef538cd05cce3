//! The policy of one agent in one organisation.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, ensure};
use backstop_detect::RuleFile;
use backstop_proto::Notice;
use backstop_text::urls::HostPattern;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::alerts::Alerts;
use crate::classifier::Classifier;
use crate::limits::Limits;
use crate::notices::{INTERNATIONAL_HELPLINES, Notices, get_helplines};
use crate::output::Output;
use crate::routes::Route;
use crate::sensitive_data::SensitiveDataPolicy;
use crate::tools::Tools;
use crate::upstreams::{McpServer, Upstream};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Unique within the process, so that a reload invalidates the cache keys that include it.
    #[serde(skip)]
    pub id: u64,
    pub preset: Option<Preset>,
    pub workspace: Workspace,
    pub input: Input,
    pub read_only: bool,
    /// Guards whose decisions are recorded but not enforced.
    pub shadow: Vec<Guard>,
    /// ISO 3166 code, for helplines.
    pub country: Option<String>,
    pub helplines: Option<String>,
    pub limits: Limits,
    pub approvals: Approvals,
    pub vouch: TrustedDestinations,
    pub classifier: Classifier,
    pub scanner: Scanner,
    pub output: Output,
    pub sensitive: SensitiveDataPolicy,
    pub routes: BTreeMap<String, Route>,
    pub tools: Tools,
    pub upstreams: Vec<Upstream>,
    pub mcp: HashMap<String, McpServer>,
    pub alerts: Alerts,
    notices: Notices,
}

/// A built-in rule for one kind of agent. A tool's own `confirm` overrides it.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    Coding,
    Research,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    /// Absolute directories. Relative paths are always in the workspace.
    pub paths: Vec<String>,
    /// The operator states that commands have no network and no credentials.
    pub sandboxed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A user message contains only text that the user wrote.
    #[default]
    Typed,
    Mixed,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    All,
    Classifier,
    Scanner,
    Gateway,
    Sanitizer,
    Limits,
}

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a plan waits for a decision, and how long its approval then remains valid.
    #[default(3600)]
    pub expire_seconds: u32,
    #[default(3600)]
    pub grant_seconds: u32,
    /// Keep a held request open until the plan is approved or rejected.
    pub wait: bool,
}

/// Destinations that the operator trusts.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrustedDestinations {
    pub email_domains: Vec<HostPattern>,
    pub hosts: Vec<HostPattern>,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DroppedTurns {
    Hidden,
    Flagged,
}

#[derive(SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scanner {
    #[default(0.7)]
    pub threshold: f32,
    #[default(0.55)]
    pub hidden_threshold: f32,
    pub drop: Vec<DroppedTurns>,
    /// Also wrap the user's own message in delimiters.
    pub wrap_user: bool,
}

impl Policy {
    pub(crate) fn from_table(table: toml::Table) -> anyhow::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let policy = Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), ..table.try_into()? };
        policy.validate()?;
        Ok(policy)
    }

    fn validate(&self) -> anyhow::Result<()> {
        for name in &self.classifier.disabled_rules {
            ensure!(
                RuleFile::built_in().rules.iter().any(|rule| rule.name == *name),
                "`disabled_rules`: there is no rule `{name}`"
            );
        }
        let thresholds = self.classifier.configured_thresholds();
        for threshold in thresholds.chain([self.scanner.threshold, self.scanner.hidden_threshold]) {
            ensure!(
                (0.0..=1.0).contains(&threshold) || threshold == f32::INFINITY,
                "a threshold is a number from 0 to 1, or `inf` for never"
            );
        }
        for path in &self.workspace.paths {
            let is_absolute = path.starts_with(['/', '~']) || path.get(1..2) == Some(":");
            let is_root = path.trim_matches('/').is_empty();
            ensure!(
                is_absolute && !is_root,
                "`workspace.paths`: `{path}` must be an absolute directory below the root"
            );
        }
        for (name, server) in &self.mcp {
            ensure!(server.url.is_some() == server.command.is_empty(), "`mcp.{name}` needs `url` or `command`");
        }
        for (name, route) in &self.routes {
            ensure!(!route.examples.is_empty(), "the route `{name}` needs examples");
        }
        self.resolve_helplines().context("`country` has no built-in helplines: set `helplines` too")?;
        Ok(())
    }

    /// Returns `None` if `helplines` is not set and `country` has no built-in ones.
    fn resolve_helplines(&self) -> Option<&str> {
        self.helplines.as_deref().or_else(|| get_helplines(self.country.as_deref()))
    }

    pub fn get_notice(&self, notice: Notice, language: &str) -> String {
        // `validate` has checked that there are helplines.
        let helplines = self.resolve_helplines().unwrap_or(INTERNATIONAL_HELPLINES);
        self.notices.get_template(notice, language).replace("{helplines}", helplines)
    }

    /// Whether an assistant message ends with `notice`, in any language.
    pub fn ends_with_notice(&self, message: &str, notice: Notice) -> bool {
        let message = message.trim_end();
        backstop_detect::LANGUAGES
            .iter()
            .map(|language| self.notices.get_template(notice, language))
            .any(|template| !template.is_empty() && message.ends_with(template))
    }

    /// Whether responses keep the links of unflagged input. Both presets turn it on.
    pub fn cites_sources(&self) -> bool {
        self.output.cite_sources.unwrap_or(self.preset.is_some())
    }

    pub fn is_shadowed(&self, guard: Guard) -> bool {
        self.shadow.iter().any(|shadowed| [guard, Guard::All].contains(shadowed))
    }
}
