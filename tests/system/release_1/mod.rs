//! What release 1 stored opens whole. `make_dump.sh` says what that release was asked to do.

use serde_json::json;

use crate::support::{Broker, Postgres, file, payloads, run};

async fn open() -> (Postgres, Broker) {
    let postgres = Postgres::start("");
    let dump = std::fs::File::open(file(include_bytes!("database.dump"))).unwrap();
    run(postgres
        .client_program("pg_restore")
        .args(["--exit-on-error", "--no-owner", "--role=app", "-d", "app"])
        .stdin(dump));
    assert_eq!(postgres.sql("select max(version) from freshq.migrations").await, "3");
    let broker = Broker::start(&postgres.url(), "").await;
    (postgres, broker)
}

#[tokio::test]
async fn every_message_cursor_and_setting_is_as_it_was_left() {
    let (_postgres, broker) = open().await;
    assert_eq!(broker.get("resources/queues/orders").await["options"]["retryLimit"], 1);
    assert_eq!(broker.get("promises/orders/g").await["maxLagSeconds"], 7.0);
    let again = json!({"items": [{"queue": "orders", "partition": "a", "transactionId": "done", "payload": 1}]});
    assert_eq!(broker.post("push", again).await[0]["status"], "duplicate");
    assert_eq!(broker.pop("abandoned", "wait=true").await[0]["attempt"], 2);
    assert_eq!(payloads(&broker.pop("staged", "wait=true").await), json!([1]));

    // One failure was counted before, so this one is the last.
    broker.ack(&broker.pop("orders", "batch=1").await, "failed").await;
    let letters = broker.messages("dlq?queue=orders").await;
    assert_eq!(payloads(&letters), json!(["failed-once", "dead"]));
    assert_eq!(letters[1]["errorMessage"], "it failed");

    broker.post("dlq/replay", json!({"queue": "orders"})).await;
    broker.push("orders", "a", ["new"]).await;
    assert_eq!(payloads(&broker.drain("g", "orders").await), json!(["waiting", "dead", "failed-once", "new"]));
    let all = json!(["done", "dead", "failed-once", "waiting", "new"]);
    assert_eq!(payloads(&broker.drain("other", "orders").await), all);
}

#[tokio::test]
async fn a_segment_that_it_wrote_too_large_to_read_is_delivered() {
    let (_postgres, broker) = open().await;
    for digit in 1..=5 {
        let reply = broker.call("GET", "pop/queue/large?consumerGroup=g&batch=1&autoAck=true", "").await;
        let payload_at = reply.text.find(r#""data":""#).expect("a message") + r#""data":""#.len();
        assert!(reply.text[payload_at..].starts_with(&(digit.to_string().repeat(60 << 20) + "\"")), "payload {digit}");
    }
    assert!(broker.pop("large", "").await.is_empty());
}
