//! Work follows the job. These tests count statements and reads, and never time anything.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{Api, Broker, eventually, start, start_with};

const DATABASE_READS: &str = r#"freshq_segment_reads_total{source="database""#;

async fn statements_for(broker: &Api, work: impl Future) -> f64 {
    let before = broker.metric("freshq_statements").await;
    work.await;
    broker.metric("freshq_statements").await - before
}

async fn push_to_partitions(broker: &Api, count: usize) {
    let items = (0..count).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
    broker.post("push", json!({"items": Vec::from_iter(items)})).await;
}

#[tokio::test]
async fn an_ack_of_many_partitions_at_another_broker_takes_no_statement_for_each() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    push_to_partitions(&first, 1000).await;
    let messages = first.pop("q", "partitions=0&batch=1000").await;
    assert_eq!(messages.len(), 1000);
    assert!(statements_for(&second, second.ack(&messages, "completed")).await < 200.0);
    assert_eq!(first.get("lag?queue=q").await[0]["depth"], 0);
}

#[tokio::test]
async fn a_full_cache_of_ids_still_finds_every_duplicate_and_reads_no_window_again() {
    let (_postgres, broker) = start_with("dedup_cache_mb = 1").await;
    let push = async |number: usize| {
        let item = |n| json!({"queue": "q", "partition": (number % 4).to_string(), "transactionId": format!("{number}-{n}"), "payload": 0});
        let results = broker.post("push", json!({"items": Vec::from_iter((0..2000).map(item))})).await;
        results.as_array().unwrap().iter().filter(|result| result["status"] == "queued").count()
    };
    // Unpacked, a third of these would fill the cache.
    for number in 0..110 {
        assert_eq!(push(number).await, 2000);
    }
    for number in [0, 41, 82, 109] {
        assert_eq!(push(number).await, 0);
    }
    assert_eq!(broker.metric("freshq_dedup_ids_read_total").await, 0.0);
}

#[tokio::test]
async fn a_replay_takes_no_statement_for_each_letter() {
    let (_postgres, broker) = start_with("[upkeep]\nretention_every = '100ms'").await;
    broker.configure("q", json!({"maxWaitTimeSeconds": 1})).await;
    broker.pop("q", "").await;
    push_to_partitions(&broker, 1000).await;
    eventually("all are dead letters", async || broker.get("dlq?limit=1").await["total"] == 1000).await;
    broker.configure("q", json!({})).await;
    let replay = async { assert_eq!(broker.post("dlq/replay", json!({"queue": "q"})).await["count"], 1000) };
    assert!(statements_for(&broker, replay).await < 200.0);
}

#[tokio::test]
async fn retention_takes_no_statement_for_each_empty_queue() {
    let (_postgres, broker) = start_with("[upkeep]\nretention_every = '500ms'").await;
    let options = |seconds: u32| json!({"retentionEnabled": true, "retentionSeconds": seconds});
    join_all((0..300).map(async |n| broker.configure(&n.to_string(), options(86_400)).await)).await;
    broker.configure("q", options(1)).await;
    let some_rounds = async {
        broker.push("q", "p", [1]).await;
        let is_deleted = async || {
            // Asking takes statements too, so it is done seldom.
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            broker.get("resources/queues/q").await["totals"]["total"] == 0
        };
        eventually("retention has run", is_deleted).await;
    };
    assert!(statements_for(&broker, some_rounds).await < 300.0);
}

#[tokio::test]
async fn pops_that_wait_for_a_namespace_ignore_other_queues() {
    let (_postgres, broker) = start().await;
    let waiting = join_all((0..100).map(|_| broker.get("pop?namespace=later&wait=true&timeout=300000")));
    tokio::select! {
        _ = waiting => panic!("the pops have ended"),
        () = async {
            broker.parked(100).await;
            let changes = async {
                for n in 0..10 {
                    broker.configure(&format!("unrelated{n}"), json!({})).await;
                }
            };
            assert!(statements_for(&broker, changes).await < 300.0);
        } => {}
    }
}

