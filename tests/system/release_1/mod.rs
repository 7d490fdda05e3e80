//! What release 1 stored opens whole. `make_dump.sh` says what that release was asked to do.

use serde_json::json;

use crate::support::{Broker, Postgres, SLOW_AUTOVACUUM, eventually, file, freshq, payloads, run};

async fn restore() -> Postgres {
    restore_with("").await
}

async fn restore_with(settings: &str) -> Postgres {
    let postgres = Postgres::start(settings);
    let dump = std::fs::File::open(file(include_bytes!("database.dump"))).unwrap();
    run(postgres
        .client_program("pg_restore")
        .args(["--exit-on-error", "--no-owner", "--role=app", "-d", "app"])
        .stdin(dump));
    assert_eq!(postgres.sql("select max(version) from freshq.migrations").await, "3");
    postgres
}

async fn open() -> (Postgres, Broker) {
    let postgres = restore().await;
    let broker = Broker::start(&postgres.url(), "").await;
    (postgres, broker)
}

/// Starts a broker, without waiting until it serves.
fn begin_upgrade(postgres: &Postgres) -> Broker {
    Broker::launch(freshq(&["serve", "--database-url", &postgres.url()]), "")
}

#[tokio::test]
async fn every_message_cursor_and_setting_is_as_it_was_left() {
    let (_postgres, broker) = open().await;
    assert_eq!(broker.get("resources/queues/orders").await["options"]["retryLimit"], 1);
    assert_eq!(broker.get("promises/orders/g").await["maxLagSeconds"], 7.0);
    let again = json!({"items": [{"queue": "orders", "partition": "a", "transactionId": "done", "payload": 1}]});
    assert_eq!(broker.post("push", again).await[0]["status"], "duplicate");
    assert_eq!(broker.pop("abandoned", "wait=true").await[0]["attempt"], 2);
    assert_eq!(payloads(&broker.pop("staged", "wait=true").await), json!([1]));

    // One failure was counted before, so this one is the last.
    broker.ack(&broker.pop("orders", "batch=1").await, "failed").await;
    let letters = broker.messages("dlq?queue=orders").await;
    assert_eq!(payloads(&letters), json!(["failed-once", "dead"]));
    assert_eq!(letters[1]["errorMessage"], "it failed");

    broker.post("dlq/replay", json!({"queue": "orders"})).await;
    broker.push("orders", "a", ["new"]).await;
    assert_eq!(payloads(&broker.drain("g", "orders").await), json!(["waiting", "dead", "failed-once", "new"]));
    let all = json!(["done", "dead", "failed-once", "waiting", "new"]);
    assert_eq!(payloads(&broker.drain("other", "orders").await), all);
}

