use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Sqs, bodies, code};
use crate::support::{Broker, eventually, start, start_with};

#[tokio::test]
async fn an_id_is_stored_once_whichever_groups_and_brokers_race_for_it() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    let queues = [Sqs::create(&first, "q.fifo", json!({})).await, Sqs::on(&second, "q.fifo")];
    for id in 0..10 {
        let body = id.to_string();
        let sends = (0..8).map(|group| queues[group % 2].send(&body, json!({"MessageGroupId": group.to_string()})));
        let results = join_all(sends).await;
        assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    }
    let entry = |group: &str| json!({"Id": group, "MessageBody": "in one batch", "MessageGroupId": group});
    let batch = queues[0].call("SendMessageBatch", json!({"Entries": [entry("x"), entry("y")]})).await.ok();
    assert_eq!(batch["Successful"][0]["MessageId"], batch["Successful"][1]["MessageId"]);
    assert_eq!(queues[1].counts().await, [11, 0, 0]);
}

#[tokio::test]
async fn a_purge_drops_ids_and_leases() {
    let (_postgres, broker) = start().await;
    for scope in ["queue", "messageGroup"] {
        let queue = Sqs::create(&broker, &format!("{scope}.fifo"), json!({"DeduplicationScope": scope})).await;
        queue.send_all("g", &["a", "b"]).await;
        let held = queue.receive_now().await;
        queue.call("PurgeQueue", json!({})).await.ok();
        assert_eq!(queue.counts().await, [0, 0, 0]);
        queue.send_all("g", &["a", "a"]).await;
        queue.send_all("other", &["b"]).await;
        queue.delete(&held[0]).await.ok();
        let mut again = queue.receive_now().await;
        again.sort_by_key(|message| message["Body"].to_string());
        assert_eq!(bodies(&again), ["a", "b"]);
    }
}

#[tokio::test]
async fn a_repeat_is_told_of_the_last_group_that_stored_its_id() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    let queues = [Sqs::create(&first, "q.fifo", json!({})).await, Sqs::on(&second, "q.fifo")];
    let in_group = |group: &str| json!({"MessageGroupId": group});
    let purged = queues[1].send("a", in_group("before")).await;
    queues[1].send("b", in_group("after")).await;
    queues[0].call("PurgeQueue", json!({})).await.ok();

    let stored = queues[0].send("a", in_group("after")).await;
    assert_ne!(stored["MessageId"], purged["MessageId"]);
    for group in ["before", "after", "third"] {
        assert_eq!(queues[1].send("a", in_group(group)).await, stored, "{group}");
    }
    assert_eq!(queues[0].counts().await, [1, 0, 0]);
}

#[tokio::test]
async fn an_id_counts_once_in_a_queue_that_was_created_again_during_its_send() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    let queue = Sqs::create(&second, "q.fifo", json!({})).await;
    queue.send_all("g", &["earlier"]).await;

    let ledgers = "select from freshq.heads head join freshq.queues q on q.id = head.queue where not q.listed";
    let holder = postgres.hold(&format!("{ledgers} for update of head")).await;
    let create_again = async {
        eventually("the send has met the lock", async || postgres.log().contains("lock timeout")).await;
        // So that no try comes while there is no queue.
        second.process.signal(Signal::STOP);
        Sqs::on(&first, "q.fifo").call("DeleteQueue", json!({})).await.ok();
        Sqs::create(&first, "q.fifo", json!({})).await;
        drop(holder);
        second.process.signal(Signal::CONT);
    };
    tokio::join!(queue.send_all("g", &["x"]), create_again);
    queue.send_all("h", &["x", "earlier"]).await;
    assert_eq!(queue.counts().await, [2, 0, 0]);
}

#[tokio::test]
async fn a_shorter_window_holds_across_groups_too() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q.fifo", json!({})).await;
    broker.call("PATCH", "resources/queues/q.fifo/options", json!({"dedupWindowSeconds": 1})).await.ok();
    let first = queue.send("a", json!({"MessageGroupId": "g"})).await;
    eventually("the id is new again", async || queue.send("a", json!({"MessageGroupId": "h"})).await != first).await;
    assert_eq!(queue.counts().await, [2, 0, 0]);
}

#[tokio::test]
async fn ids_of_other_groups_count_for_five_minutes_and_then_leave_the_disk() {
    let (postgres, mut broker) = start_with("[upkeep]\nretention_every = '100ms'").await;
    let queue = Sqs::create(&broker, "q.fifo", json!({})).await;
    let other_queue = Sqs::create(&broker, "other.fifo", json!({})).await;
    queue.send_all("g", &["a"]).await;
    other_queue.send_all("h", &["a"]).await;
    assert_eq!([queue.counts().await, other_queue.counts().await], [[1, 0, 0]; 2]);

    let age = |seconds: u32| {
        format!(
            "update freshq.segments set at = at - interval '{seconds} s';
            update freshq.heads set since = since - interval '{seconds} s', at = at - interval '{seconds} s'"
        )
    };
    postgres.sql(&age(200)).await;
    broker.restart(Signal::TERM).await;
    queue.send_all("h", &["a"]).await;
    assert_eq!(queue.counts().await, [1, 0, 0]);

    postgres.sql(&age(100)).await;
    broker.restart(Signal::TERM).await;
    let segments = async || postgres.sql("select count(*) from freshq.segments").await;
    eventually("only the two messages are left", async || segments().await == "2").await;
    queue.send_all("h", &["a"]).await;
    assert_eq!(queue.counts().await, [2, 0, 0]);
}

