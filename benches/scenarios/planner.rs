//! Holds what `freshq plan` says against what `freshq bench` finds.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::capacity::{SINGLE, bench};
use crate::support::{Broker, Postgres, Process, eventually, file, freshq};
use crate::{megabytes, roomy, wal_bytes};

/// The host's speed changes from one moment to the next, so the round with the median error is shown.
const ROUNDS: usize = 3;
/// The deduplication window of the steady load. That runs a little longer, so the window fills.
const WINDOW: Duration = Duration::from_secs(10);

struct Comparison {
    planned: f64,
    measured: f64,
}

impl Comparison {
    fn error(&self) -> f64 {
        self.planned / self.measured - 1.0
    }

    fn print(&self, name: &str) {
        let Self { planned, measured } = self;
        println!("  {name}: {planned:.0} planned, {measured:.0} measured ({:+.0}%)", 100.0 * self.error());
    }
}

pub(crate) async fn run() {
    let loads =
        [("batched", "--batch 100"), ("single", SINGLE), ("scattered", "--batch 100 --scatter --partitions 10k")];
    let disks = [("fast", ""), ("slow", "commit_delay = 5000\ncommit_siblings = 0")];
    let samples = unseen_samples();
    for (disk_index, (disk, settings)) in disks.into_iter().enumerate() {
        for (load_index, (load, flags)) in loads.into_iter().enumerate() {
            let (sample, path) = &samples[(disk_index + load_index) % samples.len()];
            println!("{load}, {disk} commit, {sample}");
            let flags = format!("{flags} --sample {}", path.path().display());
            let ceiling = at_the_ceiling(settings, &flags).await;
            at_a_steady_rate(settings, &flags, ceiling / 2.0).await;
        }
    }
}

/// Compares the ceiling and the bytes on disk, and returns the ceiling that it found.
async fn at_the_ceiling(settings: &str, flags: &str) -> f64 {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let (postgres, broker) = roomy(settings).await;
        let found = bench(&broker, flags);
        let rate = number(&found["rate"]);
        let plan = plan(&postgres, &format!("{flags} --rate {rate}"));
        let ceiling = Comparison { planned: number(&plan["ceiling"]), measured: rate };
        let key = "diskBytesPerMessage";
        rounds.push((ceiling, Comparison { planned: figure(&plan, key), measured: number(&found[key]) }));
    }
    rounds.sort_by(|(a, _), (b, _)| a.error().total_cmp(&b.error()));
    let (ceiling, disk) = &rounds[ROUNDS / 2];
    ceiling.print("ceiling");
    disk.print("bytes on disk");
    ceiling.measured
}

async fn at_a_steady_rate(settings: &str, flags: &str, rate: f64) {
    let (postgres, broker) = roomy(settings).await;
    let flags = format!("{flags} --rate {rate} --dedup-window {}s", WINDOW.as_secs());
    let plan = plan(&postgres, &flags);
    fill_segment_cache(&broker).await;

    let pushed = async || broker.metric("freshq_messages_pushed_total").await;
    let in_the_cache = pushed().await;
    let _load = Process::start(broker.cli(&["bench", "--duration", "1h"]).args(flags.split(' ')));
    eventually("the load runs", async || pushed().await > in_the_cache).await;
    // By now every partition has been created, which a steady load no longer does.
    sleep(WINDOW / 2).await;
    let (wal_before, pushed_before) = (wal_bytes(&postgres).await, pushed().await);
    sleep(WINDOW).await;
    let wal = (wal_bytes(&postgres).await - wal_before) / (pushed().await - pushed_before);
    Comparison { planned: figure(&plan, "walBytesPerSecond") / rate, measured: wal }.print("bytes of WAL");
    Comparison { planned: figure(&plan, "brokerBytes") / 1e6, measured: megabytes(&broker, "VmRSS") }.print("MB");
}

/// The plan allows for a group that has fallen behind.
async fn fill_segment_cache(broker: &Broker) {
    broker.pop("behind", "").await;
    for partition in 0..400 {
        broker.push("behind", &partition.to_string(), vec!["x".repeat(2000); 100]).await;
    }
}

fn plan(postgres: &Postgres, flags: &str) -> Value {
    let mut command = freshq(&["plan", "--json", "--database-url", &postgres.url()]);
    // It fails if the rate is out of its reach, and still prints the plan.
    serde_json::from_slice(&command.args(flags.split(' ')).output().unwrap().stdout).unwrap()
}

fn figure(plan: &Value, key: &str) -> f64 {
    number(&plan["figures"].as_array().unwrap().iter().find(|figure| figure["key"] == key).unwrap()["value"])
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Log lines and sensor readings, neither of which the planner's constants were fitted on.
fn unseen_samples() -> [(&'static str, tempfile::NamedTempFile); 2] {
    let mut random = fastrand::Rng::with_seed(2);
    let mut lines = |line: fn(&mut fastrand::Rng) -> Value| {
        file((0..5000).map(|_| format!("{}\n", line(&mut random))).collect::<String>())
    };
    let log = |r: &mut fastrand::Rng| {
        let frames = (0..r.usize(4..14))
            .map(|_| format!("at com.shop.service.Handler{}.run(Handler.java:{})", r.u8(..20), r.u16(..900)));
        json!({"stack": Vec::from_iter(frames), "level": "ERROR", "trace": format!("{:032x}", r.u128(..)), "at": r.u32(..)})
    };
    [("logs", lines(log)), ("readings", lines(|r| json!({"sensor": r.u16(..), "celsius": r.f32(), "ok": r.bool()})))]
}
