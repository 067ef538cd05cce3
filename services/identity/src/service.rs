//! The state and helpers that the handlers share.

use backstop_bus::Bus;
use backstop_proto::{Actor, Caller, Event};
use backstop_store::{MAX_PAGE_SIZE, Store};

/// Stored events, audit filters and user erasure depend on this value.
const AUDIT_LAYER: &str = "keeper";

pub struct Identity {
    pub bus: Bus,
    pub store: Store,
}

/// Builds the audit event of `actor`'s change to `org`. `user` is empty if no member is affected.
pub fn build_audit_event(actor: &Actor, kind: &str, org: &str, user: &str) -> Event {
    let caller = Caller { org: org.into(), person: user.into(), ..Caller::default() };
    Event { decided_by: actor.name.clone(), ..Event::new(&caller, AUDIT_LAYER, kind) }
}

/// Returns the last sort key of a full page, or an empty string if `page` is the last one.
pub fn get_next_cursor<T>(page: &[T], get_sort_key: impl Fn(&T) -> &String) -> String {
    page.get(MAX_PAGE_SIZE as usize - 1).map(get_sort_key).cloned().unwrap_or_default()
}
