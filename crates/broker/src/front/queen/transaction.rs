use std::fmt;

use freshq_engine::model::Lease;
use freshq_engine::{Acked, Message, Placed, Room, Transacted, Transaction, in_proportion_to};
use freshq_protocol::{Ack, AckStatus, PushItem, Text, TransactionReply, limits};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::ack::acks_of;
use super::push::messages_of;
use crate::error::{Error, Result};
use crate::front::http::{Call, JsonWriter, Reply, holding, json_reply, parse_json};
use crate::ids;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TransactionRequest<'a> {
    #[serde(borrow, deserialize_with = "limits::items")]
    operations: Vec<Operation<'a>>,
    /// Each must be live. An ack's partition must be held under its own `leaseId` or one of these.
    #[schemars(with = "Option<Vec<String>>")]
    required_leases: Option<AtMostItems<Text<'a>>>,
    #[schemars(skip)]
    kv: Option<Vec<IgnoredAny>>,
    #[schemars(skip)]
    timers: Option<Vec<IgnoredAny>>,
}

/// An array that is refused at its first element too many.
#[derive(Deserialize)]
#[serde(transparent, bound = "T: Deserialize<'de>")]
struct AtMostItems<T>(#[serde(deserialize_with = "limits::items")] Vec<T>);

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
    if [&request.kv, &request.timers].into_iter().flatten().any(|operations| !operations.is_empty()) {
        return Err(Error::Invalid("kv and timers are not supported by freshq".to_owned()));
    }
    let required_leases = parse_leases(request.required_leases)?;
    let Sorted { order, mut items, acks: sent_acks } = Sorted::of(request.operations)?;
    let messages = messages_of(&mut items, &call.caller)?;
    let acks = acks_of(&sent_acks, None)?;

    let services = &call.services;
    let transaction =
        Transaction { tenant: call.tenant(), messages: &messages, acks: &acks, required_leases: &required_leases };
    let rejected = |reason, error| failed(StatusCode::OK, reason, error);
    Ok(match services.gatekeeper.admit(&messages, room, services.engine.transact(transaction)).await? {
        Transacted::Committed { placed, acked } => {
            render(&order, messages.iter().zip(placed), sent_acks.iter().zip(acked))
        }
        Transacted::Duplicate { message } => {
            let id = String::from_utf8_lossy(messages[message].frame.transaction_id);
            rejected("duplicate", format!("{id:?} is stored already"))
        }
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
            delay_ms: None,
        });
        Ok(())
    }

    fn add_push(&mut self, index: usize, operation: Operation<'a>) -> Result<()> {
        let Operation { items, queue, partition, transaction_id, trace_id, payload, data, .. } = operation;
        let items = match items.map(RawValue::get) {
            Some(text) => {
                let path = fmt::from_fn(|f| write!(f, "operations[{index}].items"));
                in_proportion_to(text.len(), || parse_json::<AtMostItems<Item<'a>>>(text, path))?.0
            }
            None => vec![Item { queue, partition, transaction_id, trace_id, payload, data }],
        };
        let empty = serde_json::from_str("{}").expect("it is JSON");
        for Item { queue, partition, transaction_id, trace_id, payload, data } in items {
            let queue = queue.ok_or_else(|| missing(index, "queue"))?;
            let payload = payload.or(data).unwrap_or(empty);
            self.order.push(Kind::Push);
            self.items.push(PushItem { queue, partition, transaction_id, trace_id, payload });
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
    mut pushes: impl Iterator<Item = (&'a Message<'a>, Placed)>,
    mut acks: impl Iterator<Item = (&'a Ack<'a>, Acked)>,
) -> Reply {
    let mut write_result = |json: &mut JsonWriter, index: usize| {
        json.number("index", index);
        json.flag("success", true);
        if order[index] == Kind::Push {
            let (message, placed) = pushes.next().expect("each push has a result");
            json.string("type", "push");
            json.string("transactionId", message.frame.transaction_id);
            json.string("queueName", message.queue);
            json.id("messageId", ids::message(placed.partition, placed.offset));
            json.flag("duplicate", placed.is_duplicate);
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
        });
    });
    json.into_reply(StatusCode::OK)
}
