//! Calls the scanner once for each piece of untrusted content, however many turns repeat it.

use std::sync::Arc;
use std::time::Duration;

use backstop_bus::Bus;
use backstop_config::{Guard, Policy};
use backstop_proto::{Caller, RpcError, ScanRequest, ScanResponse, Source};
use backstop_telemetry::TraceContext;
use bytes::Bytes;
use futures::StreamExt;
use quick_cache::sync::Cache;

use crate::pipeline::guards::scan_summary::{ContentKind, ScanSummary, summarize_report};
use crate::pipeline::shadow::Enforcement;

const ESTIMATED_CACHE_ENTRY_COUNT: usize = 20_000;
const MAX_CACHE_BYTES: u64 = 64 << 20;
const CACHE_ENTRY_OVERHEAD_BYTES: usize = 300;
const MAX_CONCURRENT_SCAN_COUNT: usize = 64;
const MAX_PLAIN_TEXT_BYTES: usize = 256 << 10;
const PLAIN_TEXT_TIMEOUT: Duration = Duration::from_secs(8);
/// A file may be queued, and then use the parser's whole time limit.
const FILE_TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Clone)]
struct SizeWeighter;

impl quick_cache::Weighter<blake3::Hash, Arc<ScanSummary>> for SizeWeighter {
    fn weight(&self, _: &blake3::Hash, scan: &Arc<ScanSummary>) -> u64 {
        let filtered_bytes = scan.filtered_text.as_ref().map_or(0, String::len);
        (CACHE_ENTRY_OVERHEAD_BYTES + scan.source.passage.len() + scan.file_text.len() + filtered_bytes) as u64
    }
}

#[derive(Clone)]
pub struct ScannerClient {
    bus: Bus,
    cache: Arc<Cache<blake3::Hash, Arc<ScanSummary>, SizeWeighter>>,
}

impl ScannerClient {
    pub fn new(bus: Bus) -> Self {
        Self { bus, cache: Arc::new(Cache::with_weighter(ESTIMATED_CACHE_ENTRY_COUNT, MAX_CACHE_BYTES, SizeWeighter)) }
    }

    /// Returns the full report. It uses no cache, and records no events.
    pub async fn fetch_report(&self, caller: Caller, content: Bytes) -> Result<ScanResponse, RpcError> {
        self.send_request(ScanRequest { caller: Some(caller), content, ..ScanRequest::default() }).await
    }

    /// Returns the full report, and records its audit events. It uses no cache.
    pub async fn fetch_and_audit_report(
        &self,
        caller: &Caller,
        policy: &Policy,
        content: Bytes,
    ) -> Result<ScanResponse, RpcError> {
        let report = self.fetch_report(caller.clone(), content).await?;
        self.record_audit_events(caller, policy, &report);
        Ok(report)
    }

    /// If the scanner fails, the content counts as unscanned, and is scanned again on the next turn.
    pub async fn scan(
        &self,
        caller: &Caller,
        policy: &Arc<Policy>,
        content: Bytes,
        kind: ContentKind,
    ) -> Arc<ScanSummary> {
        let digest = blake3::hash(&content);
        let mut source = Source { digest: digest.as_bytes().to_vec(), ..Source::default() };
        if Enforcement::for_guard(policy, Guard::Scanner).is_observed() {
            let client = self.clone();
            let caller = caller.clone();
            let policy = policy.clone();
            let scan = async move { client.scan_through_cache(&caller, &policy, content, digest, kind).await };
            tokio::spawn(TraceContext::current().instrument(scan));
            return Arc::new(source.into());
        }
        self.scan_through_cache(caller, policy, content, digest, kind).await.unwrap_or_else(|error| {
            metrics::counter!("backstop_degraded_total", "guard" => "scanner").increment(1);
            source.unscanned = true;
            source.passage = error.message;
            Arc::new(source.into())
        })
    }

