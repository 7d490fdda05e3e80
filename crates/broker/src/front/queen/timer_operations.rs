//! Operations on timers, as `POST /timers` and a transaction carry them. A payload is checked when its timer is set,
//! so that nothing can go wrong when it fires.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshq_engine::model::{EarlierTimer, Frame, Frames, Timer, TimerChange, TimerKind, TimerName};
use freshq_engine::{Delayed, Purpose, Room, in_proportion_to};
use freshq_protocol::{DEFAULT_PARTITION, Text, Time, limits};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::front::http::{Call, checked_name, parse_json};

/// The broker alone sets these, and all that begin with an underscore.
const RESERVED_FIELDS: [&str; 9] = [
    "producerSub",
    "messageId",
    "tenant",
    "tenantId",
    "deliverAt",
    "delaySeconds",
    "attempts",
    "claimToken",
    "claimedUntil",
];
/// The largest payload in base64, with room for escapes.
const OPERATION_BYTES: usize = 3 * limits::TIMER_PAYLOAD_BYTES;
/// What the compressed payloads of one request may unpack to.
const UNPACKED_BYTES: usize = 16 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TimerOperation<'a> {
    op: Verb,
    #[serde(borrow)]
    queue: Text<'a>,
    timer_key: Text<'a>,
    /// The message's transaction id. A cancel needs none.
    txn: Option<Text<'a>>,
    partition: Option<Text<'a>>,
    /// Up to 90 days. It may be negative.
    delay_ms: Option<f64>,
    /// Base64 of the JSON text, up to 1 MiB once decoded.
    payload: Option<Text<'a>>,
    /// Whether that text is in a zstd frame.
    payload_zstd: Option<bool>,
    #[schemars(skip)]
    encrypted: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Schedule,
    Reschedule,
    Cancel,
}

#[derive(Default)]
pub(super) struct TimerOperations {
    pub(super) changes: Vec<TimerChange>,
    /// For each, the `txn` that it gave.
    given_ids: Vec<Option<String>>,
    /// For the payloads that were unpacked.
    _room: Option<Room>,
}

impl TimerOperations {
    /// `field` is where they stand in the body. A timer that is too far ahead is `Forbidden`, as the protocol has it.
    pub(super) async fn read(call: &Call, field: &str, sent: &[&RawValue]) -> Result<Self> {
        if sent.is_empty() {
            return Ok(Self::default());
        }
        if sent.len() > limits::TIMER_OPERATIONS {
            return Err(Error::invalid(
                field,
                format!("has more than the limit of {} items", limits::TIMER_OPERATIONS),
            ));
        }
        let bytes = sent.iter().map(|one| one.get().len()).sum();
        let path = |index: usize| format!("{field}[{index}]");
        let parse_all = || sent.iter().enumerate().map(|(index, one)| parse(one.get(), &path(index))).collect();
        let operations: Vec<TimerOperation<'_>> = in_proportion_to(bytes, || -> Result<_> { parse_all() })?;
        check_names_differ(field, &operations)?;

        let mut room = None;
        if operations.iter().any(|operation| operation.payload_zstd == Some(true)) {
            room = Some(call.services.engine.memory().reserve(Purpose::Timers, UNPACKED_BYTES).await?);
        }
        let mut reader = Reader { call, now: call.services.engine.session()?.now(), unpacked: 0 };
        let change_all =
            || operations.iter().enumerate().map(|(index, one)| reader.change(one, &path(index))).collect();
        let changes: Result<_> = in_proportion_to(bytes + room.as_ref().map_or(0, Room::bytes), change_all);
        if let Some(room) = &mut room {
            room.shrink_to(reader.unpacked);
        }
        let given_ids = operations.iter().map(|operation| operation.txn.as_deref().map(str::to_owned)).collect();
        Ok(Self { changes: changes?, given_ids, _room: room })
    }

