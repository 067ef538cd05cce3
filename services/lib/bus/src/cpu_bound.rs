//! Keeps long computations off the async worker threads.

use backstop_proto::RpcError;

const MIN_OFFLOAD_BYTES: usize = 32_768;

/// Runs `task` inline if its input is small, and otherwise on the blocking pool, where it delays no other request.
pub async fn run_cpu_bound<T: Send + 'static>(
    input_bytes: usize,
    task: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RpcError> {
    if input_bytes < MIN_OFFLOAD_BYTES {
        return Ok(task());
    }
    tokio::task::spawn_blocking(task).await.map_err(|_| RpcError::unavailable("a guard failed"))
}
