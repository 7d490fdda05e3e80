use std::time::Instant;

use freshq_protocol::{DEFAULT_PARTITION, PushItem, PushRequest, limits};
use freshq_store::Frame;
use hyper::StatusCode;
use uuid::Uuid;

use super::call::{Call, checked_name};
use super::reply::{Json, Reply};
use crate::auth::Caller;
use crate::error::{Error, Result};
use crate::ids;
use crate::push::Incoming;

pub(super) async fn push(call: Call) -> Result<Reply> {
    let (started, PushRequest { mut items }) = (Instant::now(), call.json()?);
    let messages = incoming(&mut items, &call.caller)?;
    let placed = if messages.is_empty() { Vec::new() } else { call.broker.push(&messages).await? };
    let mut json = Json::with_capacity(200 * messages.len());
    json.raw("[");
    for (index, (message, placed)) in messages.iter().zip(placed).enumerate() {
        json.raw(r#"{"index":"#)
            .number(index)
            .raw(r#","message_id":"#)
            .id(ids::message(placed.partition, placed.offset));
        json.raw(r#","transaction_id":"#)
            .string(message.frame.transaction_id)
            .raw(r#","queueName":"#)
            .string(message.queue);
        json.raw(if placed.duplicate { r#","status":"duplicate"},"# } else { r#","status":"queued"},"# });
    }
    json.end_array();
    call.broker.stats.push_seconds.observe(started.elapsed().as_secs_f64());
    Ok(json.reply(StatusCode::CREATED))
}

/// Checks the items, and gives an id to each that has none.
pub(super) fn incoming<'a>(items: &'a mut [PushItem<'_>], caller: &'a Caller) -> Result<Vec<Incoming<'a>>> {
    let mut messages = Vec::with_capacity(items.len());
    for (index, item) in items.iter_mut().enumerate() {
        let field = |name| std::fmt::from_fn(move |f| write!(f, "items[{index}].{name}"));
        item.transaction_id.take_if(|id| id.is_empty());
        let id = &*item.transaction_id.get_or_insert_with(|| Uuid::new_v4().to_string().into());
        let (payload, trace_id) = (item.payload.get(), item.trace_id.as_deref());
        limits::check_transaction_id(id).map_err(|problem| Error::invalid(field("transactionId"), problem))?;
        limits::check_nesting(payload).map_err(|problem| Error::invalid(field("payload"), problem))?;
        let trace_id = trace_id.filter(|id| !id.is_empty()).map(|id| checked_name(field("traceId"), id)).transpose()?;
        messages.push(Incoming {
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
