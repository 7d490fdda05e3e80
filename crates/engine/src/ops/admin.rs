//! Changes that people make. Each first catches up with the storage, and returns once this broker has read it back.

use std::sync::Arc;

use freshq_protocol::{Promise, QUEUE_MODE, QueueSettings, Time};
use uuid::Uuid;

use super::register::{subscribe_groups, use_group, use_queue};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::model::{GroupId, IfMissing, Labels, NewQueue, Queue, QueueId, Subscription};
use crate::retry::{Retries, until_unlocked};
use crate::session::Session;
use crate::storage::{SeekTarget, StorageResult};

/// A group on one queue, by their names.
#[derive(Clone, Copy, Debug)]
pub struct GroupName<'a> {
    pub tenant: Uuid,
    pub queue: &'a str,
    pub group: &'a str,
}

/// All of a queue that can be changed from what it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub settings: QueueSettings,
    pub labels: Labels,
}

impl Definition {
    pub fn of(queue: &Queue) -> Self {
        Self { settings: queue.settings(), labels: queue.labels.clone() }
    }
}

/// What goes when a group is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupDeletion {
    /// It begins again at its start, and keeps its promise.
    CursorsOnly,
    Everything,
}

pub(crate) async fn configure(session: &Session, queue: &NewQueue<'_>) -> Result<Arc<Queue>> {
    until_unlocked(|| session.context.storage().configure_queue(queue, None)).await?;
    session.follower.publish().await?;
    session.catalog.queue_named(queue.tenant, queue.name).ok_or(Error::Contended)
}

/// Creates the queue if need be. If someone else changes it meanwhile, `change` is applied to what they made of it.
pub(crate) async fn change_settings(
    session: &Session,
    tenant: Uuid,
    name: &str,
    change: impl Fn(&QueueSettings) -> Result<QueueSettings, String>,
) -> Result<Arc<Queue>> {
    // A bad request must not leave a queue behind.
    let fresh = NewQueue::listed(tenant, name);
    session.sync().await?;
    if session.catalog.queue_named(tenant, name).is_none() {
        change(&QueueSettings::new(fresh.options, fresh.ordered)).map_err(Error::Invalid)?;
    }
    let new_settings = |queue: &Queue| {
        Ok(Definition { settings: change(&queue.settings()).map_err(Error::Invalid)?, labels: queue.labels.clone() })
    };
    redefine(session, tenant, name, new_settings).await
}

/// `change` is given the queue as this broker knows it, or one that is not listed yet if there is none. If someone else
/// changes it meanwhile, `change` is given what they made of it.
pub(crate) async fn redefine<E: From<Error>>(
    session: &Session,
    tenant: Uuid,
    name: &str,
    change: impl Fn(&Queue) -> Result<Definition, E>,
) -> Result<Arc<Queue>, E> {
    let mut retries = Retries::default();
    loop {
        let queue = use_queue(session, tenant, name).await?;
        let Definition { settings, labels } = change(&queue)?;
        let changed = NewQueue {
            namespace: &queue.namespace,
            task: &queue.task,
            options: settings.options,
            ordered: settings.ordered,
            labels: (labels != queue.labels).then_some(&labels),
            ..NewQueue::listed(tenant, name)
        };
        match session.context.storage().configure_queue(&changed, Some(queue.revision)).await.map_err(Error::from) {
            Err(error) if error.is_contention() => retries.next().await?,
            outcome => break outcome?,
        }
        session.sync().await?;
    }
    session.follower.publish().await?;
    Ok(session.catalog.queue_named(tenant, name).ok_or(Error::Contended)?)
}

/// Starts queue mode before its first pop, so that its backlog is measured and retention waits for it.
pub(crate) async fn start_queue_mode(session: &Session, queue: QueueId) -> Result<()> {
    subscribe_groups(session, &[queue], QUEUE_MODE, Subscription::All).await
}

/// Pauses or resumes a queue, or one of its groups. A group can be paused before its first pop.
pub(crate) async fn set_paused(
    session: &Session,
    tenant: Uuid,
    queue: &str,
    group: Option<&str>,
    paused: bool,
) -> Result<()> {
    session.sync().await?;
    let queue = session.catalog.known_queue(tenant, queue)?.id;
    let write = |group| session.context.storage().set_paused(session.context.epoch, queue, group, paused);
    let Some(name) = group else {
        until_unlocked(|| write(None)).await?;
        return session.follower.publish().await;
    };
    let if_missing = if paused { IfMissing::Create } else { IfMissing::Refuse };
    change_group(session, queue, name, if_missing, |group| write(Some(group))).await.map(drop)
}

/// Says whether it existed.
pub(crate) async fn delete_queue(session: &Session, tenant: Uuid, name: &str) -> Result<bool> {
    session.sync().await?;
    let Some(queue) = session.catalog.queue_named(tenant, name) else { return Ok(false) };
    until_unlocked(|| session.context.storage().delete_queue(session.context.epoch, queue.id)).await?;
    session.follower.publish().await?;
    Ok(true)
}

