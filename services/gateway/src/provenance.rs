//! Stores what a conversation has read, so that taint survives the truncation of its history.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use backstop_model::{TaintSource, Visibility};
use backstop_policy::provenance::{Provenance, get_identity};
use backstop_proto::{RpcError, now, to_millis};

use crate::record_cache::{LastRecord, RecordKey};
use crate::repository::provenance::{self as repository, ProvenanceRow};
use crate::service::Gateway;
use crate::session::Session;

pub const CONVERSATION_TTL: Duration = Duration::from_secs(30 * 86_400);
/// For conversations with the same initial messages, as one has when its middle is truncated.
pub const INITIAL_MESSAGES_TTL: Duration = Duration::from_secs(86_400);
pub const USER_TTL: Duration = Duration::from_secs(30 * 60);
/// An unchanged row is written again at most this often, to postpone its expiry.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SOURCES_PER_ROW: usize = 16;

#[derive(PartialEq)]
enum Freshness {
    Current,
    /// A source is new, but it changes no decision.
    LacksSource,
    Stale,
}

fn get_record_key(session: &Session, own: &Provenance) -> RecordKey {
    let mut levels: Vec<_> = own.sources.iter().map(|source| source.level).collect();
    levels.sort_unstable();
    levels.dedup();
    RecordKey {
        scope: session.get_own_scope().unwrap_or(&session.owner).into(),
        levels,
        has_private_content: own.has_private_content(),
    }
}

fn get_newest_digest(own: &Provenance) -> &[u8] {
    own.sources.last().map_or(&[], |source| &source.digest)
}

/// The oldest show that the history was truncated, and the newest are what a user will recognise.
fn truncate_sources(sources: &mut Vec<TaintSource>) {
    if sources.len() <= MAX_SOURCES_PER_ROW {
        return;
    }
    let is_private = |source: &TaintSource| source.visibility == Visibility::Private;
    let half = MAX_SOURCES_PER_ROW / 2;
    let dropped_private = sources.drain(half..sources.len() - half).find(is_private);
    if !sources.iter().any(is_private) {
        sources.extend(dropped_private);
    }
}

/// The rows of `scope` that `sources` add to, each merged with what is `stored`.
fn merge_rows(scope: &str, stored: &[ProvenanceRow], sources: &[TaintSource]) -> Vec<ProvenanceRow> {
    let levels: BTreeSet<_> = sources.iter().map(|source| source.level).collect();
    let merge_level = |level| {
        let earlier = stored.iter().filter(|row| row.scope == scope && row.level == level).flat_map(|row| &row.sources);
        let all = earlier.chain(sources.iter().filter(|source| source.level == level));
        let mut known = HashSet::new();
        let mut sources = all.filter(|source| known.insert(get_identity(source))).cloned().collect();
        truncate_sources(&mut sources);
        ProvenanceRow { scope: scope.into(), level, sources }
    };
    levels.into_iter().map(merge_level).collect()
}

/// Whether the messages show no source although the conversation has gone on, as after a summary replaced them.
fn may_be_summarized(session: &Session, own: &Provenance) -> bool {
    let conversation = &session.conversation;
    own.sources.is_empty()
        && !conversation.tools.is_empty()
        && conversation.messages.len() > conversation.get_initial_messages().len()
}

/// The rows to write, each with its expiry time.
fn select_writes(
    session: &Session,
    stored: &[ProvenanceRow],
    own: &Provenance,
    merged: &Provenance,
    now: i64,
) -> Vec<(ProvenanceRow, i64)> {
    // Rewriting inherited sources would stop them from expiring. A summarised conversation must, or it loses them.
    let inheritable = if !session.is_named() && may_be_summarized(session, own) { merged } else { own };
    let targets = [
        (session.get_own_scope(), merged, CONVERSATION_TTL),
        ((!session.is_named()).then_some(&*session.owner), own, INITIAL_MESSAGES_TTL),
        (Some(&*session.user_scope), inheritable, USER_TTL),
    ];
    let mut writes = Vec::new();
    for (scope, provenance, ttl) in targets {
        let rows = scope.map(|scope| merge_rows(scope, stored, &provenance.sources)).unwrap_or_default();
        writes.extend(rows.into_iter().map(|row| (row, now + to_millis(ttl + REFRESH_INTERVAL))));
    }
    writes
}

