//! Balancers, autoscalers, and what starts a broker.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{
    Api, Broker, Postgres, Process, eventually, file, free_port, freshq, refused, run, start, start_with,
};

#[tokio::test]
#[ignore = "needs haproxy"]
async fn a_rolling_restart_behind_haproxy_fails_no_request() {
    let (postgres, mut first) = start().await;
    let mut second = Broker::start(&postgres.url(), "").await;
    let balancer = Api::new(format!("http://127.0.0.1:{}", free_port()));
    let address = |api: &Api| format!("127.0.0.1:{}", api.port());
    let config = include_str!("../../deploy/haproxy.cfg").replace("127.0.0.1:6632", &address(&balancer));
    let config = file(config.replace("192.0.2.1:6632", &address(&first)).replace("192.0.2.2:6632", &address(&second)));
    let haproxy = Process::start(Command::new("/usr/sbin/haproxy").arg("-f").arg(config.path()));
    haproxy.has_printed("freshq/first succeeded").await;
    haproxy.has_printed("freshq/second succeeded").await;

    let is_done = Cell::new(false);
    let client = async |number: usize| {
        let queue = number.to_string();
        while !is_done.get() {
            balancer.push(&queue, "p", [1]).await;
            let popped = balancer.pop(&queue, "wait=true&timeout=200").await;
            balancer.ack(&popped, "completed").await;
            balancer.pop("empty", "wait=true&timeout=100").await;
        }
    };
    let restarts = async {
        for (broker, name) in [(&mut first, "first"), (&mut second, "second")] {
            broker.restart(Signal::TERM).await;
            haproxy.has_printed(&format!("freshq/{name} is UP")).await;
        }
        is_done.set(true);
    };
    tokio::join!(join_all((0..8).map(client)), restarts);
}

