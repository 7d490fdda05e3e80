use std::time::Instant;

use freshq_engine::model::{Frame, Headers, Offset, PartitionId, Queue};
use freshq_engine::{Delayed, Message, Placed, Room, Sending, in_proportion_to};
use freshq_protocol::{DEFAULT_PARTITION, Text, Time, limits};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::attributes::{DELAY_SECONDS, MESSAGE_BYTES, QueueAttributes};
use super::batch::{self, Batch, Entry};
use super::call::{Call, in_range, ok, required};
use super::contents::{self, MessageAttributes, Payload, SentAttributes};
use super::fault::{Fault, Kind, Result};
use crate::admission::Offer;
use crate::front::http::Reply;
use crate::ids;

pub(super) const TRACE_ATTRIBUTE: &str = "AWSTraceHeader";
const GROUP: &str = "MessageGroupId";
const DEDUPLICATION_ID: &str = "MessageDeduplicationId";
const LONGEST_ID: usize = 128;

/// A `SendMessage`, or an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Sent<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    id: Option<Text<'a>>,
    message_body: Option<Text<'a>>,
    delay_seconds: Option<i64>,
    message_attributes: Option<SentAttributes>,
    message_system_attributes: Option<SentAttributes>,
    message_group_id: Option<Text<'a>>,
    message_deduplication_id: Option<Text<'a>>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct SendResult {
    message_id: Uuid,
    #[serde(rename = "MD5OfMessageBody")]
    body_digest: String,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_digest: Option<String>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_attributes_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
}

/// A message that has passed all checks.
struct Checked<'a> {
    partition: &'a str,
    transaction_id: String,
    /// None in a FIFO queue. There the id follows from the place, so a repeat is told the first one's without a read.
    own_id: Option<Uuid>,
    payload: Payload<'a>,
    headers: Option<Vec<u8>>,
    trace: Option<String>,
    deliver_at: Option<Time>,
    /// With its digests.
    result: SendResult,
}

pub(super) async fn send(mut call: Call) -> Result<Reply> {
    let room = call.body.room.take();
    let sent: Sent<'_> = call.fields()?;
    let queue = call.queue(&sent.queue_url).await?;
    ok(store(&call, &queue, std::slice::from_ref(&sent), room).await?.remove(0)?)
}

pub(super) async fn send_batch(mut call: Call) -> Result<Reply> {
    let room = call.body.room.take();
    let request: Batch<'_, Sent<'_>> = call.fields()?;
    let queue = call.queue(&request.queue_url).await?;
    let entries = request.entries()?;
    if entries.iter().map(Sent::size).sum::<usize>() > MESSAGE_BYTES as usize {
        return Err(
            Kind::BatchRequestTooLong.because(format!("the messages have more than {MESSAGE_BYTES} bytes in all"))
        );
    }
    batch::reply(entries, store(&call, &queue, entries, room).await?)
}

/// Stores the entries that pass their checks, and returns a result for each entry.
async fn store(
    call: &Call,
    queue: &Queue,
    entries: &[Sent<'_>],
    mut room: Option<Room>,
) -> Result<Vec<Result<SendResult>>> {
    let started = Instant::now();
    let services = &call.services;
    let attributes = QueueAttributes::of(queue);
    if attributes.is_fifo() {
        entries.iter().try_for_each(|entry| entry.check_has_fifo_ids(attributes))?;
    }
    let now = services.engine.session()?.now();
    let check_all = || Vec::from_iter(entries.iter().map(|entry| entry.checked(call, attributes, now)));
    let checked = in_proportion_to(call.body.bytes.len(), check_all);

    let mut messages = Vec::with_capacity(checked.len());
    let mut delayed = Vec::new();
    for one in checked.iter().flatten() {
        let message = one.message(call, queue);
        match one.deliver_at {
            Some(deliver_at) => delayed.push(Delayed { message, deliver_at }),
            None => messages.push(message),
        }
    }
    let offer = Offer { tenant: queue.tenant, messages: &messages, delayed_to: &vec![&*queue.name; delayed.len()] };
    let sending = Sending { queue, messages: &messages, delayed: &delayed, id_scope: attributes.id_scope() };
    let pushed = services.gatekeeper.admit(offer, &mut room, || services.engine.send(sending)).await?;
    services.telemetry.push_seconds.observe(started.elapsed().as_secs_f64());

    let mut places = pushed.placed.into_iter();
    let mut result = |one: Checked<'_>| {
        let place = if one.deliver_at.is_none() { places.next() } else { None };
        one.into_result(place)
    };
    Ok(checked.into_iter().map(|one| one.map(&mut result)).collect())
}

/// It grows with the offset, and starts higher in a partition that was created again after it had been idle.
pub(super) fn sequence_number(partition: PartitionId, offset: Offset) -> String {
    format!("{partition}{:012}", offset.0)
}

impl Entry for Sent<'_> {
    fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }
}

