//! The JetStream stream that stores audit events until the alerter consumes them.

use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use backon::{ConstantBuilder, Retryable};
use backstop_proto::{Event, EventBatch, RpcError};
use futures::StreamExt;
use prost::Message;
use tokio::time::sleep;

use crate::outbox::RETRY_DELAY;
use crate::rpc::to_bus_error;

const AUDIT_SUBJECT: &str = "backstop.v1.audit";
/// JetStream does not respond while its cluster elects a leader.
const ELECTION_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(RETRY_DELAY).with_max_times(5);
/// The client has no timeout of its own, and does not resend a request after it reconnects.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const BACKLOG_REPORT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct AuditStream {
    client: Client,
}

impl AuditStream {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub async fn ensure_exists(&self) -> anyhow::Result<()> {
        let request = || self.get_or_create_stream();
        request.retry(ELECTION_BACKOFF).await?;
        Ok(())
    }

    fn create_context(&self) -> jetstream::Context {
        let mut context = jetstream::new(self.client.clone());
        context.set_timeout(REQUEST_TIMEOUT);
        context
    }

    async fn get_or_create_stream(&self) -> anyhow::Result<stream::Stream> {
        let config = stream::Config {
            name: "BACKSTOP_AUDIT".into(),
            subjects: vec![AUDIT_SUBJECT.into()],
            retention: stream::RetentionPolicy::WorkQueue,
            num_replicas: if self.client.server_info().cluster.is_some() { 3 } else { 1 },
            ..Default::default()
        };
        Ok(self.create_context().get_or_create_stream(config).await?)
    }

    async fn get_or_create_consumer(&self) -> anyhow::Result<PullConsumer> {
        let config = pull::Config {
            durable_name: Some("alerter".into()),
            ack_wait: Duration::from_secs(5),
            ..Default::default()
        };
        Ok(self.get_or_create_stream().await?.get_or_create_consumer("alerter", config).await?)
    }

    pub async fn publish_events(self, events: Vec<Event>) -> Result<(), RpcError> {
        let payload = EventBatch { events }.encode_to_vec().into();
        let ack = async { self.create_context().publish(AUDIT_SUBJECT, payload).await?.await }.await;
        if ack.is_err() {
            // A server that restarted without its disk has no stream.
            let _ = self.get_or_create_stream().await;
        }
        ack.map(drop).map_err(to_bus_error)
    }

    pub async fn spawn_consumer<H, F>(self, handle_batch: H) -> anyhow::Result<()>
    where
        H: Fn(Vec<Event>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), RpcError>> + Send,
    {
        let request = || self.get_or_create_consumer();
        request.retry(ELECTION_BACKOFF).await?;
        tokio::spawn(self.clone().report_backlog());
        tokio::spawn(async move {
            loop {
                if let Err(error) = self.pull_events(&handle_batch).await {
                    tracing::warn!(%error, "audit events are waiting in JetStream");
                }
                sleep(RETRY_DELAY).await;
            }
        });
        Ok(())
    }

    async fn report_backlog(self) {
        loop {
            if let Ok(stream) = self.get_or_create_stream().await {
                metrics::gauge!("backstop_audit_backlog").set(stream.cached_info().state.messages as f64);
            }
            sleep(BACKLOG_REPORT_INTERVAL).await;
        }
    }

    async fn pull_events<F>(&self, handle_batch: &impl Fn(Vec<Event>) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = Result<(), RpcError>>,
    {
        let consumer = self.get_or_create_consumer().await?;
        let builder = consumer
            .stream()
            .max_messages_per_batch(16)
            .expires(Duration::from_secs(5))
            .heartbeat(Duration::from_secs(2));
        let mut messages = builder.messages().await?;
        while let Some(message) = messages.next().await.transpose()? {
            match EventBatch::decode(message.payload.clone()) {
                Ok(EventBatch { events }) => handle_batch(events).await?,
                Err(error) => tracing::error!(%error, "a message in the audit stream is not a batch of events"),
            }
            message.ack().await.map_err(to_bus_error)?;
        }
        Ok(())
    }
}
