//! One request for each call. [`Producer`](crate::Producer) and [`Consumer`](crate::Consumer) are built on these.

use std::time::{Duration, SystemTime};

use freshq_protocol::{
    Ack, AckBatch, AckResult, AckStatus, ExtendReply, ExtendRequest, Message, PopQuery, PopReply, PushItem, PushResult,
    Time, Traceparent, TransactionReply, limits,
};
use reqwest::Method;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use crate::client::{Client, Request};
use crate::error::{Error, Result};

/// How long a broker lets a pop wait if the pop does not say.
const DEFAULT_WAIT_MS: u64 = 30_000;
/// For the reply to an ack, and to a pop once its wait is over.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// What a message takes in a request besides its payload and its id.
const ITEM_OVERHEAD_BYTES: usize = 200;

/// A message to push. It has an id from the start, so sending it twice stores it once.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub(crate) payload: Box<RawValue>,
    pub(crate) partition: Option<String>,
    pub(crate) id: String,
    pub(crate) has_own_id: bool,
    delay: Option<Delay>,
    traceparent: Option<Traceparent>,
}

#[derive(Clone, Copy, Debug, Serialize)]
enum Delay {
    #[serde(rename = "delayMs")]
    Millis(f64),
    #[serde(rename = "deliverAt")]
    Until(Time),
}

#[derive(Serialize)]
struct Item<'a> {
    #[serde(flatten)]
    message: PushItem<'a>,
    #[serde(flatten)]
    delay: Option<Delay>,
}

impl From<Box<RawValue>> for Outgoing {
    fn from(payload: Box<RawValue>) -> Self {
        Self {
            payload,
            partition: None,
            id: Uuid::new_v4().to_string(),
            has_own_id: false,
            delay: None,
            traceparent: None,
        }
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

    /// It enters its partition this long after the broker has taken it, up to 90 days. Until then its id cancels it.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Some(Delay::Millis(delay.as_secs_f64() * 1e3)), ..self }
    }

    /// The same, at a time by the database's clock. A past time means now.
    pub fn deliver_at(self, time: impl Into<Time>) -> Self {
        Self { delay: Some(Delay::Until(time.into())), ..self }
    }

    /// Its consumer gets this from [`Message::traceparent`]. A timer does not carry it.
    pub fn traceparent(self, traceparent: Traceparent) -> Self {
        Self { traceparent: Some(traceparent), ..self }
    }

    /// Says what a broker would refuse it for.
    pub fn check(&self) -> Result<()> {
        let invalid = |field: &str, cause: String| Error::Invalid(format!("the {field} {cause}"));
        if let Some(partition) = &self.partition {
            limits::check_name(partition).map_err(|cause| invalid("partition", cause))?;
        }
        limits::check_transaction_id(&self.id).map_err(|cause| invalid("id", cause))?;
        if let Some(delay) = self.delay {
            let seconds = match delay {
                Delay::Millis(millis) => millis / 1e3,
                Delay::Until(time) => time.since(SystemTime::now().into()),
            };
            limits::check_delay(seconds).map_err(|cause| invalid("time of delivery", cause))?;
            limits::check_timer_key(&self.id).map_err(|cause| invalid("id", cause))?;
        }
        limits::check_nesting(self.payload.get()).map_err(|cause| invalid("payload", cause))?;
        if self.size() >= limits::BODY_BYTES {
            return Err(invalid("payload", format!("is larger than {} MiB", limits::BODY_BYTES >> 20)));
        }
        Ok(())
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.delay.is_some()
    }

    /// About its bytes in a request.
    pub(crate) fn size(&self) -> usize {
        self.payload.get().len() + self.id.len() + ITEM_OVERHEAD_BYTES
    }

    fn item<'a>(&'a self, queue: &'a str) -> Item<'a> {
        let message = PushItem {
            queue: queue.into(),
            partition: self.partition.as_deref().map(Into::into),
            transaction_id: Some(self.id.as_str().into()),
            trace_id: self.traceparent.map(|traceparent| traceparent.to_string().into()),
            payload: &self.payload,
        };
        Item { message, delay: self.delay }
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
    Push { items: [Item<'a>; 1] },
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
        #[derive(Serialize)]
        struct PushRequest<'a> {
            items: Vec<Item<'a>>,
        }
        let messages = Vec::from_iter(messages);
        // The request belongs to a trace only if all its messages do.
        let first = messages.first().and_then(|message| message.traceparent);
        let traceparent = first.filter(|_| messages.iter().all(|message| message.traceparent == first));
        let items = messages.iter().map(|message| message.item(queue)).collect();
        self.request(Method::POST, &["push"]).traceparent(traceparent).json(&PushRequest { items }).send().await
    }

    /// Empty if nothing came in time.
    pub async fn pop(&self, queue: &str, query: &PopQuery) -> Result<Vec<Message>> {
        let reply: Option<PopReply> = self.pop_request(&[queue], query).send().await?;
        Ok(reply.map(|reply| reply.messages).unwrap_or_default())
    }

    /// Several queues are served by their priority.
    pub(crate) fn pop_request<'a>(&'a self, queues: &[&'a str], query: &PopQuery) -> Request<'a> {
        let wait_ms = if query.wait == Some(true) { query.timeout.unwrap_or(DEFAULT_WAIT_MS) } else { 0 };
        let request = match queues {
            [only] => self.request(Method::GET, &["pop", "queue", only]),
            _ => self.request(Method::GET, &["pop"]).query(&Vec::from_iter(queues.iter().map(|name| ("queue", name)))),
        };
        request.query(query).timeout(Duration::from_millis(wait_ms).saturating_add(REPLY_TIMEOUT))
    }

    /// Build the acks with [`Message::ack`]. Each result says whether its ack counted.
    pub async fn ack(&self, acknowledgments: Vec<Ack<'_>>) -> Result<Vec<AckResult>> {
        let request = self.request(Method::POST, &["ack", "batch"]).timeout(REPLY_TIMEOUT);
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
        if reply.success {
            return Ok(());
        }
        let code = reply.reason.unwrap_or_default();
        let message = reply.error.unwrap_or_default();
        Err(Error::Refused { status: 200, code, message, retry_after: None })
    }
}
