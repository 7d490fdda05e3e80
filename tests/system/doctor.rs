//! Each finding, by causing it.

use serde_json::json;

use crate::support::{Api, Broker, Postgres, eventually, run, start, start_with};

async fn finds(broker: &Api, code: &str) {
    let client = broker.client();
    eventually(code, async || client.capacity().await.unwrap().findings.iter().any(|finding| finding.code == code))
        .await;
}

async fn finds_while(broker: &Api, code: &str, load: impl AsyncFn()) {
    tokio::select! {
        () = finds(broker, code) => {}
        _ = async { loop { load().await } } => {}
    }
}

#[tokio::test]
async fn a_healthy_system_has_no_finding() {
    let (_postgres, broker) = start().await;
    eventually("it has run for a while", async || {
        broker.push("q", "p", 0..10).await;
        broker.ack(&broker.pop("q", "").await, "completed").await;
        broker.get("system/capacity").await["work"]["seconds"].as_f64() > Some(4.0)
    })
    .await;
    assert!(run(&mut broker.cli(&["doctor"])).contains("Nothing limits this system"));
}

#[tokio::test]
async fn risky_settings_and_an_old_snapshot_are_found() {
    let postgres = Postgres::start("fsync = off\nsynchronous_commit = off\nmax_connections = 30");
    let broker = Broker::start(&postgres.url(), "pool_size = 40").await;
    let reader = postgres.connect("postgres").await;
    reader.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    for code in ["fsync_off", "synchronous_commit_off", "connections", "old_snapshot"] {
        finds(&broker, code).await;
    }
}

#[tokio::test]
async fn a_slow_commit_and_clients_that_do_not_batch_are_found() {
    let postgres = Postgres::start("commit_delay = 100000\ncommit_siblings = 0");
    let broker = Broker::start(&postgres.url(), "").await;
    for code in ["commit_bound", "unbatched"] {
        finds_while(&broker, code, async || {
            _ = futures_util::future::join_all((0..40).map(|n| broker.push("q", "p", [n]))).await
        })
        .await;
    }
}

#[tokio::test]
async fn growth_and_a_small_dedup_cache_are_found() {
    let (_postgres, broker) = start_with("dedup_cache_mb = 0").await;
    broker.pop("q", "").await;
    broker.push("q", "p", 0..60_000).await;
    finds(&broker, "unbounded_growth").await;
    broker.configure("q", json!({"completedRetentionSeconds": 1})).await;
    finds(&broker, "retention_held_back").await;
    finds_while(&broker, "dedup_cache", async || broker.push("q", "p", [0]).await).await;
}

#[tokio::test]
async fn too_few_partitions_and_a_hot_one_are_found() {
    let (_postgres, broker) = start().await;
    broker.push("q", "hot", 0..500).await;
    broker.pop("q", "batch=1").await;
    let idle_workers =
        async || _ = futures_util::future::join_all((0..3).map(|_| broker.pop("q", "wait=true&autoAck=true"))).await;
    finds_while(&broker, "few_partitions", idle_workers).await;
    for partition in 0..8 {
        broker.push("q", &partition.to_string(), [0]).await;
    }
    finds_while(&broker, "hot_partition", idle_workers).await;
}
