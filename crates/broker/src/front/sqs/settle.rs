//! Deleting messages, and changing for how long they are hidden.

use std::time::Instant;

use freshq_engine::model::Queue;
use freshq_engine::{Action, Settle, Settled};
use freshq_protocol::{Text, Time};
use serde::Deserialize;

use super::attributes::VISIBILITY_SECONDS;
use super::batch::{self, Batch, Entry};
use super::call::{Call, done, in_range, required};
use super::fault::{Fault, Result};
use super::handle::Handle;
use crate::front::http::Reply;

/// A single action, or an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    id: Option<Text<'a>>,
    receipt_handle: Option<Text<'a>>,
    visibility_timeout: Option<i64>,
}

#[derive(Clone, Copy)]
enum Change {
    Delete,
    Visibility,
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    single(call, Change::Delete).await
}

pub(super) async fn delete_batch(call: Call) -> Result<Reply> {
    batch(call, Change::Delete).await
}

pub(super) async fn change_visibility(call: Call) -> Result<Reply> {
    single(call, Change::Visibility).await
}

pub(super) async fn change_visibility_batch(call: Call) -> Result<Reply> {
    batch(call, Change::Visibility).await
}

async fn single(call: Call, change: Change) -> Result<Reply> {
    let request: Request<'_> = call.fields()?;
    let queue = call.queue(&request.queue_url).await?;
    settle(&call, &queue, std::slice::from_ref(&request), change).await?.remove(0)?;
    done()
}

async fn batch(call: Call, change: Change) -> Result<Reply> {
    let request: Batch<'_, Request<'_>> = call.fields()?;
    let queue = call.queue(&request.queue_url).await?;
    let entries = request.entries()?;
    batch::reply(entries, settle(&call, &queue, entries, change).await?)
}

/// Returns a result for each entry.
async fn settle(call: &Call, queue: &Queue, entries: &[Request<'_>], change: Change) -> Result<Vec<Result<()>>> {
    let started = Instant::now();
    let engine = &call.services.engine;
    let now = engine.session()?.now();
    let checked = Vec::from_iter(entries.iter().map(|entry| entry.checked(queue, change, now)));
    let settles = Vec::from_iter(checked.iter().flatten().copied());
    let mut settled = engine.settle(queue, &settles).await?.into_iter();
    call.services.telemetry.ack_seconds.observe(started.elapsed().as_secs_f64());
    let mut next_result = |_| result_of(settled.next().expect("there is one for each"), change, queue);
    Ok(checked.into_iter().map(|one| one.and_then(&mut next_result)).collect())
}

fn result_of(settled: Settled, change: Change, queue: &Queue) -> Result<()> {
    let problem = match (settled, change) {
        (Settled::Applied, _) | (Settled::Gone, Change::Delete) => return Ok(()),
        // The message is in other hands, which will delete it. In a standard queue SQS does not tell of that.
        (Settled::Outdated, Change::Delete) if !queue.ordered => return Ok(()),
        (Settled::Outdated, _) => "has expired, so the message stays as it is",
        (Settled::Gone, Change::Visibility) => "its message has been deleted",
    };
    Err(Fault::invalid("ReceiptHandle", problem))
}

impl Entry for Request<'_> {
    fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }
}

impl Request<'_> {
    fn checked(&self, queue: &Queue, change: Change, now: Time) -> Result<Settle> {
        let handle = Handle::parse(required("ReceiptHandle", &self.receipt_handle)?, queue.id)?;
        let action = match change {
            Change::Delete => Action::Complete,
            Change::Visibility => Action::HoldFor(self.checked_timeout(now.since(handle.received_at))?),
        };
        Ok(Settle { receipt: handle.receipt, action })
    }

    fn checked_timeout(&self, held_seconds: f64) -> Result<u32> {
        let field = "VisibilityTimeout";
        let seconds =
            in_range(field, self.visibility_timeout, VISIBILITY_SECONDS)?.ok_or_else(|| Fault::missing(field))?;
        if seconds > 0 && held_seconds + f64::from(seconds) > f64::from(*VISIBILITY_SECONDS.end()) {
            return Err(Fault::invalid(field, "would end more than 12 hours after the receive"));
        }
        Ok(seconds)
    }
}
