//! Calls the gateway. While it is unavailable, text is still served, and records are retried in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use backstop_bus::Bus;
use backstop_proto::rpc_error::Kind;
use backstop_proto::{
    Actor, AuthorizeCallsRequest, AuthorizeCallsResponse, CheckConversationRequest, CheckConversationResponse,
    Conversation, ListPlansRequest, Message, PlanDecided, PlanState, RecordContentRequest, Rpc,
};
use backstop_providers::ProposedCalls;
use futures::StreamExt;
use tokio::sync::Semaphore;

use crate::pipeline::guards::provenance_records::{build_output_record, has_untrusted_content, involves_gateway};

const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
const RECORD_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const MAX_ATTEMPT_COUNT: usize = 600;
const RETRY_POLICY: ConstantBuilder =
    ConstantBuilder::new().with_delay(RETRY_INTERVAL).with_max_times(MAX_ATTEMPT_COUNT - 1);
/// The maximum memory of the records that wait for the gateway.
const RETRY_BUDGET_BYTES: usize = 64 << 20;
const RETRY_OVERHEAD_BYTES: usize = 2048;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct GatewayClient {
    bus: Bus,
    /// One permit for each byte of the records that wait for the gateway.
    retry_budget: Arc<Semaphore>,
}

impl GatewayClient {
    pub fn new(bus: Bus) -> Self {
        Self { bus, retry_budget: Arc::new(Semaphore::new(RETRY_BUDGET_BYTES)) }
    }

    /// Records the conversation's sources, and returns its pending plan and any limit that it has reached.
    pub async fn check_conversation(&self, conversation: &Conversation) -> CheckConversationResponse {
        if !involves_gateway(conversation) {
            return CheckConversationResponse::default();
        }
        let request = CheckConversationRequest { conversation: Some(conversation.clone()) };
        if let Ok(response) = self.bus.call_with_timeout(CHECK_TIMEOUT, request).await {
            return response;
        }
        count_failure();
        // The sources must be recorded before the agent can truncate its history.
        if has_untrusted_content(conversation) {
            let sources = conversation.messages.iter().flat_map(Message::sources).cloned().collect();
            let caller = conversation.caller.clone();
            self.retry_in_background(RecordContentRequest { caller, messages: Vec::new(), sources });
        }
        CheckConversationResponse::default()
    }

    /// Records what the model wrote, so that its taint reaches any conversation that it is copied to.
    pub async fn record_output(&self, conversation: &Conversation, text: String, choices: &[ProposedCalls]) {
        let Some(request) = build_output_record(conversation, text, choices) else { return };
        if self.bus.call_with_timeout(RECORD_TIMEOUT, request.clone()).await.is_err() {
            count_failure();
            self.retry_in_background(request);
        }
    }

    /// Returns `None` if the gateway fails, or its response has no authorization.
    pub async fn authorize_calls(&self, request: AuthorizeCallsRequest) -> Option<AuthorizeCallsResponse> {
        let response = self.bus.call(request).await.ok().filter(|response| response.authorization.is_some());
        if response.is_none() {
            count_failure();
        }
        response
    }

    /// Returns the plan's state once it is no longer `Waiting`, or `timeout` has elapsed.
    pub async fn wait_for_plan_decision(&self, actor: &Actor, plan_id: &str, timeout: Duration) -> PlanState {
        let mut decisions =
            self.bus.subscribe::<PlanDecided>().await.unwrap_or_else(|_| futures::stream::pending().boxed());
        let started_at = Instant::now();
        loop {
            let request = ListPlansRequest { actor: Some(actor.clone()), id: plan_id.into(), ..Default::default() };
            match self.bus.call(request).await {
                Ok(response) if response.plans.iter().any(|plan| plan.state() != PlanState::Waiting) => {
                    return response.plans[0].state();
                }
                Err(error) if error.kind() != Kind::Unavailable => return PlanState::Unspecified,
                _ if started_at.elapsed() >= timeout => return PlanState::Waiting,
                _ => {}
            }
            // A broadcast can be lost, and an expiry has none, so the plan is also polled.
            let broadcast = async { while decisions.next().await.is_some_and(|decided| decided.plan != plan_id) {} };
            let _ =
                tokio::join!(tokio::time::timeout(MAX_POLL_INTERVAL, broadcast), tokio::time::sleep(MIN_POLL_INTERVAL));
        }
    }

    fn retry_in_background<R: Rpc + Clone>(&self, request: R) {
        let size = u32::try_from(request.encoded_len() + RETRY_OVERHEAD_BYTES).unwrap_or(u32::MAX);
        let Ok(permit) = self.retry_budget.clone().try_acquire_many_owned(size) else {
            tracing::warn!(subject = R::SUBJECT, "a record was dropped: too many are waiting for the gateway");
            return;
        };
        let bus = self.bus.clone();
        tokio::spawn(async move {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let _ = (|| bus.call(request.clone())).retry(RETRY_POLICY).await;
            drop(permit);
        });
    }
}

fn count_failure() {
    metrics::counter!("backstop_degraded_total", "guard" => "gateway").increment(1);
}
