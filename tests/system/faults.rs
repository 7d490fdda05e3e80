//! One fault at a time. `history` mixes them.

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Broker, Postgres, Proxy, eventually, freshq, payloads, run, start};

#[tokio::test]
async fn the_private_database_survives_kill_9() {
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    let mut broker = Broker::launch(freshq(&["serve", "--data-dir", folder.path().to_str().unwrap()]), "");
    broker.ready().await;
    broker.push("q", "p", [1]).await;
    broker.restart(Signal::KILL).await;
    let kept = payloads(&broker.pop("q", "").await);
    assert!(broker.process.stop(Signal::TERM).await.success());
    assert_eq!(kept, json!([1]));
    assert!(!folder.path().join("postgres/postmaster.pid").exists());
}

#[tokio::test]
async fn sigterm_ends_parked_pops() {
    let (_postgres, mut broker) = start().await;
    let (reply, ()) = tokio::join!(broker.call("GET", "pop/queue/q?wait=true&timeout=300000", ""), async {
        broker.parked(1).await;
        broker.process.signal(Signal::TERM);
    });
    assert_eq!(reply.status, 204);
    assert!(broker.process.ended().await.success());
}

#[tokio::test]
async fn an_outage_is_a_503_and_a_parked_pop_outlasts_it() {
    let (postgres, first) = start().await;
    let mut second = Broker::start(&postgres.url(), "").await;
    let breaker = r#"backpressure_circuit_breaker_state{controller="database"}"#;
    let (popped, ()) = tokio::join!(first.pop("q", "wait=true&timeout=100000"), async {
        first.parked(1).await;
        postgres.crash();
        assert_eq!(second.try_push("q", "p", [0]).await.status, 503);
        eventually("the breaker opens", async || first.metric(breaker).await > 0.0).await;
        for path in ["/health", "pop/queue/q"] {
            assert_eq!(first.call("GET", path, "").await.status, 503);
        }
        postgres.control(&["start"]);
        second.ready().await;
        second.push("q", "p", [1]).await;
    });
    assert_eq!((payloads(&popped), first.metric(breaker).await), (json!([1]), 0.0));
}

#[tokio::test]
async fn a_read_only_spell_gives_retryable_errors_and_few_log_lines() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    broker.pop("q", "autoAck=true").await;
    broker.push("q", "p", [2]).await;
    postgres.set("default_transaction_read_only", "on").await;
    eventually("writes fail", async || broker.try_push("other", "p", [0]).await.status == 503).await;
    for _ in 0..100 {
        assert_eq!(broker.try_push("q", "p", [0]).await.status, 503);
    }
    assert_eq!(broker.call("GET", "pop/queue/q?consumerGroup=g", "").await.status, 503);
    postgres.set("default_transaction_read_only", "off").await;
    eventually("writes work", async || broker.try_push("q", "p", [3]).await.status == 201).await;
    assert_eq!(payloads(&broker.pop("q", "wait=true").await), json!([2, 3]));
    assert!(broker.process.output().matches("WARN").count() < 15);
}

#[tokio::test]
async fn a_commit_whose_reply_was_lost_is_a_503_and_is_delivered_once() {
    let postgres = Postgres::start("");
    let proxy = Proxy::start(postgres.port, "unanswered").await;
    let mut broker = Broker::start(&format!("postgres://app@127.0.0.1:{}/app", proxy.port), "").await;
    broker.pop("q", "").await;
    proxy.cut_replies(1);
    let push = json!({"items": [{"queue": "q", "transactionId": "unanswered", "payload": 1}]});
    assert_eq!(broker.call("POST", "push", push).await.status, 503);
    broker.ready().await;
    assert_eq!(broker.push_id("q", "unanswered").await, "duplicate");
    assert_eq!(payloads(&broker.drain("g", "q").await), json!([1]));
}

#[tokio::test]
async fn a_transaction_whose_client_hung_up_still_frees_its_partition() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", [1, 2]).await;
    let mut ack = broker.pop("q", "batch=1&leaseSeconds=3600").await.remove(0);
    ack["type"] = "ack".into();
    // The statement waits in the middle of its commit. It is a trigger, since a wait for a lock would soon be given up.
    let gate = "create table gate (); create function wait_for_gate() returns trigger security definer language plpgsql
        as $$ begin while not exists (select from gate) loop perform pg_sleep(0.01); end loop; return new; end $$;
        create trigger wait_for_gate before update on freshq.cursors for each row execute function wait_for_gate()";
    postgres.sql(gate).await;
    let is_blocked =
        async || postgres.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'").await == "1";
    tokio::select! {
        reply = broker.call("POST", "transaction", json!({"operations": [ack]})) => panic!("{reply:?}"),
        () = eventually("its statement waits", is_blocked) => {}
    }
    broker.get("/health").await;
    postgres.sql("insert into gate default values").await;
    assert_eq!(payloads(&broker.pop("q", "wait=true").await), json!([2]));
}

