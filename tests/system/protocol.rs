//! Push, ack, transactions and listings.

use serde_json::{Value, json};

use crate::support::{Broker, Postgres, encode, eventually, payloads, run, start};

const NO_CACHES: &str = "dedup_cache_mb = 0\nack_registry_mb = 0\nsegment_cache_mb = 0";

#[tokio::test]
async fn results_are_the_same_without_caches_and_across_brokers() {
    let postgres = Postgres::start("");
    let cached = Broker::start(&postgres.url(), "").await;
    let bare = Broker::start(&postgres.url(), NO_CACHES).await;
    for (queue, a, b) in [("w", &cached, &cached), ("x", &bare, &bare), ("y", &cached, &bare), ("z", &bare, &cached)] {
        assert_eq!([a.push_id(queue, "1").await, b.push_id(queue, "2").await], ["queued", "queued"]);
        assert_eq!([b.push_id(queue, "1").await, a.push_id(queue, "2").await], ["duplicate", "duplicate"]);
        let batch = a.pop(queue, "").await;
        assert_eq!(payloads(&batch), json!(["1", "2"]));
        assert!(b.pop(queue, "").await.is_empty());
        let lease = batch[0]["leaseId"].as_str().unwrap();
        assert_eq!(b.post(&format!("lease/{lease}/extend"), json!({})).await["renewed"], 1);
        assert_eq!(b.ack(&batch[..1], "completed").await[0]["leaseReleased"], false);
        assert_eq!(a.ack(&batch[1..], "failed").await[0]["leaseReleased"], true);
        let again = b.pop(queue, "").await;
        assert_eq!(
            (payloads(&again), &again[0]["attempt"], &again[0]["id"]),
            (json!(["2"]), &json!(2), &batch[1]["id"])
        );
    }
}

#[tokio::test]
async fn concurrent_pushes_of_one_id_store_it_once() {
    let (postgres, first) = start().await;
    let brokers = [&first, &Broker::start(&postgres.url(), "").await];
    let ids: Vec<_> = (0..200).map(|index| (index / 8).to_string()).collect();
    let pushes = ids.iter().enumerate().map(|(index, id)| brokers[index % 2].push_id("q", id));
    let statuses = futures_util::future::join_all(pushes).await;
    assert_eq!(statuses.iter().filter(|status| **status == "queued").count(), 25);
    assert_eq!(first.drain("g", "q").await.len(), 25);
}

#[tokio::test]
async fn an_id_is_free_again_after_its_window_and_old_messages_can_still_be_acked() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"dedupWindowSeconds": 1})).await;
    broker.push_id("q", "same").await;
    eventually("the window ends", async || broker.push_id("q", "same").await == "queued").await;
    let batch = broker.pop("q", "").await;
    assert_eq!(broker.ack(&batch[..1], "completed").await[0]["leaseReleased"], false);
    assert_eq!(broker.ack(&batch[1..], "dlq").await[0]["dlq"], true);
}

#[tokio::test]
async fn payloads_keep_every_byte_through_dead_letters_and_replay() {
    let (_postgres, broker) = start().await;
    let odd = [r#"{"s":"a\u0000b"}"#, "1970670598291982290", "18446744073709551616", "1.10", r#"{ "a" : 1,"a":2 }"#];
    let items = odd.map(|payload| format!(r#"{{"queue":"q","payload":{payload}}}"#)).join(",");
    broker.call("POST", "push", format!(r#"{{"items":[{items}]}}"#)).await.ok();
    let client = broker.client();
    for payload in odd {
        let message = &client.pop("q", &Default::default()).await.unwrap()[0];
        assert_eq!(message.data.get(), payload);
        let ack = freshq_protocol::Ack { error: Some("x\0y".into()), ..message.ack(freshq_protocol::AckStatus::Dlq) };
        assert!(client.ack(vec![ack]).await.unwrap()[0].dlq);
    }
    assert_eq!(broker.get("dlq").await["messages"][0]["errorMessage"], "x\0y");
    for text in [broker.call("GET", "messages", "").await.text, run(&mut broker.cli(&["dlq", "list"]))] {
        assert!(odd.iter().all(|payload| text.contains(payload)), "{text}");
    }
    assert_eq!(run(&mut broker.cli(&["dlq", "replay", "q", "--all"])), "Replayed 5.\n");
    let printed = run(&mut broker.cli(&["tail", "q", "--group", "__QUEUE_MODE__", "--limit", "5"]));
    assert_eq!(Vec::from_iter(printed.lines()), odd);
}

#[tokio::test]
async fn every_name_works_on_every_route() {
    let (_postgres, broker) = start().await;
    let long = |last| format!("{}{last}", "队".repeat(254));
    for name in [
        "n".repeat(64),
        long('a'),
        long('b'),
        "Case".into(),
        "case".into(),
        "café-队列".into(),
        "a/b".into(),
        "50%".into(),
    ] {
        let path = encode(&name);
        broker.push(&name, &name, [name.as_str()]).await;
        let popped = broker
            .messages(&format!("pop/queue/{path}/partition/{path}?consumerGroup={path}&subscriptionMode=all"))
            .await;
        assert_eq!(payloads(&popped), json!([name]));
        broker.ack(&popped, "dlq").await;
        assert_eq!(broker.get(&format!("dlq?queue={path}&consumerGroup={path}&partition={path}")).await["total"], 1);
        broker
            .post(
                &format!("consumer-groups/{path}/queues/{path}/partitions/{path}/seek"),
                json!({"timestamp": "2000-01-01"}),
            )
            .await;
        assert_eq!(broker.get(&format!("resources/queues/{path}/depth?group={path}")).await["pending"], 1);
        broker.promise(&path, &path, json!({"maxLagSeconds": 5})).await;
        assert_eq!(broker.get(&format!("promises/{path}/{path}")).await["depth"], 1);
    }
    let reply = broker.try_push(&"n".repeat(256), "p", [1]).await;
    assert!(reply.status == 400 && reply.text.contains("255 characters"));
}

#[tokio::test]
async fn the_retry_count_does_not_leak_to_the_next_message() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 1})).await;
    for payload in 0..3 {
        broker.push("q", "p", [payload]).await;
        assert_eq!(broker.ack(&broker.pop("q", "").await, "FAILED").await[0]["dlq"], false);
        assert_eq!(broker.ack(&broker.pop("q", "").await, "COMPLETED").await[0]["success"], true);
    }
    assert_eq!(broker.get("dlq").await["total"], 0);
}

#[tokio::test]
async fn a_dead_letter_skips_nothing_and_is_replayed_for_its_group_alone() {
    let (_postgres, broker) = start().await;
    let item = |n| json!({"queue": "q", "payload": n, "traceId": "trace"});
    broker.post("push", json!({"items": [item(1), item(2), item(3)]})).await;
    let batch = broker.pop("q", "").await;
    broker.ack(&batch[1..2], "dlq").await;
    assert_eq!(payloads(&broker.drain("g", "q").await), json!([1, 3]));
    let [partition, id] = ["partitionId", "transactionId"].map(|field| batch[1][field].as_str().unwrap());
    assert_eq!(broker.get(&format!("messages/{partition}/{id}")).await["status"], "dead_letter");
    broker.post(&format!("messages/{partition}/{id}/retry"), json!({})).await;
    let replayed = broker.drain("g", "q").await;
    assert_eq!(
        (payloads(&replayed), &replayed[0]["transactionId"], &replayed[0]["traceId"]),
        (json!([2]), &json!(id), &json!("trace"))
    );
    assert_eq!(payloads(&broker.drain("other", "q").await), json!([1, 2, 3]));
    assert_eq!(broker.get("dlq").await["total"], 0);
}

#[tokio::test]
async fn a_resent_ack_is_a_noop_and_one_without_a_lease_skips_nothing() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let batch = broker.pop("q", "").await;
    broker.ack(&batch, "completed").await;
    assert_eq!(broker.ack(&batch, "completed").await[0]["noop"], true);
    broker
        .post("push", json!({"items": [{"queue": "q", "partition": "p", "transactionId": "next", "payload": 2}]}))
        .await;
    let ack = json!({"transactionId": "next", "partitionId": batch[0]["partitionId"], "consumerGroup": "g"});
    assert_eq!(broker.post("ack", ack).await[0]["success"], false);
    assert_eq!(payloads(&broker.pop("q", "").await), json!([2]));
}