/// Moves the group's cursor on one partition or on all. Returns how many moved.
pub(crate) async fn seek(
    session: &Session,
    name: GroupName<'_>,
    only: Option<&str>,
    to: SeekTarget,
    if_missing: IfMissing,
) -> Result<u64> {
    session.sync().await?;
    let storage = session.context.storage();
    let queue = session.catalog.known_queue(name.tenant, name.queue)?;
    let partition = storage.find_partition(queue.id, only).await?.ok_or_else(|| {
        Error::NotFound(match only {
            Some(partition) => format!("queue {:?} has no partition {partition:?}", queue.name),
            None => format!("queue {:?} has no partitions", queue.name),
        })
    })?;
    let seek = |group| storage.seek(session.context.epoch, group, only.map(|_| partition), to);
    let changed = change_group(session, queue.id, name.group, if_missing, seek).await?;
    session.wait_for_scans(&[changed.group]).await?;
    Ok(changed.result)
}

/// Returns on how many queues the group's start was changed.
pub(crate) async fn set_start(session: &Session, tenant: Uuid, group: &str, start: Time) -> Result<usize> {
    session.sync().await?;
    let mut retries = Retries::default();
    loop {
        let ids = ids_of(&session.catalog.groups_named(tenant, group));
        until_unlocked(|| session.context.storage().set_start(session.context.epoch, &ids, start)).await?;
        session.follower.publish().await?;
        // One that has got a new id meanwhile may have been missed.
        if let Some(groups) = ids.iter().map(|id| session.catalog.group(*id)).collect::<Option<Vec<_>>>() {
            session.wait_for_scans(&groups).await?;
            return Ok(groups.len());
        }
        retries.next().await?;
    }
}

/// Deletes a group from one queue or from all. Returns how many cursors were removed.
pub(crate) async fn delete_group(
    session: &Session,
    tenant: Uuid,
    group: &str,
    only_queue: Option<&str>,
    deletion: GroupDeletion,
) -> Result<u64> {
    session.sync().await?;
    let storage = session.context.storage();
    let groups = match only_queue {
        Some(queue) => Vec::from_iter(find_group(session, GroupName { tenant, queue, group })),
        None => session.catalog.groups_named(tenant, group),
    };
    let groups = ids_of(&groups);
    let removed = match deletion {
        GroupDeletion::CursorsOnly => until_unlocked(|| storage.reset_groups(session.context.epoch, &groups)).await?,
        GroupDeletion::Everything => until_unlocked(|| storage.delete_groups(session.context.epoch, &groups)).await?,
    };
    if deletion == GroupDeletion::Everything && only_queue.is_none() {
        storage.forget_discoveries(tenant, group).await?;
    }
    session.follower.publish().await?;
    Ok(removed)
}

/// The queue and the group need not exist yet. They are created, so that the backlog is measured from now on.
pub(crate) async fn set_promise(session: &Session, name: GroupName<'_>, promise: Promise) -> Result<GroupId> {
    session.sync().await?;
    let queue = use_queue(session, name.tenant, name.queue).await?;
    let write = |group| session.context.storage().set_promise(session.context.epoch, group, Some(promise));
    Ok(change_group(session, queue.id, name.group, IfMissing::Create, write).await?.group.id())
}

/// Says whether there was one.
pub(crate) async fn delete_promise(session: &Session, name: GroupName<'_>) -> Result<bool> {
    session.sync().await?;
    let Some(group) = find_group(session, name).filter(|group| group.record().promise.is_some()) else {
        return Ok(false);
    };
    let write = |group| session.context.storage().set_promise(session.context.epoch, group, None);
    change_group(session, group.queue_id(), name.group, IfMissing::Refuse, write).await?;
    Ok(true)
}

struct Changed<T> {
    /// As this broker has read it back.
    group: Arc<Group>,
    result: T,
}

/// Writes to the group with this name. If it gets a new id meanwhile, as when its queue's
/// order is changed, the write may have missed it, and is made again.
async fn change_group<T, F>(
    session: &Session,
    queue: QueueId,
    name: &str,
    if_missing: IfMissing,
    write: impl Fn(GroupId) -> F,
) -> Result<Changed<T>>
where
    F: Future<Output = StorageResult<T>>,
{
    let mut retries = Retries::default();
    loop {
        let missing = || Error::NotFound(format!("the queue has no group named {name:?}"));
        let id = match if_missing {
            IfMissing::Create => use_group(session, queue, name).await?.id(),
            IfMissing::Refuse => session.catalog.group_named(queue, name).ok_or_else(missing)?.id(),
        };
        let result = until_unlocked(|| write(id)).await?;
        session.follower.publish().await?;
        if let Some(group) = session.catalog.group(id) {
            return Ok(Changed { group, result });
        }
        retries.next().await?;
    }
}

fn find_group(session: &Session, name: GroupName<'_>) -> Option<Arc<Group>> {
    session.catalog.find_group(name.tenant, name.queue, name.group)
}

fn ids_of(groups: &[Arc<Group>]) -> Vec<GroupId> {
    groups.iter().map(|group| group.id()).collect()
}