#[tokio::test]
async fn the_ledger_of_ids_is_in_no_listing_and_no_metric() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q.fifo", json!({})).await;
    queue.send_all("g", &["a", "b", "a"]).await;
    assert_eq!(broker.metric("freshq_messages_pushed_total").await, 2.0);
    for path in ["/metrics", "resources/queues", "system/capacity"] {
        let page = broker.call("GET", path, "").await;
        assert!(page.status == 200 && !page.text.contains("ledger"), "{path}: {}", page.text);
    }
}

#[tokio::test]
async fn a_message_that_is_hidden_for_longer_holds_back_only_those_behind_it() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q.fifo", json!({"VisibilityTimeout": "600"})).await;
    queue.send_all("g", &["a", "b", "c", "d"]).await;
    let held = queue.receive(json!({"MaxNumberOfMessages": 3})).await;
    queue.hide(&held[0], 0).await.ok();
    queue.hide(&held[2], 0).await.ok();
    assert_eq!(code(&queue.delete(&held[2]).await), "InvalidParameterValue");
    assert_eq!(queue.counts().await, [3, 1, 0]);

    // A native consumer in queue mode is held back alike.
    let native = broker.messages("pop/queue/q.fifo").await;
    assert_eq!((native.len(), &native[0]["data"], &native[0]["attempt"]), (1, &json!("a"), &json!(2)));
    broker.ack(&native, "completed").await;
    assert_eq!(queue.receive_now().await, [] as [Value; 0]);

    let release = async {
        broker.parked(1).await;
        queue.hide(&held[1], 1).await.ok();
    };
    assert_eq!(bodies(&tokio::join!(queue.receive_soon(), release).0), ["b", "c", "d"]);
}

#[tokio::test]
async fn rival_consumers_keep_each_group_in_order() {
    let (postgres, first) = start().await;
    let second = Broker::start(&postgres.url(), "").await;
    let queues = [Sqs::create(&first, "q.fifo", json!({"VisibilityTimeout": "600"})).await, Sqs::on(&second, "q.fifo")];
    let groups = ["a", "b", "c"];
    let sent = groups.map(|group| Vec::from_iter((0..60).map(|number| format!("{group}{number}"))));
    for (group, bodies) in groups.iter().zip(&sent) {
        queues[0].send_all(group, &Vec::from_iter(bodies.iter().map(String::as_str))).await;
    }
    let seen = std::cell::RefCell::new(Vec::new());
    let consume = async |index: usize| {
        while seen.borrow().len() < 180 {
            let held = queues[index % 2].receive(json!({"WaitTimeSeconds": 1, "MaxNumberOfMessages": 7})).await;
            seen.borrow_mut().extend(bodies(&held).into_iter().map(str::to_owned));
            let deletes = held.iter().enumerate().map(|(place, message)| queues[place % 2].delete(message));
            join_all(deletes).await.into_iter().for_each(|reply| _ = reply.ok());
        }
    };
    join_all((0..4).map(consume)).await;
    for (group, sent) in groups.iter().zip(sent) {
        assert_eq!(Vec::from_iter(seen.borrow().iter().filter(|body| body.starts_with(group)).cloned()), sent);
    }
}

#[tokio::test]
async fn the_queues_delay_holds_messages_back_and_is_counted() {
    let (_postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q.fifo", json!({"DelaySeconds": "900"})).await;
    queue.send_all("g", &["a", "b"]).await;
    assert_eq!((queue.receive_now().await.len(), queue.counts().await), (0, [0, 0, 2]));
    queue.call("SetQueueAttributes", json!({"Attributes": {"DelaySeconds": "1"}})).await.ok();
    eventually("both are visible", async || queue.counts().await == [2, 0, 0]).await;
    assert_eq!(bodies(&queue.receive_soon().await), ["a", "b"]);
}

#[tokio::test]
async fn a_group_goes_on_when_retention_drops_its_first_message_in_flight() {
    let (postgres, broker) = start_with("[upkeep]\nretention_every = '100ms'").await;
    let queue = Sqs::create(&broker, "q.fifo", json!({"VisibilityTimeout": "43200"})).await;
    queue.send_all("g", &["old", "deleted", "released", "hidden"]).await;
    let held = queue.receive_now().await;
    queue.delete(&held[1]).await.ok();
    queue.hide(&held[2], 0).await.ok();
    let age = "update freshq.segments set at = at - interval '1 h' where next = 1; update freshq.heads set since = since - interval '1 h'";
    postgres.sql(age).await;
    queue.call("SetQueueAttributes", json!({"Attributes": {"MessageRetentionPeriod": "600"}})).await.ok();
    assert_eq!(bodies(&queue.receive_soon().await), ["released"]);
    assert_eq!(queue.counts().await, [0, 2, 0]);
}

#[tokio::test]
async fn a_message_that_was_deleted_out_of_turn_is_in_no_count() {
    let (postgres, broker) = start().await;
    let queue = Sqs::create(&broker, "q.fifo", json!({})).await;
    queue.send_all("g", &["a", "deleted", "c"]).await;
    let held = queue.receive_now().await;
    queue.delete(&held[1]).await.ok();
    queue.hide(&held[0], 0).await.ok();
    queue.hide(&held[2], 0).await.ok();
    queue.send_all("g", &["d"]).await;
    assert_eq!(broker.messages("pop/queue/q.fifo?batch=2").await.len(), 2);
    assert_eq!(queue.counts().await, [1, 2, 0]);

    postgres.sql("update freshq.segments set at = at - interval '1 h' where next <= 3").await;
    queue.call("SetQueueAttributes", json!({"Attributes": {"DelaySeconds": "900"}})).await.ok();
    let restarted = Broker::start(&postgres.url(), "").await;
    assert_eq!(Sqs::on(&restarted, "q.fifo").counts().await, [0, 2, 1]);
}
