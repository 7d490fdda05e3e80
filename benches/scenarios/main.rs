//! The measurements in `docs/benchmarks.md` that `freshq bench` does not make.
//!
//! `cargo bench --bench scenarios -- NAME...` runs some, and no name runs all. Each starts its own
//! PostgreSQL and broker on loopback, and ends by itself.

mod admission;
mod capacity;
mod consumers;
mod jobs;
mod overload;
mod planner;
mod processor;
mod promises;
#[path = "../../tests/system/support/mod.rs"]
#[allow(unused_imports)]
mod support;
mod timers;

use std::time::Duration;

use futures_util::FutureExt;
use support::{Broker, Postgres};

#[tokio::main]
async fn main() {
    let scenarios = [
        ("overload", overload::run().boxed_local()),
        ("tenants", admission::tenants().boxed_local()),
        ("parked", admission::parked().boxed_local()),
        ("consumers", consumers::run().boxed_local()),
        ("persistent", consumers::persistent().boxed_local()),
        ("promises", promises::run().boxed_local()),
        ("keyless", jobs::keyless().boxed_local()),
        ("mixed", jobs::mixed().boxed_local()),
        ("stuck", jobs::stuck().boxed_local()),
        ("timers", timers::firing().boxed_local()),
        ("timers-at-rest", timers::at_rest().boxed_local()),
        ("partitions", capacity::partitions().boxed_local()),
        ("planner", planner::run().boxed_local()),
        ("dedup", capacity::dedup().boxed_local()),
        ("tenfold", capacity::tenfold().boxed_local()),
        ("retention", capacity::retention().boxed_local()),
        ("snapshot", capacity::snapshot().boxed_local()),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, scenario) in
        scenarios.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|one| one == name))
    {
        println!("\n== {name}");
        scenario.await;
    }
}

const ROOMY: &str = "shared_buffers = 2GB\nmax_wal_size = 8GB";

async fn roomy(settings: &str) -> (Postgres, Broker) {
    let postgres = Postgres::start(&format!("{ROOMY}\n{settings}"));
    let broker = Broker::start(&postgres.url(), "").await;
    (postgres, broker)
}

fn percentile(mut times: Vec<Duration>, share: f64) -> Duration {
    times.sort();
    times[((times.len() - 1) as f64 * share) as usize]
}

/// `field` is `VmRSS` for now, or `VmHWM` for the peak.
fn megabytes(broker: &Broker, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1e3
}

async fn wal_bytes(postgres: &Postgres) -> f64 {
    postgres.sql("select pg_current_wal_lsn() - '0/0'").await.parse().unwrap()
}

async fn completed(broker: &Broker) -> f64 {
    broker.metric("freshq_messages_completed_total").await
}
