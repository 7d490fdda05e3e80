//! Troubles that last. Every place that tells of a group must give the same state, cause and remedy.

use std::future::pending;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::Stage;
use crate::support::{Process, eventually, run};

struct Truth {
    state: &'static str,
    cause: &'static str,
    /// A part of the evidence, and one of the remedy.
    evidence: &'static str,
    remedy: &'static str,
}

/// Each row is a function that brings the situation about, and what must then be said. `meanwhile` goes on throughout.
macro_rules! situations {
    ($($arrange:ident $(with $config:literal)? $(meanwhile $load:ident)? => $state:literal, $cause:literal, $evidence:literal, $remedy:literal;)*) => {
        mod is_diagnosed {
            $(#[tokio::test]
            async fn $arrange() {
                let mut stage = super::Stage::new(concat!($($config)?)).await;
                super::$arrange(&mut stage).await;
                let truth = super::Truth { state: $state, cause: $cause, evidence: $evidence, remedy: $remedy };
                tokio::select! {
                    () = super::check(&stage, &truth) => {}
                    () = async { $(super::$load(&stage).await;)? super::pending().await } => {}
                }
            })*
        }
    };
}

situations! {
    nobody_works => "stalled", "no_workers", "No worker is running", "freshq work q --group g --autoscale --from-start";
    a_scalers_copies_crash => "stalled", "no_workers", "No worker is running", "A scaler is running";
    all_become_dead_letters => "broken", "failing_handlers", "exit status: 1", "freshq dlq replay q --group g";
    the_mail_server_is_down => "at_risk", "failing_handlers", "smtp down", "freshq queue pause q --group g";
    two_workers_for_six meanwhile thirty_a_second => "broken", "too_few_workers", "With 2 workers", "add workers";
    the_most_workers_run => "broken", "at_max_workers", "no more than 2", "freshq promise set q g --within 2s --max-workers 50";
    a_handler_outlasts_the_promise meanwhile one_at_a_time => "broken", "slow_handlers", "A handler takes", "freshq promise set q g";
    a_handler_hangs => "stalled", "slow_handlers", "Workers hold 1 message", "hangs";
    one_key_has_it_all => "broken", "hot_partition", r#"Partition "hot" holds"#, "Split that key";
    poison_holds_up_a_partition => "stalled", "blocked_partition", "holds up 4 messages", "freshq queue set q --unordered";
    there_is_one_partition => "broken", "few_partitions", "only 1 partition", "freshq queue set q --unordered";
    workers_ask_for_another_partition meanwhile ask_for_another_partition => "stalled", "idle_workers", "none is taken", "other partitions";
    the_group_is_paused => "kept", "paused", "The group is paused, with 3 messages", "freshq queue resume q --group g";
    a_rate_limit_refuses with "[[limits]]\nrefill_per_second = 1\nring_capacity = 0" meanwhile keep_pushing
        => "kept", "refused_producers", "A rate limit has refused", "refill_per_second";
    the_queue_is_full meanwhile keep_pushing => "kept", "refused_producers", "maxSize of 2", "freshq queue set q --max-size 4";
    another_groups_backpressure_refuses meanwhile keep_pushing
        => "kept", "refused_producers", r#"Backpressure for the promise of group "slow""#, "freshq why q";
    commits_are_slow => "broken", "slow_database", "A commit takes", "freshq doctor";
    the_database_is_read_only => "kept", "unwritable_database", "read-only", "default_transaction_read_only";
}

