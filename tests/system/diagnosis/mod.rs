//! Why a group is late. Each situation is played against a real broker, for the group `g` on the queue `q`.

mod past;
mod replays;
mod situations;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Broker, Postgres, Process, eventually, serve};

/// A broker with its database and its alert receiver, and whatever has been started beside them.
struct Stage {
    workers: Vec<Process>,
    broker: Broker,
    postgres: Postgres,
    alerts: Arc<Mutex<Vec<Value>>>,
}

impl Stage {
    async fn new(config: &str) -> Self {
        let alerts = Arc::new(Mutex::new(Vec::new()));
        let received = alerts.clone();
        let receiver = axum::Router::new().fallback(async move |axum::Json(alert)| received.lock().push(alert));
        let postgres = Postgres::start("");
        let broker =
            Broker::start(&postgres.url(), &format!("alert_webhook = '{}'\n{config}", serve(receiver).await)).await;
        Self { workers: Vec::new(), broker, postgres, alerts }
    }

    async fn promise(&self, seconds: u32) {
        self.broker.promise("q", "g", json!({"maxLagSeconds": seconds})).await;
    }

    /// Spreads messages over so many partitions.
    async fn push(&self, messages: usize, partitions: usize) {
        let items =
            (0..messages).map(|n| json!({"queue": "q", "partition": format!("p{}", n % partitions), "payload": n}));
        self.broker.post("push", json!({"items": Vec::from_iter(items)})).await;
    }

    fn work(&mut self, flags: &str, script: &str) {
        let mut command = self.broker.cli(&["work", "q", "--group", "g", "--from-start"]);
        self.workers.push(Process::start(command.args(flags.split_whitespace()).args(["--", "sh", "-c", script])));
    }

    async fn status(&self) -> Value {
        self.broker.get("promises/q/g").await
    }

    async fn until(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        eventually(what, async || {
            let latest = self.status().await;
            if (&latest["state"], &latest["cause"]) != (&status["state"], &status["cause"]) {
                eprintln!("{latest}");
            }
            status = latest;
            condition(&status)
        })
        .await;
        status
    }

    async fn page(&self, view: &str) -> String {
        self.broker.call("GET", &format!("/dashboard/views/{view}"), "").await.text.replace("&quot;", "\"")
    }

    /// Returns once the leader has looked at the group twice more, so a state that was to come has come.
    async fn two_more_rounds(&self) {
        let reports = "select count(*) from freshq.journal where report is not null and at > ";
        let since = self.postgres.sql("select now()").await;
        eventually("two rounds pass", async || {
            self.postgres.sql(&format!("{reports} '{since}'")).await.parse::<u32>().unwrap() > 2
        })
        .await;
    }
}
