use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshq_client::{Client, Message, Outcome, Settings};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::{Barrier, Notify, mpsc};
use tokio_util::sync::CancellationToken;

use crate::support::{Proxy, eventually, payloads, start};

#[tokio::test]
async fn partitions_run_side_by_side_and_each_in_order_past_failures() {
    let (_postgres, broker) = start().await;
    for partition in ["a", "b", "c"] {
        broker.push("q", partition, 0..30).await;
    }
    let done = Arc::new(Mutex::new(HashMap::<String, Vec<u32>>::new()));
    let all_three = Arc::new(Barrier::new(3));
    let shared = (done.clone(), all_three);
    let handler = move |message: Message| {
        let (done, all_three) = shared.clone();
        async move {
            let n: u32 = message.json().unwrap();
            if n == 0 {
                all_three.wait().await;
            }
            if n % 7 == 5 && message.attempt == 1 {
                return Err("not this time");
            }
            done.lock().entry(message.partition).or_default().push(n);
            Ok(())
        }
    };
    let consumer = broker
        .client()
        .consumer("q", "g")
        .from_start()
        .settings(Settings { concurrency: Some(8), ..Settings::default() });
    let summary = consumer.run(handler, broker.drained()).await.unwrap();
    assert!(summary.completed == 90 && summary.failed > 0);
    assert!(done.lock().values().all(|numbers| *numbers == Vec::from_iter(0..30)));
}

#[tokio::test]
async fn each_outcome_and_each_accident_concerns_its_message_alone() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", ["retry", "panic", "fine", "hang", "dead", "fail", "fine"]).await;
    let handler = async |message: Message| match message.json().unwrap() {
        "retry" if message.attempt < 3 => Outcome::Retry(Duration::from_millis(10)),
        "panic" => panic!("on purpose"),
        "hang" => std::future::pending().await,
        "dead" => Outcome::DeadLetter("hopeless".to_owned()),
        "fail" => Outcome::Fail("broke".to_owned()),
        _ => Outcome::Complete,
    };
    let settings = Settings { timeout: Some(Duration::from_millis(200)), ..Settings::default() };
    let summary = broker
        .client()
        .consumer("q", "g")
        .from_start()
        .settings(settings)
        .run(handler, broker.drained())
        .await
        .unwrap();
    let errors: Vec<_> = broker.messages("dlq").await.iter().map(|letter| letter["errorMessage"].clone()).collect();
    assert_eq!(errors, ["broke", "hopeless", "the handler timed out after 200ms", "the handler panicked: on purpose"]);
    assert_eq!(summary.completed, 3);
}

#[tokio::test]
async fn a_batch_handler_gets_one_partition_at_a_time() {
    let (_postgres, broker) = start().await;
    broker.push("q", "a", 0..3).await;
    broker.push("q", "b", 0..6).await;
    let handler = async |batch: Vec<Message>| {
        assert!(batch.len() <= 4 && batch.iter().all(|m| m.partition == batch[0].partition))
    };
    let summary = broker.client().consumer("q", "g").from_start().run_batches(handler, broker.drained()).await.unwrap();
    assert_eq!((summary.completed, summary.failed), (9, 0));
}

#[tokio::test]
async fn a_range_that_cannot_start_in_time_is_handed_back_without_a_retry() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", 0..4).await;
    let settings = Settings { queue_margin: Some(Duration::from_millis(200)), ..Settings::default() };
    let slow = async |_| tokio::time::sleep(Duration::from_millis(250)).await;
    let summary =
        broker.client().consumer("q", "g").from_start().settings(settings).run(slow, broker.drained()).await.unwrap();
    assert!(summary.completed == 4 && summary.stale_ranges >= 3, "{summary:?}");
}

#[tokio::test]
async fn shutdown_finishes_what_runs_and_hands_back_the_rest() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", 0..4).await;
    let started = CancellationToken::new();
    let stopped = CancellationToken::new();
    let tokens = (started.clone(), stopped.clone());
    let handler = move |_| {
        tokens.0.cancel();
        tokens.1.clone().cancelled_owned()
    };
    let stop = async {
        started.cancelled().await;
        stopped.cancel();
    };
    let summary = broker.client().consumer("q", "g").from_start().run(handler, stop).await.unwrap();
    assert_eq!((summary.completed, summary.handed_back), (1, 3));
    assert_eq!(payloads(&broker.pop("q", "").await), json!([1, 2, 3]));
}

/// The attempts with which a handler gets a message whose every download takes this long, while quick ones wait too.
async fn attempts_after_a_slow_download(download: Duration, settings: Settings) -> Vec<u32> {
    let (_postgres, broker) = start().await;
    broker.push("q", "large", ["far away"]).await;
    for partition in 0..30 {
        broker.push("q", &partition.to_string(), ["near"]).await;
    }
    let proxy = Proxy::start(broker.port(), "far away").await;
    proxy.slow_replies(download);
    let client = Client::new(&format!("http://127.0.0.1:{}", proxy.port)).unwrap();
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let noted = attempts.clone();
    let handler = move |message: Message| {
        if &*message.partition == "large" {
            noted.lock().push(message.attempt);
        }
        async {}
    };
    let consumer = client.consumer("q", "g").from_start().settings(Settings { batch_limit: Some(1), ..settings });
    consumer.run(handler, broker.drained()).await.unwrap();
    attempts.lock().clone()
}

#[tokio::test]
async fn a_reply_that_outlasts_its_lease_is_not_handled_and_the_next_leases_are_longer() {
    let attempts = attempts_after_a_slow_download(Duration::from_millis(4100), Settings::default()).await;
    assert!(matches!(attempts[..], [2 | 3]), "{attempts:?}");
}

