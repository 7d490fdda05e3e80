//! The clients that people use. `.ci/run` installs them.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Sqs;
use crate::auth::{SECRET, token};
use crate::support::{Broker, Postgres, Process, eventually, file, freshq, run, start, start_with};

const FOLDER: &str = "tests/system/sqs/clients";

/// A key and its secret.
type Credentials = [String; 2];

fn dummy() -> Credentials {
    ["dummy", "dummy"].map(str::to_owned)
}

fn credentials(printed: &str) -> Credentials {
    Vec::from_iter(printed.lines().map(|line| line.split_once('=').unwrap().1.to_owned())).try_into().unwrap()
}

async fn start_with_auth() -> (Postgres, Broker, Credentials) {
    let (postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'")).await;
    (postgres, broker, credentials(&token(&["--sqs", "--role", "read-write"])))
}

/// It gets an explicit endpoint and credentials, and nothing of the settings of whoever runs the tests.
fn aimed(mut command: Command, broker: &Broker, [key, secret]: &Credentials) -> Command {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_") || name.starts_with("CELERY_")) {
        command.env_remove(name);
    }
    command.envs([
        ("FRESHQ_URL", &*broker.url),
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("no_proxy", "127.0.0.1"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
    ]);
    command
}

fn client(program: &str, broker: &Broker, credentials: &Credentials) -> Command {
    let mut command = aimed(Command::new(program), broker, credentials);
    command.current_dir(FOLDER);
    command
}

#[tokio::test]
#[ignore = "needs a python3 with boto3"]
async fn boto3s_signatures_carry_roles_and_tenants() {
    let (_postgres, broker, _) = start_with_auth().await;
    let roles = ["write-only", "read-only", "read-write", "admin"];
    let of_role = |role| (role, credentials(&token(&["--sqs", "--role", role, "--subject", role])));
    let mut keys: Value = roles.into_iter().map(of_role).map(|(role, pair)| (role, json!(pair))).collect();
    let tenant = "11111111-1111-1111-1111-111111111111";
    keys["other tenant"] = json!(credentials(&token(&["--sqs", "--role", "admin", "--tenant", tenant])));
    let foreign = ["token", "--sqs", "--role", "admin", "--auth-secret", "the secret of another broker"];
    keys["of another broker"] = json!(credentials(&run(&mut freshq(&foreign))));
    run(client("python3", &broker, &dummy()).arg("signing.py").env("KEYS", keys.to_string()));
}

#[tokio::test]
#[ignore = "needs node, and npm install in tests/system/sqs/clients"]
async fn sqs_consumer_accepts_every_digest() {
    let (_postgres, broker, credentials) = start_with_auth().await;
    let mut consumer = Process::start(client("node", &broker, &credentials).arg("consumer.mjs"));
    assert!(consumer.ended().await.success());
}

#[tokio::test]
#[ignore = "needs a python3 with celery[sqs]"]
async fn celery_goes_through_a_retry_a_countdown_a_killed_worker_and_a_database_restart() {
    let (postgres, broker, credentials) = start_with_auth().await;
    let notes = file("");
    let python = |arguments: &[&str]| {
        let mut command = client("python3", &broker, &credentials);
        command.args(arguments).env("NOTES", notes.path());
        command
    };
    // One process, so that a kill leaves no child behind.
    let start_worker =
        || Process::start(&mut python(&["-m", "celery", "--app", "celery_app", "worker", "--pool", "solo"]));
    let send = |task: &str, text: &str| run(&mut python(&["celery_app.py", task, text]));
    let noted = async |line: &str| {
        eventually(line, async || std::fs::read_to_string(&notes).unwrap().lines().any(|note| note == line)).await;
    };

    let mut worker = start_worker();
    send("flaky", "é done");
    noted("é done after 2 retries").await;
    send("later", "in time");
    noted("in time").await;

    send("hanging", "taken over");
    noted("hangs").await;
    worker.stop(Signal::KILL).await;
    let mut worker = start_worker();
    noted("taken over").await;

    let admin = broker.with_header("authorization", &format!("Bearer {}", token(&["--role", "admin"])));
    let queue = Sqs::on(&admin, "celery");
    eventually("all is deleted", async || queue.counts().await == [0, 0, 0]).await;
    postgres.crash();
    // This takes longer than the worker's poll, so that one meets the outage from its start to its end.
    queue.receive(json!({"WaitTimeSeconds": 5})).await;
    postgres.control(&["start"]);
    eventually("the broker is back", async || admin.call("GET", "/health", "").await.status == 200).await;
    send("plain", "after the restart");
    noted("after the restart").await;
    assert!(!worker.has_ended() && worker.stop(Signal::TERM).await.success());
}

#[tokio::test]
#[ignore = "needs a python3 with celery[sqs]"]
async fn the_celery_example_follows_its_promise() {
    let (_postgres, broker) = start().await;
    let in_example = |command: Command| {
        let mut command = aimed(command, &broker, &dummy());
        command.current_dir("examples/celery");
        command
    };
    run(&mut broker.cli(&[
        "promise",
        "set",
        "thumbnails",
        "--within",
        "5s",
        "--min-workers",
        "0",
        "--max-workers",
        "3",
    ]));
    let scale =
        ["scale", "thumbnails", "--queue-mode", "--", "celery", "--app", "tasks", "worker", "--concurrency", "1"];
    let mut scaler = Process::start(&mut in_example(freshq(&scale)));
    run(in_example(Command::new("python3")).args(["tasks.py", "100"]));

    let copies = || scaler.output().matches("[queues]").count();
    eventually("three workers have started", async || copies() == 3).await;
    broker.drained().await;
    assert_eq!(scaler.output().matches("made thumbnail").count(), 100);
    eventually("all have stopped", async || scaler.output().matches("Warm shutdown").count() == copies()).await;
    assert!(scaler.stop(Signal::TERM).await.success());
}
