//! `freshq work --persistent`.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, Process, start};
use crate::work::{announced, has_ended};

const DONE: &str = r#"echo '{"status": "completed"}'"#;

fn worker(broker: &Broker, flags: &[&str], script: &str) -> Process {
    let mut command = broker.cli(&["work", "q", "--group", "g", "--from-start", "--persistent"]);
    Process::start(command.args(flags).args(["--", "sh", "-c", script]))
}

async fn errors(broker: &Broker) -> Vec<String> {
    let letters = broker.messages("dlq").await;
    letters.iter().rev().map(|letter| letter["errorMessage"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn one_child_takes_each_message_as_a_line_and_ends_with_its_input() {
    let (_postgres, broker) = start().await;
    let items = r#"{"items": [{"queue": "q", "payload": {
        "n": 1.10}}, {"queue": "q", "payload": "two\nlines"}]}"#;
    broker.call("POST", "push", items).await.ok();
    let script = format!(
        r#"echo "child $$" >&2; while read -r line; do printf 'got %s\n' "$line" >&2; {DONE}; done; echo bye >&2"#
    );
    let mut worker = worker(&broker, &[], &script);
    broker.drained().await;
    assert!(worker.stop(Signal::TERM).await.success());

    let output = worker.output();
    let lines = output.lines().filter_map(|line| line.strip_prefix("got "));
    let messages: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&messages[0]["data"], &messages[1]["data"]), (&json!({"n": 1.1}), &json!("two\nlines")));
    assert_eq!((&messages[1]["attempt"], &messages[1]["queue"]), (&json!(1), &json!("q")));
    assert!(output.contains("1.10") && output.contains("bye") && output.matches("child").count() == 1, "{output}");
}

#[tokio::test]
async fn a_child_that_dies_hangs_or_babbles_fails_its_message_alone() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    let troubles = ["refuse", "die", "leave", "hang", "babble", "flood"];
    broker.push("q", "p", troubles.into_iter().flat_map(|trouble| [trouble, "fine"])).await;
    let script = format!(
        r#"while read -r line; do case $line in
            *refuse*) echo '{{"status": "failed", "error": "no thanks"}}';;
            *die*) echo 'out of memory' >&2; sleep 600 & exit 3;;
            *leave*) exit 0;;
            *hang*) sleep 600 & echo "sleeper $!" >&2; wait;;
            *babble*) echo hello; {DONE};;
            *flood*) cat /dev/zero;;
            *) {DONE};;
        esac; done"#
    );
    let worker = worker(&broker, &["--timeout", "3s"], &script);
    broker.drained().await;
    has_ended(announced(&worker, "sleeper").await).await;
    let expected = [
        "no thanks",
        "exit status: 3: out of memory",
        "without an answer",
        "timed out",
        r#"printed "hello""#,
        "no answer",
    ];
    let errors = errors(&broker).await;
    assert!(
        errors.len() == expected.len() && errors.iter().zip(expected).all(|(error, part)| error.contains(part)),
        "{errors:?}"
    );
    assert_eq!(broker.metric("freshq_messages_completed_total").await, 6.0);
}

#[tokio::test]
async fn a_child_that_ends_between_messages_fails_none() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", (0..20).map(|n| "x".repeat(n % 4 * 50_000))).await;
    let _worker = worker(&broker, &[], &format!("head -n 1 >/dev/null; {DONE}; sleep 0.0$(($$ % 3))"));
    broker.drained().await;
    assert_eq!(errors(&broker).await, [""; 0]);
}

#[tokio::test]
async fn a_command_that_never_reads_ends_the_worker_and_fails_no_message() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", 0..5).await;
    for script in ["echo 'no such script' >&2; exit 2", "echo 'no such script'; exit 2"] {
        let mut worker = worker(&broker, &[], script);
        assert!(!worker.ended().await.success());
        let output = worker.output();
        assert!(output.contains("before it read a message") && output.contains("no such script"), "{output}");
    }
    assert_eq!(broker.metric("freshq_messages_failed_total").await, 0.0);
}

#[tokio::test]
async fn a_child_may_exit_just_before_its_timeout_and_leave_its_stdout_open() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", [1]).await;
    let _worker = worker(&broker, &["--timeout", "1s"], "read -r line; sleep 600 & sleep 0.7; exit 3");
    broker.drained().await;
    assert!(!errors(&broker).await[0].contains("panicked"));
}

#[tokio::test]
async fn there_is_a_child_for_each_worker_and_none_outlives_a_kill() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    broker.push("q", "p", 0..60).await;
    let script = format!(r#"while read -r line; do echo "child $$" >&2; sleep 0.05; {DONE}; done; sleep 600"#);
    let mut worker = worker(&broker, &["--concurrency", "3"], &script);
    broker.drained().await;
    let output = worker.output();
    assert_eq!(HashSet::<&str>::from_iter(output.lines().filter(|line| line.starts_with("child"))).len(), 3);
    worker.stop(Signal::KILL).await;
    has_ended(announced(&worker, "child").await).await;
}

#[tokio::test]
#[ignore = "needs python3 and node"]
async fn the_examples_complete_and_fail_their_messages() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", [json!({"order": 1}), json!({}), json!({"order": 3})]).await;
    for (program, example) in [("python3", "examples/python/handler.py"), ("node", "examples/javascript/handler.mjs")] {
        let mut command =
            broker.cli(&["work", "q", "--group", program, "--from-start", "--persistent", "--", program, example]);
        let mut worker = Process::start(&mut command);
        crate::support::eventually("all are billed", async || worker.output().contains("billed order 3")).await;
        assert!(worker.stop(Signal::TERM).await.success());
        assert!(worker.output().contains("summary.completed=2 summary.failed=1"), "{}", worker.output());
    }
}
