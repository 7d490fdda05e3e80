//! What a look at the backlog would get wrong: waits that are over by then, and rests that are no waits.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Stage;
use crate::support::eventually;

async fn some_seconds_pass(stage: &Stage, seconds: u32) {
    stage.postgres.sql(&format!("select pg_sleep({seconds})")).await;
}

/// The promise is of one second, and messages have waited more than three.
async fn was_broken_by_an_outage(stage: &Stage) {
    let is_the_alert = |alert: &&Value| alert["state"] != "at_risk" && alert["oldestSeconds"].as_f64() > Some(3.0);
    eventually("it is alerted", async || stage.alerts.lock().iter().any(|alert| is_the_alert(&alert))).await;
    let alert = stage.alerts.lock().iter().find(is_the_alert).unwrap().clone();
    // On a slow machine, the broker may have looked before the backlog was cleared.
    assert!(alert["depth"] != 0 || (alert["state"] == "broken" && alert["cause"] == "old_backlog"), "{alert}");
    let status = stage.until("it is kept again", |status| status["state"] == "kept").await;
    assert_eq!(status["onTimeShare"], 0.0);
    let page = stage.page("promises").await;
    let highest = page.split("Lag, at most ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(highest.parse::<f64>().unwrap() > 3.0, "{highest}");
}

#[tokio::test]
async fn a_backlog_that_is_cleared_between_two_looks_has_broken_the_promise() {
    for is_ordered in [true, false] {
        let mut stage = Stage::new("").await;
        stage.broker.configure("q", json!({"ordered": is_ordered})).await;
        stage.push(100, 1).await;
        stage.broker.process.stop(Signal::KILL).await;
        // The promise is set behind the broker's back, so that it cannot see the backlog before the outage.
        let promise = json!({"maxLagSeconds": 1});
        let group = format!("select queues.id, 'g', 'all', 'epoch', '{promise}' from freshq.queues");
        stage.postgres.sql(&format!("insert into freshq.groups (queue, name, mode, start_at, promise) {group}")).await;
        some_seconds_pass(&stage, 3).await;
        stage.broker.start_again().await;
        assert_eq!(stage.broker.drain("g", "q").await.len(), 100);
        was_broken_by_an_outage(&stage).await;
    }
}

#[tokio::test]
async fn messages_from_sql_wait_while_no_broker_runs() {
    let mut stage = Stage::new("").await;
    stage.broker.pop("q", "").await;
    stage.promise(1).await;
    stage.broker.process.stop(Signal::KILL).await;
    stage.postgres.sql("select freshq.push('q', '1') from generate_series(1, 100)").await;
    some_seconds_pass(&stage, 3).await;
    stage.broker.start_again().await;
    assert_eq!(stage.broker.pop("q", "wait=true&autoAck=true").await.len(), 100);
    was_broken_by_an_outage(&stage).await;
}

#[tokio::test]
async fn a_message_from_sql_does_not_wait_before_its_transaction_commits() {
    let stage = Stage::new("").await;
    stage.promise(4).await;
    stage.postgres.sql("begin; select freshq.push('q', '1'); select pg_sleep(5); commit").await;
    assert_eq!(stage.broker.pop("q", "wait=true&autoAck=true").await.len(), 1);
    stage.two_more_rounds().await;
    assert_eq!(stage.status().await["onTimeShare"], 1.0);
    assert!(stage.alerts.lock().is_empty());
}

#[tokio::test]
async fn a_poison_message_that_rests_alone_breaks_no_promise() {
    let mut stage = Stage::new("").await;
    stage.broker.configure("q", json!({"retryDelay": 600_000})).await;
    stage.promise(3).await;
    stage.push(1, 1).await;
    stage.broker.ack(&stage.broker.pop("q", "").await, "failed").await;
    some_seconds_pass(&stage, 4).await;
    let status = stage.until("the failure is known", |status| status["cause"] == "failing_handlers").await;
    assert_eq!((&status["state"], &status["oldestSeconds"]), (&json!("kept"), &json!(0.0)));
    assert!(stage.alerts.lock().is_empty());

    // What comes behind it waits from then, and not from when the poison came.
    stage.push(1, 1).await;
    let pushed_at = Instant::now();
    for _ in 0..2 {
        let waited = stage.status().await["oldestSeconds"].as_f64().unwrap();
        assert!(waited < pushed_at.elapsed().as_secs_f64() + 2.0, "{waited}");
        stage.broker.restart(Signal::KILL).await;
    }
    let status = stage.until("it is late", |status| status["state"] == "stalled").await;
    assert!(status["causes"].as_array().unwrap().iter().any(|cause| cause["code"] == "blocked_partition"), "{status}");
}

#[tokio::test]
async fn failures_on_one_broker_are_told_by_all() {
    let stage = Stage::new("").await;
    let second = crate::support::Broker::start(&stage.postgres.url(), "").await;
    stage.broker.unordered("q", json!({"retryLimit": 0, "deadLetterQueue": false})).await;
    stage.promise(600).await;
    stage.push(5, 1).await;
    for mut message in second.pop("q", "wait=true").await {
        message["status"] = "failed".into();
        message["error"] = format!("order {} is unknown", message["data"]).into();
        second.post("ack", message).await;
    }
    for broker in [&stage.broker, &second] {
        eventually("it tells of the dropped messages", async || {
            let status = broker.get("promises/q/g").await;
            status["state"] == "broken" && status["lastError"] == "order 4 is unknown" && status["onTimeShare"] == 0.0
        })
        .await;
    }
}

#[tokio::test]
async fn a_worker_that_dies_with_its_messages_fails_them() {
    let stage = Stage::new("").await;
    stage.promise(600).await;
    stage.push(10, 1).await;
    for _ in 0..2 {
        assert_eq!(stage.broker.pop("q", "wait=true&leaseSeconds=1").await.len(), 10);
    }
    let status = stage.until("it is told", |status| status["cause"] == "failing_handlers").await;
    assert!(status["lastError"].as_str().unwrap().contains("lease ran out"), "{status}");
    assert_eq!(stage.broker.metric("freshq_messages_lease_expired_total").await, 10.0);
}

#[tokio::test]
async fn a_message_that_was_put_off_is_on_time_if_it_is_completed_when_due() {
    let stage = Stage::new("").await;
    stage.promise(3).await;
    stage.push(1, 1).await;
    let mut put_off = stage.broker.pop("q", "").await.remove(0);
    put_off["status"] = "retry".into();
    put_off["delayMs"] = 4000.into();
    stage.broker.post("ack", put_off).await;
    stage.broker.ack(&stage.broker.pop("q", "wait=true").await, "completed").await;
    stage.two_more_rounds().await;
    assert_eq!(stage.status().await["onTimeShare"], 1.0);
    assert!(stage.alerts.lock().is_empty());
}
