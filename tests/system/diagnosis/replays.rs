//! A replay for one group is no backlog of the others.

use rustix::process::Signal;
use serde_json::json;

use super::Stage;
use crate::support::{Api, Broker, eventually};

/// Makes dead letters of all that `group` has waiting.
async fn give_up_all(broker: &Api, group: &str) {
    loop {
        let messages = broker.pop_as(group, "q", "batch=1").await;
        if messages.is_empty() {
            return;
        }
        broker.ack(&messages, "dlq").await;
    }
}

async fn depths(broker: &Api) -> Vec<u64> {
    let groups = broker.get("lag").await;
    groups.as_array().unwrap().iter().map(|group| group["depth"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn it_counts_only_for_its_group_on_every_broker_and_after_a_restart() {
    for is_ordered in [true, false] {
        let mut stage = Stage::new("[upkeep]\nidle_partitions_every = '100ms'").await;
        let second = Broker::start(&stage.postgres.url(), "").await;
        stage.broker.configure("q", json!({"ordered": is_ordered, "maxSize": 25})).await;
        stage.promise(2).await;
        stage.push(20, 2).await;
        stage.broker.drain("g", "q").await;
        give_up_all(&stage.broker, "mail").await;
        stage.broker.pop_as("slow", "q", "batch=7&autoAck=true").await;
        stage.broker.post("dlq/replay", json!({"queue": "q"})).await;

        for broker in [&stage.broker, &second] {
            assert_eq!(depths(broker).await, [0, 20, 13]);
            assert_eq!(broker.get("resources/queues/q/depth?group=slow").await["pending"], 13);
        }
        stage.broker.restart(Signal::KILL).await;
        assert_eq!(depths(&stage.broker).await, [0, 20, 13]);
        stage.postgres.sql("select pg_sleep(3)").await;
        stage.two_more_rounds().await;
        assert!(stage.alerts.lock().is_empty());

        // A message behind the replays waits from when it came.
        stage.push(1, 1).await;
        let status = stage.status().await;
        assert!(status["depth"] == 1 && status["oldestSeconds"].as_f64() < Some(3.0), "{status}");
        for (group, count) in [("g", 1), ("mail", 21), ("slow", 14)] {
            assert_eq!(stage.broker.drain(group, "q").await.len(), count);
        }
        assert_eq!(depths(&second).await, [0, 0, 0]);

        stage.broker.post("resources/queues/q/purge", json!({})).await;
        let noted = "select count(*) from freshq.replays";
        drop(second);
        eventually("they are forgotten", async || stage.postgres.sql(noted).await == "0").await;
    }
}

#[tokio::test]
async fn it_slows_producers_only_for_its_own_groups_promise_and_says_so() {
    let stage = Stage::new("").await;
    stage.broker.unordered("q", json!({})).await;
    stage.broker.promise("q", "g", json!({"maxLagSeconds": 3600, "backpressure": true})).await;
    stage.push(10, 1).await;
    stage.broker.drain("g", "q").await;
    give_up_all(&stage.broker, "mail").await;
    // More than a group without workers may have waiting.
    let columns = r#"partition, "offset", created_at, queue, retries, group_name, hash, frames, error"#;
    let copies = format!("select {columns} from freshq.dead_letters, generate_series(1, 1100)");
    stage.postgres.sql(&format!("insert into freshq.dead_letters ({columns}) {copies}")).await;

    let replay =
        || String::from_utf8(stage.broker.cli(&["dlq", "replay", "q", "--all"]).output().unwrap().stderr).unwrap();
    assert_eq!(replay(), "");
    stage.two_more_rounds().await;
    stage.push(100, 1).await;

    give_up_all(&stage.broker, "g").await;
    assert!(stage.page("dead-letters?queue=q").await.contains("pushes may be refused"));
    assert!(replay().contains(r#"group "g" has backpressure"#));
}

#[tokio::test]
async fn a_seek_counts_only_what_its_group_would_skip_or_get_again() {
    let stage = Stage::new("").await;
    stage.broker.unordered("q", json!({})).await;
    stage.push(10, 1).await;
    stage.broker.pop("q", "batch=3&autoAck=true").await;
    stage.broker.pop("q", "batch=2").await;
    give_up_all(&stage.broker, "mail").await;
    stage.broker.post("dlq/replay", json!({"queue": "q"})).await;
    for (time, effect) in [("", "skips 7 messages and repeats 0"), ("2000-01-01", "skips 0 messages and repeats 3")] {
        let question = stage.page(&format!("seek-question?queue=q&group=g&time={time}")).await;
        assert!(question.contains(effect), "{question}");
    }
}
