//! Decides which events raise an alert, who receives it, and when a failed delivery is retried.

use std::collections::HashSet;

use backstop_config::Alerts;
use backstop_proto::{AccessRole, Event, Member};

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The period over which `blocks_per_hour` is counted.
pub const BLOCK_WINDOW_MS: i64 = HOUR_MS;
/// With a delay that doubles from a second up to an hour, retries continue for about half a day.
const MAX_ATTEMPT_COUNT: i64 = 24;

/// The labels are stored, hashed into alert ids, and used in metrics.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Channel {
    Mail,
    Slack,
    Webhook,
}

impl Channel {
    pub fn label(self) -> &'static str {
        self.into()
    }
}

pub struct Alert<'a> {
    pub event: &'a Event,
    /// Within one organisation, an alert suppresses others with the same key for `cooldown_ms`.
    pub deduplication_key: String,
    pub cooldown_ms: i64,
    /// If set, the alert is raised only if the user was blocked this many times within `BLOCK_WINDOW_MS`.
    pub min_block_count: Option<i64>,
    pub channels: Vec<Channel>,
}

/// Returns the alerts of a batch, newest first, with one for each organisation and deduplication key.
pub fn select_alerts<'a>(events: &'a [Event], get_settings: impl Fn(&Event) -> &'a Alerts) -> Vec<Alert<'a>> {
    let mut seen_keys = HashSet::new();
    let mut alerts = Vec::new();
    for event in events.iter().rev() {
        if let Some(alert) = match_event(event, get_settings(event))
            && seen_keys.insert((&event.org, alert.deduplication_key.clone()))
        {
            alerts.push(alert);
        }
    }
    alerts
}

fn match_event<'a>(event: &'a Event, settings: &Alerts) -> Option<Alert<'a>> {
    if event.shadow {
        return None;
    }
    let channels = list_channels(settings);
    if channels.is_empty() {
        return None;
    }
    let alert = Alert { event, deduplication_key: String::new(), cooldown_ms: DAY_MS, min_block_count: None, channels };
    match event.kind.as_str() {
        "block" if !event.person.is_empty() => Some(Alert {
            deduplication_key: format!("blocks {}", event.person),
            cooldown_ms: HOUR_MS,
            min_block_count: Some(settings.blocks_per_hour.into()),
            ..alert
        }),
        "leak" => Some(Alert {
            deduplication_key: format!("leak {} {}", event.agent, event.person),
            cooldown_ms: HOUR_MS,
            ..alert
        }),
        "stop" | "resume" => Some(Alert { deduplication_key: event.id.clone(), ..alert }),
        "hold" if settings.waiting_plans => Some(Alert { deduplication_key: event.plan.clone(), ..alert }),
        _ => None,
    }
}

fn list_channels(settings: &Alerts) -> Vec<Channel> {
    let channels = [
        settings.mail.is_some().then_some(Channel::Mail),
        settings.slack_url_env.is_some().then_some(Channel::Slack),
        settings.webhook.is_some().then_some(Channel::Webhook),
    ];
    channels.into_iter().flatten().collect()
}

/// Every role above `member` receives mail. For a held plan, so does the user whom it is for.
pub fn is_mail_recipient(member: &Member, event: &Event) -> bool {
    member.role != AccessRole::Member.label() || (event.kind == "hold" && member.person == event.person)
}

/// Returns `None` if no attempt remains after `attempt_count` failures.
pub fn compute_retry_delay_ms(attempt_count: i64) -> Option<i64> {
    (attempt_count < MAX_ATTEMPT_COUNT).then(|| (500_i64 << attempt_count).min(HOUR_MS))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_settings(waiting_plans: bool) -> Alerts {
        serde_json::from_value(json!({"slack_url_env": "SLACK_URL", "waiting_plans": waiting_plans})).unwrap()
    }

    fn build_event(kind: &str) -> Event {
        Event {
            id: "event-1".into(),
            org: "acme".into(),
            agent: "clerk".into(),
            person: "ana".into(),
            plan: "plan-1".into(),
            kind: kind.into(),
            ..Event::default()
        }
    }

    #[test]
    fn channel_labels_match_stored_values() {
        for (channel, label) in [(Channel::Mail, "mail"), (Channel::Slack, "slack"), (Channel::Webhook, "webhook")] {
            assert_eq!(channel.label(), label);
            assert_eq!(label.parse::<Channel>().unwrap(), channel);
        }
    }

    #[test]
    fn each_event_kind_has_its_key_cooldown_and_threshold() {
        for (kind, key, cooldown_ms, min_block_count) in [
            ("block", "blocks ana", HOUR_MS, Some(5)),
            ("leak", "leak clerk ana", HOUR_MS, None),
            ("stop", "event-1", DAY_MS, None),
            ("resume", "event-1", DAY_MS, None),
            ("hold", "plan-1", DAY_MS, None),
        ] {
            let event = build_event(kind);
            let alert = match_event(&event, &build_settings(true)).unwrap();
            assert_eq!(alert.deduplication_key, key);
            assert_eq!(alert.cooldown_ms, cooldown_ms, "{kind}");
            assert_eq!(alert.min_block_count, min_block_count, "{kind}");
            assert_eq!(alert.channels, [Channel::Slack]);
        }
    }

    #[test]
    fn other_events_raise_no_alert() {
        for (event, settings) in [
            (build_event("flag"), build_settings(true)),
            (build_event("hold"), build_settings(false)),
            (build_event("leak"), Alerts::default()),
            (Event { shadow: true, ..build_event("leak") }, build_settings(true)),
            (Event { person: String::new(), ..build_event("block") }, build_settings(true)),
        ] {
            assert!(match_event(&event, &settings).is_none(), "{event:?}");
        }
    }

    #[test]
    fn batch_raises_one_alert_per_org_and_key_from_the_newest_event() {
        let settings = build_settings(false);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let events: Vec<_> = (0..rng.i64(0..20))
                .map(|at| Event {
                    at,
                    org: rng.u8(0..3).to_string(),
                    person: rng.u8(0..3).to_string(),
                    ..build_event("leak")
                })
                .collect();
            let alerts = select_alerts(&events, |_| &settings);
            for event in &events {
                let matching: Vec<_> = alerts
                    .iter()
                    .filter(|alert| alert.event.org == event.org && alert.event.person == event.person)
                    .collect();
                assert_eq!(matching.len(), 1);
                assert!(matching[0].event.at >= event.at);
            }
        }
    }

    #[test]
    fn members_receive_mail_only_for_their_own_held_plans() {
        for (role, user, kind, expected) in [
            ("admin", "bob", "leak", true),
            ("member", "ana", "leak", false),
            ("member", "ana", "hold", true),
            ("member", "bob", "hold", false),
        ] {
            let member = Member { role: role.into(), person: user.into(), ..Member::default() };
            assert_eq!(is_mail_recipient(&member, &build_event(kind)), expected, "{role} {user} {kind}");
        }
    }

    #[test]
    fn retry_delay_doubles_up_to_an_hour_then_retries_stop() {
        let delays = [1, 2, 12, 13, 23, 24].map(compute_retry_delay_ms);
        assert_eq!(delays, [Some(1000), Some(2000), Some(2_048_000), Some(HOUR_MS), Some(HOUR_MS), None]);
    }
}
