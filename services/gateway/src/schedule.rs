//! Computes the run times of a schedule, and creates each run once, however many replicas find it due.

use std::time::Duration;

use backstop_model::{DecidedBy, PlanState};
use backstop_proto::{PlanSpec, RpcError, Schedule, now, to_millis};
use chrono::DateTime;

use crate::repository::plan_record::PlanRecord;
use crate::repository::plans::{self, NewPlan};
use crate::repository::{kill_switch, plan_updates};
use crate::service::Gateway;

/// A run that is at least this late is stored as skipped.
const MAX_RUN_DELAY: Duration = Duration::from_secs(5 * 60);

/// Returns `None` if `schedule` has no run later than `after`.
pub fn find_next_run(schedule: &Schedule, after: i64) -> Result<Option<i64>, RpcError> {
    match (schedule.cron.as_str(), schedule.at.as_str()) {
        ("", "") => Err(RpcError::invalid("a schedule needs `cron` or `at`")),
        ("", time) => {
            let time = DateTime::parse_from_rfc3339(time).map_err(|_| {
                RpcError::invalid("`at` must be a time with its offset, such as 2030-01-31T09:00:00+01:00")
            })?;
            Ok(Some(time.timestamp_millis()).filter(|time| *time > after))
        }
        (cron, "") => {
            let time_zone: chrono_tz::Tz = schedule
                .time_zone
                .parse()
                .map_err(|_| RpcError::invalid("`time_zone` must be a name such as Europe/Madrid or UTC"))?;
            let cron: croner::Cron =
                cron.parse().map_err(|error| RpcError::invalid(format_args!("`cron`: {error}")))?;
            let after = DateTime::from_timestamp(after / 1000, 0).unwrap_or_default().with_timezone(&time_zone);
            Ok(cron.find_next_occurrence(&after, false).ok().map(|next| next.timestamp_millis()))
        }
        _ => Err(RpcError::invalid("a schedule has `cron` or `at`, not both")),
    }
}

impl Gateway {
    pub async fn create_scheduled_run(&self, record: &PlanRecord) -> Result<(), RpcError> {
        let parent = record.spec();
        let run_time = record.plan.next_run;
        let caller = parent.caller();
        let keyring = &self.store.keyring;
        let mut connection = self.store.connect_for_org(&caller.org).await?;
        let can_run = record.has_valid_approval
            && now() - run_time < to_millis(MAX_RUN_DELAY)
            && !kill_switch::is_on(&caller.org, &mut connection).await?;
        // Every replica derives the same id, so only one insert succeeds.
        let id = keyring.keyed_hash("run", [&parent.id, &run_time.to_string()]);
        let run = NewPlan {
            spec: PlanSpec { id, parent: parent.id.clone(), schedule: None, created_at: run_time, ..parent.clone() },
            owner: &record.owner,
            state: if can_run { PlanState::Approved } else { PlanState::Skipped },
            decided_by: record.decided_by(),
            due_at: if can_run { now() } else { 0 },
            expires_at: self.compute_plan_expiry(&caller),
        };
        if plans::insert_plan(&run, keyring, &mut connection).await?.is_new && !can_run {
            self.record_event(&caller, run.state.label(), &run.spec.id, DecidedBy::Policy);
        }
        let next_run = find_next_run(&parent.schedule.clone().unwrap_or_default(), now().max(run_time))?;
        plan_updates::advance_schedule(&record.plan, next_run, &mut connection).await?;
        self.executor_wakeup.notify_one();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_time(time: &str) -> i64 {
        DateTime::parse_from_rfc3339(time).unwrap().timestamp_millis()
    }

    fn build_schedule(cron: &str, time_zone: &str, time: &str) -> Schedule {
        Schedule { cron: cron.into(), time_zone: time_zone.into(), at: time.into() }
    }

    #[test]
    fn next_run_follows_the_time_zone_and_is_in_the_future() {
        let daily = build_schedule("0 9 * * *", "Europe/Madrid", "");
        let single = build_schedule("", "", "2027-03-27T09:00:00+01:00");
        for (schedule, after, expected) in [
            (&daily, "2027-03-26T09:00:00Z", Some("2027-03-27T08:00:00Z")),
            // Daylight saving time starts on 28 March.
            (&daily, "2027-03-27T08:00:00Z", Some("2027-03-28T07:00:00Z")),
            (&single, "2027-03-27T07:59:59Z", Some("2027-03-27T08:00:00Z")),
            (&single, "2027-03-27T08:00:00Z", None),
        ] {
            assert_eq!(find_next_run(schedule, parse_time(after)).unwrap(), expected.map(parse_time), "{after}");
        }
    }

    #[test]
    fn invalid_schedules_are_rejected() {
        for schedule in [
            build_schedule("", "UTC", ""),
            build_schedule("0 9 * * *", "UTC", "2030-01-31T09:00:00Z"),
            build_schedule("0 9 * * *", "", ""),
            build_schedule("daily", "UTC", ""),
            build_schedule("", "", "2030-01-31T09:00:00"),
        ] {
            assert!(find_next_run(&schedule, 0).is_err(), "{schedule:?}");
        }
    }
}
