use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use freshq_engine::model::{Headers, Queue};
use freshq_engine::{Receive, Received, ReceivedMessage, Redrive, in_proportion_to};
use freshq_protocol::{DEFAULT_PARTITION, Time};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::attributes::{QueueAttributes, VISIBILITY_SECONDS, WAIT_SECONDS};
use super::call::{Call, done, in_range, json, required};
use super::contents::{self, WireAttribute};
use super::fault::Result;
use super::handle::Handle;
use super::names::{self, is_all};
use super::send::{TRACE_ATTRIBUTE, sequence_number};
use crate::front::http::body::Body;
use crate::front::http::{Reply, holding};
use crate::ids;

const MOST_MESSAGES: u32 = 10;
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// A waiting receive keeps its request's memory only if that is larger.
const UNCOUNTED_REQUEST_BYTES: usize = 2 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request {
    queue_url: Option<String>,
    max_number_of_messages: Option<i64>,
    wait_time_seconds: Option<i64>,
    visibility_timeout: Option<i64>,
    message_attribute_names: Option<Vec<String>>,
    message_system_attribute_names: Option<Vec<String>>,
    /// The older name of the field above.
    attribute_names: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Messages<'a> {
    messages: Vec<WireMessage<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct WireMessage<'a> {
    message_id: Uuid,
    receipt_handle: String,
    body: Cow<'a, str>,
    #[serde(rename = "MD5OfBody")]
    body_digest: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    message_attributes: BTreeMap<String, WireAttribute>,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_digest: Option<String>,
}

/// One refusal of its poll makes a Celery worker exit. So a receive that meets an outage or an overload keeps trying for
/// as long as it would have waited, and then comes back empty.
pub(super) async fn receive(mut call: Call) -> Result<Reply> {
    let request: Request = call.fields()?;
    if call.body.bytes.len() <= UNCOUNTED_REQUEST_BYTES {
        call.body = Body::default();
    }
    let began = Instant::now();
    let received = loop {
        match try_receive(&call, &request, began).await {
            Err(fault) if fault.kind.is_temporary() => {
                call.services.engine.stats().complain("an SQS receive is kept waiting", &fault.message);
                sleep(TRY_AGAIN_AFTER).await;
            }
            outcome => break outcome?,
        }
        if began.elapsed() >= wait_in_an_outage(&call, &request)? || call.services.stopping.is_cancelled() {
            break None;
        }
    };
    let Some(received) = received else { return done() };

    let now = call.services.engine.last_session().now();
    let reply = in_proportion_to(received.bytes(), || {
        let messages = received.messages().map(|message| request.render(received.queue(), &message, now));
        json(StatusCode::OK, &Messages { messages: messages.collect() })
    });
    Ok(holding(reply, Some(received.into_room())))
}

async fn try_receive(call: &Call, request: &Request, began: Instant) -> Result<Option<Received>> {
    let most = in_range("MaxNumberOfMessages", request.max_number_of_messages, 1..=MOST_MESSAGES)?.unwrap_or(1);
    let visibility = in_range("VisibilityTimeout", request.visibility_timeout, VISIBILITY_SECONDS)?;
    let queue = call.queue(&request.queue_url).await?;
    let attributes = QueueAttributes::of(&queue);
    let policy = attributes.redrive_policy();
    let receive = Receive {
        tenant: queue.tenant,
        queue: &queue.name,
        most: most as usize,
        lease_seconds: visibility.unwrap_or_else(|| attributes.visibility_seconds()),
        wait: request.wait(Some(&queue))?.saturating_sub(began.elapsed()),
        redrive: policy.as_ref().map(|policy| Redrive {
            to: &policy.target,
            after_deliveries: policy.most_receives,
            id_at: ids::message,
        }),
    };
    Ok(call.services.engine.receive(&receive).await?)
}

