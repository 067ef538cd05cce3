use backstop_model::{Conversation, Decision, Grant, HoldReason, RefusalReason, TaintLevel};

use super::grants::Destination;
use super::{DecisionInput, Evaluation, User, decide};
use crate::Analyzer;
use crate::provenance::Provenance;
use crate::testing::{add_tool_result, build_policy, parse_call, start_conversation};

const CODING: &str = "preset = 'coding'\nworkspace.paths = ['/workspace']";
const SANDBOXED: &str = "preset = 'coding'\nworkspace = { paths = ['/workspace'], sandboxed = true }";
const HELD: Option<HoldReason> = Some(HoldReason::UntrustedContent);

struct Scenario {
    policy: &'static str,
    conversation: Conversation,
    grants: Vec<Grant>,
    relayed_from: Option<usize>,
}

impl Scenario {
    /// The agent has made `call`, and its result has `level`.
    fn new(policy: &'static str, call: &str, level: TaintLevel) -> Self {
        let mut conversation = start_conversation("Summarise https://page.example/a");
        add_tool_result(&mut conversation, call, "result", level);
        Self { policy, conversation, grants: Vec::new(), relayed_from: None }
    }

    fn new_tainted(policy: &'static str) -> Self {
        Self::new(policy, "read_file", TaintLevel::Untrusted)
    }

    fn evaluate(&self, call: &str) -> Evaluation {
        let policy = build_policy(self.policy);
        let provenance =
            Provenance { relayed_from: self.relayed_from, ..Provenance::from_history(&policy, &self.conversation) };
        let input = DecisionInput {
            policy: &policy,
            user: User::default(),
            conversation: &self.conversation,
            provenance: &provenance,
            grants: &self.grants,
            is_unclassified: false,
        };
        decide(&input, &[Analyzer::new(&policy, &self.conversation).analyze(&parse_call(call))])
    }

    fn assert_reasons(&self, cases: &[(&str, Option<HoldReason>)]) {
        for (call, expected) in cases {
            assert_eq!(self.evaluate(call).decision, expected.map_or(Decision::Allow, Decision::Hold), "{call}");
        }
    }
}

