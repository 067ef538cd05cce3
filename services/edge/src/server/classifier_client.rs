//! The call to the classifier, whose hostile verdicts lower the caller's rate limits.

use std::sync::Arc;
use std::time::Duration;

use backstop_bus::Bus;
use backstop_proto::{ClassifyRequest, ClassifyResponse, RpcError};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Semaphore;

use super::rate_limiter::RateLimiter;

type ClassifyResult = Result<ClassifyResponse, RpcError>;

/// A detached call has outlived its request, so no limit on requests bounds it.
static DETACHED_CALLS: Semaphore = Semaphore::const_new(32);

/// Finishes an incomplete call in the background, so that a client cannot avoid its penalty by disconnecting.
struct SpawnOnDrop(Option<BoxFuture<'static, ClassifyResult>>);

impl Drop for SpawnOnDrop {
    fn drop(&mut self) {
        if let Some(call) = self.0.take()
            && !std::thread::panicking()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Ok(permit) = DETACHED_CALLS.try_acquire()
        {
            runtime.spawn(async move {
                let _permit = permit;
                call.await
            });
        }
    }
}

pub async fn classify_message(
    bus: &Bus,
    rate_limiter: &Arc<RateLimiter>,
    request: ClassifyRequest,
    timeout: Option<Duration>,
) -> ClassifyResult {
    let is_earlier_message = request.earlier;
    let call = call_and_record(bus.clone(), rate_limiter.clone(), request, timeout).boxed();
    // A message from the history never incurs a penalty.
    if is_earlier_message {
        return call.await;
    }
    let mut guard = SpawnOnDrop(None);
    let result = guard.0.insert(call).await;
    guard.0 = None;
    result
}

async fn call_and_record(
    bus: Bus,
    rate_limiter: Arc<RateLimiter>,
    request: ClassifyRequest,
    timeout: Option<Duration>,
) -> ClassifyResult {
    let mut response = match timeout {
        Some(timeout) => bus.call_with_timeout(timeout, request).await?,
        None => bus.call(request).await?,
    };
    // Taken out, since responses are cached across callers.
    if let Some(caller) = response.hostile_caller.take() {
        Box::pin(rate_limiter.record_hostile_verdict(&caller)).await;
    }
    Ok(response)
}
