//! The classification of the latest user message. It runs concurrently with the model, and may be late or fail.

use std::sync::Arc;
use std::time::Duration;

use backstop_proto::ClassifyResponse;
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::guards::classifier_refusal::get_classifier_refusal;

/// How long text waits for the classification.
pub const TEXT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a tool call waits for it, and text that cannot be retracted.
pub const ACTION_TIMEOUT: Duration = Duration::from_secs(8);
/// Longer than any call to the classifier can take.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(3600);

/// Resolves to `None` if the classifier failed.
pub type ClassificationFuture = BoxFuture<'static, Option<Arc<ClassifyResponse>>>;

pub enum Classification {
    /// There is no message to classify, or the classifier is in shadow mode.
    Skipped,
    Pending {
        started_at: Instant,
        future: ClassificationFuture,
    },
    Complete(Arc<ClassifyResponse>),
    Failed,
}

impl Classification {
    pub fn response(&self) -> Option<&ClassifyResponse> {
        match self {
            Self::Complete(response) => Some(response),
            _ => None,
        }
    }

    /// Whether there is a message to classify, and no result for it.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Pending { .. } | Self::Failed)
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending { .. })
    }

    pub fn is_refusal(&self) -> bool {
        self.response().and_then(get_classifier_refusal).is_some()
    }

    /// Waits for the result until `timeout` has elapsed since the classification started.
    pub async fn wait_for_result(&mut self, timeout: Duration) {
        let Self::Pending { started_at, future } = self else { return };
        if let Ok(response) = timeout_at(*started_at + timeout, future).await {
            *self = response.map_or(Self::Failed, Self::Complete);
        }
    }

    /// Returns only if the classifier refuses the request.
    pub async fn wait_for_refusal(&mut self) {
        self.wait_for_result(BACKGROUND_TIMEOUT).await;
        if !self.is_refusal() {
            std::future::pending().await
        }
    }
}
