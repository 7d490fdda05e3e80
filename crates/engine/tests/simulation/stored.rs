//! What the storage really holds, read without any engine.

use freshq_engine::Storage;
use freshq_engine::model::{DeadLetter, DeadLetterFilter, Offset, PartitionId, QueueRecord, Span};
use freshq_engine::storage::ReadRequest;
use freshq_protocol::Time;

use crate::client::{Reader, TENANT};
use crate::world::World;

#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) partition: PartitionId,
    pub(crate) offset: Offset,
    pub(crate) created_at: Time,
    pub(crate) id: String,
    pub(crate) payload: String,
    /// The group that it is a replayed dead letter for.
    pub(crate) only_group: Option<String>,
}

async fn find_queue(world: &World, name: &str) -> Option<QueueRecord> {
    world.storage.queues(None).await.unwrap().into_iter().find(|record| record.queue.name == name)
}

/// By partition and offset.
pub(crate) async fn messages(world: &World, queue: &str) -> Vec<Stored> {
    let Some(record) = find_queue(world, queue).await else { return Vec::new() };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut messages = Vec::new();
    for name in ["a", "b", "c"] {
        let Some(partition) = world.storage.find_partition(record.queue.id, Some(name)).await.unwrap() else {
            continue;
        };
        let span = Span { partition, from: Offset(0), to: Offset(i64::MAX) };
        let read = world.storage.read_segments(&[ReadRequest { spans: vec![span], max_bytes: usize::MAX }]).await;
        for segment in &read.unwrap()[0][0].segments {
            messages.extend(segment.offsets_in(span).map(|offset| {
                let frame = segment.frame(offset);
                let only_group = frame.only_group.map(text);
                Stored {
                    partition,
                    offset,
                    created_at: segment.created_at,
                    id: text(frame.transaction_id),
                    payload: text(frame.payload),
                    only_group,
                }
            }));
        }
    }
    messages
}

pub(crate) async fn dead_letters(world: &World, queue: &str) -> Vec<DeadLetter> {
    let Some(record) = find_queue(world, queue).await else { return Vec::new() };
    let filter = DeadLetterFilter { tenant: TENANT, queue: Some(record.queue.id), ..DeadLetterFilter::default() };
    let found = world.storage.find_dead_letters(&filter, usize::MAX).await.unwrap();
    world.storage.dead_letters(&Vec::from_iter(found.iter().map(|letter| letter.id))).await.unwrap()
}

/// Whether the group has any message left, leased or not. One that does not exist yet has.
pub(crate) async fn is_behind(world: &World, reader: Reader<'_>) -> bool {
    let Some(record) = find_queue(world, reader.queue).await else { return true };
    let Some(group) = record.groups.iter().find(|group| group.name == reader.group) else { return true };
    if !world.storage.range_page(group.id, None).await.unwrap().ranges.is_empty() {
        return true;
    }
    let mut after = String::new();
    loop {
        let page = world.storage.backlog_page(record.queue.id, group.id, &after).await.unwrap();
        match page.resume_after {
            _ if !page.positions.is_empty() => return true,
            Some(name) => after = name,
            None => return false,
        }
    }
}

/// Whether a consumer may stop: nothing more is on its way, and the group has done all that is stored.
pub(crate) async fn is_finished(world: &World, reader: Reader<'_>) -> bool {
    world.is_settled() && !is_behind(world, reader).await
}
