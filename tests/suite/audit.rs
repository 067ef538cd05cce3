//! Events are stored exactly once, whatever happens to the alerter.

use std::time::Duration;

use backstop_bus::Bus;
use backstop_proto::{Caller, Event};

use crate::{NATS_LOCK, build_policies, create_postgres_database, get_server_url, open_store};

const EVENT_COUNT: i64 = 100_000;

#[tokio::test]
async fn killing_the_alerter_neither_loses_nor_duplicates_an_event() {
    let _guard = NATS_LOCK.lock().await;
    let nats = get_server_url("TEST_NATS");
    let database = create_postgres_database().await;
    let store = open_store(&database).await;
    let bus = Bus::connect(&nats, "test").await.unwrap();
    for index in 0..EVENT_COUNT {
        bus.record_audit_event(Event { plan: index.to_string(), ..Event::new(&Caller::default(), "test", "counted") });
    }
    let count_events = async || {
        let count =
            sqlx::query_as::<_, (i64, i64)>("SELECT COUNT(*), COUNT(DISTINCT plan) FROM events WHERE kind = 'counted'");
        count.fetch_one(&mut *store.connect_for_all_orgs().await.unwrap()).await.unwrap()
    };
    for kill_threshold in [EVENT_COUNT / 10, EVENT_COUNT / 2, EVENT_COUNT] {
        // Dropping its runtime stops every task of the alerter where it stands.
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let nats = nats.clone();
        let database = database.clone();
        runtime.spawn(async move {
            backstop_alerter::start(
                &Bus::connect(&nats, "alerter").await.unwrap(),
                &build_policies(""),
                &open_store(&database).await,
            )
            .await
            .unwrap()
        });
        let reached = async {
            while count_events().await.1 < kill_threshold {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        };
        let reached = tokio::time::timeout(Duration::from_secs(300), reached).await;
        runtime.shutdown_background();
        reached.expect("events were lost");
    }
    assert_eq!(count_events().await, (EVENT_COUNT, EVENT_COUNT));
}
