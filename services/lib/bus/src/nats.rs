//! The NATS transport: requests on queue groups, and broadcasts.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_nats::{Client, ConnectOptions, HeaderMap, Message, Request, ServerAddr, Subscriber};
use backstop_proto::{Rpc, RpcError, ScanRequest};
use backstop_telemetry::{TRACEPARENT, get_traceparent, with_parent_span};
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::jetstream::AuditStream;
use crate::rpc::{DEFAULT_TIMEOUT, Handler, RpcResult, to_bus_error};
use crate::shutdown::Shutdown;

/// Marks a reply whose payload is a `RpcError`.
const ERROR_HEADER: &str = "Backstop-Fault";
/// Names the inbox that serves the rest of a large payload: one chunk for each request, then an empty one.
const CHUNK_INBOX_HEADER: &str = "Backstop-More";
/// The caller's timeout in milliseconds. A blocked handler is then cancelled, which frees its database connection.
const TIMEOUT_HEADER: &str = "Backstop-Patience";
/// Half of NATS's default payload limit.
const MAX_CHUNK_BYTES: usize = 512 * 1024;
const MAX_PAYLOAD_BYTES: usize = 512 << 20;
/// A replica sheds the requests of one subject beyond this many in flight.
const MAX_IN_FLIGHT_REQUESTS: usize = 10_000;
/// Lower, since a scan request can contain an entire file.
const MAX_IN_FLIGHT_SCANS: usize = 512;

#[derive(Clone)]
pub struct Nats {
    client: Client,
    shutdown: Arc<Shutdown>,
}

/// NATS does not check a sender's reply subject. Replying to any other subject would lend the sender our permissions.
fn is_inbox(subject: &str) -> bool {
    subject.starts_with("_INBOX")
}

fn get_header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}

fn get_reconnect_delay(attempt_count: usize) -> Duration {
    Duration::from_millis(100 * attempt_count.saturating_sub(1).min(10) as u64)
}

/// Replies to each of `requests` with the next chunk of `remaining`, and finally with an empty chunk.
async fn serve_chunks(client: Client, mut requests: Subscriber, mut remaining: Bytes) {
    while let Ok(Some(Message { reply: Some(inbox), .. })) = timeout(DEFAULT_TIMEOUT, requests.next()).await {
        let chunk = remaining.split_to(remaining.len().min(MAX_CHUNK_BYTES));
        let is_last = chunk.is_empty();
        if !is_inbox(&inbox) || client.publish(inbox, chunk).await.is_err() || is_last {
            break;
        }
    }
}

