//! The stages before the model. Each consumes the previous one, so their order cannot change.

mod filtered;
mod parsed;
mod redacted;
mod scanned;

use std::sync::Arc;

use super::state::Pipeline;
use crate::server::ApiError;
pub use parsed::IncomingRequest;
use parsed::ParsedRequest;
pub use redacted::RequestOutcome;

pub async fn guard_request(pipeline: Arc<Pipeline>, incoming: IncomingRequest<'_>) -> Result<RequestOutcome, ApiError> {
    let parsed = ParsedRequest::parse_and_admit(pipeline, incoming).await?;
    let filtered = parsed.drop_refused_turns().await?;
    let scanned = filtered.scan_untrusted_content().await?;
    let redacted = scanned.redact_input();
    redacted.check_with_gateway().await
}
