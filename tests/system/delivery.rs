//! Who gets what, and when.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Broker, eventually, payloads, start};

#[tokio::test]
async fn a_huge_partition_does_not_starve_a_small_one() {
    let (_postgres, broker) = start().await;
    for _ in 0..15 {
        broker.push("q", "huge", 0..10_000).await;
    }
    broker.pop("q", "autoAck=true").await;
    broker.push("q", "small", [0]).await;
    let next_two = [broker.pop("q", "autoAck=true").await, broker.pop("q", "autoAck=true").await];
    assert!(next_two.iter().any(|batch| batch[0]["partition"] == "small"));
}

#[tokio::test]
async fn a_client_that_hung_up_takes_nothing_with_it() {
    let (_postgres, broker) = start().await;
    for query in ["wait=true&autoAck=true", "wait=true"] {
        tokio::select! {
            _ = broker.pop("q", query) => panic!("nothing has been pushed"),
            () = broker.parked(1) => {}
        }
        broker.parked(0).await;
        let (popped, ()) = tokio::join!(broker.pop("q", query), async {
            broker.parked(1).await;
            broker.push("q", query, [1]).await;
        });
        assert_eq!(popped[0]["attempt"], 1);
    }
}

#[tokio::test]
async fn many_clients_create_the_same_partitions_at_once() {
    let (postgres, first) = start().await;
    let brokers = [&first, &Broker::start(&postgres.url(), "").await];
    let pushes = (0..40).map(|client| {
        let mut items: Vec<_> =
            (0..50).map(|n| json!({"queue": "q", "partition": (client / 4 + n).to_string(), "payload": n})).collect();
        fastrand::Rng::with_seed(client as u64).shuffle(&mut items);
        brokers[client % 2].post("push", json!({"items": items}))
    });
    join_all(pushes).await;
    assert_eq!(first.drain("g", "q").await.len(), 2000);
    assert_eq!(postgres.sql("select sum(deadlocks) from pg_stat_database").await, "0");
}

#[tokio::test]
async fn plans_made_on_empty_tables_stay_index_probes() {
    let (postgres, mut broker) =
        crate::support::start_with("pool_size = 2\ndedup_cache_mb = 0\nsegment_cache_mb = 0").await;
    postgres.sql("vacuum analyze").await;
    let round = async |partitions: std::ops::Range<u32>| {
        let items = partitions.map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
        broker.post("push", json!({"items": Value::from_iter(items)})).await;
        broker.ack(&broker.pop("q", "partitions=0&batch=1000").await, "completed").await;
    };
    for _ in 0..10 {
        round(0..1).await;
    }
    for burst in 0..20 {
        round(250 * (burst % 10)..250 * (burst % 10 + 1)).await;
    }
    broker.process.stop(rustix::process::Signal::TERM).await;
    let hot = "from pg_stat_user_tables where relname in ('heads', 'segments', 'cursors', 'partitions')";
    eventually("the counts are in", async || {
        postgres.sql(&format!("select sum(n_tup_ins) >= 12510 {hot}")).await == "t"
    })
    .await;
    let read: u64 = postgres.sql(&format!("select sum(seq_tup_read + idx_tup_fetch) {hot}")).await.parse().unwrap();
    assert!(read < 5000 * 30, "{read} rows were read for 5000 messages");
}

#[tokio::test]
async fn a_new_group_misses_nothing_sent_after_its_first_pop() {
    let (_postgres, broker) = start().await;
    let routes = ["pop/queue/a.x/partition/p?consumerGroup=named", "pop?task=y&consumerGroup=found"];
    for (route, queue) in routes.into_iter().zip(["a.x", "b.y"]) {
        assert!(broker.messages(route).await.is_empty());
        broker.push(queue, "p", [1]).await;
        assert_eq!(broker.messages(route).await[0]["queue"], queue);
    }
}

#[tokio::test]
async fn discovery_serves_priorities_in_order_under_one_lease() {
    let (_postgres, broker) = start().await;
    for (queue, priority) in [("n.low", 1), ("n.high", 9), ("n.middle", 5)] {
        broker.configure(queue, json!({"priority": priority})).await;
        broker.push(queue, "p", [priority]).await;
    }
    let batch = broker.messages("pop?namespace=n&partitions=0").await;
    assert_eq!(payloads(&batch), json!([9, 5, 1]));
    let lease = batch[0]["leaseId"].as_str().unwrap();
    assert_eq!(broker.post(&format!("lease/{lease}/extend"), json!({})).await["renewed"], 3);
    assert!(
        broker.ack(&batch, "completed").await.as_array().unwrap().iter().all(|result| result["leaseReleased"] == true)
    );
}

#[tokio::test]
async fn a_retry_delay_holds_only_its_own_partition() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryDelay": 3_600_000})).await;
    broker.push("q", "failing", [1]).await;
    broker.ack(&broker.pop("q", "").await, "failed").await;
    broker.push("q", "other", [2]).await;
    assert_eq!(payloads(&broker.drain("g", "q").await), json!([2]));

    broker.configure("soon", json!({"retryDelay": 200})).await;
    broker.push("soon", "p", [1]).await;
    broker.ack(&broker.pop("soon", "").await, "failed").await;
    assert_eq!(broker.pop("soon", "wait=true").await[0]["attempt"], 2);
}

#[tokio::test]
async fn a_steady_writer_does_not_starve_a_window_buffer() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"windowBuffer": 1})).await;
    tokio::select! {
        batch = broker.messages("pop/queue/q/partition/p?wait=true") => assert!(batch.len() > 1),
        () = eventually("never", async || broker.try_push("q", "p", [1]).await.status != 201) => panic!("a push failed"),
    }
}

#[tokio::test]
async fn a_message_that_kills_its_consumers_is_dead_lettered_alone() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 1})).await;
    broker.push("q", "p", ["good", "poison", "fine"]).await;
    broker.push("q", "beside", ["innocent"]).await;
    eventually("it is stalled", async || {
        broker.pop("q", "partitions=0&leaseSeconds=1").await;
        broker.get("promises/q/g").await["state"] == "stalled"
    })
    .await;
    broker.configure("q", json!({"maxDeliveries": 2})).await;
    let mut completed = Vec::new();
    while completed.len() < 3 {
        let batch = broker.pop("q", "partitions=0&leaseSeconds=2&wait=true").await;
        if batch.iter().all(|message| message["data"] != "poison") {
            assert_eq!(broker.ack(&batch, "completed").await[0]["success"], true);
            completed.extend(batch);
        }
    }
    assert_eq!(payloads(&broker.messages("dlq").await), json!(["poison"]));
}

#[tokio::test]
async fn a_damaged_segment_is_named_and_blocks_only_its_partition() {
    let (postgres, broker) = crate::support::start_with("segment_cache_mb = 0").await;
    broker.push("q", "damaged", [1]).await;
    postgres.sql("update freshq.segments set frames = frames || 'x'").await;
    let reply = broker.call("GET", "pop/queue/q", "").await;
    assert!(
        reply.status == 500 && reply.text.contains("segment of partition 1 that ends at offset 1 is damaged"),
        "{reply:?}"
    );
    broker.push("q", "sound", [2]).await;
    assert_eq!(payloads(&broker.messages("pop/queue/q?partitions=0").await), json!([2]));
}
