//! `freshq work`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Broker, Process, eventually, refused, start};

fn worker(broker: &Broker, flags: &[&str], script: &str) -> Process {
    Process::start(
        broker.cli(&["work", "q", "--group", "g", "--from-start"]).args(flags).args(["--", "sh", "-c", script]),
    )
}

#[tokio::test]
async fn the_exit_status_decides_and_no_shell_reads_the_message() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 1})).await;
    broker.push("q", "$(exit 1)", ["bad", "good; exit 9"]).await;
    let script = r#"read -r data; [ "$data" != '"bad"' ] || { echo "no $FRESHQ_ATTEMPT" >&2; exit 3; }; echo "$FRESHQ_PARTITION $data""#;
    let mut worker = worker(&broker, &[], script);
    eventually("both are settled", async || broker.get("lag").await[0]["depth"] == 0).await;
    assert!(worker.stop(Signal::TERM).await.success());
    assert_eq!(broker.messages("dlq").await[0]["errorMessage"], "exit status: 3: no 2");
    let output = worker.output();
    assert!(
        output.contains(r#"$(exit 1) "good; exit 9""#) && output.contains("lease budget 47.1s, shutdown budget 32.1s"),
        "{output}"
    );
}

#[tokio::test]
async fn a_timeout_kills_all_that_the_command_started() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", [1]).await;
    let worker = worker(&broker, &["--timeout", "1s"], "sleep 200 & echo child $!; wait");
    eventually("it times out", async || broker.get("dlq").await["total"] == 1).await;
    let child = worker.output().lines().find_map(|line| line.strip_prefix("child ").map(str::to_owned)).unwrap();
    let state = || std::fs::read_to_string(format!("/proc/{child}/stat")).unwrap_or_default();
    eventually("the child is dead", async || !state().contains("(sleep) S")).await;
}

#[tokio::test]
async fn a_command_that_cannot_start_fails_no_message() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", [1]).await;
    let script = crate::support::file("#!/no/such/interpreter\n").into_temp_path();
    std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    for program in ["no-such-program", script.to_str().unwrap()] {
        assert!(
            refused(&mut broker.cli(&["work", "q", "--group", "g", "--from-start", "--", program]))
                .contains("cannot start")
        );
    }
    assert_eq!(broker.get("dlq").await["total"], 0);
}

#[tokio::test]
async fn the_messages_of_a_killed_worker_run_elsewhere() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let mut doomed = worker(&broker, &[], "echo started; while kill -0 $PPID; do sleep 0.1; done");
    eventually("it has started", async || doomed.output().contains("started")).await;
    doomed.stop(Signal::KILL).await;
    assert_eq!(broker.pop("q", "wait=true&timeout=30000").await[0]["attempt"], 2);
}
