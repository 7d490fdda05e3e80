//! A million timers at rest, and a hundred thousand that are due together.

use std::time::{Duration, Instant, SystemTime};

use freshq_client::Outgoing;
use freshq_protocol::Time;
use tokio::time::sleep;

use crate::processor::{SETTLING, Usage};
use crate::support::{Broker, Postgres};
use crate::{megabytes, percentile, roomy};

/// Whole minutes, since autovacuum comes once in each and takes a good part of the time.
const AT_REST: Duration = Duration::from_secs(180);
const BURST: u64 = 100_000;

struct Pair {
    broker: Broker,
    postgres: Postgres,
}

impl Pair {
    async fn start() -> Self {
        let (postgres, broker) = roomy("").await;
        Self { broker, postgres }
    }
}

/// Two pairs of broker and PostgreSQL that do just the same can differ by a fifth for as long as they run. So each has
/// the timers in turn, and the means are compared.
pub(crate) async fn at_rest() {
    let first = Pair::start().await;
    let second = Pair::start().await;
    let mut mean_with = 0.0;
    let mut mean_without = 0.0;
    // Each pair will have had the load before it is measured, so they differ only in what is pending.
    set_a_million(&second.broker).await;
    for [with_timers, without_timers] in [[&first, &second], [&second, &first]] {
        without_timers.broker.client().purge("far").await.unwrap();
        set_a_million(&with_timers.broker).await;
        let (with, without) = tokio::join!(usage_at_rest(with_timers), usage_at_rest(without_timers));
        mean_with += with.total() / 2.0;
        mean_without += without.total() / 2.0;
    }
    println!("the means: {mean_with:.2} ms with a million timers, {mean_without:.2} ms without");
}

pub(crate) async fn firing() {
    let (_postgres, broker) = roomy("").await;
    let began = Instant::now();
    set_a_million(&broker).await;
    println!(
        "a million are set in {:.1?}, and the broker peaks at {:.0} MB",
        began.elapsed(),
        megabytes(&broker, "VmHWM")
    );

    let lateness = lateness(&broker).await;
    println!(
        "a lone timer reaches a parked pop p50 {:.1?}, p99 {:.1?} late",
        percentile(lateness.clone(), 0.5),
        percentile(lateness, 0.99)
    );

    let due_at = SystemTime::now() + Duration::from_secs(20);
    set_timers(&broker, "burst", BURST, due_at).await;
    let before = neighbour_waits(&broker, async || SystemTime::now() >= due_at).await;
    let has_fired = async || broker.get("resources/queues/burst/depth").await["pending"] == BURST;
    let during = neighbour_waits(&broker, has_fired).await;
    println!("{BURST} that are due together have fired after {:.1?}", due_at.elapsed().unwrap());
    for (when, waits) in [("before", before), ("meanwhile", during)] {
        let [median, p99] = [0.5, 0.99].map(|share| percentile(waits.clone(), share));
        println!("another queue {when}: push to delivery p50 {median:.1?}, p99 {p99:.1?}");
    }
}

async fn set_a_million(broker: &Broker) {
    set_timers(broker, "far", 1_000_000, SystemTime::now() + Duration::from_secs(86_400)).await;
}

async fn set_timers(broker: &Broker, queue: &str, count: u64, due_at: SystemTime) {
    let client = broker.client();
    for _ in 0..count / 5000 {
        let delayed = (0..5000).map(|number| Outgoing::json(&[number; 20]).unwrap().deliver_at(due_at));
        client.push(queue, &Vec::from_iter(delayed)).await.unwrap();
    }
}

async fn usage_at_rest(Pair { broker, postgres }: &Pair) -> Usage {
    let pending = postgres.sql("select count(*) from freshq.timers").await;
    // Otherwise the one pass of autovacuum after the load would count as rest.
    postgres.sql("vacuum analyze").await;
    postgres.sql("checkpoint").await;
    sleep(SETTLING).await;
    let usage = Usage::measure(postgres, broker, AT_REST).await;
    println!(
        "{pending} pending: {:.2} ms of processor a second at rest, {:.2} in the broker and {:.2} in PostgreSQL",
        usage.total(),
        usage.broker,
        usage.postgres
    );
    usage
}

async fn lateness(broker: &Broker) -> Vec<Duration> {
    let mut all = Vec::new();
    for _ in 0..100 {
        let due_at = SystemTime::now() + Duration::from_millis(fastrand::u64(30..100));
        broker.client().push("lone", [&Outgoing::json(&0).unwrap().deliver_at(Time::from(due_at))]).await.unwrap();
        assert_eq!(broker.pop("lone", "wait=true&autoAck=true").await.len(), 1);
        all.push(due_at.elapsed().unwrap());
    }
    all
}

async fn neighbour_waits(broker: &Broker, is_over: impl AsyncFn() -> bool) -> Vec<Duration> {
    let mut waits = Vec::new();
    while !is_over().await {
        for _ in 0..10 {
            let sent = Instant::now();
            tokio::join!(broker.push("neighbour", "p", [0]), broker.pop("neighbour", "wait=true&autoAck=true"));
            waits.push(sent.elapsed());
            sleep(Duration::from_millis(5)).await;
        }
    }
    waits
}