#[tokio::test]
async fn a_draining_broker_serves_and_says_that_it_is_leaving() {
    let (_postgres, mut broker) = start_with("drain = '1h'").await;
    assert_eq!(broker.call("HEAD", "/health", "").await.status, 200);
    assert_eq!(broker.call("HEAD", "pop/queue/q", "").await.status, 405);
    broker.process.signal(Signal::TERM);
    eventually("it is leaving", async || broker.call("GET", "/health", "").await.status == 503).await;
    let pushed = broker.try_push("q", "p", [1]).await;
    assert_eq!((pushed.status, pushed.headers["connection"].to_str().unwrap()), (201, "close"));
    assert_eq!(broker.call("HEAD", "/health/live", "").await.status, 200);
    broker.process.stop(Signal::TERM).await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn an_idle_connection_outlasts_a_balancers_minute() {
    let (_postgres, broker) = start().await;
    let mut connection = tokio::net::TcpStream::connect(("127.0.0.1", broker.port())).await.unwrap();
    connection.write_all(b"HEAD /health HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    let mut reply = Vec::new();
    let closed = tokio::time::timeout(Duration::from_secs(62), connection.read_to_end(&mut reply)).await;
    assert!(closed.is_err() && reply.starts_with(b"HTTP/1.1 200"));
}

/// The variables that a subcommand's help names.
fn variables_of(subcommand: &str) -> Vec<String> {
    let help = run(&mut freshq(&[subcommand, "--help"]));
    help.split("[env: ").skip(1).map(|rest| rest.split(['=', ']']).next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn an_empty_variable_is_unset_and_never_opens_the_broker() {
    let postgres = Postgres::start("");
    let mut names = [variables_of("serve"), variables_of("work")].concat();
    names.extend(["RUST_LOG", "PGSSLMODE", "OTEL_TRACES_EXPORTER", "TOKIO_WORKER_THREADS"].map(str::to_owned));
    let empty = Vec::from_iter(names.iter().map(|name| (name.as_str(), "")));
    assert!(empty.contains(&("FRESHQ_POOL_SIZE", "")) && empty.contains(&("FRESHQ_TOKEN", "")));

    let closed =
        Broker::start_in(&empty, &postgres.url(), &format!("[auth]\nsecret = '{}'", crate::auth::SECRET)).await;
    assert_eq!(closed.call("GET", "lag", "").await.status, 401);
    let mut open =
        freshq(&["serve", "--listen", "127.0.0.1:0", "--allow-unauthenticated", "--database-url", &postgres.url()]);
    assert!(refused(open.env("FRESHQ_AUTH_SECRET", "")).contains("FRESHQ_AUTH_SECRET is empty"));
    let mut nowhere = freshq(&["serve", "--listen", "127.0.0.1:0"]);
    assert!(refused(nowhere.env("FRESHQ_DATABASE_URL", "")).contains("FRESHQ_DATABASE_URL is empty"));

    let broker = Broker::start(&postgres.url(), "").await;
    broker.push("q", "p", [1]).await;
    let mut work =
        freshq(&["work", "q", "--queue-mode", "--url", &broker.url, "--", "sh", "-c", "echo [${PGSSLMODE-unset}]"]);
    assert!(refused(work.envs(empty)).contains("FRESHQ_TENANT is empty"));
    let worker = Process::start(work.env_remove("FRESHQ_TENANT"));
    worker.has_printed("[]").await;
    assert!(worker.output().contains("INFO"));
}

#[tokio::test]
async fn brokers_share_a_limit_and_one_alone_can_have_the_largest_push() {
    const RATE: f64 = 50.0;
    const MESSAGES: u32 = 400;
    let config = format!("[[limits]]\nshared = true\nrefill_per_second = {RATE}\nmax_tokens = {RATE}");
    let (postgres, first) = start_with(&config).await;
    let second = Broker::start(&postgres.url(), &config).await;
    eventually("they know each other", async || first.metric("freshq_brokers").await == 2.0).await;

    let admitted = Cell::new(0);
    let flood = async |broker: &Broker| {
        while admitted.get() < MESSAGES {
            if broker.try_push("q", "p", 0..5).await.status == 201 {
                admitted.set(admitted.get() + 5);
            }
        }
    };
    let began = Instant::now();
    tokio::join!(flood(&first), flood(&second));
    // With the limit to themselves, they would be through in three seconds. A slow machine only makes this truer.
    assert!(began.elapsed().as_secs_f64() > 0.7 * f64::from(MESSAGES) / RATE);
    eventually("a whole burst gets in", async || second.try_push("q", "p", 0..50).await.status == 201).await;
}

const WORKERS_EXAMPLE: &str = include_str!("../../deploy/kubernetes/workers.yaml");

fn example_setting(name: &str) -> &str {
    let value = WORKERS_EXAMPLE.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": "));
    value.unwrap().trim_matches('"')
}

/// What KEDA and the Horizontal Pod Autoscaler make of a figure, by their documentation.
fn pods_after(pods: f64, figure: f64) -> f64 {
    let target: f64 = example_setting("targetValue").parse().unwrap();
    let is_within_tolerance = (figure / (pods * target) - 1.0).abs() <= 0.1;
    let wanted = if is_within_tolerance { pods } else { (figure / target).ceil() };
    wanted
        .clamp(example_setting("minReplicaCount").parse().unwrap(), example_setting("maxReplicaCount").parse().unwrap())
}

#[tokio::test]
async fn the_keda_example_goes_to_zero_and_never_leaves_a_promise_short() {
    let (_postgres, broker) = start().await;
    let promise = WORKERS_EXAMPLE.lines().find_map(|line| line.strip_prefix("#   freshq ")).unwrap();
    run(&mut broker.cli(&Vec::from_iter(promise.split(' '))));
    let path = example_setting("url").split_once("/api/v1/").unwrap().1;
    let figure = async || broker.get(path).await[example_setting("valueLocation")].as_f64().unwrap();
    assert_eq!(pods_after(1.0, figure().await), 0.0);
    broker.push("timelines", "p", [1]).await;
    eventually("a pod is wanted", async || figure().await >= 1.0).await;

    for desired in (1..=40).map(f64::from) {
        for pods in (1..=40).map(f64::from) {
            assert!(pods_after(pods, desired) >= desired, "{pods} pods stay, and {desired} are desired");
        }
    }
}