#[tokio::test]
async fn a_segment_that_it_wrote_too_large_to_read_is_delivered() {
    let (_postgres, broker) = open().await;
    for digit in 1..=5 {
        let reply = broker.call("GET", "pop/queue/large?consumerGroup=g&batch=1&autoAck=true", "").await;
        let payload_at = reply.text.find(r#""data":""#).expect("a message") + r#""data":""#.len();
        assert!(reply.text[payload_at..].starts_with(&(digit.to_string().repeat(60 << 20) + "\"")), "payload {digit}");
    }
    assert!(broker.pop("large", "").await.is_empty());
}

#[tokio::test]
async fn the_upgrade_waits_for_a_transaction_and_keeps_who_may_push_from_sql() {
    let postgres = restore().await;
    postgres
        .sql(
            "create role shop login; create role guest login; grant usage on schema freshq to shop, guest;
            revoke all on function freshq.push from public; grant execute on function freshq.push to shop;
            create view bound as select freshq.push('sql', '2')",
        )
        .await;
    let open_transaction = postgres.hold("select freshq.push('sql', '1')").await;
    let mut broker = begin_upgrade(&postgres);
    eventually("it says why it waits", async || broker.process.output().contains("another transaction")).await;
    open_transaction.batch_execute("commit").await.unwrap();
    broker.ready().await;

    postgres.sql("table bound").await;
    let push = async |role| postgres.connect(role).await.batch_execute("select freshq.push('sql', '3')").await.is_ok();
    assert!(push("shop").await && !push("guest").await);
    eventually("all are appended", async || postgres.sql("select count(*) from freshq.staged").await == "0").await;
    assert_eq!(payloads(&broker.drain("g", "sql").await), json!([1, 2, 3]));
}

/// A commit locks the heads and then the journal, so holding the journal while waiting for the heads would block both.
#[tokio::test]
async fn the_upgrade_lets_a_commit_that_is_under_way_finish() {
    let postgres = restore().await;
    let commit = postgres.hold("update freshq.heads set at = at").await;
    let mut broker = begin_upgrade(&postgres);
    // The one lock that it may have on the journal keeps out vacuum, and no writer.
    let waits_without_the_journal = "select bool_or(relation = 'freshq.heads'::regclass and not granted)
        and not bool_or(relation = 'freshq.journal'::regclass and mode <> 'ShareUpdateExclusiveLock') from pg_locks";
    eventually("it waits for the heads first", async || postgres.sql(waits_without_the_journal).await == "t").await;
    commit.batch_execute("insert into freshq.journal default values; commit").await.unwrap();
    broker.ready().await;
}

/// On a busy database, autovacuum is at work on the segments for most of the time.
#[tokio::test]
async fn the_upgrade_does_not_wait_for_an_autovacuum_of_the_segments_to_end() {
    let postgres = restore_with(SLOW_AUTOVACUUM).await;
    postgres.sql("vacuum analyze").await;
    let dead_rows = "begin;
        insert into freshq.segments values (0, 1, now(), 1, 1, '', convert_to(repeat('x', 20 << 20), 'UTF8'));
        rollback";
    postgres.sql(dead_rows).await;
    postgres.set("autovacuum", "on").await;
    let is_vacuumed = "select count(*) from pg_stat_progress_vacuum
        where relid = (select reltoastrelid from pg_class where oid = 'freshq.segments'::regclass)";
    eventually("autovacuum has begun", async || postgres.sql(is_vacuumed).await == "1").await;
    begin_upgrade(&postgres).ready().await;
}

#[tokio::test]
async fn the_upgrade_says_that_it_waits_for_a_manual_vacuum() {
    let postgres = restore().await;
    let vacuum = postgres.hold("lock table freshq.segments in share update exclusive mode").await;
    let mut broker = begin_upgrade(&postgres);
    eventually("it says why it waits", async || broker.process.output().contains("a vacuum")).await;
    vacuum.batch_execute("commit").await.unwrap();
    broker.ready().await;
}

/// A reader may lock the groups and then the heads. If the upgrade held the heads while it ran a migration and only
/// then asked for the groups, it would often find such a reader in its way, and have to try again.
#[tokio::test]
async fn the_upgrade_has_all_its_locks_before_it_runs_a_migration() {
    let postgres = restore().await;
    let reader = postgres.hold("select from freshq.groups").await;
    let mut broker = begin_upgrade(&postgres);
    // Creating a function locks its schema, which PostgreSQL lists as an object.
    let waits_with_nothing_created = "select bool_or(relation = 'freshq.groups'::regclass and not granted)
        and not bool_or(locktype = 'object') from pg_locks";
    eventually("it waits for the groups first", async || postgres.sql(waits_with_nothing_created).await == "t").await;
    reader.batch_execute("commit").await.unwrap();
    broker.ready().await;
}

#[tokio::test]
async fn what_it_would_mishandle_is_refused_until_it_has_gone_and_then_it_cannot_write() {
    let (postgres, broker) = open().await;
    postgres.sql("insert into freshq.journal (report, at) values ('{}', now() + interval '1 hour')").await;
    let requests = [
        ("PATCH", "resources/queues/jobs/options", json!({"ordered": false})),
        ("POST", "resources/queues/orders/pause", json!({})),
        ("POST", "push", json!({"items": [{"queue": "jobs", "payload": 1, "delayMs": 1000}]})),
        ("PUT", "schedules/s", json!({"cron": "@daily", "queue": "jobs", "payload": 1})),
    ];
    for (method, path, body) in &requests {
        let reply = broker.call(method, path, body).await;
        assert!(reply.status == 409 && reply.text.contains("upgraded"), "{path}: {reply:?}");
    }
    let application = postgres.connect("app").await;
    assert!(application.batch_execute("select freshq.push('q', '1', deliver_at => now() + '1 h')").await.is_err());
    let its_write = format!("select freshq.write(pg_postmaster_start_time(), 1{})", ", '{}'".repeat(16));
    application.batch_execute(&its_write).await.unwrap();

    postgres.sql("delete from freshq.journal where report = '{}'").await;
    for (method, path, body) in &requests {
        broker.call(method, path, body).await.ok();
    }
    assert!(application.batch_execute(&its_write).await.is_err());
}
