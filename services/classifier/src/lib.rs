//! Classifies user messages.

mod abuse_history;
mod onnx;
mod remote_model;
mod repository;
mod scoring;
mod topic_routing;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use backstop_bus::{Bus, RpcResult, run_cpu_bound};
use backstop_config::{Endpoint, Guard, InvocationMode, Policies, Policy};
use backstop_proto::{
    Action, Caller, ClassifyRequest, ClassifyResponse, EraseRefusalsRequest, EraseRefusalsResponse, Event, now,
};
use backstop_store::{Bucket, Counters, Store};

use abuse_history::AbuseHistory;
use scoring::Probabilities;
pub use scoring::{ClassScores, classify_text};

/// Leaves time to respond before the edge releases the model's text without a classification.
const EXTERNAL_MODEL_TIMEOUT: Duration = Duration::from_secs(3);

struct Classifier {
    bus: Bus,
    policies: Policies,
    counters: Counters,
    abuse_history: AbuseHistory,
    http: reqwest::Client,
    onnx_models: onnx::ModelCache,
}

/// `download_directory` caches the models that come from a hub.
pub async fn start(
    bus: &Bus,
    policies: &Policies,
    store: &Store,
    counters: &Counters,
    download_directory: PathBuf,
) -> anyhow::Result<()> {
    let classifier = Arc::new(Classifier {
        bus: bus.clone(),
        policies: policies.clone(),
        counters: counters.clone(),
        abuse_history: AbuseHistory::new(store),
        onnx_models: onnx::ModelCache::new(download_directory),
        http: backstop_bus::get_http_client()?,
    });
    for policy in policies.config().policies() {
        if let Some(onnx) = &policy.classifier.onnx {
            classifier.onnx_models.get_or_load(onnx).await?;
        }
    }
    tokio::task::spawn_blocking(backstop_detect::Rules::for_messages).await?;
    bus.serve(&classifier, Classifier::erase_refusals).await?;
    bus.serve(&classifier, Classifier::classify_message).await
}

impl Classifier {
    async fn erase_refusals(self: Arc<Self>, request: EraseRefusalsRequest) -> RpcResult<EraseRefusalsRequest> {
        self.abuse_history.erase_user(request.erasure.unwrap_or_default()).await?;
        Ok(EraseRefusalsResponse {})
    }

    async fn classify_message(self: Arc<Self>, mut request: ClassifyRequest) -> RpcResult<ClassifyRequest> {
        let caller = request.caller.take().unwrap_or_default();
        let policy = self.policies.get_policy(&caller);
        let (mut scores, request) = run_cpu_bound(request.text.len(), {
            let policy = policy.clone();
            move || (ClassScores::compute(&policy, &request.text, &request.context), request)
        })
        .await?;
        if request.earlier {
            return Ok(scores.to_classification(&policy));
        }

        let mut degraded = false;
        for result in self.query_external_models(&policy, &caller, &request, scores.is_uncertain()).await {
            match result {
                Ok(probabilities) => scores.model = probabilities,
                Err(error) => {
                    tracing::warn!(%error, "a decision model did not answer");
                    metrics::counter!("backstop_degraded_total", "guard" => "classifier").increment(1);
                    degraded = true;
                }
            }
        }
        let mut response = ClassifyResponse { degraded, ..scores.to_classification(&policy) };

        let is_shadowed = policy.is_shadowed(Guard::Classifier);
        if !is_shadowed && response.action() != Action::Support {
            let is_refused = response.action() == Action::Block;
            response.hostile =
                self.abuse_history.check_hostility(&caller, &request.text, scores.attack_score(), is_refused).await;
        }
        self.record_audit_events(&caller, &response, is_shadowed);
        response.hostile_caller = response.hostile.then_some(caller);
        Ok(response)
    }

    fn record_audit_events(&self, caller: &Caller, response: &ClassifyResponse, is_shadowed: bool) {
        let record_event = |kind: &str| {
            self.bus.record_audit_event(Event {
                class: response.class.clone(),
                confidence: response.score,
                decided_by: response.decided_by.clone(),
                rule: response.rule.clone(),
                shadow: is_shadowed,
                ..Event::new(caller, "classifier", kind)
            });
        };
        if response.action() != Action::Allow {
            record_event(response.action().label());
        }
        if response.hostile {
            record_event("hostile");
        }
        if response.degraded {
            record_event("degraded");
        }
    }

    /// Returns the results of the optional models. The last successful one takes precedence.
    async fn query_external_models(
        &self,
        policy: &Policy,
        caller: &Caller,
        request: &ClassifyRequest,
        is_uncertain: bool,
    ) -> Vec<anyhow::Result<Probabilities>> {
        let should_query = |mode: InvocationMode| is_uncertain || mode == InvocationMode::Instead;
        let mut results = Vec::new();
        if let Some(onnx) = policy.classifier.onnx.as_ref().filter(|onnx| should_query(onnx.consult)) {
            let query = Box::pin(self.onnx_models.classify_text(onnx, &request.text));
            results.push(with_timeout(EXTERNAL_MODEL_TIMEOUT, query).await);
        }
        if let Some(endpoint) = policy.classifier.endpoint.as_ref().filter(|endpoint| should_query(endpoint.consult)) {
            let timeout = endpoint.timeout_ms.map_or(EXTERNAL_MODEL_TIMEOUT, Duration::from_millis);
            let query = Box::pin(self.query_remote_model(endpoint, policy, caller, request));
            results.push(with_timeout(timeout, query).await);
        }
        results
    }

    async fn query_remote_model(
        &self,
        endpoint: &Endpoint,
        policy: &Policy,
        caller: &Caller,
        request: &ClassifyRequest,
    ) -> anyhow::Result<Probabilities> {
        let budget = endpoint.tokens_per_day.map(|tokens| Bucket {
            key: format!("{}:classifier-tokens", caller.org),
            capacity: tokens.get(),
            period: Duration::from_secs(86_400),
            cost: remote_model::estimate_tokens(request),
        });
        anyhow::ensure!(self.counters.acquire_tokens(budget.as_slice(), now()).await.is_ok(), "its budget is spent");
        remote_model::classify_message(&self.http, endpoint, policy, request).await
    }
}

async fn with_timeout(
    timeout: Duration,
    query: impl Future<Output = anyhow::Result<Probabilities>>,
) -> anyhow::Result<Probabilities> {
    tokio::time::timeout(timeout, query).await?
}