impl Gateway {
    fn check_freshness(&self, session: &Session, own: &Provenance) -> Freshness {
        if own.sources.is_empty() && !may_be_summarized(session, own) {
            return Freshness::Current;
        }
        match self.record_cache.get(&get_record_key(session, own)) {
            Some(last) if now() - last.written_at >= to_millis(REFRESH_INTERVAL) => Freshness::Stale,
            Some(last) if last.newest_digest == get_newest_digest(own) => Freshness::Current,
            Some(_) => Freshness::LacksSource,
            None => Freshness::Stale,
        }
    }

    /// Stores what the messages show, if it is new, and keeps an active conversation's taint from expiring.
    pub async fn record_provenance(self: &Arc<Self>, session: &Arc<Session>) -> Result<(), RpcError> {
        let own = Provenance::from_history(&session.policy, &session.conversation);
        match self.check_freshness(session, &own) {
            Freshness::Current => {}
            Freshness::Stale if !own.sources.is_empty() => {
                self.merge_provenance(session, own).await?;
            }
            // No decision waits for this write, so it runs while the model is called.
            Freshness::Stale | Freshness::LacksSource => {
                let gateway = self.clone();
                let session = session.clone();
                tokio::spawn(async move { gateway.merge_provenance(&session, own).await });
            }
        }
        Ok(())
    }

    pub async fn load_provenance(&self, session: &Session) -> Result<Provenance, RpcError> {
        self.merge_provenance(session, Provenance::from_history(&session.policy, &session.conversation)).await
    }

    /// Adds what is stored to `own`, which the messages show, and writes the result back if it is due.
    pub async fn merge_provenance(&self, session: &Session, own: Provenance) -> Result<Provenance, RpcError> {
        let keyring = &self.store.keyring;
        let now = now();
        let own_scope = session.get_own_scope();
        let mut connection = self.store.connect_for_org(&session.caller.org).await?;
        let scopes = [own_scope.unwrap_or(&session.owner), &session.owner, &session.user_scope];
        let stored = repository::load_rows(scopes, now, keyring, &mut connection).await?;

        let is_own_row = |row: &ProvenanceRow| Some(&*row.scope) == own_scope;
        let is_recognized = session.is_named() || stored.iter().any(is_own_row);
        let mut merged = own.clone();
        let applicable = stored.iter().filter(|row| !is_recognized || is_own_row(row)).flat_map(|row| &row.sources);
        merged.merge(
            applicable.map(|source| TaintSource { inherited: source.inherited || !is_recognized, ..source.clone() }),
        );

        let is_due = self.check_freshness(session, &own) != Freshness::Current;
        if is_due {
            let writes = select_writes(session, &stored, &own, &merged, now);
            repository::save_rows(&session.caller, &writes, keyring, &mut connection).await?;
            let record = LastRecord { written_at: now, newest_digest: get_newest_digest(&own).into() };
            self.record_cache.insert(get_record_key(session, &own), record);
        }
        let extends_expiry = is_due && may_be_summarized(session, &own);
        self.add_pending_results(session, &mut merged, extends_expiry, &mut connection).await?;
        Ok(merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_row_keeps_its_oldest_its_newest_and_a_private_source() {
        let new_source = |number: u8| {
            let visibility = if number == 20 { Visibility::Private } else { Visibility::Public };
            TaintSource { digest: vec![number], visibility, ..TaintSource::default() }
        };
        let sources: Vec<_> = (0..40).map(new_source).collect();
        let [row] = &merge_rows("scope", &[], &sources)[..] else { panic!("expected one row") };
        let numbers: Vec<_> = row.sources.iter().map(|source| source.digest[0]).collect();
        assert_eq!(numbers, (0..8).chain(32..40).chain([20]).collect::<Vec<_>>());
    }
}
