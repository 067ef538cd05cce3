//! One suite for both databases.

use backstop_bus::Bus;
use backstop_proto::{AccessRole, Actor, Erasure, GetKillSwitchRequest};
use backstop_store::{Secret, SelectBuilder, Store};
use sqlx::migrate::Migrator;

use crate::{build_policies, build_secret, create_databases, get_repository_root, open_store};

#[tokio::test]
async fn rows_survive_secret_rotation_and_no_other_secret_decrypts_them() {
    let (_directory, urls) = create_databases().await;
    for url in urls {
        let ciphertext = open_store(&url).await.keyring.encrypt("row", &"text".to_owned()).unwrap();
        assert!(
            Store::open(&url, &build_secret("another")).await.err().unwrap().to_string().contains("BACKSTOP_SECRET")
        );
        Store::open(&url, &Secret { current: "new".into(), previous: Some("test".into()) }).await.unwrap();
        assert_eq!(
            Store::open(&url, &build_secret("new"))
                .await
                .unwrap()
                .keyring
                .decrypt::<String>("row", &ciphertext)
                .unwrap(),
            "text"
        );
        assert!(Store::open(&url, &build_secret("test")).await.is_err());
    }
}

#[tokio::test]
async fn a_database_of_the_first_version_is_migrated_and_keeps_its_rows() {
    let (_directory, urls) = create_databases().await;
    for (url, kinds) in urls.iter().zip([&["portable"][..], &["portable", "postgres"]]) {
        let mut first = Vec::new();
        for kind in kinds {
            let all =
                Migrator::new(get_repository_root().join("services/lib/store/migrations").join(kind)).await.unwrap();
            first.extend(all.iter().filter(|migration| migration.version <= 2).cloned());
        }
        let old = sqlx::AnyPool::connect(url).await.unwrap();
        Migrator::with_migrations(first).run(&old).await.unwrap();
        let insert = "INSERT INTO events VALUES ('1', 0, 'acme', '', 'ana', '', 'block', '', 1, '', '', '', '', 0, 1)";
        sqlx::query(insert).execute(&old).await.unwrap();
        old.close().await;

        let mut connection = open_store(url).await.connect_for_all_orgs().await.unwrap();
        let found = SelectBuilder::new("events", "org").and_where("person = ?", "ana").and_where_if_set("kind = ?", "");
        assert_eq!(found.fetch_as::<(String,)>("id", 9, &mut connection).await.unwrap(), [("acme".into(),)]);
        sqlx::query("DROP INDEX events_by_person").execute(&mut *connection).await.unwrap();
    }
}

#[tokio::test]
async fn a_kill_switch_stops_its_own_organisation_and_the_platforms_stops_all() {
    let (_directory, urls) = create_databases().await;
    for url in urls {
        let store = open_store(&url).await;
        let bus = Bus::in_process();
        backstop_gateway::start(&bus, &build_policies(""), &store, &Default::default()).await.unwrap();
        for (stopped_org, expected) in [("acme", [true, false]), ("", [true, true])] {
            let insert = sqlx::query("INSERT INTO switches VALUES ($1, 1, '', '', 0)").bind(stopped_org);
            insert.execute(&mut *store.connect_for_all_orgs().await.unwrap()).await.unwrap();
            for (org, expected) in ["acme", "other"].into_iter().zip(expected) {
                assert_eq!(bus.call(GetKillSwitchRequest { org: org.into() }).await.unwrap().stopped, expected);
            }
        }
        assert!(store.connect_for_org("*").await.is_err());
    }
}

#[tokio::test]
async fn erasure_affects_one_user_of_one_organisation() {
    let (_directory, urls) = create_databases().await;
    for url in urls {
        let store = open_store(&url).await;
        let insert =
            sqlx::query("INSERT INTO members VALUES ('a', 'ana', '', ''), ('a', 'bo', '', ''), ('b', 'ana', '', '')");
        insert.execute(&mut *store.connect_for_all_orgs().await.unwrap()).await.unwrap();
        let erase = async |rank: AccessRole, org: &str| {
            let erasure = Erasure {
                actor: Some(Actor { org: "a".into(), rank: rank.into(), ..Actor::default() }),
                org: org.into(),
                person: "ana".into(),
            };
            store.erase_user_data(erasure, &["DELETE FROM members WHERE org = $1 AND person = $2"]).await.is_ok()
        };
        assert_eq!(
            [
                erase(AccessRole::Member, "").await,
                erase(AccessRole::Owner, "b").await,
                erase(AccessRole::Admin, "").await
            ],
            [false, false, true]
        );
        let remaining = sqlx::query_scalar::<_, String>("SELECT org || person FROM members ORDER BY 1");
        assert_eq!(
            remaining.fetch_all(&mut *store.connect_for_all_orgs().await.unwrap()).await.unwrap(),
            ["abo", "bana"]
        );
    }
}
