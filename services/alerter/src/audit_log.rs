//! Handlers that query the audit log and erase names from it.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_proto::{
    AccessRole, CountEventsRequest, CountEventsResponse, EraseNameRequest, EraseNameResponse, ListEventsRequest,
    ListEventsResponse,
};
use backstop_store::MAX_PAGE_SIZE;

use crate::repository::events;
use crate::service::Alerter;

impl Alerter {
    /// Returns the newest events first.
    pub async fn list_events(self: Arc<Self>, mut request: ListEventsRequest) -> RpcResult<ListEventsRequest> {
        let actor = request.actor.take().unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let page = events::list_events(&self.store, &actor, &request).await?;
        let next = page.get(MAX_PAGE_SIZE as usize - 1).map(|last| last.id.clone()).unwrap_or_default();
        Ok(ListEventsResponse { events: page, next })
    }

    pub async fn count_events(self: Arc<Self>, request: CountEventsRequest) -> RpcResult<CountEventsRequest> {
        let actor = request.actor.unwrap_or_default();
        actor.require_role(AccessRole::Admin)?;
        let org = actor.get_org_scope().unwrap_or_default();
        let mut connection = self.store.connect_for_actor(&actor).await?;
        let counts = events::count_by_period(org, request.since, request.period.max(1), &mut connection).await?;
        let suspects = events::list_most_blocked_users(org, request.since, &mut connection).await?;
        Ok(CountEventsResponse { counts, suspects })
    }

    pub async fn erase_name(self: Arc<Self>, request: EraseNameRequest) -> RpcResult<EraseNameRequest> {
        events::erase_user_name(&self.store, request.erasure.unwrap_or_default()).await?;
        Ok(EraseNameResponse {})
    }
}
