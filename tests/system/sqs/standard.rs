use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use super::{Sqs, bodies, call, code};
use crate::support::{Broker, eventually, start, start_with};

#[tokio::test]
async fn a_handle_works_at_any_broker_and_after_a_restart() {
    let (postgres, mut first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    for name in ["q", "q.fifo"] {
        let here = Sqs::create(&first, name, json!({"VisibilityTimeout": "600"})).await;
        let there = Sqs::on(&second, name);
        here.send_all("g", &["a", "b", "c"]).await;
        let held = here.receive_soon().await;
        there.delete(&held[1]).await.ok();
        first.restart(Signal::KILL).await;
        there.hide(&held[2], 0).await.ok();
        here.hide(&held[0], 0).await.ok();
        assert_eq!(code(&here.hide(&held[1], 5).await), "InvalidParameterValue");

        let again = here.receive_soon().await;
        assert_eq!(bodies(&again), ["a", "c"], "{name}");
        for (name, value) in
            [("ApproximateReceiveCount", &json!("2")), ("SentTimestamp", &held[0]["Attributes"]["SentTimestamp"])]
        {
            assert_eq!(&again[0]["Attributes"][name], value);
        }
        let first_receive = "ApproximateFirstReceiveTimestamp";
        assert_eq!(again[1]["Attributes"][first_receive], held[2]["Attributes"][first_receive]);
        assert_eq!(there.counts().await, [0, 2, 0]);
    }
}

#[tokio::test]
async fn only_the_newest_handle_changes_a_message() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    queue.send("x", json!({})).await;
    let old = queue.receive(json!({"VisibilityTimeout": 0})).await.remove(0);
    let new = queue.receive_soon().await.remove(0);
    assert_eq!(code(&queue.hide(&old, 0).await), "InvalidParameterValue");
    assert_eq!(code(&queue.hide(&new, 43_200).await), "InvalidParameterValue");
    queue.hide(&new, 0).await.ok();
    queue.delete(&old).await.ok();
    assert_eq!(queue.counts().await, [1, 0, 0]);

    queue.hide(&new, 600).await.ok();
    assert_eq!(queue.counts().await, [0, 1, 0]);
    let twice = ["1", "2"].map(|id| json!({"Id": id, "ReceiptHandle": new["ReceiptHandle"]}));
    assert_eq!(queue.call("DeleteMessageBatch", json!({"Entries": twice})).await.ok()["Failed"], json!([]));
    assert_eq!(queue.counts().await, [0, 0, 0]);
    assert_eq!(broker.metric("freshq_messages_completed_total").await, 1.0);
}

#[tokio::test]
async fn a_delayed_message_keeps_its_id_its_attributes_and_its_time() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let attributes = json!({"n": {"DataType": "Number", "StringValue": "1.50"}});
    let sent =
        queue.send("later", json!({"DelaySeconds": 2, "MessageAttributes": attributes, "MessageGroupId": "g"})).await;
    let message = queue.receive_soon().await.remove(0);
    assert_eq!((&message["MessageId"], &message["MessageAttributes"]), (&sent["MessageId"], &attributes));
    assert_eq!((&message["Body"], &message["Attributes"]["MessageGroupId"]), (&json!("later"), &json!("g")));
    let millis = |name: &str| message["Attributes"][name].as_str().unwrap().parse::<u64>().unwrap();
    assert!(millis("ApproximateFirstReceiveTimestamp") - millis("SentTimestamp") >= 1900, "{message}");
}

#[tokio::test]
async fn a_deleted_queue_stays_deleted() {
    let (postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    queue.send("later", json!({"DelaySeconds": 900})).await;
    let delete = async {
        broker.parked(1).await;
        queue.call("DeleteQueue", json!({})).await.ok();
    };
    let (waiting, ()) = tokio::join!(queue.call("ReceiveMessage", json!({"WaitTimeSeconds": 20})), delete);
    assert_eq!(code(&waiting), "AWS.SimpleQueueService.NonExistentQueue");
    assert_eq!(postgres.sql("select (select count(*) from freshq.queues) + count(*) from freshq.timers").await, "0");
}

#[tokio::test]
async fn deleted_messages_give_their_disk_back() {
    let (postgres, broker) = start_with("[upkeep]\nretention_every = '200ms'").await;
    let mut last_held = Vec::new();
    for name in ["q", "q.fifo"] {
        let queue = Sqs::create(&broker, name, json!({"VisibilityTimeout": "600"})).await;
        queue.send_all("g", &["a", "b", "c"]).await;
        let mut held = queue.receive_now().await;
        last_held.push((queue.clone(), held.pop().unwrap()));
        join_all(held.iter().map(|message| queue.delete(message))).await;
    }
    // The ledger of ids, which is not listed, stays for its five minutes.
    let count = "select count(*) from freshq.segments s
        join freshq.heads head using (partition) join freshq.queues q on q.id = head.queue where q.listed";
    let segments = async || postgres.sql(count).await;
    // A range keeps all of its messages until the last is finished, while a cursor moves on.
    eventually("the FIFO queue has only its open message", async || segments().await == "4").await;
    for (queue, message) in last_held {
        queue.delete(&message).await.ok();
    }
    eventually("nothing is left", async || segments().await == "0").await;
}

#[tokio::test]
async fn waiting_receives_hold_no_connection() {
    let (_postgres, broker) = start_with("pool_size = 4").await;
    let queue = Sqs::create(&broker, "q", json!({})).await;
    let receives = (0..100).map(|_| queue.receive(json!({"MaxNumberOfMessages": 1, "WaitTimeSeconds": 20})));
    let send = async {
        broker.parked(100).await;
        for _ in 0..10 {
            let entries = Vec::from_iter((0..10).map(|id| json!({"Id": id.to_string(), "MessageBody": "x"})));
            queue.call("SendMessageBatch", json!({"Entries": entries})).await.ok();
        }
    };
    let (received, ()) = tokio::join!(join_all(receives), send);
    assert!(received.iter().all(|messages| messages.len() == 1));
}

#[tokio::test]
async fn many_may_create_a_queue_at_once_that_was_only_promised() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "__QUEUE_MODE__", json!({"maxLagSeconds": 60})).await;
    assert_eq!(call(&broker, "ListQueues", json!({})).await.ok(), json!({}));
    join_all((0..16).map(|_| Sqs::create(&broker, "q", json!({"VisibilityTimeout": "1800"})))).await;
    assert_eq!(broker.get("resources/queues/q").await["ordered"], false);
    assert_eq!(broker.get("promises/q/__QUEUE_MODE__").await["maxLagSeconds"], 60.0);
}
