//! Three brokers on one PostgreSQL under seeded faults, and a check of all that their clients saw.
//!
//! `HISTORY_SEEDS=1..21 HISTORY_SECONDS=60 cargo test --release --test system history -- --nocapture` is the long run.

mod check;
mod clients;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{Api, Broker, Postgres, Proxy, eventually};
use check::{Ended, History};
use clients::Clients;

const GROUPS: [&str; 2] = ["plain", "relay"];

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_breaks_a_guarantee_of_an_ordered_queue() {
    check_seeds(History::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_breaks_a_guarantee_of_an_unordered_queue() {
    check_seeds(History { is_unordered: true, ..History::default() }).await;
}

async fn check_seeds(empty: History) {
    let seeds = std::env::var("HISTORY_SEEDS").unwrap_or("0..1".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let seconds = std::env::var("HISTORY_SECONDS").map_or(15, |seconds| seconds.parse().unwrap());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let history = record(empty.clone(), Rng::with_seed(seed), Duration::from_secs(seconds)).await;
        let count = |ended| history.pushes.iter().filter(|push| push.ended == ended).count();
        let [ok, failed, unknown] = [Ended::Ok, Ended::Failed, Ended::Unknown].map(count);
        println!(
            "seed {seed}: {ok} pushes ok, {failed} failed, {unknown} unknown; {} deliveries",
            history.deliveries.len()
        );
        assert!(ok > 100 && failed + unknown > 0, "the run proved nothing");
        assert_eq!(Vec::from_iter(history.faults().into_iter().take(20)), [], "seed {seed}");
    }
}

async fn record(empty: History, mut random: Rng, length: Duration) -> History {
    let postgres = Postgres::start("");
    // Prepared statements are sent without their text. They are known by the format codes of their many parameters.
    let three_binary_parameters = "\0\x01\0\x01\0\x01";
    let proxy = Proxy::start(postgres.port, three_binary_parameters).await;
    let mut brokers = [
        Broker::start(&format!("postgres://app@127.0.0.1:{}/app", proxy.port), "").await,
        Broker::start(
            &postgres.url(),
            "wakeup_url = 'off'\n[[limits]]\nqueue = 'in'\nrefill_per_second = 150\nring_capacity = 0",
        )
        .await,
        Broker::start(&postgres.url(), "dedup_cache_mb = 0\nack_registry_mb = 0\nsegment_cache_mb = 0").await,
    ];
    brokers[0].configure("in", json!({"retryLimit": 1, "ordered": !empty.is_unordered})).await;
    let clients = Arc::new(Clients {
        brokers: brokers.iter().map(|broker| Api::clone(broker)).collect(),
        history: History { groups: GROUPS.into(), ..empty }.into(),
        origin: Instant::now(),
        draining: Default::default(),
    });
    let producers: JoinSet<_> = (0..4).map(|_| clients.clone().produce(random.fork())).collect();
    let mut consumers: JoinSet<_> =
        GROUPS.repeat(4).into_iter().map(|group| clients.clone().consume(group, random.fork())).collect();

    let mut faults = Vec::new();
    while clients.origin.elapsed() < length {
        sleep(Duration::from_millis(random.u64(300..1500))).await;
        if faults.is_empty() {
            faults.extend(0..6);
            random.shuffle(&mut faults);
        }
        let broker = &mut brokers[random.usize(..3)];
        match faults.pop() {
            Some(0) => broker.restart(Signal::KILL).await,
            Some(1) => broker.restart(Signal::TERM).await,
            Some(2) => {
                broker.process.signal(Signal::STOP);
                sleep(Duration::from_millis(random.u64(200..4500))).await;
                broker.process.signal(Signal::CONT);
            }
            Some(3) => tokio::task::block_in_place(|| (postgres.crash(), postgres.control(&["start"])).1),
            _ => proxy.cut_replies(random.u32(1..4)),
        }
        // A broker cannot start while its connections are being cut.
        sleep(Duration::from_millis(300)).await;
        proxy.cut_replies(0);
    }
    clients.draining.cancel();
    producers.join_all().await;
    for broker in &mut brokers {
        broker.ready().await;
    }
    // One fault stays on while the backlog drains.
    brokers[0].process.signal(Signal::STOP);
    let broker = &brokers[2];
    eventually("all have fired", async || broker.get("timers/in").await["rows"] == json!([])).await;
    let is_drained =
        async || broker.get("lag?queue=in").await.as_array().unwrap().iter().all(|group| group["depth"] == 0);
    eventually("the backlog drains", is_drained).await;
    assert!(consumers.try_join_next().is_none(), "a consumer has panicked");
    consumers.shutdown().await;

    let mut history = std::mem::take(&mut *clients.history.lock());
    history.log = broker.drain("audit", "in").await.iter().map(clients::item).collect();
    history.relayed = broker.drain("audit", "out").await.iter().map(|message| clients::item(message).payload).collect();
    let letters = broker.messages("dlq?limit=10000").await;
    history.dead_letters =
        letters.iter().map(|l| (l["consumerGroup"].as_str().unwrap().to_owned(), clients::item(l).id)).collect();
    history
}
