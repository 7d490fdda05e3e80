use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::processor::{SETTLING, Usage};
use crate::support::{Broker, Postgres, Process, file, run, start};
use crate::{ROOMY, completed, megabytes, roomy};

pub(crate) const SINGLE: &str = "--batch 1 --producers 64 --partitions 1024 --pop-batch 100";

pub(crate) fn bench(broker: &Broker, flags: &str) -> Value {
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

const TURN: Duration = Duration::from_millis(250);

/// Lets each load run alone for one turn. Loads that alternate this quickly meet the same noise on the machine.
async fn take_turns(loads: &[Process]) {
    for load in loads {
        load.signal(Signal::CONT);
        sleep(TURN).await;
        load.signal(Signal::STOP);
    }
}

/// Two brokers take turns, one with the usual cache for ids and one with a small one, until that has been given three
/// and then four times the ids that it holds unpacked.
pub(crate) async fn dedup() {
    const CACHE_MB: usize = 16;
    const UNPACKED_IDS: f64 = (CACHE_MB << 20) as f64 / 14.0;

    let servers = [(); 2].map(|()| Postgres::start(ROOMY));
    let usual = Broker::start(&servers[0].url(), "").await;
    let small = Broker::start(&servers[1].url(), &format!("dedup_cache_mb = {CACHE_MB}")).await;
    let flags = ["bench", "--duration", "1h", "--producers", "4", "--batch", "100", "--partitions", "100"];
    let loads = [&usual, &small].map(|broker| Process::start(&mut broker.cli(&flags)));
    let pushed = async |broker: &Broker| broker.metric("freshq_messages_pushed_total").await;
    for times in [2.5, 3.0, 3.5, 4.0] {
        let before = [pushed(&usual).await, pushed(&small).await];
        while pushed(&small).await < times * UNPACKED_IDS {
            take_turns(&loads).await;
        }
        println!(
            "up to {times} times the ids: {:.0}% of the speed, {} ids read back, {:.0} MB",
            100.0 * (pushed(&small).await - before[1]) / (pushed(&usual).await - before[0]),
            small.metric("freshq_dedup_ids_read_total").await,
            megabytes(&small, "VmHWM")
        );
    }
}

/// Prints a line for each half minute while `freshq bench` runs, and then its report.
pub(crate) async fn retention() {
    const PERIOD: u64 = 30;

    let (postgres, broker) = roomy("").await;
    let flags = "--count 100M --partitions 1000 --retention 60s --dedup-window 60s";
    let mut load = Process::start(broker.cli(&["bench"]).args(flags.split(' ')));
    for seconds in (1..).map(|periods| periods * PERIOD) {
        let before = completed(&broker).await;
        sleep(Duration::from_secs(PERIOD)).await;
        if load.has_ended() {
            return println!("{}", load.output());
        }
        let rate = (completed(&broker).await - before) / PERIOD as f64;
        let size = postgres.sql("select pg_database_size('app') / 1000000").await;
        println!(
            "{seconds:>4} s: {rate:>7.0} messages a second, database {size} MB, broker {:.0} MB",
            megabytes(&broker, "VmRSS")
        );
    }
}

/// Two brokers take turns, each on its own database. One database holds a snapshot for five minutes of its load.
pub(crate) async fn snapshot() {
    const MINUTE: Duration = Duration::from_secs(60);
    const TURNS_A_MINUTE: u128 = MINUTE.as_millis() / TURN.as_millis();

    let (_usual_postgres, usual) = roomy("").await;
    let (held_postgres, held) = roomy("").await;
    let holder = held_postgres.connect("app").await;
    let start_load =
        |broker: &Broker| Process::start(broker.cli(&["bench", "--duration", "1h"]).args(SINGLE.split(' ')));
    let loads = [&usual, &held].map(start_load);
    let compare_a_minute = async |name: &str| {
        let usual_before = completed(&usual).await;
        let held_before = completed(&held).await;
        for _ in 0..TURNS_A_MINUTE {
            take_turns(&loads).await;
        }
        let usual_rate = (completed(&usual).await - usual_before) / MINUTE.as_secs_f64();
        let held_rate = (completed(&held).await - held_before) / MINUTE.as_secs_f64();
        println!("{name}: {held_rate:.0} messages a second, {:.0}% of {usual_rate:.0}", 100.0 * held_rate / usual_rate);
    };

    compare_a_minute("the minute before").await;
    holder.batch_execute("begin isolation level repeatable read; select txid_current()").await.unwrap();
    for minute in 1..=5 {
        compare_a_minute(&format!("minute {minute} of the snapshot")).await;
    }
    holder.batch_execute("commit").await.unwrap();
    for minute in 1..=2 {
        compare_a_minute(&format!("minute {minute} after it")).await;
    }
}
