//! Moves leased messages to other queues. One commit appends them there and finishes them here.

use std::sync::Arc;

use freshq_protocol::QUEUE_MODE;
use tokio::time::Instant;
use uuid::Uuid;

use super::received::{Received, ReceivedMessage, Wanted};
use super::settle::Plan;
use crate::append::{Duplicates, Message, sort_by_partition};
use crate::error::{Error, Result};
use crate::follow::RowKey;
use crate::group::{Action, Group, Settle, Settled};
use crate::model::{Atomicity, CursorKey, Frame, Headers, IdHash, IfMissing, MovedFrom, Offset, PartitionId, Queue};
use crate::ops::claim::hand_back;
use crate::ops::drafts::WholeDraft;
use crate::retry::{Retries, until_uncontended};
use crate::session::Session;

/// If the broker dies while it moves messages, they are hidden for this long. A slower move still applies, unless someone
/// else has taken them.
const MOVE_LEASE_SECONDS: u32 = 5;

/// A message that has been delivered so often is not delivered again, but moves to another queue.
#[derive(Clone, Copy, Debug)]
pub struct Redrive<'a> {
    /// While there is no such queue, the messages are delivered as ever.
    pub to: &'a str,
    pub after_deliveries: u32,
    /// The id that clients know a message by if it has none of its own. It takes that along.
    pub id_at: fn(PartitionId, Offset) -> Uuid,
}

/// Moves messages that are ready for queue mode, which then start afresh.
#[derive(Clone, Copy, Debug)]
pub struct Move<'a> {
    pub tenant: Uuid,
    pub from: &'a str,
    /// None sends each back to the queue that it was redriven from.
    pub to: Option<&'a str>,
    pub most: usize,
}

/// A message as it is to be stored in its next queue.
struct Forwarded<'a> {
    original: ReceivedMessage<'a>,
    queue: String,
    transaction_id: Vec<u8>,
    id: Option<Uuid>,
    headers: Option<Vec<u8>>,
}

impl Redrive<'_> {
    pub(super) fn applies_to(&self, received: &Received) -> bool {
        received.all_leased().any(|message| message.receipt.attempt > self.after_deliveries)
    }
}

/// Returns the messages that stay. If it fails, it hands them all back, so that none overtakes another.
pub(super) async fn redrive(session: &Session, mut received: Received, rule: Redrive<'_>) -> Result<Received> {
    let source = received.queue();
    let Ok(target) = session.catalog.listed_queue(source.tenant, rule.to) else { return Ok(received) };
    let exhausted = received.all_leased().filter(|message| message.receipt.attempt > rule.after_deliveries);
    let forwarded = Vec::from_iter(exhausted.map(|message| Forwarded::given_up(message, source, &target, rule)));
    match forward(session, source, &forwarded).await {
        Ok(moved) => {
            let reason = format!("it was received too often, and has moved to the queue {:?}", rule.to);
            for Moved { key, id } in moved {
                session.committer.recorder().note_failure(key, id, reason.clone(), false);
            }
            received.most_attempts = rule.after_deliveries;
            Ok(received)
        }
        // The target has just been deleted.
        Err(Error::NotFound(_)) => Ok(received),
        Err(error) => {
            hand_back(session, received.into_delivery()).await;
            Err(error)
        }
    }
}

/// Returns how many it has moved, or none if no message was ready.
pub(crate) async fn move_messages(session: &Arc<Session>, request: Move<'_>) -> Result<Option<usize>> {
    let Move { tenant, from, to, most } = request;
    let wanted =
        Wanted { tenant, queue: from, messages: most, lease_seconds: MOVE_LEASE_SECONDS, counts_as_worker: false };
    let Some(received) = Received::pop(session, wanted, Instant::now()).await? else { return Ok(None) };
    let outcome = async {
        let forwarded: Result<Vec<_>> =
            received.all_leased().map(|message| Forwarded::afresh(message, received.queue(), to)).collect();
        forward(session, received.queue(), &forwarded?).await
    };
    match outcome.await {
        Ok(moved) => Ok(Some(moved.len())),
        Err(error) => {
            hand_back(session, received.into_delivery()).await;
            Err(error)
        }
    }
}

