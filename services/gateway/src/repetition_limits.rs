//! The limits that outlast a turn, kept in the counters.

use std::time::Duration;

use backstop_model::{Effect, Limit};
use backstop_policy::CallAnalysis;
use backstop_policy::rules::repetition::{Counter, find_new_repetitions, select_checks};
use backstop_proto::{now, to_millis};
use backstop_store::Bucket;

use crate::service::Gateway;
use crate::session::Session;

const WINDOW: Duration = Duration::from_secs(600);

impl Gateway {
    /// Counts follow the user. With nobody named, they follow the conversation.
    fn get_counter_key(&self, session: &Session, counter: &Counter) -> String {
        let caller = &session.caller;
        let actor = if caller.person.is_empty() { &session.owner } else { &caller.person };
        caller.build_counter_key(
            counter.kind,
            "habit",
            &self.store.keyring.keyed_hash("habit", [&caller.agent, actor, &counter.subject]),
        )
    }

    /// Counts the actions whose results have just come back. A retried request counts nothing twice.
    pub async fn record_repetitions(&self, session: &Session) {
        for (counter, result) in find_new_repetitions(&session.policy, &session.conversation) {
            let attempt = self.store.keyring.keyed_hash("attempt", [&result.call.id, &result.call_index.to_string()]);
            self.counters
                .add_set_member(&self.get_counter_key(session, &counter), &attempt, now() + to_millis(WINDOW), now())
                .await;
        }
    }

    pub async fn check_repetition_limits(&self, session: &Session, analyses: &[CallAnalysis<'_>]) -> Option<Limit> {
        for analysis in analyses {
            for check in select_checks(&session.policy.limits, &session.conversation, analysis) {
                let mut lowest_count = u64::MAX;
                for counter in &check.counters {
                    lowest_count = lowest_count
                        .min(self.counters.count_set_members(&self.get_counter_key(session, counter), now()).await);
                }
                if lowest_count >= check.threshold {
                    return Some(check.limit);
                }
            }
        }
        let read_count =
            analyses.iter().filter(|analysis| matches!(analysis.effect, Effect::Read | Effect::Fetch)).count();
        (read_count > 0 && !self.acquire_read_tokens(session, read_count).await).then_some(Limit::ReadRate)
    }

    async fn acquire_read_tokens(&self, session: &Session, read_count: usize) -> bool {
        let caller = &session.caller;
        let rates = &session.policy.limits.reads_per_minute;
        // Unnamed conversations of unnamed users can start alike, and must not share one bucket.
        let owner = if caller.person.is_empty() { "" } else { &session.owner };
        let subjects = [
            ("person", &*caller.person, rates.user),
            ("conversation", session.get_own_scope().unwrap_or(owner), rates.conversation),
            ("org", "all", rates.org),
        ];
        let buckets =
            subjects.into_iter().filter(|(_, name, _)| !name.is_empty()).map(|(kind, name, capacity)| Bucket {
                key: caller.build_counter_key("reads", kind, name),
                capacity: capacity.get(),
                period: Duration::from_secs(60),
                cost: read_count as i64,
            });
        self.counters.acquire_tokens(&buckets.collect::<Vec<_>>(), now()).await.is_ok()
    }
}