impl Sent<'_> {
    fn size(&self) -> usize {
        self.message_body.as_ref().map_or(0, |body| body.len())
            + self.message_attributes.as_ref().map_or(0, contents::size_of)
    }

    fn check_has_fifo_ids(&self, queue: QueueAttributes<'_>) -> Result<()> {
        if self.message_group_id.is_none() {
            return Err(Fault::missing(GROUP));
        }
        if self.message_deduplication_id.is_none() && !queue.deduplicates_by_content() {
            return Err(Fault::invalid(DEDUPLICATION_ID, "is needed unless the queue has ContentBasedDeduplication"));
        }
        Ok(())
    }

    fn checked(&self, call: &Call, queue: QueueAttributes<'_>, now: Time) -> Result<Checked<'_>> {
        let body = required("MessageBody", &self.message_body)?;
        if self.size() > queue.message_bytes() as usize {
            let problem = format!("with its attributes, it has more than the queue's {} bytes", queue.message_bytes());
            return Err(Fault::invalid("MessageBody", problem));
        }
        let payload = Payload::of(body)?;
        let attributes =
            self.message_attributes.as_ref().map(contents::checked_attributes).transpose()?.unwrap_or_default();
        let mut system_attributes = self.checked_system_attributes()?;
        let result = SendResult {
            body_digest: contents::body_digest(body),
            attributes_digest: contents::attributes_digest(&attributes),
            system_attributes_digest: contents::attributes_digest(&system_attributes),
            ..SendResult::default()
        };
        // A proxy may have added the header, so the sender is not refused for one that is too long.
        let from_header = || call.trace_header.clone().filter(|trace| limits::check_name(trace).is_ok());
        let trace = system_attributes.remove(TRACE_ATTRIBUTE).map(|attribute| attribute.value).or_else(from_header);

        let deliver_at = self.delay_seconds(queue)?.map(|seconds| now.plus(seconds.into()));
        let headers =
            Headers { is_text: payload.is_text, attributes, sent_at: deliver_at.map(|_| now), moved_from: None };
        let own_id = (!queue.is_fifo()).then(ids::random);
        let transaction_id = match (own_id, checked_id(DEDUPLICATION_ID, &self.message_deduplication_id)?) {
            (Some(own_id), None) => own_id.to_string(),
            (Some(_), Some(_)) => return Err(Fault::invalid(DEDUPLICATION_ID, "is only for FIFO queues")),
            (None, Some(given)) => given.to_owned(),
            (None, None) => hex::encode(Sha256::digest(body)),
        };
        let partition = checked_id(GROUP, &self.message_group_id)?.unwrap_or(DEFAULT_PARTITION);
        Ok(Checked { partition, transaction_id, own_id, payload, headers: headers.encode(), trace, deliver_at, result })
    }

    fn checked_system_attributes(&self) -> Result<MessageAttributes> {
        let field = "MessageSystemAttributes";
        let mut checked = MessageAttributes::new();
        for (name, attribute) in self.message_system_attributes.iter().flat_map(|sent| &sent.0) {
            let attribute = attribute.checked(field)?;
            if name != TRACE_ATTRIBUTE || attribute.kind != "String" {
                return Err(Fault::invalid(field, format!("may have only the String {TRACE_ATTRIBUTE}")));
            }
            limits::check_name(&attribute.value).map_err(|problem| Fault::invalid(TRACE_ATTRIBUTE, problem))?;
            checked.insert(name.clone(), attribute);
        }
        Ok(checked)
    }

    /// None if it needs no timer.
    fn delay_seconds(&self, queue: QueueAttributes<'_>) -> Result<Option<u32>> {
        match in_range("DelaySeconds", self.delay_seconds, DELAY_SECONDS)? {
            Some(1..) if queue.is_fifo() => {
                Err(Fault::invalid("DelaySeconds", "in a FIFO queue, only the queue has one"))
            }
            _ if queue.is_fifo() => Ok(None),
            own => Ok(Some(own.unwrap_or_else(|| queue.delay_seconds())).filter(|seconds| *seconds > 0)),
        }
    }
}

fn checked_id<'a>(field: &str, id: &'a Option<Text<'_>>) -> Result<Option<&'a str>> {
    match id.as_deref() {
        Some(id) if !(1..=LONGEST_ID).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(Fault::invalid(field, format!("must be 1 to {LONGEST_ID} ASCII letters, digits and punctuation marks")))
        }
        id => Ok(id),
    }
}

impl Checked<'_> {
    fn message<'a>(&'a self, call: &'a Call, queue: &'a Queue) -> Message<'a> {
        let frame = Frame {
            transaction_id: self.transaction_id.as_bytes(),
            payload: self.payload.json.as_bytes(),
            trace_id: self.trace.as_deref().map(str::as_bytes),
            producer: call.caller.subject.as_deref().map(str::as_bytes),
            only_group: None,
            id: self.own_id.as_ref().map(|id| &id.as_bytes()[..]),
            headers: self.headers.as_deref(),
        };
        Message { tenant: queue.tenant, queue: &queue.name, partition: self.partition, frame }
    }

    /// A delayed message has no place yet.
    fn into_result(self, place: Option<Placed>) -> SendResult {
        match (self.own_id, place) {
            (None, Some(Placed { partition, offset, .. })) => SendResult {
                message_id: ids::message(partition, offset),
                sequence_number: Some(sequence_number(partition, offset)),
                ..self.result
            },
            (own_id, _) => SendResult { message_id: own_id.unwrap_or_default(), ..self.result },
        }
    }
}
