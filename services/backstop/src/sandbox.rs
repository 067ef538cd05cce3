//! The scanner's sandbox, which runs this executable as `backstop extract`.

use std::path::PathBuf;

use backstop_scanner::Sandbox;

pub fn create_sandbox() -> anyhow::Result<Sandbox> {
    // This path still resolves to the running executable after an upgrade has replaced its file.
    let proc_path = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    let executable = if proc_path.exists() { proc_path } else { std::env::current_exe()? };
    Ok(Sandbox::new(executable))
}
