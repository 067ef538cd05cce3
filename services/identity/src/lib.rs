//! Organisations, members and API keys. It runs in the keeper's process, under the keeper's subjects and database role.
//!
//! `validation` is pure. All SQL is in `repository`.

mod api_keys;
mod repository;
mod service;
mod tenants;
mod validation;

use std::sync::Arc;

use backstop_bus::Bus;
use backstop_store::Store;

use crate::service::Identity;

pub async fn start(bus: &Bus, store: &Store) -> anyhow::Result<()> {
    let identity = Arc::new(Identity { bus: bus.clone(), store: store.clone() });
    bus.serve(&identity, Identity::authenticate_key).await?;
    bus.serve(&identity, Identity::create_org).await?;
    bus.serve(&identity, Identity::list_orgs).await?;
    bus.serve(&identity, Identity::set_member).await?;
    bus.serve(&identity, Identity::list_members).await?;
    bus.serve(&identity, Identity::create_key).await?;
    bus.serve(&identity, Identity::revoke_key).await?;
    bus.serve(&identity, Identity::list_keys).await?;
    Ok(())
}
