//! The content that a caller without a proxied conversation reports to have read.

use std::sync::Arc;

use backstop_bus::RpcResult;
use backstop_proto::{
    Caller, Conversation, GetProvenanceRequest, GetProvenanceResponse, Message, RecordContentRequest,
    RecordContentResponse, Role, RpcError, UntrustedContent, now, to_millis,
};

use crate::provenance::{CONVERSATION_TTL, USER_TTL};
use crate::repository::reports;
use crate::service::Gateway;
use crate::session::Session;
use crate::wire;

impl Gateway {
    pub async fn record_content(self: Arc<Self>, request: RecordContentRequest) -> RpcResult<RecordContentRequest> {
        let mut report = Conversation { messages: request.messages, ..Conversation::default() };
        if !request.sources.is_empty() {
            let to_content = |source| UntrustedContent { source: Some(source), text: String::new() };
            let untrusted = request.sources.into_iter().map(to_content).collect();
            report.messages.push(Message { untrusted, ..Message::new(Role::Tool, "") });
        }
        let messages = report.messages.iter().cloned().map(wire::read_message);
        let session = Arc::new(self.open_reported_session(request.caller.unwrap_or_default(), messages));
        self.record_provenance(&session).await?;
        self.record_repetitions(&session).await;
        let ttl = if session.is_named() { CONVERSATION_TTL } else { USER_TTL };
        reports::save_report(&self.store, &session.caller, &session.owner, &report, now() + to_millis(ttl)).await?;
        Ok(RecordContentResponse {})
    }

    pub async fn get_provenance(self: Arc<Self>, request: GetProvenanceRequest) -> RpcResult<GetProvenanceRequest> {
        let session = self.open_reported_session(request.caller.unwrap_or_default(), []);
        let provenance = self.load_provenance(&session).await?;
        Ok(GetProvenanceResponse { sources: provenance.get_untrusted_sources().map(wire::write_source).collect() })
    }

    /// Returns a session whose messages are those that `caller` has reported, followed by `user_message`.
    pub async fn load_reported_session(&self, caller: Caller, user_message: String) -> Result<Session, RpcError> {
        let owner = self.open_reported_session(caller.clone(), []).owner;
        let mut messages = reports::load_messages(&self.store, &caller.org, &owner).await?;
        messages.push(backstop_model::Message::new(backstop_model::Role::User, user_message));
        Ok(self.open_reported_session(caller, messages))
    }
}
