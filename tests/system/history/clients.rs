//! Producers and consumers that record every call, and misbehave now and then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::check::{Answer, Delivery, Ended, History, Item, LEASE, Push, Span};
use crate::support::Api;

const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Clients {
    pub(super) brokers: Vec<Api>,
    pub(super) history: Mutex<History>,
    pub(super) origin: Instant,
    /// Once cancelled, producers stop and consumers behave.
    pub(super) draining: CancellationToken,
}

pub(super) fn item(message: &Value) -> Item {
    let text = |field: &str| message[field].as_str().unwrap().to_owned();
    Item { id: text("transactionId"), partition: text("partition"), payload: text("data") }
}

impl Clients {
    async fn call(&self, random: &mut Rng, method: &str, path: &str, body: String) -> (Span, Ended, Value) {
        let broker = &self.brokers[random.usize(..self.brokers.len())];
        let began = self.origin.elapsed();
        let (ended, reply) = match timeout(PATIENCE, broker.try_call(method, path, body)).await {
            Ok(Ok(reply)) if reply.status < 300 => (Ended::Ok, reply.json()),
            Ok(Ok(reply)) if reply.status == 429 => (Ended::Failed, Value::Null),
            Ok(Ok(reply)) if reply.status != 503 => panic!("{path}: {reply:?}"),
            Ok(Err(error)) if error.is_connect() => (Ended::Failed, Value::Null),
            _ => (Ended::Unknown, Value::Null),
        };
        (Span(began, self.origin.elapsed()), ended, reply)
    }

    pub(super) async fn produce(self: Arc<Self>, mut random: Rng) {
        let mut items = Vec::new();
        let mut delay_ms = 0;
        while !self.draining.is_cancelled() {
            // Some pushes are sent again, whatever came of them.
            if items.is_empty() || random.u8(..4) > 0 {
                let new = |_| {
                    let payload = (0..random.usize(..400)).map(|_| random.alphanumeric()).collect();
                    Item { id: random.u128(..).to_string(), partition: random.u8(..16).to_string(), payload }
                };
                items = (0..5).map(new).collect();
                delay_ms = if random.u8(..5) == 0 { random.u64(1..1500) } else { 0 };
            }
            let wire = |item: &Item| json!({"queue": "in", "partition": item.partition, "transactionId": item.id, "payload": item.payload, "delayMs": delay_ms});
            let body = json!({"items": Value::from_iter(items.iter().map(wire))}).to_string();
            let (span, ended, _) = self.call(&mut random, "POST", "push", body).await;
            let delay = Duration::from_millis(delay_ms);
            self.history.lock().pushes.extend(items.iter().map(|item| Push { span, item: item.clone(), delay, ended }));
            sleep(Duration::from_millis(random.u64(..60))).await;
        }
    }

    /// The group `relay` completes its messages in transactions that push their ids to another queue.
    pub(super) async fn consume(self: Arc<Self>, group: &'static str, mut random: Rng) {
        let query = format!(
            "consumerGroup={group}&subscriptionMode=all&wait=true&timeout=300&leaseSeconds={}",
            LEASE.as_secs()
        );
        loop {
            let path = format!("pop/queue/in?{query}&partitions=4&batch={}", random.u8(1..60));
            let (span, _, reply) = self.call(&mut random, "GET", &path, String::new()).await;
            let Some(messages) = reply["messages"].as_array() else {
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            let lease = reply["leaseId"].as_str().unwrap();
            for run in messages.chunk_by(|a, b| a["partition"] == b["partition"]) {
                let items = run.iter().map(item).collect();
                self.history.lock().deliveries.push(Delivery { span, group, lease: lease.to_owned(), items });
            }
            let (status, count) = match if self.draining.is_cancelled() { u8::MAX } else { random.u8(..100) } {
                0 => continue,
                1 => (sleep(LEASE.mul_f64(0.9 + 0.2 * random.f64())).await, ("completed", messages.len())).1,
                2..6 => ("failed", 1),
                6..8 => ("dlq", 1),
                _ => ("completed", messages.len()),
            };
            self.answer(&mut random, group, lease, &messages[..count], status).await;
            if count < messages.len() {
                self.answer(&mut random, group, lease, &self.to_hand_back(messages), "retry").await;
            }
        }
    }

    /// What must be answered to end a lease, once its first message has failed.
    fn to_hand_back(&self, messages: &[Value]) -> Vec<Value> {
        let is_unordered = self.history.lock().is_unordered;
        let runs = messages.chunk_by(|a, b| !is_unordered && a["partition"] == b["partition"]);
        runs.skip(1).map(|run| run[0].clone()).collect()
    }

    async fn answer(&self, random: &mut Rng, group: &'static str, lease: &str, messages: &[Value], status: &str) {
        let acks = messages.iter().map(|m| {
            json!({"type": "ack", "transactionId": m["transactionId"], "partitionId": m["partitionId"], "leaseId": lease, "status": status})
        });
        let completes = status == "completed";
        let (path, body) = if group == "relay" && completes {
            let pushes = messages.iter().map(
                |m| json!({"type": "push", "queue": "out", "partition": m["partition"], "payload": m["transactionId"]}),
            );
            ("transaction", json!({"operations": Value::from_iter(acks.chain(pushes))}))
        } else {
            ("ack/batch", json!({"acknowledgments": Value::from_iter(acks)}))
        };
        // Recorded before it is sent, since the test may end before it returns.
        let first = {
            let answers = &mut self.history.lock().answers;
            let span = Span(self.origin.elapsed(), Duration::MAX);
            let unknown =
                |m| Answer { span, group, lease: lease.to_owned(), id: item(m).id, completes, ended: Ended::Unknown };
            answers.extend(messages.iter().map(unknown));
            answers.len() - messages.len()
        };
        let (span, ended, reply) = self.call(random, "POST", path, body.to_string()).await;
        for (index, answer) in self.history.lock().answers[first..][..messages.len()].iter_mut().enumerate() {
            let is_refused = reply.get(index).unwrap_or(&reply)["success"] == false;
            answer.span = span;
            answer.ended = if is_refused { Ended::Failed } else { ended };
        }
    }
}
