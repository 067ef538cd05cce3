//! Extracts the text that a model would get from untrusted content, and detects injected instructions, hidden or not.

#![warn(clippy::indexing_slicing, clippy::string_slice)]

mod definition;
mod extraction;
mod formats;
mod fragment_collector;
mod ocr;
mod sandbox;
mod scoring;
#[cfg(test)]
mod testing;

use std::sync::Arc;

use backstop_bus::{Bus, RpcResult, run_cpu_bound};
use backstop_config::{Policies, Policy};
use backstop_proto::{ScanRequest, ScanResponse};
use bytes::Bytes;

pub use extraction::extract_report;
pub use fragment_collector::MAX_INPUT_BYTES;
pub use sandbox::{Sandbox, run_sandbox_child};
pub use scoring::score_fragment;

/// Extracts and scores `content`. A failure gives an incomplete report with the cause.
pub async fn scan_content(sandbox: &Sandbox, policy: Arc<Policy>, content: Bytes) -> ScanResponse {
    let sandbox_report = if formats::needs_sandbox(&content) {
        let result = sandbox.extract_in_child(content.clone()).await;
        Some(result.unwrap_or_else(|error| build_failure_report(error.to_string())))
    } else {
        None
    };
    let input_bytes = content.len() + sandbox_report.as_ref().map_or(0, prost::Message::encoded_len);
    let scoring_task = run_cpu_bound(input_bytes, move || {
        let report = sandbox_report.unwrap_or_else(|| extract_report(&content));
        scoring::score_report(&policy, report, &content)
    });
    scoring_task.await.unwrap_or_else(|error| build_failure_report(error.message))
}

fn build_failure_report(cause: String) -> ScanResponse {
    ScanResponse { causes: vec![cause], ..ScanResponse::default() }
}

struct Scanner {
    policies: Policies,
    sandbox: Sandbox,
}

pub async fn start(bus: &Bus, policies: &Policies, sandbox: Sandbox) -> anyhow::Result<()> {
    tokio::task::spawn_blocking(backstop_detect::Rules::for_documents).await?;
    bus.serve(&Arc::new(Scanner { policies: policies.clone(), sandbox }), Scanner::scan).await
}

impl Scanner {
    async fn scan(self: Arc<Self>, request: ScanRequest) -> RpcResult<ScanRequest> {
        let caller = request.caller.unwrap_or_default();
        let mut report = scan_content(&self.sandbox, self.policies.get_policy(&caller), request.content).await;
        if request.is_definition {
            definition::clear_weak_flags(&mut report);
        }
        report.fragments.retain(|fragment| fragment.flagged || !request.findings_only);
        Ok(report)
    }
}
