use serde_json::json;

use crate::support::{Api, eventually, payloads, start_with};

const QUICK: &str = "[upkeep]\nretention_every = '50ms'\nstatistics_every = '50ms'\ndedup_purge_every = '50ms'\n";

async fn retains(broker: &Api, queue: &str, total: u64) {
    let path = format!("resources/queues/{queue}");
    eventually(&format!("{total} are retained"), async || broker.get(&path).await["messages"]["total"] == total).await;
}

#[tokio::test]
async fn consumed_only_retention_waits_for_every_group_and_says_for_whom() {
    let (_postgres, broker) = start_with(QUICK).await;
    broker.configure("q", json!({"completedRetentionSeconds": 1})).await;
    broker.pop_as("slow", "q", "").await;
    for id in ["1", "2", "3"] {
        broker.push_id("q", id).await;
    }
    broker.drain("g", "q").await;
    let batch = broker.pop_as("slow", "q", "").await;
    broker.ack(&batch[..1], "completed").await;
    retains(&broker, "q", 2).await;
    assert_eq!(broker.get("resources/queues/q").await["heldBackBy"]["group"], "slow");
    broker.ack(&batch[1..], "retry").await;
    assert_eq!(payloads(&broker.drain("slow", "q").await), json!(["2", "3"]));
    retains(&broker, "q", 0).await;
    assert_eq!(broker.push_id("q", "1").await, "duplicate");
}

#[tokio::test]
async fn a_message_that_waits_too_long_becomes_a_dead_letter() {
    let (_postgres, broker) = start_with(QUICK).await;
    broker.configure("q", json!({"maxWaitTimeSeconds": 1})).await;
    broker.pop("q", "").await;
    broker.push("q", "p", 0..300).await;
    retains(&broker, "q", 0).await;
    assert_eq!(broker.get("dlq?consumerGroup=g").await["total"], 300);
}

#[tokio::test]
async fn in_the_end_nothing_is_left_of_an_idle_partition_or_a_deleted_queue() {
    let (postgres, broker) =
        start_with(&format!("{QUICK}idle_partitions_every = '50ms'\nidle_partitions_kept = '100ms'")).await;
    broker.configure("q", json!({"retentionSeconds": 1, "dedupWindowSeconds": 2})).await;
    for queue in ["q", "deleted"] {
        broker.push(queue, "p", [1]).await;
        broker.drain("g", queue).await;
    }
    broker.call("DELETE", "resources/queues/deleted", "").await.ok();
    let tables = ["partitions", "heads", "segments", "spent_hashes", "cursors", "tallies", "trash"];
    let rows = format!("select {}", tables.map(|table| format!("(select count(*) from freshq.{table})")).join(" + "));
    eventually("the tables are empty", async || postgres.sql(&rows).await == "0").await;
    broker.push("q", "p", [2]).await;
    assert_eq!(payloads(&broker.pop("q", "").await), json!([2]));
}

#[tokio::test]
async fn history_and_log_lines_follow_traffic() {
    let (postgres, broker) =
        start_with("[upkeep]\nhistory_every = '1s'\nhistory_kept = '3s'\nlog_every = '200ms'").await;
    broker.pop("q", "").await;
    broker.push("q", "p", [1]).await;
    broker.drain("g", "q").await;
    let recorded = async || postgres.sql("select count(*) > 0 from freshq.history where groups ? 'g'").await == "t";
    eventually("history is recorded", recorded).await;
    let log = broker.process.output();
    assert!(log.contains("messages_per_push_commit=1") && log.contains("sizes pool_idle="), "{log}");
    eventually("history expires", async || !recorded().await).await;
    assert_eq!(broker.process.output(), log);
}
