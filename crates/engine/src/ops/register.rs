//! Queues and groups come into being when they are first used.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::group::Group;
use crate::model::{NewQueue, Queue, QueueId, Subscription};
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::StorageError;

/// Queues created in one statement.
const PAGE: usize = 500;

/// Creates or lists those that need it. One may still be missing afterwards, if it is deleted at once.
pub(super) async fn ensure_queues(session: &Session, mut queues: Vec<NewQueue<'_>>) -> Result<()> {
    queues.sort_by_key(|queue| (queue.tenant, queue.name));
    queues.dedup_by_key(|queue| (queue.tenant, queue.name));
    for page in queues.chunks(PAGE) {
        let is_done = || page.iter().all(|new| find_queue(session, new).is_some());
        register(session, page[0].name, is_done, || session.context.storage().ensure_queues(page)).await?;
    }
    Ok(())
}

fn find_queue(session: &Session, new: &NewQueue<'_>) -> Option<Arc<Queue>> {
    session.catalog.queue_named(new.tenant, new.name).filter(|queue| queue.listed || !new.listed)
}

/// Finds a queue, or creates it without listing it.
pub(super) async fn use_queue(session: &Session, tenant: Uuid, name: &str) -> Result<Arc<Queue>> {
    let mut retries = Retries::default();
    loop {
        if let Some(queue) = session.catalog.queue_named(tenant, name) {
            return Ok(queue);
        }
        retries.next().await?;
        Box::pin(ensure_queues(session, vec![NewQueue::unlisted(tenant, name)])).await?;
    }
}

/// The group, if it exists and its start has been fixed.
pub(super) fn subscribed_group(session: &Session, queue: QueueId, name: &str) -> Option<Arc<Group>> {
    session.catalog.group_named(queue, name).filter(|group| group.record().mode.is_some())
}

pub(super) async fn subscribe_groups(
    session: &Session,
    queues: &[QueueId],
    name: &str,
    subscription: Subscription,
) -> Result<()> {
    let is_done = || queues.iter().all(|queue| subscribed_group(session, *queue, name).is_some());
    let write = || session.context.storage().ensure_groups(session.context.epoch, queues, name, Some(subscription));
    register(session, (queues[0], name), is_done, write).await
}

/// Finds a group, or creates one whose start is still open.
pub(super) async fn use_group(session: &Session, queue: QueueId, name: &str) -> Result<Arc<Group>> {
    let find = || session.catalog.group_named(queue, name);
    let queues = [queue];
    let write = || session.context.storage().ensure_groups(session.context.epoch, &queues, name, None);
    register(session, (queue, name), || find().is_some(), write).await?;
    find().ok_or(Error::Contended)
}

/// Writes, and reads the change back, unless `is_done`. Requests with the same `key` take turns, so a thousand pops
/// that wake for a new queue cost one write.
async fn register<F>(
    session: &Session,
    key: impl std::hash::Hash,
    is_done: impl Fn() -> bool,
    write: impl Fn() -> F,
) -> Result<()>
where
    F: Future<Output = Result<(), StorageError>>,
{
    let locks = &session.registration_locks;
    let lock = &locks[FixedState::default().hash_one(key) as usize % locks.len()];
    let mut retries = Retries::default();
    while !is_done() {
        let turn = lock.lock().await;
        if is_done() {
            break;
        }
        match write().await {
            Ok(()) => return session.follower.publish().await,
            Err(StorageError::Locked) => drop(turn),
            Err(error) => return Err(error.into()),
        }
        retries.next().await?;
    }
    Ok(())
}
