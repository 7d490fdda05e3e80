use std::future::{pending, ready};
use std::time::{Duration, Instant};

use freshq_client::{Client, Settings};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{Process, eventually, start};
use crate::{completed, percentile};

/// No-op consumers, and the times at which they are called.
fn consumers(
    client: &Client,
    queue: &str,
    groups: Vec<String>,
    settings: Settings,
) -> (JoinSet<()>, UnboundedReceiver<Instant>) {
    let (calls, called) = unbounded_channel();
    let tasks = groups.into_iter().map(|group| {
        let consumer = client.consumer(queue, &group).from_start().settings(settings);
        let calls = calls.clone();
        async move { _ = consumer.run(move |_| ready(_ = calls.send(Instant::now())), pending::<()>()).await }
    });
    (tasks.collect(), called)
}

pub(crate) async fn run() {
    let (postgres, broker) = start().await;
    let client = broker.client();
    for partition in 0..32 {
        broker.push("backlog", &partition.to_string(), 0..15_000).await;
    }
    for batch in [1, 4, 100] {
        let settings = Settings { batch_limit: Some(batch), ..Settings::default() };
        let (_tasks, called) = consumers(&client, "backlog", vec![batch.to_string()], settings);
        sleep(Duration::from_secs(1)).await;
        let before = called.len();
        sleep(Duration::from_secs(3)).await;
        println!("batch limit {batch}: {} messages a second", (called.len() - before) / 3);
    }

    let application = postgres.connect("app").await;
    for (queue, groups) in [("one", 1), ("fifty", 50), ("sql", 1)] {
        broker.parked(0).await;
        let (_tasks, mut called) =
            consumers(&client, queue, (0..groups).map(|n| n.to_string()).collect(), Settings::default());
        let mut delays = Vec::new();
        broker.parked(groups).await;
        for _ in 0..100 {
            sleep(Duration::from_millis(fastrand::u64(30..80))).await;
            let sent = Instant::now();
            match queue {
                "sql" => application.batch_execute("select freshq.push('sql', '0')").await.unwrap(),
                _ => broker.push(queue, "p", [0]).await,
            }
            for _ in 0..groups {
                delays.push(called.recv().await.unwrap() - sent);
            }
        }
        println!("quiet arrival, {queue}: p95 {:.1?}", percentile(delays, 0.95));
    }

    for count in [1, 100] {
        broker.parked(0).await;
        let (_tasks, _called) = consumers(&client, "idle", vec!["g".to_owned(); count], Settings::default());
        broker.parked(count as u32).await;
        let before = broker.metric("freshq_statements_total").await;
        sleep(Duration::from_secs(5)).await;
        println!(
            "{count} idle consumers: {:.0} statements a second",
            (broker.metric("freshq_statements_total").await - before) / 5.0
        );
    }

    broker.push("crash", "p", [0]).await;
    let script = "echo started; sleep 20";
    let mut doomed =
        Process::start(&mut broker.cli(&["work", "crash", "--group", "g", "--from-start", "--", "sh", "-c", script]));
    eventually("it has started", async || doomed.output().contains("started")).await;
    let ((_tasks, mut called), killed) =
        (consumers(&client, "crash", vec!["g".to_owned()], Settings::default()), Instant::now());
    doomed.stop(Signal::KILL).await;
    println!("after kill -9, the message runs elsewhere in {:.1?}", called.recv().await.unwrap() - killed);
}

/// `freshq work` with its default settings, and a handler in Python that reads its message and does nothing.
pub(crate) async fn persistent() {
    const ONCE: &str = "import json, sys; json.load(sys.stdin)";
    const LOOP: &str = r#"
import json, sys
for line in sys.stdin:
    json.loads(line)
    print(json.dumps({"status": "completed"}), flush=True)"#;
    let (_postgres, broker) = start().await;
    broker.unordered("unordered", json!({})).await;
    for partition in 0..32 {
        broker.push("ordered", &partition.to_string(), 0..10_000).await;
        broker.push("unordered", "p", 0..10_000).await;
    }
    let runs = [("", ONCE), ("--persistent", LOOP), ("--persistent --batch-limit 100", LOOP)];
    for queue in ["ordered", "unordered"] {
        for (number, (flags, handler)) in runs.iter().enumerate() {
            let mut command = broker.cli(&["work", queue, "--group", &number.to_string(), "--from-start"]);
            let mut worker =
                Process::start(command.args(flags.split_whitespace()).args(["--", "python3", "-c", handler]));
            sleep(Duration::from_secs(1)).await;
            let before = completed(&broker).await;
            sleep(Duration::from_secs(5)).await;
            let rate = (completed(&broker).await - before) / 5.0;
            println!("{queue:<10}{flags:<32}{rate:>7.0} messages a second");
            worker.stop(Signal::TERM).await;
        }
    }
}