async fn check(stage: &Stage, truth: &Truth) {
    let status =
        stage.until(truth.cause, |status| status["state"] == truth.state && status["cause"] == truth.cause).await;
    assert!(status["remedy"].as_str().unwrap().contains(truth.remedy), "{status}");
    if truth.cause == "no_workers" {
        assert_eq!(status["onTimeShare"], 0.0);
    }
    let is_told = |text: String| text.contains(truth.evidence) && text.contains(truth.remedy);
    for command in [&["why", "q"][..], &["why", "q", "g"], &["lag"], &["doctor"]] {
        eventually(&format!("{command:?} tells it"), async || is_told(output_of(stage.broker.cli(command)).await))
            .await;
    }
    for view in ["promises", "group?queue=q&group=g", "capacity"] {
        eventually(&format!("{view} tells it"), async || is_told(stage.page(view).await)).await;
    }
    let series = format!(r#"freshq_group_cause{{queue="q",group="g",cause="{}"}}"#, truth.cause);
    eventually("the metrics tell it", async || stage.broker.metric(&series).await == 1.0).await;
    if truth.state != "kept" {
        // An alert has the cause of its moment, which the figures of the next seconds may sharpen.
        let has_come =
            || stage.alerts.lock().iter().any(|alert| alert["state"] == truth.state && alert["remedy"].is_string());
        eventually("the webhook is told", async || has_come()).await;
    }

    let command = status["causes"][0]["command"].as_str().unwrap_or_default();
    if command.starts_with("freshq ") && !command.ends_with("your-handler") {
        let pasted = command.replace("freshq ", concat!(env!("CARGO_BIN_EXE_freshq"), " "));
        run(Command::new("sh").args(["-ec", &pasted]).env("FRESHQ_URL", &stage.broker.url));
    }
}

/// It lets the load and the alert receiver go on meanwhile.
async fn output_of(mut command: Command) -> String {
    tokio::task::spawn_blocking(move || run(&mut command)).await.unwrap()
}

async fn thirty_a_second(stage: &Stage) {
    loop {
        stage.push(30, 20).await;
        sleep(Duration::from_secs(1)).await;
    }
}

async fn one_at_a_time(stage: &Stage) {
    loop {
        stage.push(1, 1).await;
        stage.broker.drained().await;
    }
}

async fn keep_pushing(stage: &Stage) {
    loop {
        stage.broker.try_push("q", "p", [1]).await;
        sleep(Duration::from_millis(20)).await;
    }
}

async fn ask_for_another_partition(stage: &Stage) {
    loop {
        stage.broker.get("pop/queue/q/partition/other?consumerGroup=g&wait=true").await;
    }
}

async fn nobody_works(stage: &mut Stage) {
    stage.promise(1).await;
    stage.push(3, 3).await;
}

async fn a_scalers_copies_crash(stage: &mut Stage) {
    stage.promise(1).await;
    stage.workers.push(Process::start(&mut stage.broker.cli(&["scale", "q", "--group", "g", "--", "false"])));
    eventually("it runs", async || stage.workers[0].output().contains("has exited")).await;
    stage.push(3, 3).await;
}

async fn all_become_dead_letters(stage: &mut Stage) {
    stage.promise(600).await;
    stage.push(10, 2).await;
    stage.work("", "exit 1");
    let status = stage.until("all have failed", |status| status["depth"] == 0 && status["onTimeShare"] == 0.0).await;
    assert_eq!((&status["failureRate"], &status["lastError"]), (&json!(1.0), &json!("exit status: 1")));
    assert_eq!(stage.broker.metric("freshq_messages_failed_total").await, 40.0);
    assert_eq!(stage.broker.metric("freshq_messages_dead_lettered_total").await, 10.0);
}

async fn the_mail_server_is_down(stage: &mut Stage) {
    stage.broker.configure("q", json!({"retryLimit": 1_000_000})).await;
    stage.promise(30).await;
    stage.push(1, 1).await;
    stage.work("", "sleep 0.05; echo 'smtp down' >&2; exit 1");
}

async fn two_workers_for_six(stage: &mut Stage) {
    stage.promise(2).await;
    stage.work("--concurrency 2", "sleep 0.2");
}

async fn the_most_workers_run(stage: &mut Stage) {
    stage.broker.promise("q", "g", json!({"maxLagSeconds": 2, "maxWorkers": 2})).await;
    stage.push(5000, 50).await;
    stage.work("--autoscale", "sleep 0.1");
}

async fn a_handler_outlasts_the_promise(stage: &mut Stage) {
    stage.promise(3).await;
    stage.work("", "sleep 3.2");
}

async fn a_handler_hangs(stage: &mut Stage) {
    stage.promise(1).await;
    stage.push(3, 1).await;
    stage.work("--batch-limit 1 --timeout 10min", "sleep 600");
}

async fn one_key_has_it_all(stage: &mut Stage) {
    stage.promise(2).await;
    stage.push(20, 20).await;
    stage.broker.push("q", "hot", 0..5000).await;
    stage.work("--concurrency 4", "sleep 0.05");
}

async fn poison_holds_up_a_partition(stage: &mut Stage) {
    stage.broker.configure("q", json!({"retryDelay": 600_000})).await;
    stage.promise(1).await;
    stage.push(30, 30).await;
    stage.broker.push("q", "p0", ["poison", "1", "2", "3", "4"]).await;
    stage.work("", "! grep -q poison");
}

async fn there_is_one_partition(stage: &mut Stage) {
    stage.promise(2).await;
    stage.push(5000, 1).await;
    stage.work("--concurrency 4", "sleep 0.05");
}

async fn workers_ask_for_another_partition(stage: &mut Stage) {
    nobody_works(stage).await;
}

async fn the_group_is_paused(stage: &mut Stage) {
    stage.promise(1).await;
    stage.broker.configure("q", json!({})).await;
    stage.broker.post("resources/queues/q/pause", json!({"consumerGroup": "g"})).await;
    stage.push(3, 3).await;
}

async fn a_rate_limit_refuses(stage: &mut Stage) {
    stage.promise(600).await;
}

async fn the_queue_is_full(stage: &mut Stage) {
    stage.broker.configure("q", json!({"maxSize": 2})).await;
    stage.promise(600).await;
}

async fn another_groups_backpressure_refuses(stage: &mut Stage) {
    stage.broker.promise("q", "slow", json!({"maxLagSeconds": 86_400, "backpressure": true})).await;
    stage.push(10_000, 1).await;
    stage.promise(600).await;
}

async fn commits_are_slow(stage: &mut Stage) {
    stage.postgres.set("commit_siblings", "0").await;
    stage.postgres.set("commit_delay", "100000").await;
    stage.promise(2).await;
    stage.push(5000, 100).await;
    stage.work("", "true");
}

async fn the_database_is_read_only(stage: &mut Stage) {
    stage.promise(600).await;
    stage.postgres.set("default_transaction_read_only", "on").await;
}
