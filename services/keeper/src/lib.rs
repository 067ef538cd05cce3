//! Stores agents' memories.
//!
//! `access`, `memory_filter`, `ranking` and `write_rules` are pure. All SQL is in `repository`.

mod access;
mod memory_admin;
mod memory_filter;
mod memory_search;
mod memory_write;
mod ranking;
mod repository;
mod service;
mod write_rules;

use std::sync::Arc;

use backstop_bus::Bus;
use backstop_store::Store;

use crate::service::Keeper;

pub async fn start(bus: &Bus, store: &Store) -> anyhow::Result<()> {
    let keeper = Arc::new(Keeper { bus: bus.clone(), store: store.clone() });
    bus.serve(&keeper, Keeper::create_memory).await?;
    bus.serve(&keeper, Keeper::check_memory).await?;
    bus.serve(&keeper, Keeper::search_memories).await?;
    bus.serve(&keeper, Keeper::list_memories).await?;
    bus.serve(&keeper, Keeper::change_memory).await?;
    bus.serve(&keeper, Keeper::delete_memories_by_origin).await?;
    bus.serve(&keeper, Keeper::erase_memories).await?;
    Ok(())
}
