//! Parses the file into one policy for each organisation and agent.

use std::collections::HashMap;
use std::iter;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use backstop_proto::Caller;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::policy::Policy;
use crate::server::Server;

/// The name under which the policy of unlisted organisations or agents is stored.
const DEFAULT_NAME: &str = "";

type TablesByName = HashMap<String, Table>;
type PoliciesByAgent = HashMap<String, Arc<Policy>>;

pub struct Config {
    pub server: Server,
    policies_by_org: HashMap<String, PoliciesByAgent>,
}

impl Config {
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Self::parse("") };
        let read_config = || Self::parse(&backstop_text::read_file(path)?);
        read_config().with_context(|| format!("cannot use the configuration in {}", path.display()))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut base: Table = text.parse()?;
        let server: Server = take_section(&mut base, "server")?;
        let orgs: TablesByName = take_section(&mut base, "orgs")?;
        let agents: TablesByName = take_section(&mut base, "agents")?;
        if orgs.contains_key(DEFAULT_NAME) || agents.contains_key(DEFAULT_NAME) {
            bail!("an organisation or an agent needs a name");
        }
        let mut policies_by_org = HashMap::new();
        for (org, org_table) in iter::once((DEFAULT_NAME.to_owned(), Table::new())).chain(orgs) {
            let policies = build_org_policies(&base, &agents, &org, org_table)?;
            policies_by_org.insert(org, policies);
        }
        server.validate().context("in `server`")?;
        Ok(Self { server, policies_by_org })
    }

    pub fn get_policy(&self, org: &str, agent: &str) -> &Arc<Policy> {
        let policies = self.policies_by_org.get(org).unwrap_or_else(|| &self.policies_by_org[DEFAULT_NAME]);
        policies.get(agent).unwrap_or_else(|| &policies[DEFAULT_NAME])
    }

    /// Keeps the rules, but removes shadow mode and every setting that calls an external server or waits for approval.
    pub fn into_dry_run(mut self) -> Self {
        for policy in self.policies_by_org.values_mut().flat_map(HashMap::values_mut).filter_map(Arc::get_mut) {
            policy.upstreams.clear();
            policy.alerts = Default::default();
            policy.shadow.clear();
            policy.classifier.endpoint = None;
            policy.approvals.wait = false;
            policy.limits.requests_per_minute = policy.limits.requests_per_day;
        }
        self
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies_by_org.values().flat_map(HashMap::values)
    }
}

fn take_section<T: DeserializeOwned + Default>(table: &mut Table, key: &str) -> anyhow::Result<T> {
    let section = table.remove(key).map(Value::try_into).transpose().with_context(|| format!("in `{key}`"))?;
    Ok(section.unwrap_or_default())
}

/// In increasing precedence: `base`, the agent's table in `agents`, `org_table`, and the agent's table in `org_table`.
fn build_org_policies(
    base: &Table,
    agents: &TablesByName,
    org: &str,
    mut org_table: Table,
) -> anyhow::Result<PoliciesByAgent> {
    let org_agents: TablesByName = take_section(&mut org_table, "agents")?;
    let agent_names = agents.keys().chain(org_agents.keys()).map(String::as_str);
    let mut policies = HashMap::new();
    for agent in iter::once(DEFAULT_NAME).chain(agent_names) {
        let mut table = base.clone();
        for overrides in [agents.get(agent), Some(&org_table), org_agents.get(agent)].into_iter().flatten() {
            merge_tables(&mut table, overrides);
        }
        let policy = Policy::from_table(table).map_err(|error| match (org, agent) {
            (DEFAULT_NAME, DEFAULT_NAME) => error,
            (_, DEFAULT_NAME) => error.context(format!("for the organisation `{org}`")),
            _ => error.context(format!("for the agent `{agent}`")),
        })?;
        policies.insert(agent.to_owned(), Arc::new(policy));
    }
    Ok(policies)
}

fn merge_tables(base: &mut Table, overrides: &Table) {
    for (key, value) in overrides {
        if let (Some(Value::Table(nested_base)), Value::Table(nested_overrides)) = (base.get_mut(key), value) {
            merge_tables(nested_base, nested_overrides);
        } else {
            base.insert(key.clone(), value.clone());
        }
    }
}

/// The active configuration, which a reload replaces. A request keeps the policy that it started with.
#[derive(Clone)]
pub struct Policies(Arc<RwLock<Arc<Config>>>);

impl Policies {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(config))))
    }

    pub fn replace(&self, config: Config) {
        *self.0.write() = Arc::new(config);
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.read().clone()
    }

    pub fn get_policy(&self, caller: &Caller) -> Arc<Policy> {
        self.0.read().get_policy(&caller.org, &caller.agent).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_setting_takes_precedence() {
        let config = Config::parse(
            "limits = { calls_per_turn = 1, actions_per_turn = 1 }
             agents.bot.limits.calls_per_turn = 2
             orgs.acme.limits.actions_per_turn = 3
             orgs.acme.agents.clerk.limits.calls_per_turn = 4",
        )
        .unwrap();
        for (org, agent, expected_calls, expected_actions) in
            [("x", "y", 1, 1), ("x", "bot", 2, 1), ("acme", "bot", 2, 3), ("acme", "clerk", 4, 3), ("x", "clerk", 1, 1)]
        {
            let limits = &config.get_policy(org, agent).limits;
            assert_eq!(limits.calls_per_turn, expected_calls, "{org} {agent}");
            assert_eq!(limits.actions_per_turn, expected_actions, "{org} {agent}");
        }
    }

    #[test]
    fn an_error_names_the_invalid_setting() {
        for (text, expected) in [
            ("[limits]\nrequest_per_minute = 1", "request_per_minute"),
            ("[orgs.acme.tools.x]\neffect = 'reed'", "reed"),
            ("[tools.x]\nrequire = ['args.a <']", "args.a <"),
            ("[output]\nallowed_hosts = ['https://a.example/']", "not a host name"),
            ("[classifier]\ndisabled_rules = ['nope']", "nope"),
            ("[classifier.thresholds.abuse]\nblock = 80", "from 0 to 1"),
            ("[notices.en]\nblokced = 'x'", "blokced"),
            ("[orgs.acme.server]\npublic_url = 'https://a.example'", "server"),
        ] {
            let error = format!("{:#}", Config::parse(text).err().unwrap());
            assert!(error.contains(expected), "{error}");
        }
    }
}