#[tokio::test]
async fn a_message_whose_download_used_up_the_queue_margin_starts_only_under_a_longer_lease() {
    let settings = Settings { renewal: Some(false), queue_margin: Some(Duration::from_secs(1)), ..Settings::default() };
    let attempts = attempts_after_a_slow_download(Duration::from_millis(1500), settings).await;
    assert!(matches!(attempts[..], [2 | 3]), "{attempts:?}");
}

#[tokio::test]
async fn a_lease_is_renewed_and_losing_it_cancels_the_handler() {
    let (postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let (starts, mut started) = mpsc::unbounded_channel();
    let handler = move |_| {
        let alive = CancellationToken::new();
        starts.send(alive.clone()).unwrap();
        async move { (alive.drop_guard(), std::future::pending::<()>().await).1 }
    };
    let script = async {
        let handler_dropped = started.recv().await.unwrap();
        eventually("it outlives its first lease", async || {
            postgres.sql("select version > 6 from freshq.cursors").await == "t"
        })
        .await;
        assert!(!handler_dropped.is_cancelled());
        broker.post("consumer-groups/g/queues/q/seek", json!({"toEnd": true})).await;
        handler_dropped.cancelled().await;
    };
    let summary = broker.client().consumer("q", "g").from_start().run(handler, script).await.unwrap();
    assert_eq!(summary.failed + summary.completed, 0);
}

#[tokio::test]
async fn a_consumer_rides_out_a_restart_of_its_broker() {
    let (_postgres, mut broker) = start().await;
    let handled = Arc::new(Notify::new());
    let consumer = broker.client().consumer("q", "g").from_start();
    let bell = handled.clone();
    let script = async {
        for signal in [Signal::KILL, Signal::TERM] {
            broker.restart(signal).await;
            broker.push("q", "p", [1]).await;
            handled.notified().await;
            broker.drained().await;
        }
    };
    let handler = move |_| {
        bell.notify_one();
        std::future::ready(())
    };
    assert_eq!(consumer.run(handler, script).await.unwrap().completed, 2);
}

#[tokio::test]
async fn unordered_messages_run_side_by_side_and_each_has_its_own_outcome() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", 0..12).await;
    let all_at_once = Arc::new(Barrier::new(12));
    let handler = move |message: Message| {
        let all_at_once = all_at_once.clone();
        async move {
            all_at_once.wait().await;
            if message.json::<u32>().unwrap() == 5 { Err("not this one") } else { Ok(()) }
        }
    };
    let consumer = broker.client().consumer("q", "g").from_start();
    let consumer = consumer.settings(Settings { concurrency: Some(12), ..Settings::default() });
    let summary = consumer.run(handler, broker.drained()).await.unwrap();
    assert_eq!((summary.completed, summary.failed, summary.handed_back), (11, 1, 0));
    assert_eq!(payloads(&broker.messages("dlq").await), json!([5]));
}

#[tokio::test]
async fn the_rest_of_an_unordered_batch_comes_again_when_its_first_fails() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", 0..4).await;
    let handler = async |batch: Vec<Message>| if batch.len() == 4 { Err("the first is bad") } else { Ok(()) };
    let summary = broker.client().consumer("q", "g").from_start().run_batches(handler, broker.drained()).await.unwrap();
    assert_eq!((summary.completed, summary.failed), (3, 1));
}

#[tokio::test]
async fn a_busy_worker_holds_nothing_that_another_could_start() {
    for ordered in [true, false] {
        let (_postgres, broker) = start().await;
        broker.configure("q", json!({"ordered": ordered})).await;
        // The quick ones come first, so that it is claiming ahead when it meets the slow one.
        for number in 0..100 {
            broker.push("q", &number.to_string(), [number]).await;
        }
        let handled = Arc::new(AtomicUsize::new(0));
        let release = CancellationToken::new();
        let (counter, released) = (handled.clone(), release.clone());
        let handler = move |_| {
            let is_slow = counter.fetch_add(1, Relaxed) == 69;
            OptionFuture::from(is_slow.then(|| released.clone().cancelled_owned())).map(drop)
        };
        let other_worker = async {
            eventually("it is busy", async || handled.load(Relaxed) == 70).await;
            broker.push("q", "new", [100]).await;
            let mut taken = 0;
            while taken < 31 {
                let popped = broker.pop("q", "wait=true&partitions=0&autoAck=true").await.len();
                assert!(popped > 0, "after {taken}, the rest is held");
                taken += popped;
            }
            release.cancel();
        };
        let long = Some(Duration::from_secs(600));
        let settings = Settings { timeout: long, queue_margin: long, ..Settings::default() };
        broker.client().consumer("q", "g").from_start().settings(settings).run(handler, other_worker).await.unwrap();
    }
}

#[tokio::test]
async fn what_is_pushed_just_after_its_queue_was_deleted_reaches_a_worker_that_was_idle_or_busy() {
    let (_postgres, broker) = start().await;
    let (starts, mut started) = mpsc::unbounded_channel();
    let handler = move |message: Message| {
        let done = CancellationToken::new();
        starts.send((message.json::<u32>().unwrap(), done.clone().drop_guard())).unwrap();
        done.cancelled_owned()
    };
    let script = async {
        broker.parked(1).await;
        let mut running = None;
        for number in 0..4 {
            broker.call("DELETE", "resources/queues/q", "").await.ok();
            broker.push("q", "p", [number]).await;
            drop(running.take());
            let (got, is_running) = started.recv().await.unwrap();
            assert_eq!(got, number);
            running = Some(is_running);
        }
    };
    broker.client().consumer("q", "g").run(handler, script).await.unwrap();
}
