//! Queues with `ordered: false`.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, eventually, payloads, start};

fn sorted(messages: &[Value]) -> Vec<i64> {
    let mut numbers = Vec::from_iter(messages.iter().map(|message| message["data"].as_i64().unwrap()));
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn an_ack_settles_one_message_and_an_ended_lease_gives_back_only_the_rest() {
    let (postgres, mut broker) = start().await;
    broker.unordered("q", json!({})).await;
    broker.push("q", "p", 0..300).await;
    let held = broker.pop("q", "batch=300&leaseSeconds=3").await;
    let other = Broker::start(&postgres.url(), "").await;
    let most = Vec::from_iter(held.iter().filter(|message| message["data"].as_i64().unwrap() % 100 != 7).cloned());
    assert!(other.ack(&most, "completed").await.as_array().unwrap().iter().all(|result| result["success"] == true));
    broker.restart(Signal::KILL).await;

    let again = broker.pop("q", "wait=true&timeout=30000").await;
    assert_eq!((sorted(&again), &again[0]["attempt"]), (vec![7, 107, 207], &json!(2)));
    assert_eq!(broker.ack(&held[7..8], "dlq").await[0]["success"], false);
    broker.ack(&again, "completed").await;
    assert_eq!(postgres.sql("select count(*) from freshq.open_ranges").await, "0");
}

#[tokio::test]
async fn a_message_that_rests_or_runs_long_holds_nothing_up_and_is_not_late() {
    let (postgres, broker) = start().await;
    broker.unordered("q", json!({"retryDelay": 3_600_000})).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 1})).await;
    broker.push("q", "p", 0..1002).await;
    let [resting, running] = &broker.pop("q", "batch=2").await[..] else { panic!("two were asked for") };
    broker.ack(std::slice::from_ref(resting), "failed").await;
    assert_eq!(broker.drain("g", "q").await.len(), 1000);

    let status = broker.get("promises/q/g").await;
    assert_eq!((&status["depth"], &status["oldestSeconds"]), (&json!(1), &json!(0.0)));
    assert_eq!(postgres.sql("select count(*) from freshq.open_ranges").await, "1");
    assert_eq!(broker.get("resources/queues/q/depth?group=g").await["pending"], 2);
    assert_eq!(broker.get("resources/queues/q").await["heldBackBy"]["group"], "g");
    assert_eq!(payloads(&broker.messages("messages?status=pending").await), json!([resting["data"]]));
    assert_eq!(payloads(&broker.messages("messages?status=processing").await), json!([running["data"]]));
}

#[tokio::test]
async fn each_message_counts_its_own_retries_and_is_replayed_for_its_own_group() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({"retryLimit": 1})).await;
    broker.push("q", "p", 0..2).await;
    assert_eq!(broker.drain("other", "q").await.len(), 2);
    let first = broker.pop("q", "").await;
    broker.ack(&first[..1], "failed").await;
    broker.ack(&first[1..], "retry").await;
    let results = broker.ack(&broker.pop("q", "").await, "failed").await;
    assert_eq!((&results[0]["dlq"], &results[1]["dlq"]), (&json!(true), &json!(false)));

    broker.post("dlq/replay", json!({"queue": "q"})).await;
    assert_eq!(sorted(&broker.drain("g", "q").await), [0, 1]);
    assert!(broker.drain("other", "q").await.is_empty());
}

#[tokio::test]
async fn order_changes_under_a_backlog_or_says_why_not() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", 0..6).await;
    let set_ordered =
        async |ordered: bool| broker.call("PATCH", "resources/queues/q/options", json!({"ordered": ordered})).await;
    for (ordered, expected) in [(false, [0, 1]), (true, [2, 3])] {
        let held = broker.pop("q", "batch=2").await;
        assert_eq!(sorted(&held), expected);
        let refusal = set_ordered(ordered).await;
        assert!(refusal.status == 409 && refusal.text.contains("try again"), "{refusal:?}");
        broker.ack(&held, "completed").await;
        let kept_seconds = if ordered { 0 } else { 604_800 };
        assert_eq!(set_ordered(ordered).await.ok()["options"]["completedRetentionSeconds"], kept_seconds);
    }
    assert_eq!(sorted(&broker.drain("g", "q").await), [4, 5]);
}

#[tokio::test]
async fn a_delay_and_a_longest_wait_hold_for_each_message() {
    let (_postgres, broker) = start().await;
    broker.unordered("delayed", json!({"delayedProcessing": 2})).await;
    broker.unordered("overdue", json!({"maxWaitTimeSeconds": 1})).await;
    broker.pop("overdue", "").await;
    broker.push("overdue", "p", 0..3).await;
    broker.push("delayed", "p", [0]).await;
    let first = broker.pop("delayed", "wait=true&timeout=30000").await;
    broker.configure("delayed", json!({"ordered": false, "delayedProcessing": 3600})).await;
    broker.push("delayed", "p", [1]).await;
    broker.ack(&first, "retry").await;
    assert_eq!(sorted(&broker.drain("g", "delayed").await), [0]);
    eventually("all are dead letters", async || broker.get("dlq?queue=overdue").await["total"] == 3).await;
}

#[tokio::test]
async fn the_size_of_a_queue_counts_its_partitions_and_cursors() {
    let (postgres, broker) = start().await;
    for _ in 0..50 {
        let item = |_| json!({"queue": "q", "partition": uuid::Uuid::new_v4(), "payload": "x".repeat(150)});
        broker.post("push", json!({"items": Value::from_iter((0..100).map(item))})).await;
        broker.ack(&broker.pop("q", "partitions=0").await, "completed").await;
    }
    let sql = "select sum(pg_total_relation_size('freshq.' || name))
        from unnest(array['segments', 'partitions', 'heads', 'cursors']) name";
    let on_disk: f64 = postgres.sql(sql).await.parse().unwrap();
    let told = broker.get("resources/queues/q").await["retainedBytes"].as_f64().unwrap();
    assert!((0.75..1.25).contains(&(told / on_disk)), "{told} bytes are told, and {on_disk} are taken");
}

#[tokio::test]
async fn many_open_ranges_and_timers_are_not_read_for_the_work_on_others() {
    let (postgres, mut broker) = start().await;
    broker.unordered("q", json!({})).await;
    postgres.sql("analyze").await;
    broker.push("q", "p", 0..1000).await;
    join_all((0..10).map(async |_| {
        for _ in 0..100 {
            assert_eq!(broker.pop("q", "batch=1").await.len(), 1);
        }
    }))
    .await;
    let delayed = |millis: u32| json!({"queue": "q", "payload": 0, "delayMs": millis});
    let with_one_id = |partition: u32| json!({"queue": "q", "partition": partition.to_string(), "transactionId": "x", "payload": 0, "delayMs": 3_600_000});
    for partitions in [0..500, 500..1000] {
        broker.post("push", json!({"items": Vec::from_iter(partitions.map(with_one_id))})).await;
    }
    for _ in 0..100 {
        broker.post("push", json!({"items": [delayed(1), delayed(1)]})).await;
        for message in broker.pop("q", "wait=true").await {
            broker.ack(&[message], "completed").await;
        }
    }

    // A connection reports its counts when it ends.
    broker.process.stop(Signal::TERM).await;
    let connections = "select count(*) from pg_stat_activity where application_name = 'freshq'";
    eventually("all have ended", async || postgres.sql(connections).await == "0").await;
    let sql =
        "select max(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables where relname in ('open_ranges', 'timers')";
    let read: u64 = postgres.sql(sql).await.parse().unwrap();
    assert!((100..10_000).contains(&read), "{read} rows were read");
}
