//! Releasing a call taints its conversation, because a framework may return the result under any role.
//!
//! The release is recorded as a pending result. A tool message that answers the call replaces that record.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use backstop_model::{Role, ToolCall};
use backstop_policy::provenance::{Provenance, build_release_source, has_untrusted_result};
use backstop_proto::{Caller, RpcError, now, to_millis};
use backstop_store::Connection;

use crate::provenance::{CONVERSATION_TTL, INITIAL_MESSAGES_TTL, REFRESH_INTERVAL, USER_TTL};
use crate::repository::pending_results::{self, Lifetime, PendingResult, Scope};
use crate::service::Gateway;
use crate::session::{Session, compute_digest};

/// How long a read waits for its record. Reads are allowed without the database.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const SAVE_BACKOFF: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(600);

/// Calls that are about to reach the agent.
#[derive(Clone)]
pub struct Release {
    scope: Scope,
    lifetime: Lifetime,
    results: Vec<(ToolCall, PendingResult)>,
}

/// The request that released calls answer.
pub struct ReleaseContext<'a> {
    pub caller: &'a Caller,
    pub owner: &'a str,
    pub history_digest: &'a [u8],
    /// Empty if unknown. No message is then taken for the user's own.
    pub initial_messages_digest: Vec<u8>,
}

fn get_lifetime(caller: &Caller) -> Lifetime {
    let ttl = if caller.conversation.is_empty() { INITIAL_MESSAGES_TTL } else { CONVERSATION_TTL };
    Lifetime { inherited_until: now() + to_millis(USER_TTL + REFRESH_INTERVAL), expires_at: now() + to_millis(ttl) }
}

fn get_scope(session: &Session) -> Scope {
    Scope {
        org: session.caller.org.clone(),
        user: session.caller.person.clone(),
        owner: session.owner.clone(),
        user_scope: session.user_scope.clone(),
    }
}

/// Whether the conversation is already tainted by a result that came back in a tool message.
fn returns_tool_messages(session: &Session) -> bool {
    has_untrusted_result(&session.conversation, usize::MAX)
}

impl Gateway {
    /// Returns `None` if there is nothing to record.
    pub fn build_release(&self, context: ReleaseContext, calls: &[ToolCall]) -> Option<Release> {
        let caller = context.caller;
        let policy = self.policies.get_policy(caller);
        let describe = |call: &ToolCall| {
            let result = PendingResult {
                source: build_release_source(&policy, call)?,
                history_digest: context.history_digest.into(),
                initial_messages_digest: context.initial_messages_digest.clone(),
            };
            Some((ToolCall { arguments: String::new(), ..call.clone() }, result))
        };
        let results: Vec<_> = calls.iter().filter_map(describe).collect();
        let scope = Scope {
            org: caller.org.clone(),
            user: caller.person.clone(),
            owner: context.owner.into(),
            user_scope: self.store.keyring.keyed_hash("person", [&caller.org, &caller.agent, &caller.person]),
        };
        (!results.is_empty()).then(|| Release { scope, lifetime: get_lifetime(caller), results })
    }

    pub async fn save_release(&self, release: &Release, connection: &mut Connection) -> Result<(), RpcError> {
        for (call, result) in &release.results {
            pending_results::insert_result(
                &release.scope,
                call,
                result,
                release.lifetime,
                &self.store.keyring,
                connection,
            )
            .await?;
        }
        Ok(())
    }

    async fn connect_and_save_release(&self, release: &Release) -> Result<(), RpcError> {
        self.save_release(release, &mut self.store.connect_for_org(&release.scope.org).await?).await
    }

    /// An action is not released without its record. A read is, and the record follows when the database is back.
    pub async fn record_release(
        self: &Arc<Self>,
        session: &Session,
        calls: &[ToolCall],
        has_action: bool,
    ) -> Result<(), RpcError> {
        if returns_tool_messages(session) {
            return Ok(());
        }
        let context = ReleaseContext {
            caller: &session.caller,
            owner: &session.owner,
            history_digest: session.get_history_digest(),
            initial_messages_digest: compute_digest(session.conversation.get_initial_messages()),
        };
        let Some(release) = self.build_release(context, calls) else { return Ok(()) };
        if has_action {
            return self.connect_and_save_release(&release).await;
        }
        let gateway = self.clone();
        let save_task =
            tokio::spawn(async move { (|| gateway.connect_and_save_release(&release)).retry(SAVE_BACKOFF).await });
        let _ = tokio::time::timeout(READ_TIMEOUT, save_task).await;
        Ok(())
    }

    /// Deletes the records of the calls that the latest tool messages answer. Their content is recorded by then.
    pub async fn resolve_releases(&self, session: &Session) -> Result<(), RpcError> {
        let conversation = &session.conversation;
        let Some(reply_index) = conversation.messages.iter().rposition(|message| message.role == Role::Assistant)
        else {
            return Ok(());
        };
        if has_untrusted_result(conversation, reply_index) {
            return Ok(());
        }
        for result in conversation.pair_results(reply_index).collect::<Vec<_>>() {
            let has_content = !result.message.text.is_empty() || !result.message.untrusted.is_empty();
            if has_content && build_release_source(&session.policy, result.call).is_some() {
                let mut connection = self.store.connect_for_org(&session.caller.org).await?;
                pending_results::delete_results(
                    &get_scope(session),
                    result.call,
                    now(),
                    &self.store.keyring,
                    &mut connection,
                )
                .await?;
            }
        }
        Ok(())
    }

    pub async fn add_pending_results(
        &self,
        session: &Session,
        provenance: &mut Provenance,
        extends_expiry: bool,
        connection: &mut Connection,
    ) -> Result<(), RpcError> {
        if returns_tool_messages(session) {
            return Ok(());
        }
        let scope = get_scope(session);
        let inherits = !session.is_named();
        let mut results =
            pending_results::load_results(&scope, inherits, now(), &self.store.keyring, connection).await?;
        // A retry of the request that released a call cannot hold that call's result.
        results.retain(|result| result.history_digest != session.get_history_digest());
        if results.is_empty() {
            return Ok(());
        }
        if extends_expiry {
            pending_results::extend_expiry(&scope, inherits, get_lifetime(&session.caller), now(), connection).await?;
        }
        let initial_messages = session.conversation.get_initial_messages();
        let initial_digest = compute_digest(initial_messages);
        let precede_releases = results.iter().all(|result| result.initial_messages_digest == initial_digest);
        provenance.add_relayed_results(
            results.into_iter().map(|result| result.source),
            if precede_releases { initial_messages.len() } else { 0 },
        );
        Ok(())
    }
}