#[tokio::test]
async fn small_pops_over_more_backlog_than_the_cache_holds_do_not_read_it_again_and_again() {
    let (_postgres, broker) = start_with("segment_cache_mb = 8").await;
    for partition in 0..20 {
        broker.push("q", &partition.to_string(), vec!["x".repeat(250); 2000]).await;
    }
    for _ in 0..200 {
        broker.pop("q", "batch=10&autoAck=true").await;
    }
    let reads = broker.metric(DATABASE_READS).await;
    assert!(reads <= 40.0, "{reads} reads");
}

#[tokio::test]
async fn configuring_a_queue_again_spends_no_id() {
    let (postgres, broker) = start().await;
    for lease_time in 1..20 {
        broker.configure("q", json!({"leaseTime": lease_time})).await;
        broker.promise("q", "g", json!({"maxLagSeconds": lease_time})).await;
    }
    broker.promise("next", "g", json!({"maxLagSeconds": 1})).await;
    for table in ["queues", "groups"] {
        assert_eq!(postgres.sql(&format!("select max(id) - min(id) from freshq.{table}")).await, "1");
    }
}

#[tokio::test]
async fn too_many_items_are_refused_before_the_rest_is_parsed() {
    let (_postgres, broker) = start().await;
    // Each list ends with a number, which a parser that went on would complain of instead.
    let items = r#"{"queue":"q","payload":1},"#.repeat(100_002);
    let operations = r#"{"type":"push","items":[{"queue":"q","payload":1},{"queue":"q","payload":1}]},"#.repeat(50_002);
    for (path, body) in [
        ("push", format!(r#"{{"items":[{items}7]}}"#)),
        ("transaction", format!(r#"{{"operations":[{{"type":"push","items":[{items}7]}}]}}"#)),
        ("transaction", format!(r#"{{"operations":[{operations}{{"type":"push","items":[7]}}]}}"#)),
    ] {
        let reply = broker.call("POST", path, body).await;
        assert!(reply.status == 400 && reply.text.contains("100000"), "{reply:?}");
    }
    let large_options = json!({"queue": "q", "options": {"unknown": vec![0; 200_000]}});
    assert_eq!(broker.call("POST", "configure", large_options).await.status, 413);
}

#[tokio::test]
async fn brokers_that_race_for_staged_messages_take_no_statement_for_each_queue() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    let drain = async {
        postgres.sql("select freshq.push(n::text, '1') from generate_series(1, 1000) n").await;
        eventually("all are appended", async || postgres.sql("select count(*) from freshq.staged").await == "0").await;
    };
    let of_first = async { assert!(statements_for(&first, drain).await < 300.0) };
    assert!(statements_for(&second, of_first).await < 300.0);
    assert_eq!(postgres.sql("select sum(next) from freshq.heads").await, "1000");
}

/// The other index would be read whole, with every dead row that an old snapshot keeps.
#[tokio::test]
async fn the_only_head_is_found_by_its_key_and_not_through_the_index_for_retention() {
    let (postgres, broker) = start().await;
    push_to_partitions(&broker, 1).await;
    postgres.sql("vacuum analyze freshq.heads").await;
    let scans_by_age = async |statement: &str| {
        let scans = "select pg_stat_get_xact_numscans('freshq.heads_by_age'::regclass)";
        postgres.sql(&format!("begin; set local enable_seqscan = off; {statement}; {scans}")).await
    };
    let append = "select from freshq.commit_segment(
            epoch => pg_postmaster_start_time(), writer => 1, note => null, segment_bytes => null, partition_id => 1,
            head_version => 0, checked_up_to => null, size => 0, hashes => uuid_send(gen_random_uuid()), frames => '',
            to_group => null, cursor_version => null, new_position => null, lease => null, lease_end => null,
            until => null, consumed => null)";
    assert_eq!(scans_by_age(append).await, "0");
    assert_eq!(scans_by_age("select from freshq.heads where partition = 1 and generation >= 0").await, "0");
    assert_eq!(scans_by_age("select from freshq.heads where queue = 1 and not empty").await, "1");
}
