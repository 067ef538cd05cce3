//! One suite for counters in memory, in Redis, and with Redis down.

use std::time::Duration;

use backstop_store::{Bucket, Counters};

use crate::get_server_url;

fn create_all_counters() -> [Counters; 3] {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    [
        Counters::default(),
        Counters::connect(&get_server_url("TEST_REDIS")).unwrap(),
        Counters::connect(&format!("redis://{closed}")).unwrap(),
    ]
}

fn build_bucket(key: &str, capacity: u64, cost: i64) -> Bucket {
    Bucket { key: key.into(), capacity, period: Duration::from_secs(60), cost }
}

#[tokio::test]
async fn tokens_are_acquired_atomically_and_refill() {
    for counters in create_all_counters() {
        let both = [build_bucket("small", 2, 1), build_bucket("large", 3, 1)];
        assert_eq!(
            [counters.acquire_tokens(&both, 0).await, counters.acquire_tokens(&both, 0).await],
            [Ok(()), Ok(())]
        );
        assert_eq!(counters.acquire_tokens(&both, 0).await, Err(Duration::from_secs(30)));
        assert_eq!(counters.acquire_tokens(&both[1..], 0).await, Ok(()));
        assert_eq!(counters.acquire_tokens(&both, 30_000).await, Ok(()));
        counters.adjust_tokens(&[build_bucket("small", 2, 2)], 30_000).await;
        assert_eq!(counters.acquire_tokens(&both[..1], 30_000).await, Err(Duration::from_secs(90)));
        counters.adjust_tokens(&[build_bucket("small", 2, -3)], 30_000).await;
        assert_eq!(counters.acquire_tokens(&both[..1], 30_000).await, Ok(()));
    }
}

#[tokio::test]
async fn set_members_count_once_and_expire() {
    for counters in create_all_counters() {
        for (member, expires_at, now, count) in [
            ("a", 60_000, 0, 1),
            ("a", 60_000, 0, 1),
            ("b", 90_000, 0, 2),
            ("c", 90_000, 60_000, 2),
            ("b", 0, 60_000, 1),
        ] {
            assert_eq!(counters.add_set_member("set", member, expires_at, now).await, count);
        }
        assert_eq!(counters.count_set_members("set", 90_000).await, 0);
    }
}

#[tokio::test]
async fn two_replicas_share_one_bucket_in_redis() {
    let [_, one, _] = create_all_counters();
    let [_, other, _] = create_all_counters();
    let shared = [build_bucket("shared", 1, 1)];
    assert!(one.acquire_tokens(&shared, 0).await.is_ok() && other.acquire_tokens(&shared, 0).await.is_err());
}
