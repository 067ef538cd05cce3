//! Parses files in a child process, so that a panic, an infinite loop or memory exhaustion affects only that file.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use backstop_proto::ScanResponse;
use bytes::Bytes;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use prost::Message;
use rlimit::Resource;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::extraction::extract_report;

const EXTRACTION_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_MEMORY_BYTES: u64 = 3 << 30;
/// The child inherits only these, so it gets none of the service's secrets.
const INHERITED_VARIABLES: [&str; 2] = ["PATH", "TESSDATA_PREFIX"];

pub struct Sandbox {
    program: PathBuf,
    child_permits: Semaphore,
}

impl Sandbox {
    /// `program extract` must call `run_sandbox_child`.
    pub fn new(program: PathBuf) -> Self {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        Self { program, child_permits: Semaphore::new(2 * core_count) }
    }

    pub(crate) async fn extract_in_child(&self, content: Bytes) -> anyhow::Result<ScanResponse> {
        let _permit = self.child_permits.acquire().await?;
        let temporary_directory = tempfile::tempdir().context("no temporary folder could be made")?;
        let mut child = self.spawn_child(temporary_directory.path()).context("the parser could not be started")?;
        let mut stdin = child.stdin.take().context("the parser has no input")?;
        let extraction = async move {
            stdin.write_u64(content.len() as u64).await?;
            stdin.write_all(&content).await?;
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(EXTRACTION_TIMEOUT, extraction)
            .await
            .with_context(|| format!("reading it took more than {} seconds", EXTRACTION_TIMEOUT.as_secs()))??;
        ensure!(
            output.status.success(),
            "the parser failed on it, or went past its limit of {} GiB or {} seconds",
            MAX_MEMORY_BYTES >> 30,
            EXTRACTION_TIMEOUT.as_secs()
        );
        Ok(ScanResponse::decode(&output.stdout[..])?)
    }

    fn spawn_child(&self, temporary_directory: &Path) -> std::io::Result<Child> {
        let variables = INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        Command::new(&self.program)
            .arg("extract")
            .env_clear()
            .envs(variables)
            .env("TMPDIR", temporary_directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
    }
}

/// The child's entry point: reads a length-prefixed file from stdin, and writes a `ScanResponse` to stdout.
pub fn run_sandbox_child() -> anyhow::Result<()> {
    set_resource_limits();
    let mut stdin = std::io::stdin();
    let mut length_prefix = [0; 8];
    stdin.read_exact(&mut length_prefix)?;
    let mut content = vec![0; u64::from_be_bytes(length_prefix).try_into()?];
    stdin.read_exact(&mut content)?;
    // Stdin closes when the service cancels the scan or exits. Then kill this process and any tesseract child.
    std::thread::spawn(move || {
        let _ = stdin.read_exact(&mut [0]);
        let _ = killpg(Pid::this(), Signal::SIGKILL);
    });
    Ok(std::io::stdout().write_all(&extract_report(&content).encode_to_vec())?)
}

fn set_resource_limits() {
    let limits = [(Resource::AS, MAX_MEMORY_BYTES), (Resource::CPU, EXTRACTION_TIMEOUT.as_secs()), (Resource::CORE, 0)];
    for (resource, limit) in limits {
        // macOS cannot limit memory, and a stricter limit may already be in force.
        let _ = resource.set(limit, limit);
    }
}
