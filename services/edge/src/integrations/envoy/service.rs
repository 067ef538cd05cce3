//! The `ExternalProcessor` gRPC service.

use std::future::{Ready, ready};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use envoy_types::pb::envoy::service::ext_proc::v3::{ProcessingRequest, ProcessingResponse};
use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt};
use tonic::server::{Grpc, StreamingService};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::channel::{CHANNEL_CAPACITY, EnvoyReceiver, EnvoySender};
use super::session::Session;
use crate::pipeline::Pipeline;

#[derive(Clone)]
pub struct ExternalProcessor {
    pub pipeline: Arc<Pipeline>,
}

pub async fn handle_stream(State(processor): State<ExternalProcessor>, request: Request) -> Response {
    let max_body_bytes = processor.pipeline.server.policies.config().server.body_bytes();
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(max_body_bytes);
    grpc.streaming(processor, request).await.into_response()
}

impl StreamingService<ProcessingRequest> for ExternalProcessor {
    type Response = ProcessingResponse;
    type ResponseStream = BoxStream<'static, Result<ProcessingResponse, Status>>;
    type Future = Ready<Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<ProcessingRequest>>) -> Self::Future {
        let (metadata, _, incoming) = request.into_parts();
        let (sender, outgoing) = mpsc::channel(CHANNEL_CAPACITY);
        let session =
            Session::new(self.pipeline.clone(), metadata.into_headers(), EnvoyReceiver(incoming), EnvoySender(sender));
        // The session is polled as part of the response stream, so it is cancelled when Envoy disconnects.
        let failure = stream::once(session.run())
            .filter_map(|result| ready(result.err().map(|error| Err(Status::internal(error.message)))));
        ready(Ok(tonic::Response::new(stream::select(outgoing.map(Ok), failure).boxed())))
    }
}