    pub fn start_batch<'a>(&'a self, caller: &'a Caller, policy: &'a Arc<Policy>) -> ScanBatch<'a> {
        ScanBatch { client: self, caller, policy, summaries: Vec::new(), misses: Vec::new() }
    }

    async fn scan_through_cache(
        &self,
        caller: &Caller,
        policy: &Policy,
        content: Bytes,
        digest: blake3::Hash,
        kind: ContentKind,
    ) -> Result<Arc<ScanSummary>, RpcError> {
        let fetch_summary = async {
            let request = ScanRequest {
                caller: Some(caller.clone()),
                content,
                findings_only: kind != ContentKind::File && policy.scanner.drop.is_empty(),
                is_definition: kind == ContentKind::ToolDefinition,
            };
            let report = self.send_request(request).await?;
            self.record_audit_events(caller, policy, &report);
            Ok(Arc::new(summarize_report(&report, policy, digest, kind)))
        };
        self.cache.get_or_insert_async(&compute_cache_key(caller, policy, digest, kind), fetch_summary).await
    }

    async fn send_request(&self, request: ScanRequest) -> Result<ScanResponse, RpcError> {
        self.bus.call_with_timeout(get_scan_timeout(&request.content), request).await
    }

    fn record_audit_events(&self, caller: &Caller, policy: &Policy, report: &ScanResponse) {
        let enforcement = Enforcement::for_guard(policy, Guard::Scanner);
        for event in report.build_audit_events(caller, enforcement.is_observed()) {
            self.bus.record_audit_event(event);
        }
    }
}

struct CacheMiss {
    index: usize,
    content: Bytes,
    kind: ContentKind,
}

/// The contents of one request. Only those that are not cached are copied, and they are scanned concurrently.
pub struct ScanBatch<'a> {
    client: &'a ScannerClient,
    caller: &'a Caller,
    policy: &'a Arc<Policy>,
    summaries: Vec<Option<Arc<ScanSummary>>>,
    misses: Vec<CacheMiss>,
}

impl ScanBatch<'_> {
    pub fn add_content(&mut self, content: &[u8], kind: ContentKind) {
        let cached = self.client.cache.get(&compute_cache_key(self.caller, self.policy, blake3::hash(content), kind));
        if cached.is_none() {
            self.misses.push(CacheMiss { index: self.summaries.len(), content: Bytes::copy_from_slice(content), kind });
        }
        self.summaries.push(cached);
    }

    /// Adds content that cannot be scanned.
    pub fn add_source(&mut self, source: Source) {
        self.summaries.push(Some(Arc::new(source.into())));
    }

    /// Returns one summary for each added item, in order.
    pub async fn scan_all(self) -> Vec<Arc<ScanSummary>> {
        let Self { client, caller, policy, mut summaries, misses } = self;
        if !misses.is_empty() {
            let mut scans = Vec::with_capacity(misses.len());
            for CacheMiss { index, content, kind } in misses {
                scans.push(async move { (index, client.scan(caller, policy, content, kind).await) });
            }
            let results = futures::stream::iter(scans).buffer_unordered(MAX_CONCURRENT_SCAN_COUNT).collect::<Vec<_>>();
            for (index, summary) in Box::pin(results).await {
                summaries[index] = Some(summary);
            }
        }
        summaries.into_iter().map(Option::unwrap_or_default).collect()
    }
}

fn compute_cache_key(caller: &Caller, policy: &Policy, digest: blake3::Hash, kind: ContentKind) -> blake3::Hash {
    let scope = [&policy.id.to_le_bytes()[..], &[kind as u8], caller.org.as_bytes()].concat();
    blake3::keyed_hash(digest.as_bytes(), &scope)
}

fn get_scan_timeout(content: &[u8]) -> Duration {
    let is_plain_text = content.len() < MAX_PLAIN_TEXT_BYTES
        && std::str::from_utf8(content).is_ok_and(|text| !text.contains("%PDF-") && !text.contains("base64"));
    if is_plain_text { PLAIN_TEXT_TIMEOUT } else { FILE_TIMEOUT }
}
