//! What tests and benchmarks share. Each uses a part of it.
#![allow(dead_code)]

mod broker;
mod certificates;
mod http;
mod postgres;
mod proxy;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) use broker::{Broker, Process, freshq};
#[allow(unused_imports)]
pub(crate) use certificates::Certificates;
pub(crate) use http::{Api, Reply, encode, payloads};
pub(crate) use postgres::{Postgres, SLOW_AUTOVACUUM};
pub(crate) use proxy::Proxy;

/// A broker on a database of its own.
pub(crate) async fn start() -> (Postgres, Broker) {
    start_with("").await
}

pub(crate) async fn start_with(config: &str) -> (Postgres, Broker) {
    let postgres = Postgres::start("");
    let broker = Broker::start(&postgres.url(), config).await;
    (postgres, broker)
}

/// Waits for a condition, and fails the test if it does not come.
pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Below the ports that the system hands out, so that it stays free while its server restarts.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = (std::process::id() % 20) as u16 * 600;
    let ports = std::iter::repeat_with(|| 20_000 + (first + TAKEN.fetch_add(1, Relaxed)) % 12_000);
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Runs a program to its end, and returns what it printed.
pub(crate) fn run(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stdout}{stderr}");
    stdout.into_owned()
}

/// Runs a program that must fail, and returns its complaint.
pub(crate) fn refused(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?} ended with {}", output.status);
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A file in a folder that lasts as long as the handle.
pub(crate) fn file(contents: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

/// Serves `router` on loopback for the rest of the test, and returns its URL.
pub(crate) async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}
