use freshq_protocol::{Ack, AckStatus, PushItem, Text, TransactionReply, limits};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::call::Call;
use super::push::incoming;
use super::reply::{Reply, json_reply, ok};
use crate::delivery::AckSet;
use crate::error::{Error, Result};
use crate::ids::{self, Lease};
use crate::transaction::Transacted;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TransactionRequest<'a> {
    #[serde(borrow, deserialize_with = "limits::items")]
    operations: Vec<Operation<'a>>,
    /// Each ack's partition must be held under its own `leaseId` or one of these.
    required_leases: Option<Vec<Text<'a>>>,
    #[schemars(skip)]
    kv: Option<Vec<IgnoredAny>>,
    #[schemars(skip)]
    timers: Option<Vec<IgnoredAny>>,
}

/// An ack, a push of `items`, or a push of the one item whose fields it has.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Operation<'a> {
    #[serde(rename = "type")]
    kind: Option<Kind>,
    #[serde(borrow)]
    items: Option<Vec<Operation<'a>>>,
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

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Push,
    Ack,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

pub(super) async fn transaction(call: Call) -> Result<Reply> {
    match run(&call).await {
        Err(Error::Invalid(error)) => Ok(json_reply(StatusCode::BAD_REQUEST, &failed("bad_request", error))),
        outcome => ok(outcome?),
    }
}

fn failed(reason: &str, error: String) -> TransactionReply {
    let (transaction_id, reason) = (Uuid::new_v4().to_string(), Some(reason.to_owned()));
    TransactionReply { transaction_id, success: false, reason, error: Some(error), results: Vec::new() }
}

async fn run(call: &Call) -> Result<TransactionReply> {
    let request: TransactionRequest<'_> = call.json()?;
    if [&request.kv, &request.timers].into_iter().flatten().any(|operations| !operations.is_empty()) {
        return Err(Error::Invalid("kv and timers are not supported by freshq".to_owned()));
    }
    let leases = request.required_leases.iter().flatten().filter(|lease| !lease.is_empty());
    let leases = leases.map(|lease| Lease::parse(lease)).collect::<Result<Vec<_>>>()?;
    let (order, mut items, acks) = sort(request.operations)?;
    let (messages, sets) = (incoming(&mut items, &call.caller)?, AckSet::gather(&acks, None, &leases)?);
    let id_of = |index: usize| String::from_utf8_lossy(messages[index].frame.transaction_id);
    let (placed, dead_lettered) = match call.broker.transact(call.tenant(), &messages, sets).await? {
        Transacted::Committed { placed, dead_lettered } => (placed, dead_lettered),
        Transacted::Duplicate(index) => {
            return Ok(failed("duplicate", format!("{:?} is stored already", id_of(index))));
        }
        Transacted::AckRejected(index, reason) => {
            return Ok(failed("ack_rejected", format!("the ack of {:?}: {reason}", &*acks[index].transaction_id)));
        }
    };
    let results = order.into_iter().enumerate().map(|(index, (kind, place))| match kind {
        Kind::Ack => json!({
            "index": index, "type": "ack", "success": true, "transactionId": acks[place].transaction_id, "error": null,
            "dlq": dead_lettered.contains(&place),
        }),
        Kind::Push => json!({
            "index": index, "type": "push", "success": true, "transactionId": id_of(place), "queueName": messages[place].queue,
            "messageId": ids::message(placed[place].partition, placed[place].offset), "duplicate": placed[place].duplicate,
        }),
    });
    let (transaction_id, results) = (Uuid::new_v4().to_string(), results.collect());
    Ok(TransactionReply { transaction_id, success: true, reason: None, error: None, results })
}

/// The order of the results, each with its index among its kind; then the pushes, and the acks.
type Sorted<'a> = (Vec<(Kind, usize)>, Vec<PushItem<'a>>, Vec<Ack<'a>>);

fn sort(operations: Vec<Operation<'_>>) -> Result<Sorted<'_>> {
    let (mut order, mut items, mut acks) = Sorted::default();
    let empty = serde_json::from_str("{}").expect("it is JSON");
    for (index, mut operation) in operations.into_iter().enumerate() {
        let missing = |field| Error::invalid(format!("operations[{index}].{field}"), "is missing");
        if operation.kind.ok_or_else(|| missing("type"))? == Kind::Ack {
            let Operation { status, lease_id, consumer_group, error, .. } = operation;
            let transaction_id = operation.transaction_id.ok_or_else(|| missing("transactionId"))?;
            let partition_id = operation.partition_id.ok_or_else(|| missing("partitionId"))?;
            order.push((Kind::Ack, acks.len()));
            acks.push(Ack { transaction_id, partition_id, status, lease_id, consumer_group, error, delay_ms: None });
            continue;
        }
        for item in operation.items.take().unwrap_or_else(|| vec![operation]) {
            let Operation { queue, partition, transaction_id, trace_id, payload, data, .. } = item;
            let (queue, payload) = (queue.ok_or_else(|| missing("queue"))?, payload.or(data).unwrap_or(empty));
            order.push((Kind::Push, items.len()));
            items.push(PushItem { queue, partition, transaction_id, trace_id, payload });
        }
    }
    match order.len() <= limits::ITEMS {
        true => Ok((order, items, acks)),
        false => Err(Error::invalid("operations", format!("has more than the limit of {} items", limits::ITEMS))),
    }
}
