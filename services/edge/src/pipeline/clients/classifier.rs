//! Calls the classifier, and caches the results, because a message recurs in the history of later requests.

use std::sync::Arc;
use std::time::Duration;

use backstop_config::Policy;
use backstop_proto::{Caller, ClassifyRequest, ClassifyResponse};
use backstop_text::get_suffix;
use futures::FutureExt;
use quick_cache::sync::Cache;

use crate::pipeline::classification::ClassificationFuture;
use crate::server::Server;

const MAX_CACHED_RESULT_COUNT: usize = 50_000;
const MAX_CONTEXT_BYTES: usize = 4000;
const NEW_MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);
const HISTORY_MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum MessageKind {
    /// Never served from the cache, because it counts towards its sender's abuse history.
    New,
    /// The latest message, sent again with the results of its turn's calls.
    Repeated,
    /// A message that was counted in an earlier request.
    History,
}

pub struct ClassifierInput<'a> {
    pub text: &'a str,
    pub previous_reply: &'a str,
    pub kind: MessageKind,
}

pub enum ClassifierLookup {
    Cached(Arc<ClassifyResponse>),
    /// The classifier is called when this is first polled.
    Pending(ClassificationFuture),
}

pub struct ClassifierClient {
    server: Arc<Server>,
    cache: Arc<Cache<blake3::Hash, Arc<ClassifyResponse>>>,
}

impl ClassifierClient {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, cache: Arc::new(Cache::new(MAX_CACHED_RESULT_COUNT)) }
    }

    pub fn classify(&self, caller: &Caller, policy: &Policy, input: ClassifierInput) -> ClassifierLookup {
        let uses_context = !policy.routes.is_empty() || policy.classifier.endpoint.is_some();
        let context = if uses_context { get_suffix(input.previous_reply, MAX_CONTEXT_BYTES) } else { "" };
        let key = compute_cache_key(caller, policy, context, input.text);
        if input.kind != MessageKind::New
            && let Some(response) = self.cache.get(&key)
        {
            return ClassifierLookup::Cached(response);
        }
        let earlier = input.kind == MessageKind::History;
        let timeout = if earlier { HISTORY_MESSAGE_TIMEOUT } else { NEW_MESSAGE_TIMEOUT };
        let request =
            ClassifyRequest { caller: Some(caller.clone()), text: input.text.into(), context: context.into(), earlier };
        let server = self.server.clone();
        let cache = self.cache.clone();
        let future = async move {
            let Ok(response) = server.classify_message(request, Some(timeout)).await else {
                metrics::counter!("backstop_degraded_total", "guard" => "classifier").increment(1);
                return None;
            };
            let response = Arc::new(response);
            cache.insert(key, response.clone());
            Some(response)
        };
        ClassifierLookup::Pending(future.boxed())
    }
}

fn compute_cache_key(caller: &Caller, policy: &Policy, context: &str, text: &str) -> blake3::Hash {
    let header = format!("{} {} {} ", policy.id, caller.org, context.len());
    blake3::Hasher::new().update(header.as_bytes()).update(context.as_bytes()).update(text.as_bytes()).finalize()
}
