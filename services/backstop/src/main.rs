//! The single binary: every service, and the command line.

mod api_client;
mod cli;
mod embedded_server;
mod listener;
mod sandbox;
mod secrets;
mod serve;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::{Builder, Runtime};

use crate::cli::{Cli, Command};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    match run_to_completion(Cli::parse().command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {}", format!("{error:#}").trim_end());
            ExitCode::from(2)
        }
    }
}

/// Returns whether the command's check passed.
fn run_to_completion(command: Command) -> anyhow::Result<bool> {
    let runtime = build_runtime(&command)?;
    #[expect(deprecated, reason = "the other provider takes minutes to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let result = runtime.block_on(cli::run_command(command));
    runtime.shutdown_background();
    result
}

fn build_runtime(command: &Command) -> std::io::Result<Runtime> {
    // With one core, a second thread would only add wake-ups.
    let is_single_threaded =
        matches!(command, Command::Extract) || std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if is_single_threaded { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().build()
}
