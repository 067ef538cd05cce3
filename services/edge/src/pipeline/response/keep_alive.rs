//! Keeps an idle connection open.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures::{Stream, StreamExt};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// Returns a body that sends `padding` whenever `chunks` has been idle for `KEEP_ALIVE_INTERVAL`.
pub fn build_keep_alive_body(chunks: impl Stream<Item = Vec<u8>> + Send + 'static, padding: &'static [u8]) -> Body {
    Body::from_stream(futures::stream::unfold(chunks.boxed(), move |mut chunks| async move {
        let chunk = match tokio::time::timeout(KEEP_ALIVE_INTERVAL, chunks.next()).await {
            Ok(chunk) => Bytes::from(chunk?),
            Err(_) => Bytes::from_static(padding),
        };
        Some((Ok::<_, Infallible>(chunk), chunks))
    }))
}
