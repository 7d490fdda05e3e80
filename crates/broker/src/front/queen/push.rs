use std::fmt;
use std::time::Instant;

use freshq_engine::model::Frame;
use freshq_engine::{Message, Placed};
use freshq_protocol::{DEFAULT_PARTITION, PushItem, PushRequest, limits};
use hyper::StatusCode;
use uuid::Uuid;

use crate::auth::Caller;
use crate::error::{Error, Result};
use crate::front::http::{Call, JsonWriter, Reply, checked_name, holding};
use crate::ids;

pub(super) async fn push(mut call: Call) -> Result<Reply> {
    let started = Instant::now();
    let mut room = call.take_room();
    let services = &call.services;
    let PushRequest { mut items } = call.json()?;
    let messages = messages_of(&mut items, &call.caller)?;
    let placed = services.gatekeeper.admit(&messages, &mut room, services.engine.push(&messages)).await?;
    let reply = render(&messages, &placed);
    services.telemetry.push_seconds.observe(started.elapsed().as_secs_f64());
    Ok(holding(reply, room))
}

/// Checks the items, and gives an id to each that has none.
pub(super) fn messages_of<'a>(items: &'a mut [PushItem<'_>], caller: &'a Caller) -> Result<Vec<Message<'a>>> {
    let mut messages = Vec::with_capacity(items.len());
    for (index, item) in items.iter_mut().enumerate() {
        let field = |name| fmt::from_fn(move |f| write!(f, "items[{index}].{name}"));
        item.transaction_id.take_if(|id| id.is_empty());
        let id = &*item.transaction_id.get_or_insert_with(|| Uuid::new_v4().to_string().into());
        limits::check_transaction_id(id).map_err(|problem| Error::invalid(field("transactionId"), problem))?;
        let payload = item.payload.get();
        limits::check_nesting(payload).map_err(|problem| Error::invalid(field("payload"), problem))?;
        let trace_id = item.trace_id.as_deref().filter(|id| !id.is_empty());
        let trace_id = trace_id.map(|id| checked_name(field("traceId"), id)).transpose()?;
        messages.push(Message {
            tenant: caller.tenant,
            queue: checked_name(field("queue"), &item.queue)?,
            partition: checked_name(field("partition"), item.partition.as_deref().unwrap_or(DEFAULT_PARTITION))?,
            frame: Frame {
                transaction_id: id.as_bytes(),
                payload: payload.as_bytes(),
                trace_id: trace_id.map(str::as_bytes),
                producer: caller.subject.as_deref().map(str::as_bytes),
                only_group: None,
            },
        });
    }
    Ok(messages)
}

fn render(messages: &[Message<'_>], placed: &[Placed]) -> Reply {
    let mut json = JsonWriter::with_capacity(200 * messages.len());
    json.array(|json| {
        for (index, (message, placed)) in messages.iter().zip(placed).enumerate() {
            json.object(|json| {
                json.number("index", index);
                json.id("message_id", ids::message(placed.partition, placed.offset));
                json.string("transaction_id", message.frame.transaction_id);
                json.string("queueName", message.queue);
                json.raw("status", if placed.is_duplicate { r#""duplicate""# } else { r#""queued""# });
            });
        }
    });
    json.into_reply(StatusCode::CREATED)
}
