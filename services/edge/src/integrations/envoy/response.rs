//! The response phase: receives the provider's response from Envoy while it streams the guarded one back.

use std::time::Duration;

use bytes::Bytes;
use envoy_types::pb::envoy::service::ext_proc::v3::{HttpHeaders, TrailersResponse};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};

use super::channel::{CHANNEL_CAPACITY, EnvoyReceiver, EnvoySender, new_misconfigured_error};
use super::messages::{
    Incoming, Outgoing, build_header_mutation, build_headers_response, build_streamed_body, get_pseudo_header,
    iter_http_headers, to_header_map,
};
use crate::pipeline::PendingResponse;
use crate::server::{ApiError, UpstreamResponse};

/// How long to wait for the end of the provider's body after the guarded body has ended.
const BODY_END_TIMEOUT: Duration = Duration::from_millis(50);

/// The message that ends the provider's response.
enum ResponseEnd {
    Headers,
    Body,
    Trailers,
}

/// `pending` is `None` for a passthrough route.
pub async fn relay_response(
    receiver: &mut EnvoyReceiver,
    sender: &mut EnvoySender,
    headers: &HttpHeaders,
    pending: Option<PendingResponse>,
) -> Result<(), ApiError> {
    let status = get_pseudo_header(headers, ":status").parse().map_err(ApiError::provider)?;
    let (chunk_sender, chunks) = mpsc::channel(CHANNEL_CAPACITY);
    let upstream = match UpstreamResponse::new(status, &to_header_map(headers), chunks).reject_redirect() {
        Ok(upstream) => upstream,
        Err(error) => {
            if let Some(pending) = pending {
                pending.abort().await;
            }
            return Err(error);
        }
    };
    let has_body = !headers.end_of_stream;
    let end = {
        let mut receiving = Box::pin(receive_body(receiver, chunk_sender, has_body));
        let mut sending = Box::pin(send_guarded_response(sender, upstream, pending, has_body));
        tokio::select! {
            biased;
            end = &mut receiving => {
                sending.await?;
                end?
            }
            sent = &mut sending => {
                sent?;
                // A truncated response ends now, and not when the provider's does.
                tokio::time::timeout(BODY_END_TIMEOUT, receiving).await.unwrap_or(Ok(ResponseEnd::Body))?
            }
        }
    };
    match end {
        ResponseEnd::Headers => Ok(()),
        ResponseEnd::Body => sender.send_message(Outgoing::ResponseBody(build_streamed_body(Vec::new(), true))).await,
        ResponseEnd::Trailers => sender.send_message(Outgoing::ResponseTrailers(TrailersResponse::default())).await,
    }
}

async fn receive_body(
    receiver: &mut EnvoyReceiver,
    mut chunk_sender: mpsc::Sender<Result<Bytes, ()>>,
    has_body: bool,
) -> Result<ResponseEnd, ApiError> {
    if !has_body {
        return Ok(ResponseEnd::Headers);
    }
    loop {
        let chunk = match receiver.receive_message().await? {
            Incoming::ResponseBody(chunk) => chunk,
            Incoming::ResponseTrailers(_) => return Ok(ResponseEnd::Trailers),
            _ => return Err(new_misconfigured_error()),
        };
        // The pipeline stops reading once it has truncated a response.
        let _ = chunk_sender.send(Ok(chunk.body.into())).await;
        if chunk.end_of_stream {
            return Ok(ResponseEnd::Body);
        }
    }
}

/// Sends the headers and the body, but not the message that ends the body.
async fn send_guarded_response(
    sender: &mut EnvoySender,
    upstream: UpstreamResponse,
    pending: Option<PendingResponse>,
    has_body: bool,
) -> Result<(), ApiError> {
    let stale_headers: &[&str] =
        if pending.is_some() { &["content-encoding", "content-length"] } else { &["content-length"] };
    let response = match pending {
        Some(pending) => pending.guard_response(upstream).await,
        None => upstream.into_response(),
    };
    let (head, body) = response.into_parts();
    let set_headers = iter_http_headers(&head.headers).chain([(":status", head.status.as_str().as_bytes())]);
    let mutation = build_header_mutation(set_headers, stale_headers.iter().copied());
    sender.send_message(Outgoing::ResponseHeaders(build_headers_response(mutation))).await?;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await
        && has_body
    {
        let chunk = chunk.map_err(ApiError::provider)?;
        sender.send_message(Outgoing::ResponseBody(build_streamed_body(chunk.into(), false))).await?;
    }
    Ok(())
}
