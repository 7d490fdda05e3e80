use std::fmt;

use freshq_engine::model::Lease;
use freshq_engine::{Acked, Room, Transacted, Transaction, in_proportion_to};
use freshq_protocol::{Ack, AckStatus, Text, Time, TransactionReply, limits};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::ack::acks_of;
use super::push::{PushItem, PushResult, Pushes};
use super::timer_operations::{TimerOperation, TimerOperations, status_and_code};
use crate::admission::Offer;
use crate::error::{Error, Result};
use crate::front::http::{AtMostItems, Call, JsonWriter, Reply, holding, json_reply, parse_json};
use crate::ids;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TransactionRequest<'a> {
    /// It may be left out if there are `timers`.
    #[serde(borrow)]
    #[schemars(with = "Option<Vec<Operation>>")]
    operations: Option<AtMostItems<Operation<'a>>>,
    /// Each must be live. An ack's partition must be held under its own `leaseId` or one of these.
    #[schemars(with = "Option<Vec<String>>")]
    required_leases: Option<AtMostItems<Text<'a>>>,
    #[schemars(skip)]
    kv: Option<Vec<IgnoredAny>>,
    #[schemars(with = "Option<Vec<TimerOperation>>")]
    timers: Option<AtMostItems<&'a RawValue>>,
}

/// An ack, a push of `items`, or a push of the one item whose fields it has.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Operation<'a> {
    #[serde(rename = "type")]
    kind: Option<Kind>,
    // They stay text until their turn, so that the items of all operations are counted as they are parsed.
    #[serde(borrow)]
    #[schemars(with = "Option<Vec<Item>>")]
    items: Option<&'a RawValue>,
    // These repeat the fields of `Item`, because `serde(flatten)` cannot hand a `RawValue` on.
    queue: Option<Text<'a>>,
    partition: Option<Text<'a>>,
    transaction_id: Option<Text<'a>>,
    trace_id: Option<Text<'a>>,
    #[serde(default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_null")]
    data: Option<&'a RawValue>,
    /// For a push, its delay. For an ack with `retry` or `failed`, the rest before the message comes again.
    delay_ms: Option<f64>,
    deliver_at: Option<Time>,
    partition_id: Option<Text<'a>>,
    status: Option<AckStatus>,
    consumer_group: Option<Text<'a>>,
    lease_id: Option<Text<'a>>,
    error: Option<Text<'a>>,
}

/// One message to push. `data` is another name for `payload`, which is `{}` without either.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    #[serde(borrow)]
    queue: Option<Text<'a>>,
    partition: Option<Text<'a>>,
    transaction_id: Option<Text<'a>>,
    trace_id: Option<Text<'a>>,
    #[serde(default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_null")]
    data: Option<&'a RawValue>,
    delay_ms: Option<f64>,
    deliver_at: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Push,
    Ack,
}

/// A payload of `null` is a payload.
fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

pub(super) async fn transaction(mut call: Call) -> Result<Reply> {
    let mut room = call.take_room();
    match run(&call, &mut room).await {
        Ok(reply) => Ok(holding(reply, room)),
        Err(Error::Invalid(error)) => Ok(failed(StatusCode::BAD_REQUEST, "bad_request", error)),
        Err(error) => Err(error),
    }
}

async fn run(call: &Call, room: &mut Option<Room>) -> Result<Reply> {
    let request: TransactionRequest<'_> = call.json()?;
    if request.kv.is_some_and(|operations| !operations.is_empty()) {
        return Err(Error::Invalid("kv is not supported by freshq".to_owned()));
    }
    let sent_timers = request.timers.map(|timers| timers.0).unwrap_or_default();
    if request.operations.is_none() && sent_timers.is_empty() {
        return Err(Error::invalid("operations", "is missing"));
    }
    let timers = match TimerOperations::read(call, "timers", &sent_timers).await {
        Ok(timers) => timers,
        Err(error) => {
            let (status, reason) = status_and_code(&error, "bad_request").ok_or_else(|| error.clone())?;
            return Ok(failed(status, reason, error.to_string()));
        }
    };
    let required_leases = parse_leases(request.required_leases)?;
    let Sorted { order, mut items, acks: sent_acks } =
        Sorted::of(request.operations.map(|all| all.0).unwrap_or_default())?;
    let pushes = Pushes::of(&mut items, call)?;
    timers.check_apart_from(&pushes.delayed)?;

    let services = &call.services;
    let transaction = Transaction {
        tenant: call.tenant(),
        messages: &pushes.messages,
        delayed: &pushes.delayed,
        acks: &acks_of(&sent_acks, None)?,
        timers: &timers.changes,
        required_leases: &required_leases,
    };
    let delayed_to = [pushes.delayed_to(), timers.delayed_to()].concat();
    let offer = Offer { tenant: call.tenant(), messages: &pushes.messages, delayed_to: &delayed_to };
    let rejected = |reason, error| failed(StatusCode::OK, reason, error);
    let duplicate = |id| rejected("duplicate", format!("{:?} is stored already", String::from_utf8_lossy(id)));
    Ok(match services.gatekeeper.admit(offer, room, || services.engine.transact(transaction)).await? {
        Transacted::Committed { pushed, acked, timers: earlier } => {
            render(&order, pushes.results(&pushed), sent_acks.iter().zip(acked), timers.results(&earlier))
        }
        Transacted::Duplicate { message } => duplicate(pushes.messages[message].frame.transaction_id),
        Transacted::DuplicateDelayed { push } => duplicate(pushes.delayed[push].message.frame.transaction_id),
        Transacted::AckRejected { ack, refusal } => {
            rejected("ack_rejected", format!("the ack of {:?}: {refusal}", &*sent_acks[ack].transaction_id))
        }
        Transacted::RequiredLeaseLost(_) => {
            rejected("ack_rejected", "one of requiredLeases has expired, was released or is another's".to_owned())
        }
    })
}

