use std::fmt;
use std::time::Instant;

use freshq_engine::model::Frame;
use freshq_engine::{Deferred, Delayed, Message, Placed, Pushed};
use freshq_protocol::{DEFAULT_PARTITION, Text, Time, limits};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::admission::Offer;
use crate::error::{Error, Result};
use crate::front::http::{Call, JsonWriter, Reply, checked_name, holding};
use crate::ids;

#[derive(Deserialize, JsonSchema)]
pub(super) struct PushRequest<'a> {
    #[serde(borrow, deserialize_with = "limits::items")]
    items: Vec<PushItem<'a>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct PushItem<'a> {
    #[serde(borrow)]
    pub(super) queue: Text<'a>,
    pub(super) partition: Option<Text<'a>>,
    /// Makes a resend harmless: an id is stored once per partition within the deduplication window.
    pub(super) transaction_id: Option<Text<'a>>,
    /// By default, the request's header `traceparent`.
    pub(super) trace_id: Option<Text<'a>>,
    pub(super) payload: &'a RawValue,
    /// It enters its partition after this many milliseconds, up to 90 days.
    pub(super) delay_ms: Option<f64>,
    /// It enters its partition at this time. A past one means now.
    pub(super) deliver_at: Option<Time>,
}

pub(super) async fn push(mut call: Call) -> Result<Reply> {
    let started = Instant::now();
    let mut room = call.take_room();
    let services = &call.services;
    let PushRequest { mut items } = call.json()?;
    let pushes = Pushes::of(&mut items, &call)?;
    let offer = Offer { tenant: call.tenant(), messages: &pushes.messages, delayed_to: &pushes.delayed_to() };
    let store = || services.engine.push_with_delays(&pushes.messages, &pushes.delayed);
    let pushed = services.gatekeeper.admit(offer, &mut room, store).await?;
    let reply = render(&pushes, &pushed);
    services.telemetry.push_seconds.observe(started.elapsed().as_secs_f64());
    Ok(holding(reply, room))
}

/// A request's items, sorted into those for now and those for later.
pub(super) struct Pushes<'a> {
    pub(super) messages: Vec<Message<'a>>,
    pub(super) delayed: Vec<Delayed<'a>>,
    /// One for each item.
    are_delayed: Vec<bool>,
}

pub(super) struct PushResult<'a> {
    pub(super) message: &'a Message<'a>,
    pub(super) id: Uuid,
    pub(super) is_duplicate: bool,
}

impl<'a> Pushes<'a> {
    /// Checks the items, and gives an id to each that has none.
    pub(super) fn of(items: &'a mut [PushItem<'_>], call: &'a Call) -> Result<Self> {
        let now = call.services.engine.last_session().now();
        let count = items.len();
        let mut pushes =
            Self { messages: Vec::with_capacity(count), delayed: Vec::new(), are_delayed: Vec::with_capacity(count) };
        for (index, item) in items.iter_mut().enumerate() {
            item.transaction_id.take_if(|id| id.is_empty());
            item.transaction_id.get_or_insert_with(|| ids::random().to_string().into());
            let deliver_at = item.time_ahead(index, now)?;
            let message = item.message(index, call)?;
            pushes.are_delayed.push(deliver_at.is_some());
            match deliver_at {
                Some(deliver_at) => pushes.delayed.push(Delayed { message, deliver_at }),
                None => pushes.messages.push(message),
            }
        }
        Ok(pushes)
    }

    pub(super) fn delayed_to(&self) -> Vec<&'a str> {
        self.delayed.iter().map(|delayed| delayed.message.queue).collect()
    }

    /// In the order of the request.
    pub(super) fn results(&self, pushed: &Pushed) -> impl Iterator<Item = PushResult<'_>> {
        let at_once = self.messages.iter().zip(&pushed.placed);
        let mut at_once = at_once.map(|(message, placed)| PushResult::placed(message, *placed));
        let delayed = self.delayed.iter().zip(&pushed.deferred);
        let mut delayed = delayed.map(|(delayed, deferred)| PushResult::deferred(&delayed.message, *deferred));
        self.are_delayed.iter().filter_map(move |is_delayed| if *is_delayed { delayed.next() } else { at_once.next() })
    }
}

impl<'a> PushResult<'a> {
    fn placed(message: &'a Message<'a>, placed: Placed) -> Self {
        Self { message, id: ids::message(placed.partition, placed.offset), is_duplicate: placed.is_duplicate }
    }

    fn deferred(message: &'a Message<'a>, deferred: Deferred) -> Self {
        match deferred {
            Deferred::Waiting(id) => Self { message, id, is_duplicate: false },
            Deferred::Duplicate(id) => Self { message, id, is_duplicate: true },
            Deferred::DuplicateAt(placed) => Self::placed(message, placed),
        }
    }
}

impl PushItem<'_> {
    fn id(&self) -> &str {
        self.transaction_id.as_deref().unwrap_or_default()
    }

    /// None if it is for now.
    fn time_ahead(&self, index: usize, now: Time) -> Result<Option<Time>> {
        let (name, time) = match (self.delay_ms, self.deliver_at) {
            (None, None) => return Ok(None),
            (Some(millis), None) => ("delayMs", now.plus(millis / 1e3)),
            (None, Some(time)) => ("deliverAt", time),
            (Some(_), Some(_)) => return Err(Error::invalid(field(index, "delayMs"), "cannot go with deliverAt")),
        };
        if time <= now {
            return Ok(None);
        }
        limits::check_delay(time.since(now)).map_err(|problem| Error::invalid(field(index, name), problem))?;
        limits::check_timer_key(self.id()).map_err(|problem| Error::invalid(field(index, "transactionId"), problem))?;
        Ok(Some(time))
    }

    fn message<'a>(&'a self, index: usize, call: &'a Call) -> Result<Message<'a>> {
        let field = |name| field(index, name);
        limits::check_transaction_id(self.id()).map_err(|problem| Error::invalid(field("transactionId"), problem))?;
        let payload = self.payload.get();
        limits::check_nesting(payload).map_err(|problem| Error::invalid(field("payload"), problem))?;
        let trace_id = self.trace_id.as_deref().filter(|id| !id.is_empty());
        let trace_id = trace_id.map(|id| checked_name(field("traceId"), id)).transpose()?;
        Ok(Message {
            tenant: call.tenant(),
            queue: checked_name(field("queue"), &self.queue)?,
            partition: checked_name(field("partition"), self.partition.as_deref().unwrap_or(DEFAULT_PARTITION))?,
            frame: Frame {
                transaction_id: self.id().as_bytes(),
                payload: payload.as_bytes(),
                trace_id: trace_id.or(call.traceparent.as_deref()).map(str::as_bytes),
                producer: call.caller.subject.as_deref().map(str::as_bytes),
                ..Frame::default()
            },
        })
    }
}

fn field(index: usize, name: &'static str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "items[{index}].{name}"))
}

fn render(pushes: &Pushes<'_>, pushed: &Pushed) -> Reply {
    let mut json = JsonWriter::with_capacity(200 * pushes.are_delayed.len());
    json.array(|json| {
        for (index, PushResult { message, id, is_duplicate }) in pushes.results(pushed).enumerate() {
            json.object(|json| {
                json.number("index", index);
                json.id("message_id", id);
                json.string("transaction_id", message.frame.transaction_id);
                json.string("queueName", message.queue);
                json.raw("status", if is_duplicate { r#""duplicate""# } else { r#""queued""# });
            });
        }
    });
    json.into_reply(StatusCode::CREATED)
}
