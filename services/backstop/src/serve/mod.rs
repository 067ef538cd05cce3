//! Starts services with their bus, store and counters, and shuts them down gracefully.

mod args;
mod context;
mod credentials;
mod health;
mod reload;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use backstop_bus::Bus;
use backstop_config::{Config, Policies};
use backstop_store::Counters;
use backstop_telemetry::Telemetry;
use clap::ValueEnum;
use tokio::signal::unix::{SignalKind, signal};

pub use self::args::ServeArgs;
pub use self::context::{Service, ServiceContext};
use self::credentials::Credentials;
use crate::listener::Listener;
use crate::secrets::{ADMIN_KEY_VAR, AGENT_KEY_VAR, DataDirectory, SECRET_VAR, read_env_var};

const MAX_OPEN_FILES: u64 = 1 << 20;
const MAX_BUS_DRAIN_TIMEOUT: Duration = Duration::from_secs(40);

pub async fn migrate_database(args: ServeArgs) -> anyhow::Result<()> {
    let secret = args.data_directory.read_secret(SECRET_VAR)?;
    args.open_store(secret).await?.grant_roles().await
}

/// Runs the `selected` service, or all of them if it is `None`, until SIGTERM or SIGINT.
pub async fn run_services(selected: Option<Service>, args: ServeArgs) -> anyhow::Result<()> {
    ensure!(selected.is_none() || args.nats.is_some(), "the services of a fleet meet over NATS: pass --nats");
    ensure!(
        args.upstream.as_ref().is_none_or(|url| matches!(url.scheme(), "http" | "https")),
        "--upstream starts with http:// or https://"
    );
    let policies = Policies::new(Config::load(args.config.as_deref())?);
    let name = get_service_name(selected);
    let telemetry_name = if selected.is_some() { format!("backstop-{name}") } else { "backstop".to_owned() };
    let telemetry = Telemetry::start(&telemetry_name)?;
    let _ = rlimit::increase_nofile_limit(MAX_OPEN_FILES);
    let credentials = Credentials::load(selected, &args.data_directory)?;

    let listener = Listener::bind(&args.listen, args.tls_files()).await?;
    let address: SocketAddr = axum::serve::Listener::local_addr(&listener)?;
    let context = build_context(selected, &args, policies, &credentials.secret).await?;
    let settings = backstop_edge::Settings {
        listening: address,
        tls: args.tls_cert.is_some(),
        upstream: args.upstream,
        upstream_key: read_env_var("BACKSTOP_UPSTREAM_KEY"),
        agent_key: credentials.agent_key,
        admin_key: credentials.admin_key,
        secret: credentials.secret,
    };
    let routes = context.start_services(selected, settings).await?;
    if let Some(path) = args.config {
        tokio::spawn(reload::watch_config(path, context.policies.clone()));
    }

    let routes = health::add_health_routes(routes, &context, &telemetry);
    tokio::spawn(context.bus.clone().report_health());
    tracing::info!(service = name, listening = %address, "ready");
    if selected.is_none() {
        log_key_paths(&args.data_directory);
    }
    serve_until_signal(listener, routes, &context.bus, Duration::from_secs(args.drain_seconds)).await
}

fn get_service_name(selected: Option<Service>) -> String {
    let value = selected.and_then(|service| service.to_possible_value());
    value.map_or("all".into(), |value| value.get_name().to_owned())
}

async fn build_context(
    selected: Option<Service>,
    args: &ServeArgs,
    policies: Policies,
    secret: &str,
) -> anyhow::Result<ServiceContext> {
    let bus = match &args.nats {
        Some(url) => Bus::connect(url, &get_service_name(selected)).await?,
        None => Bus::in_process(),
    };
    let is_stateless = selected.is_some_and(Service::is_stateless);
    let store = if is_stateless { None } else { Some(args.open_store(secret.to_owned()).await?) };
    let counters = match &args.redis {
        Some(url) => Counters::connect(url)?,
        None => Counters::default(),
    };
    Ok(ServiceContext { bus, policies, store, counters, model_directory: args.data_directory.path().join("models") })
}

fn log_key_paths(data_directory: &DataDirectory) {
    for variable in [AGENT_KEY_VAR, ADMIN_KEY_VAR] {
        if read_env_var(variable).is_none() {
            tracing::info!("{variable} is in {}", data_directory.get_secret_path(variable).display());
        }
    }
}

/// After SIGTERM or SIGINT, drains in-flight requests and then the bus. A further SIGINT aborts the drain.
async fn serve_until_signal(
    listener: Listener,
    routes: Router,
    bus: &Bus,
    drain_timeout: Duration,
) -> anyhow::Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let (shutdown_sender, shutdown_receiver) = tokio::sync::oneshot::channel::<()>();
    let shutdown = async move {
        let _ = shutdown_receiver.await;
    };
    // Without `into_make_service`, the router would be cloned for each connection.
    let server = axum::serve(listener, routes.into_make_service()).with_graceful_shutdown(shutdown);
    let server_task = tokio::spawn(server.into_future());
    tokio::select! {
        _ = sigterm.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    drop(shutdown_sender);
    let drain = async {
        let _ = tokio::time::timeout(drain_timeout, server_task).await;
        let _ = tokio::time::timeout(drain_timeout.min(MAX_BUS_DRAIN_TIMEOUT), bus.drain()).await;
    };
    tokio::select! {
        () = drain => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(())
}
