//! One request for each call. [`Producer`](crate::Producer) and [`Consumer`](crate::Consumer) are built on these.

use std::time::Duration;

use freshq_protocol::{
    Ack, AckBatch, AckResult, AckStatus, ExtendReply, ExtendRequest, Message, PopQuery, PopReply, PushItem,
    PushRequest, PushResult, TransactionReply, limits,
};
use reqwest::Method;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use crate::{Client, Error, Result};

/// A message to push. It has an id from the start, so sending it twice stores it once.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub(crate) payload: Box<RawValue>,
    partition: Option<String>,
    id: String,
    pub(crate) has_own_id: bool,
}

impl From<Box<RawValue>> for Outgoing {
    fn from(payload: Box<RawValue>) -> Self {
        Self { payload, partition: None, id: Uuid::new_v4().to_string(), has_own_id: false }
    }
}

impl Outgoing {
    pub fn json(payload: &impl Serialize) -> Result<Self> {
        Self::new(to_raw_value(payload))
    }

    /// JSON text, which consumers get byte for byte.
    pub fn raw(json: impl Into<String>) -> Result<Self> {
        Self::new(RawValue::from_string(json.into()))
    }

    fn new(payload: serde_json::Result<Box<RawValue>>) -> Result<Self> {
        payload.map(Self::from).map_err(|error| Error::Invalid(format!("the payload is not JSON: {error}")))
    }

    /// Messages of one partition are delivered in order.
    pub fn partition(self, partition: impl Into<String>) -> Self {
        Self { partition: Some(partition.into()), ..self }
    }

    /// An id of your own, such as an order's number, makes a repeat harmless across restarts too.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), has_own_id: true, ..self }
    }

    /// Says what a broker would refuse it for.
    pub fn check(&self) -> Result<()> {
        let checks = [
            ("partition", self.partition.as_deref().map_or(Ok(()), limits::check_name)),
            ("id", limits::check_transaction_id(&self.id)),
            ("payload", limits::check_nesting(self.payload.get())),
            (
                "payload",
                (self.size() < limits::BODY_BYTES).then_some(()).ok_or_else(|| "is larger than 64 MiB".to_owned()),
            ),
        ];
        checks
            .into_iter()
            .try_for_each(|(field, check)| check.map_err(|cause| Error::Invalid(format!("the {field} {cause}"))))
    }

    /// About its bytes in a request.
    pub(crate) fn size(&self) -> usize {
        self.payload.get().len() + self.id.len() + 200
    }

    fn item<'a>(&'a self, queue: &'a str) -> PushItem<'a> {
        let (partition, transaction_id) = (self.partition.as_deref().map(Into::into), Some(self.id.as_str().into()));
        PushItem { queue: queue.into(), partition, transaction_id, trace_id: None, payload: &self.payload }
    }
}

/// Acks and pushes that commit together or not at all.
#[derive(Default, Serialize)]
#[must_use = "nothing happens until it is given to Client::commit"]
pub struct Transaction<'a> {
    operations: Vec<Operation<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Operation<'a> {
    Push { items: [PushItem<'a>; 1] },
    Ack(Ack<'a>),
}

impl<'a> Transaction<'a> {
    pub fn push(mut self, queue: &'a str, message: &'a Outgoing) -> Self {
        self.operations.push(Operation::Push { items: [message.item(queue)] });
        self
    }

    /// The transaction fails unless the message's lease is still held.
    pub fn complete(mut self, message: &'a Message) -> Self {
        self.operations.push(Operation::Ack(message.ack(AckStatus::Completed)));
        self
    }
}

impl Client {
    pub async fn push(&self, queue: &str, messages: impl IntoIterator<Item = &Outgoing>) -> Result<Vec<PushResult>> {
        let items = messages.into_iter().map(|message| message.item(queue)).collect();
        self.request(Method::POST, &["push"]).json(&PushRequest { items }).send().await
    }

    /// Empty if nothing came in time.
    pub async fn pop(&self, queue: &str, query: &PopQuery) -> Result<Vec<Message>> {
        let wait = if query.wait == Some(true) { query.timeout.unwrap_or(30_000) } else { 0 };
        let request = self.request(Method::GET, &["pop", "queue", queue]).query(query);
        let reply: Option<PopReply> =
            request.timeout(Duration::from_millis(wait.saturating_add(10_000))).send().await?;
        Ok(reply.map(|reply| reply.messages).unwrap_or_default())
    }

    /// Build the acks with [`Message::ack`]. Each result says whether its ack counted.
    pub async fn ack(&self, acknowledgments: Vec<Ack<'_>>) -> Result<Vec<AckResult>> {
        let request = self.request(Method::POST, &["ack", "batch"]).timeout(Duration::from_secs(10));
        request.json(&AckBatch { consumer_group: None, acknowledgments }).send().await
    }

    /// Makes a lease last at least `seconds` from now. False if it is no longer held.
    pub async fn extend(&self, lease_id: &str, seconds: u32) -> Result<bool> {
        let request =
            self.request(Method::POST, &["lease", lease_id, "extend"]).json(&ExtendRequest { seconds: Some(seconds) });
        // Half of what is asked for, so that there is time to ask another broker.
        let reply: ExtendReply = request.timeout(Duration::from_secs(seconds.clamp(2, 60).into()) / 2).send().await?;
        Ok(reply.success)
    }

    /// A duplicate id or a lost lease is an [`Error::Refused`] with the code `duplicate` or `ack_rejected`.
    pub async fn commit(&self, transaction: Transaction<'_>) -> Result<()> {
        let reply: TransactionReply =
            self.request(Method::POST, &["transaction"]).json(&transaction).once().send().await?;
        let (code, message) = (reply.reason.unwrap_or_default(), reply.error.unwrap_or_default());
        if reply.success { Ok(()) } else { Err(Error::Refused { status: 200, code, message, retry_after: None }) }
    }
}
