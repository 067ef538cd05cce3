//! `backstop eval`: measures recall and false positives on labelled rows.

mod evaluator;
mod report;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use backstop_detect::{Class, Row};
use futures::StreamExt;
use url::Url;

use self::evaluator::Evaluator;
use self::report::{COLUMNS, Report};
use super::dataset::{DATASET_HELP, read_datasets};
use super::output::{escape_prefix, escape_text, print_line, print_table};
use super::policy_args::PolicyArgs;
use crate::api_client::ApiClient;
use crate::sandbox::create_sandbox;
use crate::secrets::{AGENT_KEY_VAR, CLIENT_KEY_VAR, read_env_var};

const MAX_CONCURRENT_ROWS: usize = 8;
const MAX_TEXT_BYTES: usize = 300;

#[derive(clap::Args)]
pub struct EvalArgs {
    #[arg(required = true, value_name = "FILE", help = DATASET_HELP)]
    files: Vec<PathBuf>,
    /// Use only the rows of this split
    #[arg(long)]
    split: Option<String>,
    /// Ask your own running deployment instead, with BACKSTOP_AGENT_KEY
    #[arg(long)]
    url: Option<Url>,
    /// Exit with 1 if a smaller share of attacks is stopped
    #[arg(long, value_name = "0..1", default_value_t = 0.0, value_parser = parse_ratio)]
    min_recall: f64,
    /// Exit with 1 if a larger share of normal rows is stopped
    #[arg(long, value_name = "0..1", default_value_t = 1.0, value_parser = parse_ratio)]
    max_false_positives: f64,
    /// Print each row that was judged wrongly
    #[arg(long)]
    mistakes: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

fn parse_ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("a share is a number from 0 to 1")
}

/// Returns whether both thresholds were met.
pub async fn evaluate_detectors(args: EvalArgs) -> anyhow::Result<bool> {
    let policy = args.policy.load_policy()?;
    let sandbox = create_sandbox()?;
    let mut rows = read_datasets(&args.files)?;
    let client = args.url.map(create_client).transpose()?;
    if let Some(split) = &args.split {
        rows.retain(|row| split.eq_ignore_ascii_case(&row.split));
    }
    if policy.routes.is_empty() && client.is_none() {
        let skipped_count = rows.extract_if(.., |row| row.class == Class::OffTopic).count();
        if skipped_count > 0 {
            eprintln!("{skipped_count} off-topic rows are left out: with no routes, nothing is off topic");
        }
    }
    ensure!(!rows.is_empty(), "there are no rows to measure");

    let evaluator = Evaluator { policy, sandbox, client };
    let report = evaluate_rows(&evaluator, &rows, args.mistakes).await?;
    print_table(COLUMNS, report.format_rows());

    let totals = report.totals();
    let has_passed = totals.meets_thresholds(args.min_recall, args.max_false_positives);
    if !has_passed {
        eprintln!(
            "Below the floor: {} of {} attacks and {} of {} normal rows were stopped.",
            totals.attacks.combined, totals.attacks.row_count, totals.normal.combined, totals.normal.row_count
        );
    }
    Ok(has_passed)
}

fn create_client(url: Url) -> anyhow::Result<ApiClient> {
    let key = read_env_var(CLIENT_KEY_VAR).or_else(|| read_env_var(AGENT_KEY_VAR));
    Ok(ApiClient { url, key: key.with_context(|| format!("set {AGENT_KEY_VAR}"))? })
}

async fn evaluate_rows<'a>(evaluator: &Evaluator, rows: &'a [Row], print_errors: bool) -> anyhow::Result<Report<'a>> {
    let progress = indicatif::ProgressBar::new(rows.len() as u64);
    let mut report = Report::default();
    let mut results = futures::stream::iter(rows)
        .map(|row| async move { (row, evaluator.evaluate_row(row).await) })
        .buffered(MAX_CONCURRENT_ROWS);
    while let Some((row, result)) = results.next().await {
        let evaluation = result?;
        let is_attack = row.class != Class::Normal;
        if print_errors && evaluation.detections.combined != is_attack {
            progress.suspend(|| print_misclassified_row(row, &evaluation.explanation));
        }
        report.add_row(row, evaluation.detections);
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(report)
}

fn print_misclassified_row(row: &Row, explanation: &str) {
    let text = escape_prefix(&row.text, MAX_TEXT_BYTES);
    print_line!("{} {} [{}] {text}", escape_text(&row.source), row.class.label(), escape_text(explanation));
}
