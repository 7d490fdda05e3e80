//! One queue, through SQS and through the native protocol.

use serde_json::{Value, json};

use super::{Sqs, bodies, call, code};
use crate::support::{eventually, payloads, refused, run, start};

#[tokio::test]
async fn other_groups_see_what_sqs_has_sent() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let attributes = json!({"raw": {"DataType": "Binary.png", "BinaryValue": "AP8="}});
    let traced = Sqs::on(&broker.with_header("x-amzn-trace-id", "Root=1-2-3"), "q");
    let sent = traced.send(r#"{"order": 1}"#, json!({})).await;
    queue.send("<b>plain</b>", json!({"MessageAttributes": attributes})).await;

    let messages = broker.drain("audit", "q").await;
    assert_eq!(payloads(&messages), json!([{"order": 1}, "<b>plain</b>"]));
    assert_eq!((&messages[0]["id"], &messages[0]["transactionId"]), (&sent["MessageId"], &sent["MessageId"]));
    assert_eq!((&messages[0]["traceId"], messages[0].get("headers")), (&json!("Root=1-2-3"), None));
    let headers = json!({"isText": true, "attributes": {"raw": {"type": "Binary.png", "value": "AP8="}}});
    assert_eq!(messages[1]["headers"], headers);
    assert!(broker.messages("messages?queue=q").await.iter().any(|message| message["headers"] == headers));
    assert!(run(&mut broker.cli(&["find", "q", sent["MessageId"].as_str().unwrap()])).contains("order"));
    assert_eq!(queue.receive_now().await.len(), 2);
}

#[tokio::test]
async fn sqs_receives_what_was_pushed_natively_and_from_sql() {
    let (postgres, broker) = start().await;
    for name in ["q", "q.fifo"] {
        let queue = Sqs::create(&broker, name, json!({})).await;
        let item = json!({"queue": name, "partition": "p", "transactionId": "first", "payload": "text"});
        let pushed = broker.post("push", json!({"items": [item]})).await;
        postgres.sql(&format!(r#"select freshq.push('{name}', '{{"n":  1.0}}', 'p')"#)).await;
        eventually("both are visible", async || queue.counts().await[0] == 2).await;

        let messages = queue.receive_now().await;
        assert_eq!(bodies(&messages), [r#""text""#, r#"{"n":  1.0}"#]);
        assert_eq!(messages[0]["MessageId"], pushed[0]["message_id"]);
        assert_eq!(messages[0]["Attributes"]["MessageGroupId"], "p");
    }
}

#[tokio::test]
async fn options_and_attributes_are_the_same_thing() {
    let (_postgres, broker) = start().await;
    let queue =
        Sqs::create(&broker, "q", json!({"VisibilityTimeout": "0", "ReceiveMessageWaitTimeSeconds": "3"})).await;
    assert_eq!(queue.attributes().await["VisibilityTimeout"], "0");
    run(&mut broker.cli(&["queue", "set", "q", "--lease-time", "45s", "--retention", "1h"]));
    let attributes = queue.attributes().await;
    let shown =
        ["VisibilityTimeout", "MessageRetentionPeriod", "ReceiveMessageWaitTimeSeconds"].map(|name| &attributes[name]);
    assert_eq!(shown, ["45", "3600", "3"]);

    queue.call("SetQueueAttributes", json!({"Attributes": {"VisibilityTimeout": "7"}})).await.ok();
    let options = broker.call("PATCH", "resources/queues/q/options", json!({})).await.text;
    assert!(options.contains(r#""leaseTime":7"#) && options.contains(r#""retentionSeconds":3600"#), "{options}");
}

#[tokio::test]
async fn a_queue_that_keeps_order_is_served_in_order_and_is_not_passed_off_as_a_standard_one() {
    let (_postgres, broker) = start().await;
    broker.push("orders", "p", [1, 2]).await;
    broker.push("shop.orders", "p", [1]).await;
    let listed = call(&broker, "ListQueues", json!({})).await.ok();
    assert_eq!(listed["QueueUrls"], json!([format!("{}/000000000000/orders", broker.url)]));
    let created = call(&broker, "CreateQueue", json!({"QueueName": "orders"})).await;
    assert!(code(&created) == "QueueAlreadyExists" && created.text.contains("queue set orders --unordered"));

    let queue = Sqs::on(&broker, "orders");
    assert_eq!(queue.counts().await, [2, 0, 0]);
    assert_eq!(bodies(&queue.receive(json!({"MaxNumberOfMessages": 1})).await), ["1"]);
    assert_eq!(queue.receive_now().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_promise_measures_sqs_consumers_and_slows_sqs_producers() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    run(&mut broker.cli(&["promise", "set", "q", "--within", "1s", "--backpressure"]));
    // Until a worker's pace is known, a backlog of 10,000 is let in.
    broker.push("q", "p", 0..10_000).await;
    let send = async || queue.call("SendMessage", json!({"MessageBody": "x"})).await;
    eventually("sends are throttled", async || code(&send().await) == "RequestThrottled").await;
    assert_eq!(send().await.status, 403);
    let remedy = "freshq scale q --queue-mode -- ./your-sqs-consumer";
    eventually("why asks for a consumer", async || broker.get("lag").await[0]["causes"].to_string().contains(remedy))
        .await;

    eventually("all is deleted", async || {
        for _ in 0..100 {
            let entry = |one: &Value| json!({"Id": one["MessageId"], "ReceiptHandle": one["ReceiptHandle"]});
            let entries = Vec::from_iter(queue.receive_now().await.iter().map(entry));
            queue.call("DeleteMessageBatch", json!({"Entries": entries})).await;
        }
        broker.get("lag").await[0]["depth"] == 0
    })
    .await;
    eventually("sends pass again", async || code(&send().await) == "OK").await;
}

#[tokio::test]
async fn bench_checks_its_messages_in_both_protocols() {
    let (_postgres, broker) = start().await;
    for flag in ["--sqs", "--sqs-fifo"] {
        let report = run(&mut broker.cli(&["bench", flag, "--count", "1005", "--json"]));
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!((&report["messages"], &report["shape"]["batch"]), (&json!(1005), &json!(10)));
        assert!(report["nativeRate"].as_f64().unwrap() > 0.0, "{report}");
    }
    assert!(refused(&mut broker.cli(&["bench", "--sqs", "--dedup-by-group"])).contains("--sqs"));
    assert!(refused(&mut broker.cli(&["bench", "--sqs", "--batch", "11"])).contains("at most 10"));
    assert_eq!(call(&broker, "ListQueues", json!({})).await.ok(), json!({}));
}
