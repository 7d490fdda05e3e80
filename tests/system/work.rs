//! `freshq work`.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Broker, Process, eventually, refused, start};

fn worker(broker: &Broker, flags: &[&str], script: &str) -> Process {
    Process::start(
        broker.cli(&["work", "q", "--group", "g", "--from-start"]).args(flags).args(["--", "sh", "-c", script]),
    )
}

/// The process whose id a command has printed after this word.
pub(crate) async fn announced(worker: &Process, word: &str) -> Pid {
    let find = || worker.output().lines().find_map(|line| Pid::from_raw(line.strip_prefix(word)?.trim().parse().ok()?));
    eventually("the command has started", async || find().is_some()).await;
    find().unwrap()
}

pub(crate) fn is_running(process: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid())).is_ok_and(|state| !state.contains(") Z "))
}

pub(crate) async fn has_ended(process: Pid) {
    eventually("the child is dead", async || !is_running(process)).await;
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
    let worker = worker(&broker, &["--timeout", "1s"], "timeout 200 sleep 200 & echo child $!; wait");
    eventually("it times out", async || broker.get("dlq").await["total"] == 1).await;
    has_ended(announced(&worker, "child").await).await;
}

#[tokio::test]
async fn a_command_is_asked_to_stop_at_its_timeout() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", [1]).await;
    let worker =
        worker(&broker, &["--timeout", "1s", "--grace", "1h"], "trap 'echo tidied; exit 0' TERM; sleep 200 & wait");
    eventually("it times out", async || broker.get("dlq").await["total"] == 1).await;
    assert!(worker.output().contains("tidied"));
}

#[tokio::test]
async fn a_timeout_holds_while_nobody_reads_the_workers_stderr() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", 0..3).await;
    let mut command =
        broker.cli(&["work", "q", "--group", "g", "--from-start", "--timeout", "500ms", "--", "sh", "-c"]);
    let mut worker = command.arg("yes >&2").stderr(std::process::Stdio::piped()).spawn().unwrap();
    eventually("all time out", async || broker.get("dlq").await["total"] == 3).await;
    worker.kill().and_then(|()| worker.wait()).unwrap();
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
async fn the_command_of_a_killed_worker_has_ended_when_its_message_runs_elsewhere() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let mut doomed = worker(&broker, &[], "read -r data; timeout 200 sleep 200 & echo child $!; wait");
    let child = announced(&doomed, "child").await;
    doomed.stop(Signal::KILL).await;
    assert_eq!(broker.pop("q", "wait=true&timeout=30000").await[0]["attempt"], 2);
    assert!(!is_running(child));
}

#[tokio::test]
async fn a_command_that_is_stopped_along_with_its_worker_spends_no_retry() {
    let (_postgres, broker) = start().await;
    broker.configure("q", json!({"retryLimit": 0})).await;
    broker.push("q", "p", [1]).await;
    let mut worker = worker(&broker, &[], "echo child $$; exec sleep 200");
    kill_process(announced(&worker, "child").await, Signal::TERM).unwrap();
    assert!(worker.stop(Signal::TERM).await.success());
    assert_eq!(broker.get("dlq").await["total"], 0);
    assert_eq!(broker.pop("q", "").await.len(), 1);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn what_a_command_leaves_behind_is_adopted_and_reaped() {
    let (_postgres, broker) = start().await;
    broker.push("q", "p", [1]).await;
    let worker = worker(&broker, &[], "sleep 200 & echo orphan $!");
    let orphan = announced(&worker, "orphan").await;
    broker.drained().await;
    let status = || std::fs::read_to_string(format!("/proc/{}/status", orphan.as_raw_pid()));
    assert!(status().unwrap().contains(&format!("PPid:\t{}\n", worker.id())));
    kill_process(orphan, Signal::KILL).unwrap();
    eventually("no zombie is left", async || status().is_err()).await;
}

#[tokio::test]
async fn several_queues_are_served_by_priority_unless_the_list_is_a_name() {
    let (_postgres, broker) = start().await;
    for (queue, priority) in [("bulk", 0), ("urgent", 5), ("a,b", 0)] {
        broker.configure(queue, json!({"priority": priority, "ordered": queue == "urgent"})).await;
        broker.push(queue, "p", 0..3).await;
    }
    for (list, expected) in [("bulk,urgent", "urgent urgent urgent bulk bulk bulk"), ("a,b", "a,b a,b a,b")] {
        let script = "echo from $FRESHQ_QUEUE";
        let worker = Process::start(&mut broker.cli(&[
            "work",
            list,
            "--group",
            "g",
            "--from-start",
            "--batch-limit",
            "1",
            "--",
            "sh",
            "-c",
            script,
        ]));
        let served = || Vec::from_iter(worker.output().lines().filter_map(|line| line.strip_prefix("from "))).join(" ");
        eventually("all have run", async || served().len() >= expected.len()).await;
        assert_eq!(served(), expected);
    }
}

#[tokio::test]
async fn jobs_without_a_key_scale_to_the_most_workers_of_their_promise() {
    let (_postgres, broker) = start().await;
    broker.unordered("q", json!({})).await;
    broker.promise("q", "g", json!({"maxLagSeconds": 5, "maxWorkers": 40})).await;
    broker.push("q", "Default", 0..2000).await;
    let _worker = worker(&broker, &["--autoscale"], "sleep 0.2");
    eventually("40 run at once", async || {
        broker.get("resources/queues").await["queues"][0]["messages"]["processing"] == 40
    })
    .await;
}
