//! `freshq scale`.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Broker, Process, eventually, refused, start};
use crate::work::{has_ended, is_running};

const POLITE: &str =
    r#"trap 'echo "stopped $FRESHQ_QUEUE $FRESHQ_GROUP"; exit' TERM; echo "copy $$"; sleep 600 & wait"#;

fn scaler(broker: &Broker, flags: &[&str], script: &str) -> Process {
    Process::start(broker.cli(&["scale", "q", "--group", "g"]).args(flags).args(["--", "sh", "-c", script]))
}

fn copies(scaler: &Process) -> Vec<Pid> {
    let output = scaler.output();
    let started = output.lines().filter_map(|line| Pid::from_raw(line.strip_prefix("copy ")?.parse().ok()?));
    started.filter(|copy| is_running(*copy)).collect()
}

async fn runs(scaler: &Process, count: usize) -> Vec<Pid> {
    eventually(&format!("{count} copies run"), async || copies(scaler).len() == count).await;
    copies(scaler)
}

async fn desire(broker: &Broker, workers: u32) {
    broker.promise("q", "g", json!({"maxLagSeconds": 5, "minWorkers": workers})).await;
}

#[tokio::test]
async fn it_keeps_the_desired_copies_replaces_the_dead_and_outlasts_the_broker() {
    let (_postgres, mut broker) = start().await;
    assert!(refused(&mut broker.cli(&["scale", "q", "--group", "g", "--", "true"])).contains("freshq promise set"));
    desire(&broker, 3).await;
    assert!(
        refused(&mut broker.cli(&["scale", "q", "--group", "g", "--", "no-such-program"])).contains("cannot start")
    );
    let mut scaler = scaler(&broker, &[], POLITE);
    let first = runs(&scaler, 3).await[0];
    kill_process(first, Signal::KILL).unwrap();
    has_ended(first).await;
    let before_outage = runs(&scaler, 3).await;

    broker.process.stop(Signal::KILL).await;
    eventually("it notices", async || scaler.output().contains("cannot follow the promise")).await;
    broker.start_again().await;
    assert_eq!(copies(&scaler), before_outage);

    desire(&broker, 1).await;
    runs(&scaler, 1).await;
    assert!(scaler.stop(Signal::TERM).await.success());
    assert_eq!((copies(&scaler).len(), scaler.output().matches("stopped q g").count()), (0, 3));
}

#[tokio::test]
async fn a_copy_has_its_grace_even_behind_a_script_and_is_then_killed() {
    let (_postgres, broker) = start().await;
    desire(&broker, 1).await;
    let finishing = r#"sh -c 'trap "sleep 0.3; echo finished; exit" TERM; echo "copy $$"; sleep 600 & wait'; true"#;
    let deaf = r#"trap '' TERM; echo "copy $$"; sleep 600"#;
    for (script, grace, ending) in [(finishing, "60s", "finished"), (deaf, "200ms", "is killed")] {
        let mut scaler = scaler(&broker, &["--grace", grace], script);
        let copy = runs(&scaler, 1).await[0];
        assert!(scaler.stop(Signal::TERM).await.success());
        has_ended(copy).await;
        assert!(scaler.output().contains(ending), "{}", scaler.output());
    }
}

#[tokio::test]
async fn scalers_share_the_workers_and_leave_no_copy_behind() {
    let (_postgres, broker) = start().await;
    desire(&broker, 8).await;
    let single = scaler(&broker, &[], POLITE);
    let mut double = scaler(&broker, &["--workers-per-copy", "2"], POLITE);
    eventually("they share", async || (copies(&single).len(), copies(&double).len()) == (4, 2)).await;
    double.stop(Signal::KILL).await;
    runs(&double, 0).await;
    runs(&single, 8).await;
}

#[tokio::test]
#[ignore = "needs a python3 with queen-mq"]
async fn a_consumer_on_queens_client_grows_with_its_backlog_and_shrinks_again() {
    let (_postgres, broker) = start().await;
    broker.promise("q", "g", json!({"maxLagSeconds": 2, "minWorkers": 0, "maxWorkers": 4})).await;
    let mut scaler = scaler(&broker, &[], r#"echo "copy $$"; exec python3 examples/python/consumer.py"#);
    let items = (0..300).map(|n| json!({"queue": "q", "partition": n.to_string(), "payload": {"order": n}}));
    broker.post("push", json!({"items": Vec::from_iter(items)})).await;
    runs(&scaler, 4).await;
    broker.drained().await;
    runs(&scaler, 0).await;
    assert_eq!(scaler.output().matches("billed order").count(), 300);

    // A stop in the middle of the work leaves nothing leased.
    broker.push("q", "p", (0..300).map(|order| json!({"order": order}))).await;
    eventually("it works again", async || scaler.output().matches("billed order").count() > 302).await;
    assert!(scaler.stop(Signal::TERM).await.success());
    assert_eq!(broker.messages("messages?status=processing").await.len(), 0, "{}", scaler.output());
}
