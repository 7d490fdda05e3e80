//! Unordered queues.

use std::collections::HashSet;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use freshq_client::{Client, Message, Outcome, Outgoing, Settings};
use freshq_protocol::{AckStatus, PopQuery};
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use crate::support::{Broker, Process, start};
use crate::{megabytes, percentile, roomy, wal_bytes};

/// The README's first promise.
pub(crate) async fn keyless() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 5, "maxWorkers": 40})).await;
    let _worker = Process::start(&mut broker.cli(&["work", "q", "--group", "g", "--autoscale", "--", "sleep", "0.2"]));
    broker.parked(1).await;
    let pushed = Instant::now();
    broker.push("q", "Default", 0..2000).await;
    while broker.get("promises/q/g").await["workers"] != 40 {
        sleep(Duration::from_millis(50)).await;
    }
    let scaled = pushed.elapsed();
    broker.drained().await;
    println!("40 workers after {scaled:.1?}, and 2,000 jobs of 0.2 s done after {:.1?}", pushed.elapsed());
}

const WORKERS: u32 = 32;
const SHORT: Duration = Duration::from_millis(10);
const LONG: Duration = Duration::from_secs(20);
const LONG_SHARE: f64 = 0.02;
const FAILING_SHARE: f64 = 0.05;

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Job {
    /// Since the run began.
    sent_at: Duration,
    takes: Duration,
    fails_first: bool,
}

/// Short jobs among long and failing ones, at half load. Both ways to run the workers are tried at once.
pub(crate) async fn mixed() {
    let (_postgres, broker) = start().await;
    let run = async |processes: u32| {
        let queue = format!("by-{processes}");
        broker.unordered(&queue, json!({"retryDelay": 2000})).await;
        let waits = short_waits(&broker.client(), &queue, processes).await;
        let [median, p99, longest] = [0.5, 0.99, 1.0].map(|share| percentile(waits.clone(), share));
        let count = waits.len();
        println!(
            "{WORKERS} workers in {processes} consumers: {count} short jobs wait p50 {median:.1?}, p99 {p99:.1?}, at most {longest:.1?}"
        );
    };
    join_all([1, WORKERS].map(run)).await;
}

/// From the push of each short job to its first start.
async fn short_waits(client: &Client, queue: &str, processes: u32) -> Vec<Duration> {
    let began = Instant::now();
    let (waited, mut waits) = unbounded_channel();
    // A message's attempt does not say whether it has started, since handing it back raises that too.
    let started = Arc::new(Mutex::new(HashSet::new()));
    let handler = move |message: Message| {
        let job: Job = message.json().unwrap();
        let is_retry = !started.lock().unwrap().insert(message.transaction_id);
        if job.takes == SHORT && !is_retry {
            waited.send(began.elapsed() - job.sent_at).unwrap();
        }
        async move {
            sleep(job.takes).await;
            if job.fails_first && !is_retry { Outcome::Fail("on purpose".to_owned()) } else { Outcome::Complete }
        }
    };
    let settings = Settings { concurrency: Some(WORKERS / processes), ..Settings::default() };
    let consumer = client.consumer(queue, "g").from_start().settings(settings);
    let _consumers: JoinSet<_> =
        (0..processes).map(|_| consumer.clone().run(handler.clone(), pending::<()>())).collect();

    let rate = 0.5 * f64::from(WORKERS) / (LONG_SHARE * LONG.as_secs_f64() + (1.0 - LONG_SHARE) * SHORT.as_secs_f64());
    let mut random = fastrand::Rng::with_seed(1);
    let mut next = Duration::from_secs(1);
    let mut short_jobs = 0;
    let producer = client.producer(queue);
    while next < Duration::from_secs(120) {
        sleep_until((began + next).into()).await;
        let kind = random.f64();
        let takes = if kind < LONG_SHARE { LONG } else { SHORT };
        short_jobs += usize::from(takes == SHORT);
        let job = Job { sent_at: began.elapsed(), takes, fails_first: kind > 1.0 - FAILING_SHARE };
        drop(producer.enqueue(Outgoing::json(&job).unwrap()).await);
        next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
    }
    let mut all_waits = Vec::new();
    while all_waits.len() < short_jobs {
        all_waits.push(waits.recv().await.unwrap());
    }
    all_waits
}

const TURN_MESSAGES: usize = 250_000;
const TURNS: usize = 40;
const BATCH: usize = 500;
const CLIENTS: usize = 4;

/// Two brokers take turns, each on its own database. One has a job that stays leased throughout.
pub(crate) async fn stuck() {
    let pairs = [roomy("").await, roomy("").await];
    for (_, broker) in &pairs {
        broker.unordered("q", json!({"dedupWindowSeconds": 10})).await;
    }
    pairs[1].1.push("q", "Default", [0]).await;
    assert_eq!(pairs[1].1.pop("q", "leaseSeconds=86400").await.len(), 1);
    let mut seconds = [0.0; 2];
    for _ in 0..TURNS {
        for ((_, broker), seconds) in pairs.iter().zip(&mut seconds) {
            let began = Instant::now();
            join_all((0..CLIENTS).map(|_| push_and_complete(broker))).await;
            *seconds += began.elapsed().as_secs_f64();
        }
    }
    for (((postgres, broker), seconds), name) in pairs.iter().zip(seconds).zip(["without", "with a stuck job"]) {
        let messages = (TURNS * TURN_MESSAGES) as f64;
        println!(
            "{name}: {:.0} a second, peak {:.0} MB, {:.1} B of WAL each, {} open ranges",
            messages / seconds,
            megabytes(broker, "VmHWM"),
            wal_bytes(postgres).await / messages,
            postgres.sql("select count(*) from freshq.open_ranges").await,
        );
    }
}

async fn push_and_complete(broker: &Broker) {
    let client = broker.client();
    let query = PopQuery {
        batch: Some(BATCH as i64),
        wait: Some(true),
        consumer_group: Some("g".to_owned()),
        subscription_mode: Some("all".to_owned()),
        ..PopQuery::default()
    };
    for _ in 0..TURN_MESSAGES / CLIENTS / BATCH {
        client.push("q", &Vec::from_iter((0..BATCH).map(|number| Outgoing::json(&number).unwrap()))).await.unwrap();
        let messages = client.pop("q", &query).await.unwrap();
        assert_eq!(messages.len(), BATCH);
        let results = client.ack(messages.iter().map(|message| message.ack(AckStatus::Completed)).collect()).await;
        assert!(results.unwrap().iter().all(|result| result.success));
    }
}
