use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::processor::{SETTLING, Usage};
use crate::support::{Broker, Postgres, Process, file, freshq, run, start};
use crate::{megabytes, roomy};

const SINGLE: &str = "--batch 1 --producers 64 --partitions 1024 --pop-batch 100";

fn bench(broker: &Broker, flags: &str) -> Value {
    serde_json::from_str(&run(broker.cli(&["bench", "--json"]).args(flags.split_whitespace()))).unwrap()
}

pub(crate) async fn partitions() {
    for count in [100, 1_000_000] {
        let (postgres, mut broker) = roomy("").await;
        for first in (0..count).step_by(5000) {
            let items = (first..count.min(first + 5000))
                .map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": n}));
            broker.post("push", json!({"items": Vec::from_iter(items)})).await;
            broker
                .call(
                    "GET",
                    "pop/queue/q?consumerGroup=g&subscriptionMode=all&batch=5000&partitions=0&autoAck=true",
                    "",
                )
                .await;
        }
        postgres.sql("vacuum analyze").await;
        postgres.sql("checkpoint").await;
        let in_use = megabytes(&broker, "VmRSS");
        let started = Instant::now();
        broker.restart(Signal::KILL).await;
        let ready = started.elapsed();
        broker.get("lag").await;
        println!("{count} partitions: serves after {ready:.1?}, knows every backlog after {:.1?}", started.elapsed());
        for path in [
            "resources/queues",
            "resources/queues/q?limit=100&after=5",
            "consumer-groups",
            "/dashboard/views/group?queue=q&group=g",
        ] {
            let started = Instant::now();
            broker.get(path).await;
            println!("  {path}: {:.0?}", started.elapsed());
        }
        if count > 100 {
            sleep(SETTLING).await;
        }
        let idle = Usage::measure(&postgres, &broker, Duration::from_secs(20)).await.total();
        println!(
            "  idle: {idle:.1} ms of processor a second; {in_use:.0} MB after the load, {:.0} MB after a restart",
            megabytes(&broker, "VmRSS")
        );
    }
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

pub(crate) async fn planner() {
    let loads =
        [("batched", "--batch 100"), ("single", SINGLE), ("scattered", "--batch 100 --scatter --partitions 10k")];
    let samples = unseen_samples();
    for (slow, (disk, settings)) in
        [("fast", ""), ("slow", "commit_delay = 5000\ncommit_siblings = 0")].into_iter().enumerate()
    {
        for (index, (load, flags)) in loads.into_iter().enumerate() {
            let ((postgres, broker), (sample, path)) = (roomy(settings).await, &samples[(slow + index) % 2]);
            let flags = format!("{flags} --sample {}", path.path().display());
            let measured = bench(&broker, &flags);
            let mut plan =
                freshq(&["plan", "--json", "--rate", &measured["rate"].to_string(), "--database-url", &postgres.url()]);
            let plan: Value = serde_json::from_slice(&plan.args(flags.split(' ')).output().unwrap().stdout).unwrap();
            let disk_figure =
                plan["figures"].as_array().unwrap().iter().find(|one| one["key"] == "diskBytesPerMessage").unwrap();
            let compare = |planned: &Value, measured: &Value| {
                let planned = planned.as_f64().unwrap();
                let measured = measured.as_f64().unwrap();
                format!("{planned:.0} planned, {measured:.0} measured ({:+.0}%)", 100.0 * (planned / measured - 1.0))
            };
            let ceiling = compare(&plan["ceiling"], &measured["rate"]);
            let bytes = compare(&disk_figure["value"], &measured["diskBytesPerMessage"]);
            println!("{load}, {disk} commit, {sample}: ceiling {ceiling}; bytes {bytes}");
        }
    }
}

pub(crate) async fn tenfold() {
    let large = file(
        (0..500)
            .map(|_| format!("\"{}\"\n", String::from_iter((0..2500).map(|_| fastrand::alphanumeric()))))
            .collect::<String>(),
    );
    let payload = format!("--sample {}", large.path().display());
    for (name, flags) in [("usual", ""), ("payload", &payload), ("batch", "--batch 1000"), ("groups", "--groups 10")] {
        let (_postgres, broker) = roomy("").await;
        let rate = bench(&broker, &format!("--count 300k {flags}"))["rate"].as_f64().unwrap();
        println!("{name}: 300,000 messages in {:.1} s, {:.0} MB", 3e5 / rate, megabytes(&broker, "VmHWM"));
    }
    for rounds in [10, 100] {
        let (_postgres, broker) = start().await;
        broker.configure("q", json!({"dedupWindowSeconds": 0})).await;
        broker.messages("pop/queue/q").await;
        let started = Instant::now();
        for round in 0..rounds {
            broker.push("q", &(round % 10).to_string(), vec!["x".repeat(250); 10_000]).await;
        }
        while broker.call("GET", "pop/queue/q?batch=5000&autoAck=true", "").await.status == 200 {}
        println!(
            "a backlog of {rounds}0,000: filled and drained in {:.1?}, {:.0} MB",
            started.elapsed(),
            megabytes(&broker, "VmHWM")
        );
    }
}

/// Prints a line for each period while `freshq bench` runs, and then its report.
async fn watch(postgres: &Postgres, broker: &Broker, flags: &str, period: u64, mut after: impl AsyncFnMut(u64)) {
    let mut load = Process::start(broker.cli(&["bench"]).args(flags.split(' ')));
    for seconds in (1..).map(|periods| periods * period) {
        let before = broker.metric("freshq_messages_completed_total").await;
        sleep(Duration::from_secs(period)).await;
        if load.has_ended() {
            return println!("{}", load.output());
        }
        let rate = (broker.metric("freshq_messages_completed_total").await - before) / period as f64;
        let size = postgres.sql("select pg_database_size('app') / 1000000").await;
        println!(
            "{seconds:>4} s: {rate:>7.0} messages a second, database {size} MB, broker {:.0} MB",
            megabytes(broker, "VmRSS")
        );
        after(seconds).await;
    }
}

pub(crate) async fn retention() {
    let (postgres, broker) = roomy("").await;
    watch(&postgres, &broker, "--count 100M --partitions 1000 --retention 60s --dedup-window 60s", 30, async |_| {})
        .await;
}

/// Holds a snapshot from the first half minute on, for five minutes.
pub(crate) async fn snapshot() {
    let (postgres, broker) = roomy("").await;
    let holder = postgres.connect("app").await;
    let hold = async |seconds| match seconds {
        30 => holder.batch_execute("begin isolation level repeatable read; select txid_current()").await.unwrap(),
        330 => holder.batch_execute("commit").await.unwrap(),
        _ => {}
    };
    watch(&postgres, &broker, &format!("{SINGLE} --duration 395s"), 30, hold).await;
}