impl Nats {
    pub async fn connect(urls: &str, service_name: &str, shutdown: Arc<Shutdown>) -> anyhow::Result<Self> {
        let servers: Vec<ServerAddr> =
            urls.split(',').map(str::parse).collect::<Result<_, _>>().context("bad NATS URL")?;
        let mut options = ConnectOptions::new()
            .name(service_name)
            .custom_inbox_prefix(format!("_INBOX_{service_name}"))
            .ping_interval(Duration::from_secs(2))
            .request_timeout(None)
            .reconnect_delay_callback(get_reconnect_delay);
        if let Some((user, password)) = servers.iter().find_map(|server| server.username().zip(server.password())) {
            options = options.user_and_password(user.into(), password.into());
        }
        let client = options.connect(servers).await.context("cannot connect to NATS")?;
        let nats = Self { client, shutdown };
        // The scanner records no events, and has no permission to.
        if service_name != "scanner" {
            nats.audit_stream().ensure_exists().await.context("cannot create the audit stream: is JetStream on?")?;
        }
        Ok(nats)
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    pub fn audit_stream(&self) -> AuditStream {
        AuditStream::new(self.client.clone())
    }

    /// Returns the first chunk of `payload`. The receiver requests the others from an inbox named in `headers`.
    async fn split_payload(&self, mut payload: Bytes, headers: &mut HeaderMap) -> Result<Bytes, RpcError> {
        let first_chunk = payload.split_to(payload.len().min(MAX_CHUNK_BYTES));
        if !payload.is_empty() {
            let inbox = self.client.new_inbox();
            let requests = self.client.subscribe(inbox.clone()).await.map_err(to_bus_error)?;
            headers.insert(CHUNK_INBOX_HEADER, inbox);
            self.shutdown.spawn_task(serve_chunks(self.client.clone(), requests, payload));
        }
        Ok(first_chunk)
    }

    /// Fetches the remaining chunks of `message`, if it has any, and decodes the payload.
    async fn read_payload<M: prost::Message + Default>(&self, message: &Message) -> Result<M, RpcError> {
        let Some(inbox) = get_header(message, CHUNK_INBOX_HEADER) else {
            return M::decode(message.payload.clone()).map_err(to_bus_error);
        };
        let mut payload = BytesMut::from(&message.payload[..]);
        loop {
            if !is_inbox(inbox) || payload.len() > MAX_PAYLOAD_BYTES {
                return Err(to_bus_error("a message is too large, or names no inbox for its parts"));
            }
            let chunk = timeout(DEFAULT_TIMEOUT, self.client.request(inbox.to_owned(), Bytes::new()))
                .await
                .map_err(to_bus_error)?
                .map_err(to_bus_error)?;
            if chunk.payload.is_empty() {
                return M::decode(payload.freeze()).map_err(to_bus_error);
            }
            payload.extend_from_slice(&chunk.payload);
        }
    }

    pub async fn send_request<R: Rpc>(&self, handler_timeout: Duration, request: R) -> RpcResult<R> {
        // The client would queue the request, and deliver it long after its caller timed out.
        if !self.is_connected() {
            return Err(to_bus_error("not connected"));
        }
        let mut headers = HeaderMap::new();
        headers.insert(TIMEOUT_HEADER, handler_timeout.as_millis().to_string());
        if let Some(parent) = get_traceparent() {
            headers.insert(TRACEPARENT, parent);
        }
        let payload = self.split_payload(request.encode_to_vec().into(), &mut headers).await?;
        let response = self.client.send_request(R::SUBJECT, Request::new().headers(headers).payload(payload));
        let reply = response.await.map_err(|error| RpcError::unavailable(format_args!("{}: {error}", R::SUBJECT)))?;
        match get_header(&reply, ERROR_HEADER) {
            Some(_) => Err(self.read_payload(&reply).await?),
            None => self.read_payload(&reply).await,
        }
    }

    pub async fn register_handler<R: Rpc>(&self, handler: Handler<R>) -> anyhow::Result<()> {
        let requests = self.client.queue_subscribe(R::SUBJECT, "backstop".into()).await?;
        self.flush_to_server().await?;
        self.shutdown.spawn_task(self.clone().dispatch_requests(requests, handler));
        Ok(())
    }

    /// On shutdown, unsubscribes and still dispatches the requests that the server has already sent.
    async fn dispatch_requests<R: Rpc>(self, mut requests: Subscriber, handler: Handler<R>) {
        let limit = if R::SUBJECT == ScanRequest::SUBJECT { MAX_IN_FLIGHT_SCANS } else { MAX_IN_FLIGHT_REQUESTS };
        let permits = Arc::new(Semaphore::new(limit));
        let mut shutdown_signal = pin!(self.shutdown.wait_for_signal());
        let mut is_draining = false;
        loop {
            tokio::select! {
                request = requests.next() => {
                    let Some(request) = request else { break };
                    self.spawn_handler(request, handler.clone(), permits.clone().try_acquire_owned().ok());
                }
                // The signal stays ready, so it is disabled after its first completion.
                () = &mut shutdown_signal, if !is_draining => {
                    is_draining = true;
                    let _ = requests.drain().await;
                }
            }
        }
    }

    fn spawn_handler<R: Rpc>(&self, request: Message, handler: Handler<R>, permit: Option<OwnedSemaphorePermit>) {
        let span = tracing::info_span!(
            "process",
            otel.name = format!("process {}", R::SUBJECT),
            otel.kind = "server",
            messaging.system = "nats",
            messaging.destination.name = R::SUBJECT,
            messaging.operation.name = "process",
            "messaging.operation.type" = "process"
        );
        let parent = get_header(&request, TRACEPARENT).map(str::to_owned);
        self.shutdown.spawn_task(with_parent_span(
            span,
            parent.as_deref(),
            self.clone().handle_request(request, handler, permit),
        ));
    }

    /// Holds `permit` until the reply is sent, and sheds the request if it is `None`.
    async fn handle_request<R: Rpc>(
        self,
        request: Message,
        handler: Handler<R>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<(), RpcError> {
        let result = if permit.is_some() {
            self.run_handler(&request, handler).await
        } else {
            metrics::counter!("backstop_shed_total").increment(1);
            Err(RpcError::unavailable(format_args!("{} is overloaded", R::SUBJECT)))
        };
        let mut headers = HeaderMap::new();
        let payload = match result {
            Ok(reply) => reply.encode_to_vec(),
            Err(error) => {
                headers.insert(ERROR_HEADER, "1");
                error.encode_to_vec()
            }
        };
        let payload = self.split_payload(payload.into(), &mut headers).await?;
        let Some(inbox) = request.reply.filter(|reply| is_inbox(reply)) else { return Ok(()) };
        self.client.publish_with_headers(inbox, headers, payload).await.map_err(to_bus_error)
    }

    async fn run_handler<R: Rpc>(&self, message: &Message, handler: Handler<R>) -> RpcResult<R> {
        let handler_timeout = get_header(message, TIMEOUT_HEADER)
            .and_then(|millis| millis.parse().ok())
            .map_or(Duration::MAX, Duration::from_millis);
        let request: R = self.read_payload(message).await?;
        timeout(handler_timeout, handler(request)).await.map_err(to_bus_error)?
    }

    /// Returns once the server has received everything sent so far. `Client::flush` only empties the local buffer.
    pub async fn flush_to_server(&self) -> Result<(), RpcError> {
        let inbox = self.client.new_inbox();
        let mut echo = self.client.subscribe(inbox.clone()).await.map_err(to_bus_error)?;
        self.client.publish(inbox, Bytes::new()).await.map_err(to_bus_error)?;
        timeout(DEFAULT_TIMEOUT, echo.next()).await.map(drop).map_err(to_bus_error)
    }

    pub async fn publish(&self, subject: &'static str, payload: Bytes) {
        if let Err(error) = self.client.publish(subject, payload).await {
            tracing::warn!(%error, subject, "an announcement was lost");
        }
    }

    pub async fn subscribe(&self, subject: &'static str) -> Result<BoxStream<'static, Bytes>, RpcError> {
        let messages = self.client.subscribe(subject).await.map_err(to_bus_error)?;
        self.flush_to_server().await?;
        Ok(messages.map(|message| message.payload).boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reconnect_delay_grows_linearly_to_one_second() {
        for (attempt_count, expected_millis) in [(0, 0), (1, 0), (2, 100), (11, 1000), (500, 1000)] {
            assert_eq!(get_reconnect_delay(attempt_count), Duration::from_millis(expected_millis));
        }
    }
}