fn parse_leases(texts: Option<AtMostItems<Text<'_>>>) -> Result<Vec<Lease>> {
    let texts = texts.map(|texts| texts.0).unwrap_or_default();
    texts.iter().filter(|text| !text.is_empty()).map(|text| ids::parse_lease(text)).collect()
}

/// The operations, as pushes and acks.
#[derive(Default)]
struct Sorted<'a> {
    /// The kind of each result in the reply.
    order: Vec<Kind>,
    items: Vec<PushItem<'a>>,
    acks: Vec<Ack<'a>>,
}

impl<'a> Sorted<'a> {
    fn of(operations: Vec<Operation<'a>>) -> Result<Self> {
        let mut sorted = Self::default();
        for (index, operation) in operations.into_iter().enumerate() {
            match operation.kind.ok_or_else(|| missing(index, "type"))? {
                Kind::Ack => sorted.add_ack(index, operation)?,
                Kind::Push => sorted.add_push(index, operation)?,
            }
            if sorted.order.len() > limits::ITEMS {
                return Err(Error::invalid(
                    "operations",
                    format!("has more than the limit of {} items", limits::ITEMS),
                ));
            }
        }
        Ok(sorted)
    }

    fn add_ack(&mut self, index: usize, operation: Operation<'a>) -> Result<()> {
        self.order.push(Kind::Ack);
        self.acks.push(Ack {
            transaction_id: operation.transaction_id.ok_or_else(|| missing(index, "transactionId"))?,
            partition_id: operation.partition_id.ok_or_else(|| missing(index, "partitionId"))?,
            status: operation.status,
            lease_id: operation.lease_id,
            consumer_group: operation.consumer_group,
            error: operation.error,
            delay_ms: operation.delay_ms.map(|millis| millis as u32),
        });
        Ok(())
    }

    fn add_push(&mut self, index: usize, operation: Operation<'a>) -> Result<()> {
        let Operation {
            items, queue, partition, transaction_id, trace_id, payload, data, delay_ms, deliver_at, ..
        } = operation;
        let items = match items.map(RawValue::get) {
            Some(_) if delay_ms.is_some() || deliver_at.is_some() => {
                return Err(Error::invalid(
                    format!("operations[{index}]"),
                    "delayMs and deliverAt belong in each item",
                ));
            }
            Some(text) => {
                let path = fmt::from_fn(|f| write!(f, "operations[{index}].items"));
                in_proportion_to(text.len(), || parse_json::<AtMostItems<Item<'a>>>(text, path))?.0
            }
            None => vec![Item { queue, partition, transaction_id, trace_id, payload, data, delay_ms, deliver_at }],
        };
        let empty = serde_json::from_str("{}").expect("it is JSON");
        for Item { queue, partition, transaction_id, trace_id, payload, data, delay_ms, deliver_at } in items {
            let queue = queue.ok_or_else(|| missing(index, "queue"))?;
            let payload = payload.or(data).unwrap_or(empty);
            self.order.push(Kind::Push);
            self.items.push(PushItem { queue, partition, transaction_id, trace_id, payload, delay_ms, deliver_at });
        }
        Ok(())
    }
}

fn missing(operation: usize, field: &str) -> Error {
    Error::invalid(format!("operations[{operation}].{field}"), "is missing")
}

fn failed(status: StatusCode, reason: &str, error: String) -> Reply {
    let reply = TransactionReply {
        transaction_id: Uuid::new_v4().to_string(),
        success: false,
        reason: Some(reason.to_owned()),
        error: Some(error),
        results: Vec::new(),
    };
    json_reply(status, &reply)
}

fn render<'a>(
    order: &[Kind],
    mut pushes: impl Iterator<Item = PushResult<'a>>,
    mut acks: impl Iterator<Item = (&'a Ack<'a>, Acked)>,
    timers: Vec<Value>,
) -> Reply {
    let mut write_result = |json: &mut JsonWriter, index: usize| {
        json.number("index", index);
        json.flag("success", true);
        if order[index] == Kind::Push {
            let PushResult { message, id, is_duplicate } = pushes.next().expect("each push has a result");
            json.string("type", "push");
            json.string("transactionId", message.frame.transaction_id);
            json.string("queueName", message.queue);
            json.id("messageId", id);
            json.flag("duplicate", is_duplicate);
        } else {
            let (ack, acked) = acks.next().expect("each ack has a result");
            json.string("type", "ack");
            json.string("transactionId", &*ack.transaction_id);
            json.raw("error", "null");
            json.flag("dlq", acked == Acked::DeadLettered);
        }
    };
    let mut json = JsonWriter::with_capacity(200 * (order.len() + 1));
    json.object(|json| {
        json.id("transactionId", Uuid::new_v4());
        json.flag("success", true);
        json.name("results").array(|json| {
            for index in 0..order.len() {
                json.object(|json| write_result(json, index));
            }
            for (place, mut result) in timers.into_iter().enumerate() {
                result["type"] = "timer".into();
                result["opIndex"] = place.into();
                result["index"] = (order.len() + place).into();
                json.element(&result);
            }
        });
    });
    json.into_reply(StatusCode::OK)
}
