//! The hidden queue in which a database is measured. No route shows it, so no user could delete one that was left.

use anyhow::{Context, Result};
use freshq_engine::Storage;
use freshq_engine::model::{NewQueue, Queue, QueueId, WriterId};
use freshq_protocol::Time;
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
    // Its own goes first, so that an abandoned one that cannot be deleted does not make it leave another.
    store.delete_queue(start.epoch, own).await?;
    for record in store.queues(None).await? {
        if is_abandoned(&record.queue, start.now) {
            store.delete_queue(start.epoch, record.queue.id).await?;
        }
    }
    // A broker would do this, but there may be none yet.
    while store.upkeep().empty_trash().await? {}
    Ok(())
}

fn is_abandoned(queue: &Queue, now: Time) -> bool {
    let is_scratch = queue.tenant == TENANT && !queue.listed && is_scratch_name(&queue.name);
    is_scratch && now.since(queue.created_at) > ABANDONED_AFTER_SECONDS
}

/// Whether `create` could have chosen this name.
fn is_scratch_name(name: &str) -> bool {
    let Some(digits) = name.strip_prefix(PREFIX) else { return false };
    digits.len() == 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
