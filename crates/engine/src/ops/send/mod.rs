//! A send is a push to one queue that exists. It never creates one, and its ids may count once in the whole queue.

mod ledger;
mod once_in_queue;

use std::sync::Arc;

use self::once_in_queue::send_once_in_queue;
use super::push::push;
use super::timers::{Deferred, Delayed, Pushed, change_timers, push_later};
use crate::append::Message;
use crate::error::{Error, Result};
use crate::model::{IfMissing, Queue, TimerChange, TimerName};
use crate::retry::until_uncontended;
use crate::session::Session;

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
    /// In its partition, and among all that were stored with this scope. Between partitions, the window is five minutes
    /// at most.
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
