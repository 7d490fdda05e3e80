use std::cmp::Reverse;
use std::sync::Arc;

use freshq_engine::model::{IdMap, Queue, QueueId};
use freshq_engine::{Group, Session, Storage, pacing_groups};
use freshq_protocol::{HeldBack, MessageCounts, QUEUE_MODE, QueueSummary, SegmentCounts, Time};
use freshq_store::QueueSize;
use uuid::Uuid;

use crate::error::Result;
use crate::ids;
use crate::promises::due_backlogs;
use crate::services::Services;

/// The tenant's queues, newest first, without those that have only been popped.
pub(crate) fn listed(session: &Session, tenant: Uuid) -> Vec<Arc<Queue>> {
    let mut queues = session.catalog().queues_of(tenant);
    queues.retain(|queue| queue.listed);
    queues.sort_by_key(|queue| Reverse(queue.id));
    queues
}

pub(crate) async fn of_tenant(services: &Services, tenant: Uuid) -> Result<Vec<QueueSummary>> {
    let session = services.engine.synced_session().await?;
    summaries(services, &session, &listed(&session, tenant)).await
}

/// A queue with its summary, and the session and groups that it comes from.
pub(crate) struct QueueView {
    pub(crate) session: Arc<Session>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) groups: Vec<Arc<Group>>,
    pub(crate) summary: QueueSummary,
}

pub(crate) async fn one(services: &Services, tenant: Uuid, name: &str) -> Result<QueueView> {
    let session = services.engine.synced_session().await?;
    let queue = session.catalog().known_queue(tenant, name)?;
    let sizes = sizes(services, std::slice::from_ref(&queue)).await?;
    let groups = session.scanned_groups(|| session.catalog().groups_of(queue.id)).await?;
    let summary = summary(&queue, &groups, &sizes, session.now());
    Ok(QueueView { session, queue, groups, summary })
}

/// One for each queue.
pub(crate) async fn summaries(
    services: &Services,
    session: &Session,
    queues: &[Arc<Queue>],
) -> Result<Vec<QueueSummary>> {
    let sizes = sizes(services, queues).await?;
    let mut summaries = Vec::with_capacity(queues.len());
    for queue in queues {
        let groups = session.scanned_groups(|| session.catalog().groups_of(queue.id)).await?;
        summaries.push(summary(queue, &groups, &sizes, session.now()));
    }
    Ok(summaries)
}

/// What waits in a queue.
pub(crate) struct QueueDepth {
    pub(crate) queue: Arc<Queue>,
    /// For the group that is furthest behind, queue mode included. Without groups, all that it retains.
    pub(crate) depth: u64,
    /// What waits for queue mode, if named groups read the queue too.
    pub(crate) in_queue_mode: Option<u64>,
}

/// One for each queue. It asks the database only about those without groups.
pub(crate) async fn depths(services: &Services, session: &Session, queues: Vec<Arc<Queue>>) -> Result<Vec<QueueDepth>> {
    let unread = Vec::from_iter(queues.iter().filter(|queue| session.catalog().group_count(queue.id) == 0).cloned());
    let sizes = sizes(services, &unread).await?;
    let mut depths = Vec::with_capacity(queues.len());
    for queue in queues {
        let groups = session.scanned_groups(|| session.catalog().groups_of(queue.id)).await?;
        let retained = sizes.get(&queue.id).map_or(0, |size| size.messages);
        let queue_mode = groups.iter().find(|group| groups.len() > 1 && &**group.name() == QUEUE_MODE);
        let depth = groups.iter().map(|group| group.depth()).max().unwrap_or(retained);
        depths.push(QueueDepth { queue, depth, in_queue_mode: queue_mode.map(|group| group.depth()) });
    }
    Ok(depths)
}

pub(super) async fn sizes(services: &Services, queues: &[Arc<Queue>]) -> Result<IdMap<QueueId, QueueSize>> {
    if queues.is_empty() {
        return Ok(IdMap::default());
    }
    let ids: Vec<QueueId> = queues.iter().map(|queue| queue.id).collect();
    Ok(services.store.listings().queue_sizes(&ids).await?.into_iter().map(|size| (size.queue, size)).collect())
}

fn summary(queue: &Queue, groups: &[Arc<Group>], sizes: &IdMap<QueueId, QueueSize>, now: Time) -> QueueSummary {
    let size = sizes.get(&queue.id).copied().unwrap_or_default();
    let backlogs = pacing_groups(groups).into_iter().map(|group| group.backlog());
    let slowest = backlogs.max_by_key(|backlog| (backlog.depth, backlog.leased));
    let processing = slowest.as_ref().map_or(0, |backlog| backlog.leased);
    let pending = slowest.map_or(size.messages, |backlog| backlog.depth) - processing;
    QueueSummary {
        id: ids::queue(queue.id).to_string(),
        name: queue.name.clone(),
        namespace: queue.namespace.clone(),
        task: queue.task.clone(),
        created_at: queue.created_at,
        partitions: size.partitions,
        retained_bytes: size.bytes,
        growth_bytes_per_day: size.growth_per_day,
        held_back_by: furthest_behind(groups, now),
        messages: MessageCounts { total: size.messages, pending, processing, dead_letter: size.dead_letters },
        segments: SegmentCounts { segments: size.segments, messages: size.messages },
        options: queue.options.clone(),
    }
}

fn furthest_behind(groups: &[Arc<Group>], now: Time) -> Option<HeldBack> {
    let behind = groups.iter().filter_map(|group| Some((group, group.oldest_unfinished()?)));
    let (group, oldest) = behind.min_by_key(|(_, oldest)| oldest.since)?;
    Some(HeldBack {
        group: group.name().to_string(),
        partition: oldest.partition.to_string(),
        oldest_seconds: now.since(oldest.since),
    })
}

/// What queue mode has still to do in a queue, without the queue's timers.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueModeCounts {
    pub(crate) ready: u64,
    /// Leased, or resting before a retry.
    pub(crate) held: u64,
    /// Held back by `delayedProcessing`.
    pub(crate) not_due: u64,
}

pub(crate) async fn queue_mode_counts(
    services: &Services,
    session: &Session,
    queue: QueueId,
) -> Result<QueueModeCounts> {
    let groups = session.scanned_groups(|| Vec::from_iter(session.catalog().group_named(queue, QUEUE_MODE))).await?;
    let Some(whole) = groups.first().map(|group| group.backlog()) else {
        return Ok(QueueModeCounts { ready: services.store.retained_messages(queue).await?, ..Default::default() });
    };
    let held = whole.leased + whole.resting;
    let waiting = whole.depth - held;
    if groups[0].queue().options.delayed_processing == 0 {
        return Ok(QueueModeCounts { ready: waiting, held, not_due: 0 });
    }
    let ready = due_backlogs(session, &groups).await?[0].depth.saturating_sub(whole.leased).min(waiting);
    Ok(QueueModeCounts { ready, held, not_due: waiting - ready })
}