    /// One commit cannot change a name twice, and a delayed push is a timer under its transaction id.
    pub(super) fn check_apart_from(&self, delayed: &[Delayed<'_>]) -> Result<()> {
        let names = self.changes.iter().map(TimerChange::name);
        let names = BTreeSet::from_iter(names.map(|name| (name.queue.as_str(), name.key.as_bytes())));
        if delayed.iter().any(|push| names.contains(&(push.message.queue, push.message.frame.transaction_id))) {
            return Err(Error::invalid("timers", "a timerKey is also the transactionId of a delayed push"));
        }
        Ok(())
    }

    pub(super) fn delayed_to(&self) -> Vec<&str> {
        self.changes.iter().filter_map(TimerChange::timer).map(|timer| timer.name.queue.as_str()).collect()
    }

    pub(super) fn results(&self, earlier: &[Option<EarlierTimer>]) -> Vec<Value> {
        let with_ids = self.changes.iter().zip(&self.given_ids);
        with_ids
            .zip(earlier)
            .map(|((change, id), earlier)| result_of(change, id.as_deref(), earlier.as_ref()))
            .collect()
    }
}

pub(super) fn result_of(change: &TimerChange, given_id: Option<&str>, earlier: Option<&EarlierTimer>) -> Value {
    let TimerName { queue, key, .. } = change.name();
    let Some(timer) = change.timer() else {
        return json!({
            "ok": earlier.is_some(),
            "status": if earlier.is_some() { "cancelled" } else { "absent" },
            "queue": queue,
            "timerKey": key,
            "txn": earlier.map(|earlier| earlier.transaction_id.as_str()).or(given_id),
        });
    };
    json!({
        "ok": true,
        "status": if earlier.is_some() { "rescheduled" } else { "scheduled" },
        "queue": queue,
        "timerKey": key,
        "txn": given_id,
        "messageId": timer.message_id(),
        "deliverAt": timer.deliver_at,
    })
}

/// How the protocol reports an error of [`TimerOperations::read`], unless it does so as for any route.
pub(super) fn status_and_code(error: &Error, for_bad_input: &'static str) -> Option<(StatusCode, &'static str)> {
    match error {
        Error::Invalid(_) => Some((StatusCode::BAD_REQUEST, for_bad_input)),
        Error::Forbidden(_) => Some((StatusCode::FORBIDDEN, "timer_horizon_exceeded")),
        Error::TooLarge(_) => Some((StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large")),
        _ => None,
    }
}

fn parse<'a>(text: &'a str, path: &str) -> Result<TimerOperation<'a>> {
    if text.len() > OPERATION_BYTES {
        return Err(payload_too_large(path));
    }
    let fields: BTreeMap<String, IgnoredAny> = parse_json(text, path)?;
    if let Some(name) = fields.keys().find(|name| name.starts_with('_') || RESERVED_FIELDS.contains(&name.as_str())) {
        return Err(Error::invalid(path, format!("must not have the field {name:?}")));
    }
    parse_json(text, format!("{path}."))
}

fn check_names_differ(field: &str, operations: &[TimerOperation<'_>]) -> Result<()> {
    let mut names = BTreeSet::new();
    match operations.iter().position(|operation| !names.insert((&*operation.queue, &*operation.timer_key))) {
        Some(index) => Err(Error::invalid(format!("{field}[{index}].timerKey"), "is named twice in this request")),
        None => Ok(()),
    }
}

fn payload_too_large(path: &str) -> Error {
    Error::TooLarge(format!("{path}.payload: is larger than the limit of {} MiB", limits::TIMER_PAYLOAD_BYTES >> 20))
}

/// Turns the operations of one request into changes.
struct Reader<'a> {
    call: &'a Call,
    now: Time,
    /// Bytes so far.
    unpacked: usize,
}

impl Reader<'_> {
    fn change(&mut self, operation: &TimerOperation<'_>, path: &str) -> Result<TimerChange> {
        let field = |name| format!("{path}.{name}");
        let missing = |name| Error::invalid(field(name), "is missing or empty");
        limits::check_timer_key(&operation.timer_key).map_err(|problem| Error::invalid(field("timerKey"), problem))?;
        let queue = checked_name(field("queue"), &operation.queue)?.to_owned();
        let name = TimerName { tenant: self.call.tenant(), queue, key: operation.timer_key.to_string() };
        if operation.op == Verb::Cancel {
            return Ok(TimerChange::Cancel { name, partition: None });
        }

        let partition = checked_name(field("partition"), operation.partition.as_deref().unwrap_or(DEFAULT_PARTITION))?;
        let transaction_id = operation.txn.as_deref().filter(|id| !id.is_empty()).ok_or_else(|| missing("txn"))?;
        limits::check_transaction_id(transaction_id).map_err(|problem| Error::invalid(field("txn"), problem))?;
        let seconds = operation.delay_ms.ok_or_else(|| missing("delayMs"))? / 1e3;
        limits::check_delay(seconds).map_err(|problem| Error::Forbidden(format!("{}: {problem}", field("delayMs"))))?;
        if operation.encrypted == Some(true) {
            return Err(Error::invalid(field("encrypted"), "is not supported by freshq"));
        }
        let mut bytes = decode(operation.payload.as_deref().ok_or_else(|| missing("payload"))?, path)?;
        if operation.payload_zstd == Some(true) {
            bytes = self.unpack(&bytes, path)?;
        }

        let id = Uuid::new_v4();
        let frame = Frame {
            transaction_id: transaction_id.as_bytes(),
            payload: json_text(&bytes).map_err(|problem| Error::invalid(field("payload"), problem))?.as_bytes(),
            producer: self.call.caller.subject.as_deref().map(str::as_bytes),
            id: Some(id.as_bytes()),
            ..Frame::default()
        };
        Ok(TimerChange::Set(Arc::new(Timer {
            name,
            kind: TimerKind::Plain,
            partition: partition.to_owned(),
            deliver_at: self.now.plus(seconds).max(Time::EPOCH),
            frames: Arc::new(Frames::of_one(frame)),
        })))
    }

    fn unpack(&mut self, packed: &[u8], path: &str) -> Result<Vec<u8>> {
        let left = UNPACKED_BYTES - self.unpacked;
        let mut bytes = Vec::new();
        let read =
            zstd::Decoder::with_buffer(packed).and_then(|frame| frame.take(left as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::invalid(format!("{path}.payload"), format!("is not a zstd frame: {error}")))?;
        if bytes.len() > left {
            let limit = UNPACKED_BYTES >> 20;
            return Err(Error::TooLarge(format!(
                "{path}.payload: a request's payloads may unpack to {limit} MiB at most"
            )));
        }
        self.unpacked += bytes.len();
        Ok(bytes)
    }
}

/// Queen gives payloads back broken into lines, so those are taken too.
fn decode(base64: &str, path: &str) -> Result<Vec<u8>> {
    let decoded = BASE64_STANDARD.decode(base64.replace(['\n', '\r'], ""));
    let bytes =
        decoded.map_err(|error| Error::invalid(format!("{path}.payload"), format!("is not base64: {error}")))?;
    if bytes.len() > limits::TIMER_PAYLOAD_BYTES {
        return Err(payload_too_large(path));
    }
    Ok(bytes)
}

fn json_text(bytes: &[u8]) -> Result<&str, String> {
    let value: &RawValue = serde_json::from_slice(bytes).map_err(|error| format!("does not hold JSON: {error}"))?;
    limits::check_nesting(value.get())?;
    Ok(value.get())
}
