use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Api, Broker, Process, eventually, serve, start, start_with};

async fn becomes(broker: &Api, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{field} is {value}"), async || broker.get("promises/q/g").await[field] == value).await;
}

fn autoscaler(broker: &Broker, seconds: &str) -> Process {
    Process::start(&mut broker.cli(&["work", "q", "--group", "g", "--autoscale", "--", "sleep", seconds]))
}

#[tokio::test]
async fn each_change_is_alerted_once_whatever_the_brokers_and_the_receiver_do() {
    let alerts = Arc::new(Mutex::new(Vec::new()));
    let refusals = Arc::new(Mutex::new(2));
    let shared = (alerts.clone(), refusals);
    let receiver = serve(axum::Router::new().fallback(async move |axum::Json(alert): axum::Json<Value>| {
        let mut refusals = shared.1.lock();
        if *refusals > 0 {
            *refusals -= 1;
            return StatusCode::BAD_GATEWAY;
        }
        shared.0.lock().push(alert);
        StatusCode::OK
    }));
    let config = format!("alert_webhook = '{}'", receiver.await);
    let (postgres, mut leader) = start_with(&config).await;
    let follower = Broker::start(&postgres.url(), &config).await;
    follower.promise("q", "g", json!({"maxLagSeconds": 1})).await;
    follower.push("q", "p", [1]).await;
    becomes(&follower, "state", "stalled").await;
    eventually("it is alerted", async || alerts.lock().last().is_some_and(|alert| alert["state"] == "stalled")).await;
    // A broker that is killed before it has noted the receiver's answer sends that alert again.
    eventually("it has left the queue", async || postgres.sql("select count(*) from freshq.alerts").await == "0").await;
    leader.restart(Signal::KILL).await;
    assert_eq!(leader.get("promises/q/g").await["state"], "stalled");
    leader.drain("g", "q").await;
    eventually("the recovery is alerted", async || alerts.lock().last().unwrap()["state"] == "kept").await;

    let alerts = alerts.lock();
    assert!(alerts.len() <= 4 && alerts.array_windows().all(|[a, b]| a["state"] == b["previousState"]), "{alerts:?}");
    assert_eq!((&alerts[0]["queue"], &alerts[0]["group"], &alerts[0]["depth"]), (&json!("q"), &json!("g"), &json!(1)));
}

#[tokio::test]
async fn a_plain_client_is_measured_and_every_broker_agrees() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    first.promise("q", "g", json!({"maxLagSeconds": 60})).await;
    first.push("q", "p", 0..5).await;
    second.pop("q", "batch=2").await;
    first.get("pop/queue/q").await;
    tokio::select! {
        _ = async { tokio::join!(first.pop("q", "wait=true&timeout=200000"), second.pop("q", "wait=true&timeout=200000")) } => panic!(),
        _ = async { tokio::join!(becomes(&first, "workers", 3), becomes(&second, "workers", 3)) } => {}
    }
    assert_eq!(second.get("promises/q/g").await["depth"], 5);
    assert_eq!(first.metric(r#"freshq_group_depth{queue="q",group="g"}"#).await, 5.0);
}

#[tokio::test]
async fn messages_that_are_not_due_are_no_lag() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"delayedProcessing": 3600})).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 1})).await;
    broker.push("q", "p", 0..5).await;
    let status = broker.get("promises/q/g").await;
    assert_eq!((&status["depth"], &status["oldestSeconds"]), (&json!(0), &json!(0.0)));
}

#[tokio::test]
async fn messages_that_retention_deleted_are_no_lag() {
    let (_postgres, broker) = start_with("[upkeep]\nretention_every = '100ms'").await;
    broker.promise("q", "g", json!({"maxLagSeconds": 1, "minWorkers": 0, "backpressure": true})).await;
    broker.push("q", "p", 0..1000).await;
    becomes(&broker, "desiredWorkers", 1).await;
    broker.configure("q", json!({"retentionSeconds": 1})).await;
    for (field, value) in
        [("depth", json!(0)), ("lagSeconds", json!(0.0)), ("desiredWorkers", json!(0)), ("state", json!("kept"))]
    {
        becomes(&broker, field, value).await;
    }
    broker.push("q", "p", 0..1000).await;
}

#[tokio::test]
async fn a_hot_partition_gets_one_worker_and_is_named() {
    let (_postgres, broker) = start().await;
    let items = (0..64).map(|n| json!({"queue": "q", "partition": format!("p{n}"), "payload": 0}));
    broker.post("push", json!({"items": Vec::from_iter(items)})).await;
    broker.drain("g", "q").await;
    broker.promise("q", "g", json!({"maxLagSeconds": 2, "maxWorkers": 40})).await;
    broker.push("q", "p17", 0..5000).await;
    let _worker = autoscaler(&broker, "0.05");
    eventually("the partition is named", async || {
        let status = broker.get("promises/q/g").await;
        status["desiredWorkers"] == 1 && status["reason"].as_str().unwrap().contains(r#"all in partition "p17""#)
    })
    .await;
}

#[tokio::test]
async fn autoscalers_share_the_desired_workers_and_shrink_afterwards() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 2, "minWorkers": 0, "maxWorkers": 6})).await;
    let workers = [autoscaler(&broker, "0.2"), autoscaler(&broker, "0.2")];
    eventually("both rest", async || workers.iter().all(|worker| worker.output().contains("workers=0"))).await;
    let items = (0..200).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": 0}));
    broker.post("push", json!({"items": Vec::from_iter(items)})).await;
    becomes(&broker, "workers", 6).await;
    assert!(workers.iter().all(|worker| worker.output().contains("workers=3")));
    becomes(&broker, "depth", 0).await;
    becomes(&broker, "workers", 0).await;
}

#[tokio::test]
async fn backpressure_refuses_what_would_be_late_and_lifts_by_itself() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 2, "maxWorkers": 1, "backpressure": true})).await;
    let _worker = autoscaler(&broker, "0.05");
    eventually("producers are refused", async || {
        let reply = broker.try_push("q", "p", [1]).await;
        reply.status == 429 && reply.text.contains("promise") && reply.headers.contains_key("retry-after")
    })
    .await;
    broker.push("another", "p", 0..100).await;
    assert!(broker.get("promises/q/g").await["causes"].to_string().contains("refused_producers"));
    eventually("the refusal has been counted", async || broker.get("promises/q/g").await["state"] != "kept").await;
    becomes(&broker, "depth", 0).await;
    becomes(&broker, "state", "kept").await;
    broker.push("q", "p", 0..5).await;
}
