//! Following `next` gives every row once, in order, whatever comes meanwhile.

use serde_json::{Value, json};

use crate::support::{Api, start};

/// `between` runs after each page.
async fn pages(broker: &Api, path: &str, between: impl AsyncFn()) -> Vec<Vec<Value>> {
    let mut pages = Vec::new();
    let mut after = String::new();
    loop {
        let page = broker.get(&format!("{path}&after={after}")).await;
        pages.push(
            page["messages"].as_array().unwrap().iter().map(|message| message["transactionId"].clone()).collect(),
        );
        let Some(next) = page["next"].as_str() else { return pages };
        after = next.to_owned();
        between().await;
    }
}

async fn push(broker: &Api, ids: std::ops::Range<usize>, partition: impl Fn(usize) -> usize, payload: &str) {
    let item = |id: usize| json!({"queue": "q", "partition": partition(id).to_string(), "transactionId": id.to_string(), "payload": payload});
    broker.post("push", json!({"items": Vec::from_iter(ids.map(item))})).await;
}

fn newest_first(ids: impl DoubleEndedIterator<Item = usize>) -> Vec<Value> {
    ids.rev().map(|id| id.to_string().into()).collect()
}

#[tokio::test]
async fn a_status_fills_its_pages_past_dead_letters() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    push(&broker, 0..260, |_| 0, "").await;
    let messages = broker.pop("q", "batch=260").await;
    let (completed, dead): (Vec<_>, Vec<_>) = (0..260).partition(|id| !(50..251).contains(id));
    broker.ack(&Vec::from_iter(completed.iter().map(|id| messages[*id].clone())), "completed").await;
    broker.ack(&Vec::from_iter(dead.iter().map(|id| messages[*id].clone())), "dlq").await;

    let found = pages(&broker, "messages?queue=q&status=completed&limit=25", async || {}).await;
    assert_eq!(Vec::from_iter(found.iter().map(Vec::len)), [25, 25, 9]);
    assert_eq!(found.concat(), newest_first(completed.into_iter()));
    let by_offset = broker.messages("messages?queue=q&status=completed&limit=25&offset=25").await;
    assert_eq!(Vec::from_iter(by_offset.iter().map(|message| message["transactionId"].clone())), found[1]);
    assert_eq!(pages(&broker, "messages?queue=q&status=dead_letter&limit=67", async || {}).await.concat().len(), 201);
}

#[tokio::test]
async fn large_messages_and_dead_letters_are_each_on_a_page() {
    let (_postgres, broker) = start().await;
    let megabyte = "x".repeat(1 << 20);
    broker.unordered("q", json!({})).await;
    push(&broker, 0..30, |_| 0, &megabyte).await;
    for id in 30..50 {
        push(&broker, id..id + 1, |_| 0, &megabyte).await;
    }
    let found = pages(&broker, "messages?queue=q", async || {}).await;
    assert!(found.len() > 2);
    assert_eq!(found.concat(), newest_first(0..50));

    for _ in 0..20 {
        broker.ack(&broker.pop("q", "batch=1").await, "dlq").await;
    }
    let one_more = async || _ = broker.ack(&broker.pop("q", "batch=1").await, "dlq").await;
    assert_eq!(pages(&broker, "dlq?queue=q", one_more).await.concat(), newest_first(0..20));
}

#[tokio::test]
async fn old_messages_of_partitions_that_are_still_busy_keep_their_place() {
    let (_postgres, broker) = start().await;
    for id in 0..40 {
        push(&broker, id..id + 1, |id| id * 37 % 7, "").await;
    }
    push(&broker, 1000..2500, |id| id, "").await;
    push(&broker, 2500..4000, |id| id - 1500, "").await;
    let pushing = async || broker.push("q", "3", [0]).await;
    let found = pages(&broker, "messages?queue=q&limit=97", pushing).await.concat();
    let mut ids = Vec::from_iter(found.iter().map(|id| id.as_str().unwrap().parse::<usize>().unwrap()));
    assert!(ids[..1500].iter().all(|id| *id >= 2500));
    assert_eq!(found[3000..], newest_first(0..40));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter((0..40).chain(1000..4000)));
    for path in ["messages?after=3", "dlq?after=3", "messages?after=9223372036854775807-1-1&transactionId=1"] {
        assert_eq!(broker.call("GET", path, "").await.status, 400);
    }
}

#[tokio::test]
async fn a_status_lists_just_the_messages_that_have_it_whatever_the_groups_do() {
    for is_ordered in [true, false] {
        let (_postgres, broker) = start().await;
        broker.configure("q", json!({"ordered": is_ordered})).await;
        push(&broker, 0..60, |id| id / 30, "").await;
        for (group, completed, leased) in [("a", 3, 4), ("b", 20, 5), ("__QUEUE_MODE__", 12, 2)] {
            broker.pop_as(group, "q", &format!("batch={completed}&autoAck=true")).await;
            let messages = broker.pop_as(group, "q", &format!("batch={leased}")).await;
            broker.ack(&messages[1..2], "retry").await;
            broker.pop_as(group, "q", "batch=2").await;
        }
        let all = broker.messages("messages?queue=q").await;
        for status in ["pending", "processing", "completed"] {
            let with_it = all.iter().filter(|message| message["status"] == status);
            let expected = Vec::from_iter(with_it.map(|message| message["transactionId"].clone()));
            assert!(!expected.is_empty());
            let path = format!("messages?queue=q&status={status}&limit=4");
            assert_eq!(pages(&broker, &path, async || {}).await.concat(), expected, "{status}");
        }
    }
}
