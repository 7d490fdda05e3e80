//! Changing a queue while it runs.

use freshq_protocol::{CancelReply, Purged, QueueControls};
use reqwest::Method;
use serde_json::{Value, json};

use crate::admin::LONG;
use crate::client::Client;
use crate::error::Result;

impl Client {
    /// A queue's options, and what is paused.
    pub async fn controls(&self, queue: &str) -> Result<QueueControls> {
        self.request(Method::GET, &["resources", "queues", queue, "options"]).send().await
    }

    /// Changes the options in an object such as `json!({"ordered": false})`, and creates the queue if need be.
    pub async fn set_options(&self, queue: &str, options: &Value) -> Result<QueueControls> {
        self.request(Method::PATCH, &["resources", "queues", queue, "options"]).json(options).timeout(LONG).send().await
    }

    /// Pops find nothing, for one group or for all. Pushes, acks and extensions go on.
    pub async fn pause(&self, queue: &str, only_group: Option<&str>) -> Result<QueueControls> {
        self.set_paused(queue, only_group, "pause").await
    }

    pub async fn resume(&self, queue: &str, only_group: Option<&str>) -> Result<QueueControls> {
        self.set_paused(queue, only_group, "resume").await
    }

    /// Drops a queue's messages and timers. Its groups, options, promises and dead letters stay.
    pub async fn purge(&self, queue: &str) -> Result<Purged> {
        self.request(Method::POST, &["resources", "queues", queue, "purge"]).timeout(LONG).once().send().await
    }

    /// Withdraws a delayed message, or one that waits in an unordered queue. `id` is its transaction id, or a timer's
    /// key.
    pub async fn cancel(&self, queue: &str, id: &str, partition: Option<&str>) -> Result<CancelReply> {
        let body = json!({"queue": queue, "transactionId": id, "partition": partition});
        self.request(Method::POST, &["messages", "cancel"]).json(&body).timeout(LONG).once().send().await
    }

    async fn set_paused(&self, queue: &str, only_group: Option<&str>, verb: &str) -> Result<QueueControls> {
        let request = self.request(Method::POST, &["resources", "queues", queue, verb]);
        request.json(&json!({"consumerGroup": only_group})).send().await
    }
}
