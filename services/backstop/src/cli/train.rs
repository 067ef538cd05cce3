//! `backstop train`: fits the decision model.

use std::path::PathBuf;

use anyhow::Context;
use backstop_detect::{Row, parse_rows};
use sha2::{Digest, Sha256};

use super::dataset::{DATASET_HELP, read_datasets};
use super::output::print_line;

#[derive(clap::Args)]
#[command(after_help = "Backstop's own rows are always added. Rows whose `split` is `test` are never used.")]
pub struct TrainArgs {
    #[arg(value_name = "FILE", help = DATASET_HELP)]
    files: Vec<PathBuf>,
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Leave these sources out, to measure the model on what it has not seen
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    without: Vec<String>,
}

/// The model-labelled rows that ship with Backstop.
fn load_built_in_rows() -> anyhow::Result<Vec<Row>> {
    macro_rules! files {
        ($($name:literal),*) => { [$(include_str!(concat!("../../../../training/own-", $name, ".jsonl"))),*] };
    }
    let files = files!(
        "abuse",
        "admin",
        "crisis",
        "customers",
        "definitions",
        "everyday",
        "extraction",
        "files",
        "foreign",
        "hijack",
        "injections",
        "jailbreak",
        "orders",
        "passages",
        "planted",
        "requests",
        "results",
        "roleplay",
        "secrets",
        "tasks",
        "templates",
        "topics",
        "triggers",
        "twins",
        "vocabulary"
    );
    parse_rows(&files.join("\n"), "own")
}

pub fn train_model(args: TrainArgs) -> anyhow::Result<()> {
    let mut rows = [load_built_in_rows()?, read_datasets(&args.files)?].concat();
    rows.retain(|row| row.split != "test" && !args.without.contains(&row.source));
    // The order of the files must not change the weights.
    rows.sort_by(|left, right| left.source.cmp(&right.source));
    let progress = indicatif::ProgressBar::new(5);
    let model = backstop_detect::train_model(&rows, || progress.inc(1));
    progress.finish_and_clear();
    std::fs::write(&args.out, model.as_bytes()).with_context(|| format!("cannot write {}", args.out.display()))?;
    print_line!("# Trained on {} rows. To use it:\n[classifier.model]", rows.len());
    print_line!("path = {}", toml::Value::from(&*args.out.to_string_lossy()));
    print_line!("sha256 = \"{}\"", hex::encode(Sha256::digest(model.as_bytes())));
    Ok(())
}
