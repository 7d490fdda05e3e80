//! Queues, groups, promises and dead letters.

use std::time::Duration;

use freshq_protocol::{
    Affected, Capacity, DeadLetterList, DeadLetterQuery, DeadLetterSelection, FoundMessage, GroupReport, GroupStatus,
    Heartbeat, HeartbeatReply, PromiseRequest, QueueList, QueueOptions, QueueReport, QueueSummary, ScalerHeartbeat,
    SeekRequest,
};
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::client::Client;
use crate::error::Result;

/// For calls whose work grows with a queue.
pub(crate) const LONG: Duration = Duration::from_secs(600);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);

impl Client {
    /// Creates an ordered queue, or replaces all its options and makes it ordered. See also [`Self::set_options`].
    pub async fn configure(&self, queue: &str, options: &QueueOptions) -> Result<()> {
        let request = self.request(Method::POST, &["configure"]).json(&json!({"queue": queue, "options": options}));
        request.send::<IgnoredAny>().await.map(drop)
    }

    pub async fn queues(&self) -> Result<Vec<QueueSummary>> {
        Ok(self.request(Method::GET, &["resources", "queues"]).send::<QueueList>().await?.queues)
    }

    /// The same, and whether each is ordered and paused.
    pub async fn queue_reports(&self) -> Result<Vec<QueueReport>> {
        #[derive(Deserialize)]
        struct Reports {
            queues: Vec<QueueReport>,
        }
        Ok(self.request(Method::GET, &["resources", "queues"]).send::<Reports>().await?.queues)
    }

    /// Says whether it existed.
    pub async fn delete_queue(&self, queue: &str) -> Result<bool> {
        let reply: Value = self.request(Method::DELETE, &["resources", "queues", queue]).timeout(LONG).send().await?;
        Ok(reply["deleted"] == true)
    }

    /// How far behind each group is, on one queue or on all.
    pub async fn lag(&self, queue: Option<&str>) -> Result<Vec<GroupStatus>> {
        self.request(Method::GET, &["lag"]).query(&[("queue", queue)]).send().await
    }

    /// The same, with whether each is paused, and its diagnosis.
    pub async fn group_reports(&self, queue: Option<&str>) -> Result<Vec<GroupReport>> {
        self.request(Method::GET, &["lag"]).query(&[("queue", queue)]).send().await
    }

    pub async fn seek(&self, queue: &str, group: &str, to: SeekRequest) -> Result<()> {
        let request = self.request(Method::POST, &["consumer-groups", group, "queues", queue, "seek"]).json(&to);
        request.timeout(LONG).send::<IgnoredAny>().await.map(drop)
    }

    /// Forgets where the group stands on a queue, and its promise.
    pub async fn delete_group(&self, queue: &str, group: &str) -> Result<()> {
        let request = self.request(Method::DELETE, &["consumer-groups", group, "queues", queue]);
        request.timeout(LONG).send::<IgnoredAny>().await.map(drop)
    }

    pub async fn set_promise(&self, queue: &str, group: &str, promise: PromiseRequest) -> Result<GroupStatus> {
        self.request(Method::PUT, &["promises", queue, group]).json(&promise).send().await
    }

    pub async fn promise(&self, queue: &str, group: &str) -> Result<GroupStatus> {
        self.request(Method::GET, &["promises", queue, group]).send().await
    }

    pub async fn promises(&self) -> Result<Vec<GroupStatus>> {
        self.request(Method::GET, &["promises"]).send().await
    }

    /// Says whether there was one.
    pub async fn delete_promise(&self, queue: &str, group: &str) -> Result<bool> {
        Ok(self.request(Method::DELETE, &["promises", queue, group]).send::<Value>().await?["deleted"] == true)
    }

    /// For a program that starts and stops a group's consumers. Gives its share of the workers that the promise asks
    /// for, or None if there is no promise.
    pub async fn scaler_heartbeat(&self, queue: &str, group: &str, beat: &ScalerHeartbeat) -> Result<Option<u32>> {
        let request = self.request(Method::POST, &["promises", queue, group, "scalers"]).json(beat);
        Ok(request.timeout(HEARTBEAT_TIMEOUT).send::<HeartbeatReply>().await?.workers)
    }

    /// The messages with a transaction id, newest first. There are several if it has been used again.
    pub async fn find(&self, queue: &str, id: &str, partition: Option<&str>) -> Result<Vec<FoundMessage>> {
        #[derive(Deserialize)]
        struct Found {
            messages: Vec<FoundMessage>,
        }
        let query = [("queue", Some(queue)), ("transactionId", Some(id)), ("partition", partition)];
        let mut found: Found = self.request(Method::GET, &["messages"]).query(&query).timeout(LONG).send().await?;
        // An empty id is no filter.
        found.messages.retain(|message| message.transaction_id == id && message.queue == queue);
        Ok(found.messages)
    }

    pub async fn dead_letters(&self, query: &DeadLetterQuery) -> Result<DeadLetterList> {
        self.request(Method::GET, &["dlq"]).query(query).send().await
    }

    /// Each goes to the end of its partition, for the group that failed it alone. Returns how many.
    pub async fn replay_dead_letters(&self, selection: &DeadLetterSelection) -> Result<u64> {
        Ok(self.request(Method::POST, &["dlq", "replay"]).json(selection).timeout(LONG).send::<Affected>().await?.count)
    }

    /// Returns how many.
    pub async fn delete_dead_letters(&self, selection: &DeadLetterSelection) -> Result<u64> {
        Ok(self.request(Method::POST, &["dlq", "delete"]).json(selection).timeout(LONG).send::<Affected>().await?.count)
    }

    /// The four numbers and the doctor's findings.
    pub async fn capacity(&self) -> Result<Capacity> {
        self.request(Method::GET, &["system", "capacity"]).send().await
    }

    pub(crate) async fn heartbeat(&self, queue: &str, group: &str, beat: &Heartbeat) -> Result<HeartbeatReply> {
        let request = self.request(Method::POST, &["promises", queue, group, "workers"]).json(beat);
        request.timeout(HEARTBEAT_TIMEOUT).send().await
    }
}