impl<'a> Forwarded<'a> {
    fn given_up(original: ReceivedMessage<'a>, source: &Queue, target: &Queue, rule: Redrive<'_>) -> Self {
        let delivered = &original.delivered;
        let id = delivered.frame.own_id().unwrap_or_else(|| (rule.id_at)(original.receipt.partition, delivered.offset));
        let mut headers = Headers::of(delivered.frame);
        let earlier = headers.moved_from.take();
        // Its attempts also count the leases that were taken only to move it.
        headers.moved_from = Some(MovedFrom {
            queue: source.name.clone(),
            deliveries: earlier.as_ref().map_or(0, |earlier| earlier.deliveries).saturating_add(rule.after_deliveries),
            first_delivered_at: earlier.map_or(delivered.first_delivered_at, |earlier| earlier.first_delivered_at),
        });
        // An ordered queue takes it in as its newest message, under an id that no other message there has.
        let transaction_id = match target.ordered {
            true => id.to_string().into_bytes(),
            false => delivered.frame.transaction_id.to_vec(),
        };
        headers.sent_at = (!target.ordered).then(|| headers.sent_at.unwrap_or(delivered.created_at));
        Self { queue: target.name.clone(), transaction_id, id: Some(id), headers: headers.encode(), original }
    }

    fn afresh(original: ReceivedMessage<'a>, source: &Queue, to: Option<&str>) -> Result<Self> {
        let frame = original.delivered.frame;
        let mut headers = Headers { sent_at: None, ..Headers::of(frame) };
        let came_from = headers.moved_from.take().map(|moved_from| moved_from.queue);
        let queue = to.map(str::to_owned).or(came_from).ok_or_else(|| {
            Error::Invalid("a message was sent straight to this queue, so its move needs a destination".to_owned())
        })?;
        // As in a send: an ordered queue names it by its place, and an unordered one can find it by its new id.
        let id = (!source.ordered).then(Uuid::new_v4);
        let transaction_id = id.map_or_else(|| frame.transaction_id.to_vec(), |id| id.to_string().into_bytes());
        Ok(Self { queue, transaction_id, id, headers: headers.encode(), original })
    }

    fn message(&self, tenant: Uuid) -> Message<'_> {
        let frame = Frame {
            transaction_id: &self.transaction_id,
            id: self.id.as_ref().map(|id| &id.as_bytes()[..]),
            headers: self.headers.as_deref(),
            only_group: None,
            ..self.original.delivered.frame
        };
        Message { tenant, queue: &self.queue, partition: self.original.partition_name, frame }
    }
}

/// A message that has left its queue.
struct Moved {
    key: CursorKey,
    id: IdHash,
}

/// It leaves out any that has been delivered again meanwhile.
async fn forward(session: &Session, source: &Queue, forwarded: &[Forwarded<'_>]) -> Result<Vec<Moved>> {
    until_uncontended(async |retries| match session.catalog.group_named(source.id, QUEUE_MODE) {
        Some(group) => try_forward(session, &group, forwarded, retries).await,
        None => Ok(Vec::new()),
    })
    .await
}

async fn try_forward(
    session: &Session,
    group: &Group,
    forwarded: &[Forwarded<'_>],
    retries: Retries,
) -> Result<Vec<Moved>> {
    let removal = |one: &Forwarded<'_>| Settle { receipt: one.original.receipt, action: Action::Remove };
    let mut plan = Plan::new(group, forwarded.iter().map(removal), session.now());
    plan.commit.atomicity = Atomicity::Whole;
    let held = forwarded.iter().zip(&plan.steps).filter(|(_, step)| step.result == Settled::Applied);
    let held = Vec::from_iter(held.map(|(one, _)| one));

    let tenant = group.queue().tenant;
    let parts = sort_by_partition(&Vec::from_iter(held.iter().map(|one| one.message(tenant))), IfMissing::Refuse)?;
    let rows = RowKey::all_of(&plan.commit).collect();
    let draft = WholeDraft::new(session, &parts, Duplicates::Keep, &retries).await?;
    if let Err(error) = draft.commit(session, plan.commit).await {
        if error.is_contention() {
            session.positions.refresh(rows).await?;
        }
        return Err(error);
    }
    let moved = |one: &Forwarded<'_>| Moved {
        key: CursorKey { group: group.id(), partition: one.original.receipt.partition },
        id: IdHash::of(one.original.delivered.frame.transaction_id),
    };
    Ok(held.into_iter().map(moved).collect())
}