/// The queue's own wait is taken from what the broker last knew of it.
fn wait_in_an_outage(call: &Call, request: &Request) -> Result<Duration> {
    let name = names::in_url(required("QueueUrl", &request.queue_url)?);
    request.wait(call.queue_in(&call.services.engine.last_session(), name).ok().as_deref())
}

impl Request {
    fn wait(&self, queue: Option<&Queue>) -> Result<Duration> {
        let own = in_range("WaitTimeSeconds", self.wait_time_seconds, WAIT_SECONDS)?;
        let seconds = own.or_else(|| Some(QueueAttributes::of(queue?).wait_seconds())).unwrap_or(0);
        Ok(Duration::from_secs(seconds.into()))
    }

    fn render<'a>(&self, queue: &Queue, message: &ReceivedMessage<'a>, now: Time) -> WireMessage<'a> {
        let ReceivedMessage { receipt, delivered, .. } = message;
        let headers = Headers::of(delivered.frame);
        let body = contents::body_of(delivered.frame.payload, headers.is_text);
        let mut attributes = BTreeMap::new();
        if self.system_names().next().is_some() {
            attributes = system_attributes(queue, message, &headers);
            attributes.retain(|name, _| self.system_names().any(|asked| is_all(asked) || asked == *name));
        }
        let mut selected = headers.attributes;
        selected.retain(|name, _| self.message_attribute_names.iter().flatten().any(|asked| selects(asked, name)));
        WireMessage {
            message_id: ids::stored_message(receipt.partition, receipt.offset, delivered.frame),
            receipt_handle: Handle { receipt: *receipt, received_at: now }.text(queue.id),
            body_digest: contents::body_digest(&body),
            body,
            attributes,
            attributes_digest: contents::attributes_digest(&selected),
            message_attributes: selected.into_iter().map(|(name, attribute)| (name, attribute.into())).collect(),
        }
    }

    fn system_names(&self) -> impl Iterator<Item = &String> {
        self.message_system_attribute_names.iter().chain(&self.attribute_names).flatten()
    }
}

/// By name, by `PREFIX.*`, or all.
fn selects(asked: &str, name: &str) -> bool {
    is_all(asked)
        || asked == "*"
        || asked == name
        || asked.strip_suffix(".*").is_some_and(|prefix| name.starts_with(prefix))
}

fn system_attributes(
    queue: &Queue,
    message: &ReceivedMessage<'_>,
    headers: &Headers,
) -> BTreeMap<&'static str, String> {
    let ReceivedMessage { receipt, partition_name, delivered } = message;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let millis = |time: Time| (time.0 / 1000).to_string();
    let moved_from = headers.moved_from.as_ref();
    let earlier_receives = moved_from.map_or(0, |source| source.deliveries);
    let first_received_at = moved_from.map_or(delivered.first_delivered_at, |source| source.first_delivered_at);
    let mut all = BTreeMap::from([
        ("SenderId", delivered.frame.producer.filter(|id| !id.is_empty()).map_or(names::ACCOUNT.to_owned(), text)),
        ("SentTimestamp", millis(headers.sent_at.unwrap_or(delivered.created_at))),
        ("ApproximateFirstReceiveTimestamp", millis(first_received_at)),
        ("ApproximateReceiveCount", earlier_receives.saturating_add(delivered.attempt).to_string()),
    ]);
    all.extend(moved_from.map(|source| ("DeadLetterQueueSourceArn", names::arn(&source.queue))));
    all.extend(delivered.frame.trace_id.map(|trace| (TRACE_ATTRIBUTE, text(trace))));
    let is_fifo = names::is_fifo(&queue.name);
    if is_fifo || *partition_name != DEFAULT_PARTITION {
        all.insert("MessageGroupId", (*partition_name).to_owned());
    }
    if is_fifo {
        all.insert("MessageDeduplicationId", text(delivered.frame.transaction_id));
        all.insert("SequenceNumber", sequence_number(receipt.partition, receipt.offset));
    }
    all
}
