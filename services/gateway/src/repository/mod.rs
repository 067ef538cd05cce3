//! All of the gateway's SQL.

mod columns;
pub mod kill_switch;
pub mod passages;
pub mod pending_results;
pub mod plan_record;
pub mod plan_updates;
pub mod plans;
pub mod provenance;
pub mod reports;
pub mod statistics;

use std::time::Duration;

use backstop_proto::{Erasure, RpcError};
use backstop_store::Store;

pub fn start_expiry_tasks(store: &Store, get_plan_retention: impl Fn() -> Duration + Send + 'static) {
    for table in ["provenance", "reports", "pending_results", "passages"] {
        store.spawn_expiry_task(table, "expires_at < $1", Duration::default);
    }
    let condition = "created_at < $1 AND expires_at < $1 AND due_at = 0 AND granted_until < $1";
    store.spawn_expiry_task("plans", condition, get_plan_retention);
}

/// `Store::erase_user_data` authorizes the actor.
pub async fn erase_user_data(store: &Store, erasure: Erasure) -> Result<(), RpcError> {
    let statements = [
        "DELETE FROM plans WHERE org = $1 AND person = $2",
        "DELETE FROM reports WHERE org = $1 AND person = $2",
        "DELETE FROM provenance WHERE org = $1 AND person = $2",
        "DELETE FROM pending_results WHERE org = $1 AND person = $2",
        "DELETE FROM passages WHERE org = $1 AND person = $2",
    ];
    store.erase_user_data(erasure, &statements).await
}
