//! The `switches` table. The row with an empty `org` is the platform's kill switch, which stops every organisation.

use std::sync::LazyLock;

use backstop_proto::{KillSwitch, RpcError};
use backstop_store::{Connection, MAX_PAGE_SIZE, QueryExt};

#[derive(sqlx::FromRow)]
struct SwitchRow {
    org: String,
    stopped: i64,
    changed_by: String,
    reason: String,
    changed_at: i64,
}

impl From<SwitchRow> for KillSwitch {
    fn from(row: SwitchRow) -> Self {
        let SwitchRow { org, stopped, changed_by, reason, changed_at } = row;
        Self { org, stopped: stopped == 1, changed_by, reason, changed_at }
    }
}

/// A query that returns a row while the organisation in the SQL expression `org_expression` is stopped.
pub(super) fn build_stopped_query(org_expression: &str) -> String {
    format!("SELECT 1 FROM switches WHERE stopped = 1 AND switches.org IN ('', {org_expression})")
}

/// Whether the kill switch is on for the platform or for `org`.
pub async fn is_on(org: &str, connection: &mut Connection) -> Result<bool, RpcError> {
    static SQL: LazyLock<String> = LazyLock::new(|| build_stopped_query("$1"));
    let row = sqlx::query(SQL.as_str()).bind(org).fetch_optional(&mut **connection).with_query_timeout().await?;
    Ok(row.is_some())
}

/// The result of `is_on` for switches that are already loaded.
pub fn is_any_on(switches: &[KillSwitch], org: &str) -> bool {
    switches.iter().any(|switch| switch.stopped && (switch.org.is_empty() || switch.org == org))
}

/// Returns the switches that apply to `org`, or all of them if it is empty. Those that are on come first.
pub async fn list_switches(org: &str, connection: &mut Connection) -> Result<Vec<KillSwitch>, RpcError> {
    let sql = "SELECT org, stopped, changed_by, reason, changed_at FROM switches WHERE $1 = '' OR org IN ('', $1) \
        ORDER BY stopped DESC, org LIMIT $2";
    let query = sqlx::query_as(sql).bind(org).bind(MAX_PAGE_SIZE);
    let rows: Vec<SwitchRow> = query.fetch_all(&mut **connection).with_query_timeout().await?;
    Ok(rows.into_iter().map(KillSwitch::from).collect())
}

/// Returns `false`, and changes nothing, for a resume that is older than the stored stop.
pub async fn save_switch(switch: &KillSwitch, connection: &mut Connection) -> Result<bool, RpcError> {
    let sql = "INSERT INTO switches (org, stopped, changed_by, reason, changed_at) VALUES ($1, $2, $3, $4, $5) \
        ON CONFLICT (org) DO UPDATE SET stopped = excluded.stopped, changed_by = excluded.changed_by, \
        reason = excluded.reason, changed_at = excluded.changed_at \
        WHERE excluded.stopped = 1 OR switches.stopped = 0 OR excluded.changed_at >= switches.changed_at";
    let upsert = sqlx::query(sql)
        .bind(&switch.org)
        .bind(i64::from(switch.stopped))
        .bind(&switch.changed_by)
        .bind(&switch.reason)
        .bind(switch.changed_at);
    Ok(upsert.execute(&mut **connection).with_query_timeout().await?.rows_affected() > 0)
}

#[cfg(test)]
mod tests {
    use backstop_store::{Secret, Store};

    use super::*;

    #[tokio::test]
    async fn switch_stops_its_organisation_and_the_platform_switch_stops_all() {
        let store = Store::open("sqlite::memory:", &Secret { current: "test".into(), previous: None }).await.unwrap();
        let mut connection = store.connect_for_all_orgs().await.unwrap();
        for (switch_org, stopped, expected_stopped_orgs) in [
            ("acme", true, &["acme"][..]),
            ("", true, &["acme", "other", ""][..]),
            ("", false, &["acme"][..]),
            ("acme", false, &[][..]),
        ] {
            let switch = KillSwitch { org: switch_org.into(), stopped, ..KillSwitch::default() };
            assert!(save_switch(&switch, &mut connection).await.unwrap());
            for org in ["acme", "other", ""] {
                let expected = expected_stopped_orgs.contains(&org);
                let switches = list_switches(org, &mut connection).await.unwrap();
                assert_eq!(is_on(org, &mut connection).await.unwrap(), expected, "{org} after {switch:?}");
                assert_eq!(is_any_on(&switches, org), expected, "{org} after {switch:?}");
            }
        }
    }
}
