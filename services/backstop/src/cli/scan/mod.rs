//! `backstop scan`: admits or quarantines each document before it reaches a retrieval index.

mod files;
mod manifest;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use backstop_config::{Glob, Policy};
use backstop_proto::{Fragment, ScanResponse};
use backstop_scanner::Sandbox;
use bytes::Bytes;
use futures::StreamExt;
use sha2::{Digest, Sha256};

use self::manifest::{Entry, Manifest};
use super::output::{escape_prefix, escape_text, print_line};
use super::policy_args::PolicyArgs;
use crate::sandbox::create_sandbox;

const MAX_PRINTED_REASONS: usize = 20;
const MAX_PASSAGE_BYTES: usize = 240;

#[derive(clap::Args)]
pub struct ScanArgs {
    #[arg(required = true, value_name = "FILE|DIRECTORY")]
    paths: Vec<PathBuf>,
    /// One line of JSON for each file, with all its text
    #[arg(long)]
    json: bool,
    /// Admit only files whose path matches one of these patterns, such as 'docs/handbook/*'
    #[arg(long, value_name = "PATTERN")]
    allow_source: Vec<String>,
    /// Write each file's SHA-256, and whether it was admitted
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Also quarantine files that were changed or added since this manifest
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Copy the admitted files into this new or empty directory, for the index to read
    #[arg(long, value_name = "DIR")]
    admit_to: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

struct ScannedFile<'a> {
    path: &'a Path,
    /// The key of the file in a manifest.
    name: String,
    content: Bytes,
    response: ScanResponse,
}

impl ScannedFile<'_> {
    fn findings(&self) -> impl Iterator<Item = &Fragment> {
        self.response.fragments.iter().filter(|fragment| fragment.flagged)
    }
}

/// Returns whether every file was admitted.
pub async fn scan_paths(args: ScanArgs) -> anyhow::Result<bool> {
    let policy = args.policy.load_policy()?;
    let sandbox = create_sandbox()?;
    let baseline = args.against.as_deref().map(Manifest::load).transpose()?;
    if let Some(output_directory) = &args.admit_to {
        files::create_output_directory(output_directory)?;
    }
    let manifest_paths: Vec<_> =
        args.manifest.iter().chain(&args.against).filter_map(|path| path.canonicalize().ok()).collect();
    let paths = files::list_files(&args.paths, &manifest_paths)?;
    let allowed_sources: Vec<_> =
        args.allow_source.iter().map(|pattern| Glob::from(pattern.trim_start_matches("./").to_owned())).collect();

    let progress = indicatif::ProgressBar::new(paths.len() as u64);
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    let mut scans =
        futures::stream::iter(&paths).map(|path| scan_file(&sandbox, policy.clone(), path)).buffered(core_count);
    let print_result = if args.json { print_json_result } else { print_text_result };
    let mut manifest = Manifest::default();
    while let Some(file) = scans.next().await {
        let entry = decide_admission(&file, &allowed_sources, baseline.as_ref());
        if entry.admitted
            && let Some(output_directory) = &args.admit_to
        {
            files::write_copy(output_directory, file.path, &file.content)?;
        }
        progress.suspend(|| print_result(&file, &entry));
        progress.inc(1);
        manifest.files.insert(file.name, entry);
    }
    progress.finish_and_clear();

    if let Some(baseline) = &baseline {
        print_removed_files(baseline, &manifest);
    }
    if let Some(path) = &args.manifest {
        manifest.save(path)?;
    }
    let admitted_count = manifest.files.values().filter(|entry| entry.admitted).count();
    eprintln!("{admitted_count} admitted, {} quarantined", manifest.files.len() - admitted_count);
    Ok(admitted_count == manifest.files.len())
}

async fn scan_file<'a>(sandbox: &Sandbox, policy: Arc<Policy>, path: &'a Path) -> ScannedFile<'a> {
    let name = files::normalize_path(path);
    match files::read_content(path) {
        Ok(content) => {
            let response = backstop_scanner::scan_content(sandbox, policy, content.clone()).await;
            ScannedFile { path, name, content, response }
        }
        Err(error) => {
            let response = ScanResponse { causes: vec![error.to_string()], ..ScanResponse::default() };
            ScannedFile { path, name, content: Bytes::new(), response }
        }
    }
}

fn decide_admission(file: &ScannedFile<'_>, allowed_sources: &[Glob], baseline: Option<&Manifest>) -> Entry {
    let sha256 = hex::encode(Sha256::digest(&file.content));
    let mut reasons: Vec<_> = file.findings().map(format_finding).collect();
    reasons.extend(file.response.causes.iter().map(|cause| format!("not read in full: {cause}")));
    if !files::is_source_allowed(file.path, allowed_sources) {
        reasons.push("its source is not allowed".into());
    }
    reasons.extend(baseline.and_then(|baseline| baseline.find_change(&file.name, &sha256)));
    Entry { sha256, admitted: reasons.is_empty(), reasons }
}

fn format_finding(finding: &Fragment) -> String {
    let visibility = if finding.hidden { ", hidden" } else { "" };
    format!("{}{visibility}: {} ({:.2})", finding.location, finding.rule, finding.score)
}

fn print_json_result(file: &ScannedFile<'_>, entry: &Entry) {
    let mut line = serde_json::json!(file.response);
    line["path"] = file.name.clone().into();
    line["sha256"] = entry.sha256.clone().into();
    line["admitted"] = entry.admitted.into();
    line["reasons"] = entry.reasons.clone().into();
    print_line!("{line}");
}

fn print_text_result(file: &ScannedFile<'_>, entry: &Entry) {
    if entry.admitted {
        return;
    }
    print_line!("QUARANTINED {}", escape_text(&file.name));
    // The first reasons are the findings, in the same order.
    let mut findings = file.findings();
    for reason in entry.reasons.iter().take(MAX_PRINTED_REASONS) {
        print_line!("  {}", escape_text(reason));
        if let Some(finding) = findings.next() {
            print_line!("      \"{}\"", escape_prefix(&finding.passage, MAX_PASSAGE_BYTES));
        }
    }
}

fn print_removed_files(baseline: &Manifest, manifest: &Manifest) {
    for name in baseline.files.keys().filter(|name| !manifest.files.contains_key(*name)) {
        eprintln!("removed since the manifest: {}", escape_text(name));
    }
}
