//! What a client is told is what has happened, also off the usual path.

use serde_json::{Value, json};

use crate::support::{Broker, eventually, payloads, start};

fn ack_operation(message: &Value, status: &str) -> Value {
    let mut operation = json!({"type": "ack", "status": status});
    for field in ["transactionId", "partitionId", "leaseId"] {
        operation[field] = message[field].clone();
    }
    operation
}

fn push_operation() -> Value {
    json!({"type": "push", "queue": "out", "payload": 1})
}

#[tokio::test]
async fn a_transaction_that_only_pushes_needs_its_required_leases() {
    let (_postgres, broker) = start().await;
    broker.push("in", "p", [1]).await;
    let expired = broker.pop("in", "leaseSeconds=1").await;
    let live = broker.pop("in", "wait=true").await;
    for (holder, succeeds) in [(expired, false), (live, true)] {
        let transaction = json!({"operations": [push_operation()], "requiredLeases": [holder[0]["leaseId"]]});
        assert_eq!(broker.post("transaction", transaction).await["success"], succeeds);
    }
    assert_eq!(broker.drain("g", "out").await.len(), 1);
}

#[tokio::test]
async fn a_transaction_with_an_ack_that_would_not_apply_is_rejected_whole() {
    let (_postgres, broker) = start().await;
    broker.push("in", "p", [1, 2]).await;
    let batch = broker.pop("in", "").await;
    let operations = [ack_operation(&batch[0], "retry"), ack_operation(&batch[1], "completed"), push_operation()];
    assert_eq!(broker.post("transaction", json!({"operations": operations})).await["reason"], "ack_rejected");
    assert!(broker.drain("g", "out").await.is_empty());
    assert_eq!(broker.ack(&batch, "completed").await[1]["success"], true);
}

#[tokio::test]
async fn a_push_is_stored_once_when_another_broker_has_deleted_one_of_its_queues() {
    let (postgres, other) = start().await;
    let broker = Broker::start(&postgres.url(), "wakeup_url = 'off'").await;
    broker.configure("kept", json!({"dedupWindowSeconds": 0})).await;
    for round in 0..5 {
        let items = json!([{"queue": "doomed", "payload": round}, {"queue": "kept", "payload": round}]);
        broker.post("push", json!({"items": items})).await;
        assert_eq!(payloads(&other.drain("g", "doomed").await), json!([round]));
        other.call("DELETE", "resources/queues/doomed", "").await.ok();
    }
    assert_eq!(payloads(&broker.drain("g", "kept").await), json!([0, 1, 2, 3, 4]));
}

#[tokio::test]
async fn a_promise_does_not_make_a_new_group_read_the_past() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", ["before"]).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 5})).await;
    broker.push("q", "p", ["after"]).await;
    assert_eq!(payloads(&broker.messages("pop/queue/q?consumerGroup=g").await), json!(["after"]));
}

#[tokio::test]
async fn a_late_ack_without_a_lease_does_not_settle_the_next_holders() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let late = broker.pop("q", "leaseSeconds=1").await.remove(0);
    let holder = broker.pop("q", "wait=true").await;
    let ack = json!({"transactionId": late["transactionId"], "partitionId": late["partitionId"], "consumerGroup": "g"});
    assert_eq!(broker.post("ack", ack).await[0]["success"], false);
    assert_eq!(broker.ack(&holder, "dlq").await[0]["success"], true);
    assert_eq!(broker.get("dlq").await["total"], 1);
}

#[tokio::test]
async fn a_commit_that_fails_takes_no_auto_acked_message_with_it() {
    let (postgres, broker) = start().await;
    broker.configure("q", json!({"maxDeliveries": 1})).await;
    broker.push("q", "poisoned", ["poison"]).await;
    broker.pop("q", "leaseSeconds=1").await;
    postgres.sql("alter table freshq.dead_letters add constraint closed check (false)").await;
    let has_expired = async || postgres.sql("select bool_and(until < now()) from freshq.cursors").await == "t";
    eventually("the lease has expired", has_expired).await;

    broker.push("q", "sound", 0..20).await;
    broker.push("other", "p", [1]).await;
    let refused_ack = json!({"operations": [ack_operation(&broker.pop("other", "leaseSeconds=600").await[0], "dlq")]});
    let mut delivered = Vec::new();
    let has_all = async || {
        let pop = "pop/queue/q?consumerGroup=g&partitions=0&batch=2&autoAck=true";
        let (reply, refusal) =
            tokio::join!(broker.call("GET", pop, ""), broker.call("POST", "transaction", &refused_ack));
        assert_eq!(refusal.status, 400);
        delivered.extend(reply.json()["messages"].as_array().cloned().unwrap_or_default());
        delivered.last().is_some_and(|last| last["data"] == 19)
    };
    eventually("the sound partition is drained", has_all).await;
    assert_eq!(payloads(&delivered), json!(Vec::from_iter(0..20)));
}

#[tokio::test]
async fn dead_letters_that_are_too_large_for_one_reply_are_replayed_and_listed_in_pages() {
    let (_postgres, broker) = start().await;
    let payload = |n: usize| n.to_string().repeat(10 << 20);
    for n in 0..3 {
        broker.push("q", "p", [payload(n)]).await;
        broker.ack(&broker.pop("q", "").await, "dlq").await;
    }
    let page = broker.get("dlq").await;
    assert_eq!((&page["total"], page["messages"].as_array().unwrap().len()), (&json!(3), 1));
    assert_eq!(broker.post("dlq/replay", json!({"queue": "q"})).await["count"], 3);
    for n in 0..3 {
        let batch = broker.pop("q", "autoAck=true").await;
        assert!(batch.len() == 1 && batch[0]["data"] == payload(n), "a reply holds one of them");
    }
}

#[tokio::test]
async fn a_push_that_can_never_fit_is_not_told_to_try_again() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"maxSize": 10})).await;
    assert_eq!(broker.try_push("q", "p", 0..11).await.status, 413);
    broker.push("q", "p", 0..10).await;
}