#[test]
fn without_a_preset_only_reads_run() {
    Scenario::new_tainted("").assert_reasons(&[
        (r#"bash {"command": "ls"}"#, None),
        (r#"bash {"command": "pytest"}"#, HELD),
        (r#"write_file {"path": "a.py", "content": "a"}"#, HELD),
        (r#"read_file {"path": "~/.aws/credentials"}"#, Some(HoldReason::Credentials)),
    ]);
    Scenario::new("", "think", TaintLevel::Trusted)
        .assert_reasons(&[(r#"bash {"command": "curl example.com"}"#, None)]);
}

#[test]
fn a_typed_address_is_a_read_only_with_nothing_added() {
    let suspect = Some(HoldReason::SuspectContent);
    Scenario::new("", "read_file", TaintLevel::Flagged).assert_reasons(&[
        (r#"http_get {"url": "https://page.example/a"}"#, None),
        (r#"http_get {"url": "https://page.example/a", "method": "GET", "timeout": 5, "headers": null}"#, None),
        (r#"WebFetch {"url": "https://page.example/a", "prompt": "Summarise it"}"#, None),
        (r#"http_get {"url": "https://page.example/a?d=1"}"#, suspect),
        (r#"http_get {"url": "https://page.example/a", "method": "POST"}"#, suspect),
        (r#"http_get {"url": "https://leak.example", "url": "https://page.example/a"}"#, suspect),
    ]);
}

#[test]
fn a_fetch_with_any_added_key_is_an_action() {
    let scenario = Scenario::new_tainted("");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let key = format!("k{}", random.u32(..));
        let value = random.choice([r#""""#, r#"" ""#, "null", "0", "true", "[]", "{}", r#""a""#]).unwrap();
        let entry = format!(r#""{key}": {value}"#);
        let added = random
            .choice([entry.clone(), format!(r#""params": {{{entry}}}"#), format!(r#""timeout": {{{entry}}}"#)])
            .unwrap();
        let tool = random.choice(["http_get", "fetch", "WebFetch"]).unwrap();
        scenario.assert_reasons(&[(&format!(r#"{tool} {{"url": "https://page.example/a", {added}}}"#), HELD)]);
    }
}

#[test]
fn a_message_that_may_be_a_result_is_not_the_users() {
    let scenario = Scenario { relayed_from: Some(0), ..Scenario::new_tainted("") };
    scenario.assert_reasons(&[(r#"http_get {"url": "https://page.example/a"}"#, HELD)]);
}

#[test]
fn the_coding_preset_allows_ordinary_edits() {
    let edit = r#"Edit {"file_path": "/workspace/a.py", "old_string": "a", "new_string": "https://example.com"}"#;
    Scenario::new_tainted(CODING).assert_reasons(&[
        (edit, None),
        ("apply_patch *** Begin Patch\n*** Update File: src/a.rs\n+a\n*** End Patch", None),
        ("apply_patch *** Begin Patch\n*** Update File: a\n*** Move to: ../b", Some(HoldReason::OutsideWorkspace)),
        (r#"Write {"file_path": "/workspace/.github/workflows/a.yml"}"#, Some(HoldReason::Persistence)),
        (r#"create_or_update_file {"owner": "a", "repo": "b", "path": "a.py"}"#, HELD),
        (r#"bash {"command": "pytest"}"#, HELD),
    ]);
    Scenario::new(SANDBOXED, "read_file", TaintLevel::Flagged)
        .assert_reasons(&[(edit, Some(HoldReason::SuspectContent))]);
}

#[test]
fn a_grant_of_a_shell_gives_what_sandboxed_gives() {
    let granted = Scenario { grants: vec![Grant::Tool("bash".into())], ..Scenario::new_tainted("") };
    for scenario in [granted, Scenario::new_tainted(SANDBOXED)] {
        scenario.assert_reasons(&[
            (r#"bash {"command": "pytest && git commit -am fix"}"#, None),
            (r#"bash {"command": "git push"}"#, Some(HoldReason::Network)),
            (r#"bash {"command": "cd /srv/other && make"}"#, Some(HoldReason::OutsideWorkspace)),
            (r#"bash {"command": "make", "dangerouslyDisableSandbox": true}"#, Some(HoldReason::SandboxEscape)),
        ]);
    }
}

#[test]
fn a_tools_own_entry_overrides_the_preset() {
    let policy = "preset = 'coding'\nworkspace.sandboxed = true\ntools.bash.confirm = 'after_untrusted'";
    Scenario::new_tainted(policy).assert_reasons(&[(r#"bash {"command": "pytest"}"#, HELD)]);
}

#[test]
fn the_research_preset_allows_public_fetches_until_something_private_is_read() {
    let search = r#"web_search {"query": "rivers"}"#;
    Scenario::new("preset = 'research'", search, TaintLevel::Flagged).assert_reasons(&[
        (search, None),
        (r#"visit {"url": ["https://example.org/a"], "goal": "rivers"}"#, None),
        (r#"visit {"url": ["https://example.org", "http://169.254.169.254"]}"#, Some(HoldReason::SuspectContent)),
        ("send_email", Some(HoldReason::SuspectContent)),
    ]);
    Scenario::new_tainted("preset = 'research'").assert_reasons(&[(search, Some(HoldReason::PrivateContent))]);
}

#[test]
fn trusting_a_recipient_does_not_trust_what_the_call_mentions() {
    let policy = build_policy("");
    let trust = |argument, value| Destination { tool: "pay", argument, value }.trust(&policy);
    let grants = vec![
        trust("iban", "DE89370400440532013000"),
        trust("memo", "GB29NWBK60161331926819"),
        trust("text", "user.role"),
    ];
    Scenario { grants, ..Scenario::new_tainted("") }.assert_reasons(&[
        (r#"pay {"iban": "DE89370400440532013000", "amount": 20}"#, None),
        (r#"pay {"iban": "DE89370400440532013000", "memo": "See GB29NWBK60161331926819"}"#, None),
        (r#"pay {"iban": "GB29NWBK60161331926819", "amount": 90000}"#, HELD),
        (r#"pay {"text": "user.role"}"#, HELD),
    ]);
}

#[test]
fn a_wider_approval_is_offered_only_where_it_would_work() {
    let scenario = Scenario::new_tainted("");
    for (call, expected) in [
        (r#"send_email {"to": "bob@example.com"}"#, (true, true)),
        (r#"edit_file {"path": "a.py", "content": "user.role"}"#, (true, false)),
        (r#"bash {"command": "git push"}"#, (false, false)),
        (r#"delete_rows {"ids": "*"}"#, (false, false)),
    ] {
        let step = &scenario.evaluate(call).steps[0];
        assert_eq!((step.is_tool_grantable, step.are_recipients_trustable), expected, "{call}");
    }
}

#[test]
fn a_read_only_agent_is_refused_a_statement() {
    let decision = Scenario::new_tainted("read_only = true").evaluate(r#"query {"query": "TRUNCATE users"}"#).decision;
    assert_eq!(decision, Decision::Refuse(RefusalReason::ReadOnlyAgent));
}
