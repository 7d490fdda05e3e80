//! The hidden queue in which a database is measured. No route shows it, so no user could delete one that was left.

use anyhow::{Context, Result};
use freshq_engine::Storage;
use freshq_engine::model::{NewQueue, Queue, QueueId, WriterId};
use freshq_store::Store;
use uuid::Uuid;

/// This is not the default tenant, so the queue is out of users' way.
const TENANT: Uuid = Uuid::nil();
const PREFIX: &str = "freshq-plan-";
/// A measurement takes seconds, so the plan that made an older queue was killed or lost its database.
const ABANDONED_AFTER_SECONDS: f64 = 600.0;

pub(super) const GONE: &str = "the scratch queue has gone";

pub(super) async fn create(store: &Store) -> Result<QueueId> {
    let name = format!("{PREFIX}{:08x}", fastrand::u32(..));
    store.ensure_queues(&[NewQueue::unlisted(TENANT, &name)]).await?;
    let record = store.queues(None).await?.into_iter().find(|record| record.queue.name == name);
    Ok(record.context(GONE)?.queue.id)
}

/// Deletes this plan's queue and any abandoned ones, with their messages.
pub(super) async fn clean_up(store: &Store, own: QueueId) -> Result<()> {
    let start = store.changes(WriterId::random(), None).await?;
    store.delete_queue(start.epoch, own).await?;
    for record in store.queues(None).await? {
        let queue = record.queue;
        if is_scratch(&queue) && start.now.since(queue.created_at) > ABANDONED_AFTER_SECONDS {
            store.delete_queue(start.epoch, queue.id).await?;
        }
    }
    // A broker would do this, but there may be none yet.
    while store.upkeep().empty_trash().await? {}
    Ok(())
}

fn is_scratch(queue: &Queue) -> bool {
    let is_random_part = |rest: &str| rest.len() == 8 && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
    queue.tenant == TENANT && !queue.listed && queue.name.strip_prefix(PREFIX).is_some_and(is_random_part)
}
