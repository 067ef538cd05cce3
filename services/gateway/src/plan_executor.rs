//! Executes the approved plans whose tools have an endpoint, one step at a time.

use std::sync::Arc;
use std::time::Duration;

use backstop_model::{ClaimFailure, PlanState, StepOutcome};
use backstop_proto::rpc_error::Kind;
use backstop_proto::{
    Message, PlanSpec, RecordContentRequest, Role, RpcError, ScanRequest, ScanResponse, Source, UntrustedContent, now,
    to_millis,
};
use backstop_store::Connection;
use tokio::time::timeout;

use crate::repository::plan_record::PlanRecord;
use crate::repository::{plan_updates, plans};
use crate::service::Gateway;
use crate::tool_client::ToolResponse;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A step with no result after this long was lost with its replica.
const STEP_LEASE: Duration = Duration::from_secs(45);
const KILL_SWITCH_RETRY_DELAY: Duration = Duration::from_secs(1);

impl Gateway {
    pub async fn run_executor(self: Arc<Self>) {
        loop {
            for record in self.load_due_plans().await.unwrap_or_default() {
                // A replica that is shutting down starts no new step, and completes those in flight.
                let Some(task_token) = self.bus.track_task() else { return };
                let gateway = self.clone();
                tokio::spawn(async move {
                    let _task_token = task_token;
                    if let Err(error) = gateway.process_due_plan(&record).await {
                        tracing::warn!(%error, plan = record.spec().id, "cannot process a due plan");
                    }
                });
            }
            let _ = timeout(POLL_INTERVAL, self.executor_wakeup.notified()).await;
        }
    }

    async fn load_due_plans(&self) -> Result<Vec<PlanRecord>, RpcError> {
        self.require_bus()?;
        plans::find_due_plans(&self.store.keyring, &mut self.store.connect_for_all_orgs().await?).await
    }

    async fn process_due_plan(self: &Arc<Self>, record: &PlanRecord) -> Result<(), RpcError> {
        if record.state == PlanState::Scheduled {
            return self.create_scheduled_run(record).await;
        }
        let plan = &record.plan;
        let org = plan.spec().caller().org;
        let step_index = plan.released;
        let mut connection = self.store.connect_for_org(&org).await?;
        let is_lease_expired = step_index as usize > plan.results.len();
        if is_lease_expired {
            let result = "the gateway stopped before the step's result came back";
            return self.store_step_result(plan, StepOutcome::Unknown, result, 0, &mut connection).await;
        }
        let lease_expiry = now() + to_millis(STEP_LEASE);
        if let Err(error) = self.release_step(record, step_index, "", lease_expiry, &mut connection).await {
            return self.handle_claim_error(record, error, &mut connection).await;
        }
        drop(connection);

        let response = (self.call_tool(plan.spec(), step_index).await)
            .unwrap_or_else(|error| ToolResponse { outcome: StepOutcome::Failed, result: error.to_string() });
        let result = match self.record_result_provenance(plan.spec(), step_index, &response.result).await {
            Ok(()) => response.result,
            Err(error) => format!("the result is withheld: {error}"),
        };
        let mut connection = self.store.connect_for_org(&org).await?;
        self.store_step_result(plan, response.outcome, &result, now(), &mut connection).await?;
        drop(connection);
        self.executor_wakeup.notify_one();
        Ok(())
    }

    async fn handle_claim_error(
        &self,
        record: &PlanRecord,
        error: RpcError,
        connection: &mut Connection,
    ) -> Result<(), RpcError> {
        let failure = match error.kind() {
            Kind::Unavailable => return Err(error),
            Kind::Stopped => ClaimFailure::KillSwitch { is_scheduled_run: !record.spec().parent.is_empty() },
            _ if record.state == PlanState::Expired => ClaimFailure::Expired,
            _ => ClaimFailure::Refused,
        };
        let retry_at = now() + to_millis(KILL_SWITCH_RETRY_DELAY);
        let state = plan_updates::fail_claim(&record.plan, failure, retry_at, connection).await?;
        self.record_terminal_state(record.spec(), state);
        Ok(())
    }

    /// The agent can read a step's result in the plan, so the result is added to the session's provenance first.
    async fn record_result_provenance(
        self: &Arc<Self>,
        spec: &PlanSpec,
        step_index: u32,
        result: &str,
    ) -> Result<(), RpcError> {
        let caller = spec.caller();
        let tool_name = spec.calls().nth(step_index as usize).map_or("", |call| &call.name);
        let policy = self.policies.get_policy(&caller);
        if result.is_empty() || policy.tools.get(tool_name).trusts_field(result) {
            return Ok(());
        }
        let scan_request = ScanRequest {
            caller: Some(caller.clone()),
            content: result.to_owned().into(),
            findings_only: true,
            is_definition: false,
        };
        let scan = (self.bus.call(scan_request).await)
            .unwrap_or_else(|error| ScanResponse { causes: vec![error.message], ..ScanResponse::default() });
        self.record_scan_events(&caller, &policy, &scan);
        let digest = blake3::hash(result.as_bytes()).as_bytes().to_vec();
        let source = Source { name: tool_name.into(), digest, ..scan.to_source() };
        let untrusted = vec![UntrustedContent { source: Some(source), text: String::new() }];
        let messages = vec![Message { untrusted, ..Message::new(Role::Tool, result) }];
        let request = RecordContentRequest { caller: Some(caller), messages, sources: Vec::new() };
        self.clone().record_content(request).await?;
        Ok(())
    }
}
