//! What Queen's clients need of a broker, beyond its protocol. They end their consumer at a 503, and pop again at once
//! after any error with the word "timeout" in it.

use std::process::Command;

use serde_json::json;

use crate::support::{Process, eventually, payloads, start};

#[tokio::test]
async fn a_pop_that_waits_in_an_outage_ends_empty_or_is_served_afterwards() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    postgres.crash();
    assert_eq!(broker.call("GET", "pop/queue/q", "").await.status, 503);
    assert_eq!(broker.call("GET", "pop/queue/q?wait=true&timeout=300", "").await.status, 204);
    let (popped, ()) = tokio::join!(broker.pop("q", "wait=true&timeout=200000"), async {
        broker.pop("other", "wait=true&timeout=300").await;
        postgres.control(&["start"]);
    });
    assert_eq!(payloads(&popped), json!([1]));
}

#[tokio::test]
async fn any_number_is_a_timeout_and_no_refusal_has_that_word() {
    let (_postgres, broker) = start().await;
    for timeout in ["999999999", "1e30", "1500.5", "-1"] {
        broker.push("q", "p", [1]).await;
        assert_eq!(broker.pop("q", &format!("wait=true&autoAck=true&timeout={timeout}")).await.len(), 1, "{timeout}");
    }
    let refusal = broker.call("GET", "pop/queue/q?wait=true&timeout=None", "").await;
    assert!(refusal.status == 400 && !refusal.text.contains("timeout"), "{refusal:?}");
}

#[tokio::test]
#[ignore = "needs a python3 with queen-mq"]
async fn the_python_client_strands_nothing_at_a_failure_and_outlasts_an_outage() {
    let (postgres, mut broker) = start().await;
    // A stranded partition would stay leased for longer than the test waits.
    broker.configure("q", json!({"leaseTime": 600})).await;
    let items = (0..50).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
    broker.post("push", json!({"items": Vec::from_iter(items)})).await;
    let mut consume = Command::new("python3");
    let consumer = Process::start(consume.arg("tests/system/queen_client/consume.py").env("FRESHQ_URL", &broker.url));
    eventually("all are handled", async || consumer.output().matches("handled").count() == 50).await;
    broker.drained().await;

    postgres.crash();
    // The outage outlasts the client's own retries.
    broker.pop("other", "wait=true&timeout=10000").await;
    postgres.control(&["start"]);
    broker.ready().await;
    broker.push("q", "p", ["afterwards"]).await;
    consumer.has_printed("handled afterwards").await;
}
