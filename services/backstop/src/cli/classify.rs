//! `backstop classify`: runs the classifier offline.

use std::io::Read;

use anyhow::Context;
use backstop_proto::{Action, ClassifyResponse};
use serde_json::{Value, json};

use super::output::print_line;
use super::policy_args::PolicyArgs;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if the message is blocked. The optional endpoint and ONNX models are not asked.")]
pub struct ClassifyArgs {
    /// [default: standard input]
    text: Option<String>,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

/// Returns `false` if the message is blocked.
pub fn classify_message(args: ClassifyArgs) -> anyhow::Result<bool> {
    let policy = args.policy.load_policy()?;
    let text = args.text.map_or_else(read_stdin, Ok)?;
    let classification = backstop_classifier::classify_text(&policy, &text);
    if args.json {
        print_line!("{}", build_json(&classification));
    } else {
        print_line!("{}", format_summary(&classification));
    }
    Ok(classification.action() != Action::Block)
}

fn read_stdin() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(backstop_text::decode_text(&bytes).context("the input is not UTF-8 or UTF-16 text")?.into_owned())
}

fn build_json(classification: &ClassifyResponse) -> Value {
    json!({
        "action": classification.action().label(),
        "class": classification.class,
        "score": classification.score,
        "decided_by": classification.decided_by,
        "degraded": false,
        "rule": classification.rule,
        "route": classification.route,
    })
}

fn format_summary(classification: &ClassifyResponse) -> String {
    let ClassifyResponse { class, score, rule, .. } = classification;
    let detector = if rule.is_empty() { "the model".to_owned() } else { format!("the rule {rule}") };
    format!("{}: {class} {score:.2}, by {detector}", classification.action().label())
}
