use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Sqs, bodies, call, code, with};
use crate::support::{Api, Reply, eventually, run, start};

fn policy(target: &Sqs, receives: u32) -> Value {
    json!({"RedrivePolicy": json!({"deadLetterTargetArn": target.arn(), "maxReceiveCount": receives}).to_string()})
}

/// The queue `q`, and `dead` with so many messages that it has given up on.
async fn with_dead_letters(api: &Api, count: u64) -> (Sqs, Sqs) {
    let dead = Sqs::create(api, "dead", json!({})).await;
    let queue = Sqs::create(api, "q", policy(&dead, 1)).await;
    for number in 0..count {
        queue.send(&number.to_string(), json!({})).await;
    }
    while !queue.receive(json!({"VisibilityTimeout": 0})).await.is_empty() {}
    assert_eq!(dead.counts().await, [count, 0, 0]);
    (queue, dead)
}

async fn start_task(dead: &Sqs, fields: Value) -> Reply {
    call(&dead.api, "StartMessageMoveTask", with(fields, json!({"SourceArn": dead.arn()}))).await
}

async fn newest_task(dead: &Sqs) -> Value {
    call(&dead.api, "ListMessageMoveTasks", json!({"SourceArn": dead.arn()})).await.ok()["Results"][0].take()
}

async fn task_with_status(dead: &Sqs, status: &str) -> Value {
    eventually(status, async || newest_task(dead).await["Status"] == status).await;
    newest_task(dead).await
}

#[tokio::test]
async fn a_fifo_group_goes_on_past_a_message_that_has_moved() {
    let (_postgres, broker) = start().await;
    let dead = Sqs::create(&broker, "dead.fifo", json!({})).await;
    let queue = Sqs::create(&broker, "q.fifo", policy(&dead, 2)).await;
    queue.send_all("g", &["poison", "next"]).await;
    let mut poison = Value::Null;
    for _ in 0..2 {
        poison = queue.receive(json!({"MaxNumberOfMessages": 1, "VisibilityTimeout": 0})).await.remove(0);
    }
    assert_eq!(bodies(&queue.receive_now().await), ["next"]);

    let letter = dead.receive_now().await.remove(0);
    assert_eq!((&letter["Body"], &letter["MessageId"]), (&json!("poison"), &poison["MessageId"]));
    let expected = json!({
        "MessageGroupId": "g",
        "MessageDeduplicationId": poison["MessageId"],
        "ApproximateReceiveCount": "3",
        "DeadLetterQueueSourceArn": queue.arn(),
    });
    assert_eq!(with(letter["Attributes"].clone(), expected), letter["Attributes"]);
}

