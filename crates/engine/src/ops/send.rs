//! A send is a push to one queue that exists. It never creates one, and its ids may count once in the whole queue.

use std::sync::Arc;

use foldhash::HashMap;

use super::drafts::WholeDraft;
use super::push::push;
use super::timers::{Deferred, Delayed, Pushed, change_timers, push_later};
use crate::append::{Duplicates, Message, Placed, sort_by_partition};
use crate::error::{Error, Result};
use crate::model::{Commit, IdClaim, IdHash, IdOwner, IfMissing, Queue, TimerChange, TimerName};
use crate::retry::{Retries, until_uncontended};
use crate::session::Session;
use crate::storage::StorageError;

#[derive(Clone, Copy, Debug)]
pub struct Sending<'a> {
    /// All the messages must name it.
    pub queue: &'a Queue,
    pub messages: &'a [Message<'a>],
    pub delayed: &'a [Delayed<'a>],
    /// For the messages that are not delayed.
    pub id_scope: IdScope,
}

/// Where an id counts once, within the queue's deduplication window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdScope {
    Partition,
    /// Among all that were sent with this scope, besides those of its own partition.
    Queue,
}

pub(crate) async fn send(session: &Arc<Session>, sending: Sending<'_>) -> Result<Pushed> {
    let Sending { queue, messages, delayed, id_scope } = sending;
    let mut deferred = Vec::new();
    if !delayed.is_empty() {
        deferred = Box::pin(send_later(session, queue, delayed)).await?;
    }
    let placed = match id_scope {
        IdScope::Queue if queue.options.dedup_window_seconds > 0 => {
            Box::pin(until_uncontended(|retries| send_once_in_queue(session, queue, messages, retries))).await
        }
        IdScope::Queue | IdScope::Partition => push(session, messages, IfMissing::Refuse).await,
    };
    Ok(Pushed { placed: placed.map_err(|error| error.after_commit(!deferred.is_empty()))?, deferred })
}

/// A timer belongs to the queue's name. If the queue was deleted meanwhile, it would create it again when it fires.
async fn send_later(session: &Session, queue: &Queue, delayed: &[Delayed<'_>]) -> Result<Vec<Deferred>> {
    let deferred = push_later(session, delayed, IfMissing::Refuse).await?;
    session.sync().await.map_err(|error| error.after_commit(true))?;
    if session.catalog.listed_queue(queue.tenant, &queue.name).is_ok() {
        return Ok(deferred);
    }
    let cancel = |one: &Delayed<'_>| {
        let key = String::from_utf8_lossy(one.message.frame.transaction_id).into_owned();
        TimerChange::Cancel {
            name: TimerName { tenant: queue.tenant, queue: queue.name.clone(), key },
            partition: None,
        }
    };
    change_timers(session, &Vec::from_iter(delayed.iter().map(cancel))).await?;
    Err(Error::no_queue(&queue.name))
}

/// One commit appends the new messages and claims their ids. An id that another partition owns makes that fail, so
/// owners are read only for the next try.
async fn send_once_in_queue(
    session: &Session,
    queue: &Queue,
    messages: &[Message<'_>],
    retries: Retries,
) -> Result<Vec<Placed>> {
    let ids = Vec::from_iter(messages.iter().map(|message| IdHash::of(message.frame.transaction_id)));
    let owners = match retries.is_retrying() {
        true => session.context.storage().id_owners(queue.id, &ids).await?,
        false => vec![None; ids.len()],
    };
    let routed = route(session, messages, &ids, &owners, &retries).await?;
    let parts = sort_by_partition(&routed, IfMissing::Refuse)?;
    let draft = WholeDraft::new(session, &parts, Duplicates::Drop, &retries).await?;

    let mut id_claims: Vec<IdClaim> = Vec::new();
    for (index, stored) in draft.stored().into_iter().enumerate() {
        let is_first_of_its_id = !ids[..index].contains(&ids[index]);
        if stored.is_some() || !is_first_of_its_id {
            continue;
        }
        // The owner's window has ended since `route` asked it.
        if routed[index].partition != messages[index].partition {
            return Err(StorageError::Conflict.into());
        }
        id_claims.push(IdClaim {
            queue: queue.id,
            id: ids[index],
            partition_name: routed[index].partition.into(),
            window_seconds: queue.options.dedup_window_seconds,
            replaces: owners[index].as_ref().map(|owner| owner.expires_at),
        });
    }
    Ok(draft.commit(session, Commit { id_claims, ..Commit::whole() }).await?.placed)
}

/// Addresses each repeat to the partition that has its id, or is about to, where it is dropped like any duplicate.
async fn route<'a>(
    session: &Session,
    messages: &[Message<'a>],
    ids: &[IdHash],
    owners: &'a [Option<IdOwner>],
    retries: &Retries,
) -> Result<Vec<Message<'a>>> {
    let to_owner = |(message, owner): (&Message<'a>, &'a Option<IdOwner>)| Message {
        partition: owner.as_ref().map_or(message.partition, |owner| &owner.partition_name),
        ..*message
    };
    let mut routed = Vec::from_iter(messages.iter().zip(owners).map(to_owner));
    if owners.iter().any(Option::is_some) {
        let parts = sort_by_partition(&routed, IfMissing::Refuse)?;
        let stored = WholeDraft::new(session, &parts, Duplicates::Drop, retries).await?.stored();
        for index in (0..routed.len()).filter(|index| stored[*index].is_none()) {
            routed[index] = messages[index];
        }
    }
    let mut partition_of_first = HashMap::default();
    for (message, id) in routed.iter_mut().zip(ids) {
        message.partition = partition_of_first.entry(id).or_insert(message.partition);
    }
    Ok(routed)
}
