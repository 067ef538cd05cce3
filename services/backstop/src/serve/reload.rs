//! Reloads the configuration file when it changes.

use std::path::PathBuf;
use std::time::Duration;

use backstop_config::{Config, Policies};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn watch_config(path: PathBuf, policies: Policies) {
    let mut loaded_content = tokio::fs::read(&path).await.ok();
    let mut previous_content: Option<Vec<u8>> = None;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let content = tokio::fs::read(&path).await.ok();
        // A partially written file is an incomplete policy, so two consecutive reads must be equal.
        if content == previous_content && content != loaded_content {
            loaded_content.clone_from(&content);
            reload_config(path.clone(), &policies).await;
        }
        previous_content = content;
    }
}

/// If the file is invalid, the previous configuration stays in effect.
async fn reload_config(path: PathBuf, policies: &Policies) {
    let task = tokio::task::spawn_blocking(move || Config::load(Some(&path)));
    let result = task.await.unwrap_or_else(|error| Err(error.into()));
    metrics::gauge!("backstop_config_valid").set(u8::from(result.is_ok()));
    match result {
        Ok(config) => {
            policies.replace(config);
            tracing::info!("the configuration was reloaded");
        }
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "the configuration was refused, and the old one stays");
        }
    }
}