#[tokio::test]
async fn other_groups_still_get_a_message_that_has_moved_and_why_tells_of_it() {
    let (_postgres, broker) = start().await;
    with_dead_letters(&broker, 6).await;
    assert_eq!(broker.drain("audit", "q").await.len(), 6);
    let why = || run(&mut broker.cli(&["why", "q"]));
    eventually("why names the target", async || why().contains(r#"has moved to the queue "dead""#)).await;
}

#[tokio::test]
async fn without_its_target_a_queue_goes_on_delivering() {
    let (_postgres, broker) = start().await;
    let (queue, dead) = with_dead_letters(&broker, 0).await;
    dead.call("DeleteQueue", json!({})).await.ok();
    queue.send("x", json!({})).await;
    for _ in 0..3 {
        assert_eq!(bodies(&queue.receive(json!({"VisibilityTimeout": 0, "WaitTimeSeconds": 20})).await), ["x"]);
    }
}

#[tokio::test]
async fn a_target_must_allow_its_source() {
    let (_postgres, broker) = start().await;
    let allowed = json!({"redrivePermission": "byQueue", "sourceQueueArns": [Sqs::on(&broker, "a").arn()]});
    let dead = Sqs::create(&broker, "dead", json!({"RedriveAllowPolicy": allowed.to_string()})).await;
    Sqs::create(&broker, "a", policy(&dead, 1)).await;
    let refused = call(&broker, "CreateQueue", json!({"QueueName": "b", "Attributes": policy(&dead, 1)})).await;
    assert!(refused.text.contains("RedriveAllowPolicy"), "{}", refused.text);
    assert_eq!(call(&broker, "ListQueues", json!({"QueueNamePrefix": "b"})).await.ok(), json!({}));
}

#[tokio::test]
async fn a_task_can_be_cancelled_and_only_one_runs_at_a_time() {
    let (_postgres, broker) = start().await;
    let (queue, dead) = with_dead_letters(&broker, 200).await;
    let handle = start_task(&dead, json!({"MaxNumberOfMessagesPerSecond": 2})).await.ok();
    assert_eq!(code(&start_task(&dead, json!({})).await), "InvalidParameterValue");
    eventually("one has moved", async || queue.counts().await[0] > 0).await;
    call(&broker, "CancelMessageMoveTask", handle.clone()).await.ok();
    assert_eq!(code(&call(&broker, "CancelMessageMoveTask", handle).await), "ResourceNotFoundException");

    let moved = task_with_status(&dead, "CANCELLED").await["ApproximateNumberOfMessagesMoved"].as_u64().unwrap();
    assert_eq!((queue.counts().await, dead.counts().await), ([moved, 0, 0], [200 - moved, 0, 0]));
    start_task(&dead, json!({})).await.ok();
    task_with_status(&dead, "COMPLETED").await;
    assert_eq!((queue.counts().await, dead.counts().await), ([200, 0, 0], [0, 0, 0]));
}

#[tokio::test]
async fn a_task_fails_without_its_destination_and_loses_nothing() {
    let (_postgres, broker) = start().await;
    let (queue, dead) = with_dead_letters(&broker, 3).await;
    queue.call("DeleteQueue", json!({})).await.ok();
    Sqs::create(&broker, "other", policy(&dead, 1)).await;
    start_task(&dead, json!({})).await.ok();
    assert_eq!(task_with_status(&dead, "FAILED").await["FailureReason"], r#"there is no queue named "q""#);
    assert_eq!(dead.receive_now().await[0]["Attributes"]["ApproximateReceiveCount"], "2");
    assert_eq!(dead.counts().await, [0, 3, 0]);
}

#[tokio::test]
async fn a_task_outlives_its_broker() {
    let (_postgres, mut broker) = start().await;
    let (_, dead) = with_dead_letters(&broker, 30).await;
    let other = Sqs::create(&broker, "other", json!({})).await;
    start_task(&dead, json!({"MaxNumberOfMessagesPerSecond": 10, "DestinationArn": other.arn()})).await.ok();
    eventually("one has moved", async || other.counts().await[0] > 0).await;
    broker.restart(Signal::KILL).await;
    task_with_status(&dead, "COMPLETED").await;
    assert_eq!((other.counts().await, dead.counts().await), ([30, 0, 0], [0, 0, 0]));
    let moved = other.receive_now().await.remove(0);
    run(&mut broker.cli(&["find", "other", moved["MessageId"].as_str().unwrap()]));
}

#[tokio::test]
async fn a_task_waits_for_messages_that_are_held_up() {
    let (_postgres, broker) = start().await;
    let dead = Sqs::create(&broker, "dead.fifo", json!({})).await;
    let queue = Sqs::create(&broker, "q.fifo", policy(&dead, 1)).await;
    dead.send_all("g", &["held", "a", "b"]).await;
    let held = dead.receive(json!({"MaxNumberOfMessages": 1, "VisibilityTimeout": 600})).await.remove(0);
    dead.send_all("other", &["free"]).await;
    start_task(&dead, json!({"DestinationArn": queue.arn()})).await.ok();
    eventually("one has moved", async || newest_task(&dead).await["ApproximateNumberOfMessagesMoved"] == 1).await;
    dead.delete(&held).await.ok();
    assert_eq!(task_with_status(&dead, "COMPLETED").await["ApproximateNumberOfMessagesMoved"], 3);
    assert_eq!(queue.counts().await, [3, 0, 0]);
}

#[tokio::test]
async fn rivals_for_a_move_do_not_count_as_receives() {
    let (_postgres, broker) = start().await;
    let dead = Sqs::create(&broker, "dead", json!({})).await;
    let queue = Sqs::create(&broker, "q", with(policy(&dead, 2), json!({"VisibilityTimeout": "0"}))).await;
    let rivals = join_all((0..8).map(|_| queue.receive(json!({"WaitTimeSeconds": 2}))));
    let (received, _) = tokio::join!(rivals, queue.send("x", json!({})));
    assert_eq!(received.concat().len(), 2);
    assert_eq!(dead.receive_soon().await[0]["Attributes"]["ApproximateReceiveCount"], "3");
}