#[tokio::test]
async fn a_transaction_is_fenced_by_its_lease() {
    let (_postgres, broker) = start().await;
    broker.push("in", "p", [1]).await;
    let old = broker.pop("in", "leaseSeconds=1").await;
    let new = broker.pop("in", "wait=true").await;
    let commit = async |message: &Value, leases: Value| {
        let ack = json!({"type": "ack", "transactionId": message["transactionId"], "partitionId": message["partitionId"], "consumerGroup": "g"});
        let operations = json!([{"type": "push", "queue": "out", "payload": null}, ack]);
        broker.post("transaction", json!({"operations": operations, "requiredLeases": leases})).await
    };
    assert_eq!(commit(&old[0], json!([old[0]["leaseId"]])).await["reason"], "ack_rejected");
    assert_eq!(commit(&new[0], json!([new[0]["leaseId"]])).await["success"], true);
    assert_eq!(commit(&new[0], json!([])).await["reason"], "ack_rejected");
    assert_eq!(payloads(&broker.drain("g", "out").await), json!([null]));
}

#[tokio::test]
async fn configuring_keeps_derived_names_and_can_be_read_back() {
    let (_postgres, broker) = start().await;
    broker.configure("shop.orders", json!({"retryDelay": 250})).await;
    broker.pop("misspelt", "").await;
    let queues = broker.get("resources/queues").await["queues"].take();
    assert_eq!((queues.as_array().unwrap().len(), &queues[0]["task"]), (1, &json!("orders")));
    assert_eq!(broker.get("resources/queues/shop.orders").await["options"]["retryDelay"], 250);
}

#[tokio::test]
async fn listings_tell_the_truth_and_have_pages() {
    let (_postgres, broker) = start().await;
    for partition in ["a", "b", "c"] {
        broker.push("q", partition, [1, 2, 3]).await;
    }
    broker.ack(&broker.pop("q", "batch=2").await[..1], "completed").await;
    for (status, count) in [("completed", 1), ("processing", 1), ("pending", 7), ("dead_letter", 0)] {
        assert_eq!(broker.messages(&format!("messages?queue=q&status={status}")).await.len(), count, "{status}");
    }
    assert_eq!(payloads(&broker.messages("messages?limit=2&offset=2").await), json!([1, 3]));
    let page = broker.get("resources/queues/q?limit=2").await;
    assert_eq!((&page["next"], &page["totals"]["pending"]), (&json!("b"), &json!(8)));
    assert_eq!(broker.get("resources/queues/q?limit=2&after=b").await["partitions"][0]["name"], "c");
    assert_eq!(broker.get("resources/overview").await["messages"]["total"], 9);
}

#[tokio::test]
async fn a_deleted_queue_starts_afresh_on_every_broker() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    second.push_id("q", "1").await;
    first.call("DELETE", "resources/queues/q", "").await.ok();
    assert_eq!(second.push_id("q", "1").await, "queued");
    assert_eq!(first.drain("g", "q").await.len(), 1);
}