#[tokio::test]
async fn brokers_that_start_together_migrate_once_even_if_one_dies_at_it() {
    let postgres = Postgres::start("");
    let obstacle = postgres.connect("app").await;
    let launch = || Broker::launch(freshq(&["serve", "--database-url", &postgres.url()]), "");
    obstacle.batch_execute("begin; create schema freshq").await.unwrap();
    let blocked = async |count: &str| postgres.sql("select count(*) from pg_locks where not granted").await == count;
    let mut doomed = launch();
    eventually("one is migrating", async || blocked("1").await).await;
    let mut others: Vec<_> = (0..7).map(|_| launch()).collect();
    eventually("the others wait for it", async || blocked("8").await).await;
    doomed.process.stop(Signal::KILL).await;
    obstacle.batch_execute("rollback").await.unwrap();
    for broker in &mut others {
        broker.ready().await;
    }
    assert_eq!(postgres.sql("select count(distinct applied_at) from freshq.migrations").await, "1");
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_wrong_clock_and_an_odd_zone_change_nothing() {
    let postgres = Postgres::start("timezone = 'Asia/Kolkata'");
    let library = run(std::process::Command::new("faketime").args(["-f", "+0", "printenv", "LD_PRELOAD"]));
    for (queue, skew) in [("ahead", "+5m"), ("behind", "-5m")] {
        let mut command = freshq(&["serve", "--database-url", &postgres.url()]);
        command.env("LD_PRELOAD", library.trim()).env("FAKETIME", skew).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        let mut broker = Broker::launch(command, "");
        broker.ready().await;
        broker.configure(queue, json!({"delayedProcessing": 1})).await;
        broker.push(queue, "p", [1]).await;
        let leased = broker.pop(queue, "wait=true&leaseSeconds=1").await;
        let age = format!("select now() - '{}' between '1 s' and '2 min'", leased[0]["createdAt"].as_str().unwrap());
        assert_eq!(postgres.sql(&age).await, "t");
        assert_eq!(broker.pop(queue, "wait=true&leaseSeconds=100").await[0]["attempt"], 2);
        assert!(broker.pop(queue, "").await.is_empty());
        assert!(
            (0.9..120.0)
                .contains(&broker.get(&format!("lag?queue={queue}")).await[0]["oldestSeconds"].as_f64().unwrap())
        );
    }
}

#[tokio::test]
async fn sigterm_ends_a_pop_that_waits_for_its_batch_to_fill() {
    let (_postgres, mut broker) = start().await;
    broker.configure("q", json!({"minPopWaitTime": 60_000})).await;
    let (messages, ()) = tokio::join!(broker.pop("q", "batch=10&wait=true&timeout=300000"), async {
        broker.parked(1).await;
        broker.push("q", "p", [1]).await;
        broker.process.signal(Signal::TERM);
    });
    assert_eq!(payloads(&messages), json!([1]));
    assert!(broker.process.ended().await.success());
}

#[tokio::test]
async fn connections_that_go_silent_are_replaced() {
    let postgres = Postgres::start("");
    let proxy = Proxy::start(postgres.port, "").await;
    let broker = Broker::start(&format!("postgres://app@127.0.0.1:{}/app", proxy.port), "").await;
    join_all((0..20).map(async |n| broker.push(&n.to_string(), "p", [n]).await)).await;
    broker.get("dlq").await;
    proxy.silence_open_connections();
    let pushes = eventually("pushes work", async || broker.try_push("q", "p", [1]).await.status == 201);
    let listings = eventually("listings work", async || broker.call("GET", "dlq", "").await.status == 200);
    tokio::join!(pushes, listings);
    assert_eq!(payloads(&broker.pop("0", "wait=true").await), json!([0]));
}

#[tokio::test]
async fn without_a_free_connection_slot_the_broker_goes_on_with_those_that_it_holds() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", [0]).await;
    postgres.sql("alter role app connection limit 0").await;
    let round_trips = async |client: u32| {
        let queue = client.to_string();
        for round in 0..10 {
            broker.push(&queue, "p", [round]).await;
            broker.ack(&broker.pop(&queue, "wait=true").await, "completed").await;
            broker.get("dlq").await;
        }
    };
    join_all((0..20).map(round_trips)).await;
}

#[tokio::test]
async fn a_client_that_waits_leaves_a_broker_that_has_lost_its_database() {
    let (lost, cut_off) = start().await;
    let (_postgres, healthy) = start().await;
    healthy.push("q", "p", [1]).await;
    lost.crash();
    let client = freshq_client::Client::new(&format!("{},{}", cut_off.url, healthy.url)).unwrap();
    let query = freshq_client::protocol::PopQuery { wait: Some(true), timeout: Some(200), ..Default::default() };
    assert_eq!(client.pop("q", &query).await.unwrap().len(), 1);
    // Release 1's consumer knows no header that tells of an outage.
    assert_eq!(cut_off.call("GET", "pop/queue/q?wait=true&timeout=200&heartbeats=true", "").await.status, 503);
}
