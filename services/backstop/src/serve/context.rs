//! The services, and the dependencies that they share within one process.

use std::path::PathBuf;

use anyhow::Context;
use axum::Router;
use backstop_bus::Bus;
use backstop_config::Policies;
use backstop_crypto::Keyring;
use backstop_store::{Counters, Store};
use clap::ValueEnum;

use crate::sandbox::create_sandbox;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Service {
    Edge,
    Classifier,
    Scanner,
    Gateway,
    Keeper,
    Sanitizer,
    Alerter,
}

impl Service {
    pub fn is_stateless(self) -> bool {
        matches!(self, Self::Edge | Self::Scanner | Self::Sanitizer)
    }
}

pub struct ServiceContext {
    pub bus: Bus,
    pub policies: Policies,
    pub store: Option<Store>,
    pub counters: Counters,
    /// Where the classifier stores downloaded models.
    pub model_directory: PathBuf,
}

impl ServiceContext {
    /// Starts the `selected` service, or all of them if it is `None`. The edge starts last, and provides the routes.
    pub async fn start_services(
        &self,
        selected: Option<Service>,
        settings: backstop_edge::Settings,
    ) -> anyhow::Result<Router> {
        let services = selected.as_ref().map_or(Service::value_variants(), std::slice::from_ref);
        let startups = services.iter().map(|service| self.start_backend(*service, &settings.secret));
        futures::future::try_join_all(startups).await?;
        if services.contains(&Service::Edge) {
            backstop_edge::start(&self.bus, &self.policies, &self.counters, settings).await
        } else {
            Ok(Router::new())
        }
    }

    async fn start_backend(&self, service: Service, secret: &str) -> anyhow::Result<()> {
        let Self { bus, policies, counters, model_directory, .. } = self;
        match service {
            Service::Classifier => {
                backstop_classifier::start(bus, policies, self.require_store()?, counters, model_directory.clone())
                    .await
            }
            Service::Scanner => backstop_scanner::start(bus, policies, create_sandbox()?).await,
            Service::Gateway => backstop_gateway::start(bus, policies, self.require_store()?, counters).await,
            Service::Keeper => {
                let store = self.require_store()?;
                backstop_keeper::start(bus, store).await?;
                backstop_kv::start(bus, store).await?;
                backstop_identity::start(bus, store).await
            }
            Service::Sanitizer => backstop_sanitizer::start(bus, policies, &Keyring::new(secret).derive_canary()).await,
            Service::Alerter => backstop_alerter::start(bus, policies, self.require_store()?).await,
            Service::Edge => Ok(()),
        }
    }

    fn require_store(&self) -> anyhow::Result<&Store> {
        self.store.as_ref().context("this service needs a database")
    }
}
