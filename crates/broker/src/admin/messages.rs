use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::{QUEUE_MODE, Time, limits};
use freshq_store::{DeadLetterFilter, Frame, Offset, PartitionId, Queue, Span, TrackRow, hash};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{page_size, payload, text};
use crate::admission::pacing_groups;
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ids;
use crate::world::World;

/// A page ends early once its payloads pass this many bytes.
const PAGE_BYTES: usize = 16 << 20;

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct MessageQuery {
    pub(crate) queue: Option<String>,
    pub(crate) partition: Option<String>,
    #[serde(alias = "ns")]
    pub(crate) namespace: Option<String>,
    pub(crate) task: Option<String>,
    pub(crate) status: Option<Status>,
    /// An hour ago by default.
    pub(crate) from: Option<Time>,
    /// Up to the end of its minute.
    pub(crate) to: Option<Time>,
    /// 200 by default.
    pub(crate) limit: Option<u32>,
    /// At most 10000.
    pub(crate) offset: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Pending,
    Processing,
    Completed,
    DeadLetter,
}

/// A stored message. The payload stays out of the JSON tree, so that it keeps its digits.
#[derive(Serialize)]
pub(crate) struct MessageView {
    pub(crate) data: Box<RawValue>,
    payload: Box<RawValue>,
    #[serde(flatten)]
    pub(crate) facts: Value,
}

#[derive(Serialize)]
pub(crate) struct MessageList {
    pub(crate) messages: Vec<MessageView>,
    /// Of this page: counting all would read every segment of the period.
    total: usize,
    mode: Value,
}

/// A message with what is needed to tell its status.
struct Found<'a> {
    queue: &'a Queue,
    partition: (PartitionId, &'a str),
    offset: Offset,
    at: Time,
    frame: Frame<'a>,
    is_dead: bool,
    tracks: &'a [TrackRow],
}

impl Broker {
    /// Newest first.
    pub(crate) async fn messages(&self, tenant: Uuid, query: &MessageQuery) -> Result<MessageList> {
        let (world, limit, skip) =
            (self.synced_world().await?, page_size(query.limit, 200)?, query.offset.unwrap_or(0));
        if skip as usize > limits::BATCH {
            return Err(Error::invalid(
                "offset",
                format!("must be at most {}; go further back with `to`", limits::BATCH),
            ));
        }
        let is = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|w| w.is_empty() || w == actual);
        let matches = |q: &&Arc<Queue>| {
            is(&query.queue, &q.name) && is(&query.namespace, &q.namespace) && is(&query.task, &q.task)
        };
        let queues = world.ledger.lock().catalog.of_tenant(tenant).filter(matches).map(|q| (q.id, q.clone())).collect();
        let queues: HashMap<_, _> = queues;
        let minute = 60_000_000;
        let from = query.from.unwrap_or(world.now().plus(-3600.0));
        let to = Time((query.to.unwrap_or(world.now()).0 / minute + 1) * minute);
        let partition = query.partition.as_deref().filter(|name| !name.is_empty());

        let messages = if query.status == Some(Status::DeadLetter) {
            let queue = queues.keys().next().copied().filter(|_| queues.len() == 1);
            let (from, to) = (Some(from), Some(to));
            let filter =
                DeadLetterFilter { tenant, queue, partition_name: partition, from, to, ..DeadLetterFilter::default() };
            let rows = world.store.dead_letters(&filter, true, limit, skip).await?;
            let found = rows.iter().filter_map(|row| {
                let (queue, partition) = (&**queues.get(&row.queue)?, (row.partition, row.partition_name.as_str()));
                let (offset, at, frame) = (row.offset, row.created_at, row.frames.get(0));
                Some(Found { queue, partition, offset, at, frame, is_dead: true, tracks: &[] }.view(world.now()))
            });
            found.collect::<Result<_>>()?
        } else {
            let status = query.status.map(|status| json!(status));
            let status = status.as_ref().and_then(Value::as_str);
            let ids = queues.keys().copied().collect();
            let ranges = world.store.newest_messages(ids, partition, (from, to), status, skip + limit).await?;
            let places =
                ranges.iter().flat_map(|range| (range.first..range.last).rev().map(|offset| (range.partition, offset)));
            let mut views =
                view_places(&world, tenant, &Vec::from_iter(places.skip(skip as usize).take(limit as usize))).await?;
            views.retain(|view| status.is_none_or(|status| view.facts["status"] == status));
            views
        };
        Ok(MessageList { total: messages.len(), messages, mode: mode(queues.values().map(|queue| &**queue)) })
    }

    pub(crate) async fn message(
        &self,
        tenant: Uuid,
        partition: PartitionId,
        transaction_id: &str,
    ) -> Result<MessageView> {
        let (world, hash) = (self.synced_world().await?, hash(transaction_id.as_bytes()));
        let places =
            Vec::from_iter(world.store.find_message(partition, &hash).await?.map(|offset| (partition, offset)));
        let filter =
            DeadLetterFilter { tenant, partition: Some(partition), hash: Some(hash), ..DeadLetterFilter::default() };
        let letter = world.store.dead_letters(&filter, true, 1, 0).await?.pop();
        let queue = letter.as_ref().and_then(|letter| world.ledger.lock().catalog.get(letter.queue).cloned());
        let mut view = match (view_places(&world, tenant, &places).await?.pop(), letter.as_ref().zip(queue)) {
            (Some(view), _) => view,
            // Dead letters outlive retention.
            (None, Some((row, queue))) => {
                let (partition, frame) = ((partition, row.partition_name.as_str()), row.frames.get(0));
                let (offset, at) = (row.offset, row.created_at);
                Found { queue: &queue, partition, offset, at, frame, is_dead: true, tracks: &[] }.view(world.now())?
            }
            (None, None) => return Err(Error::NotFound("there is no such message".to_owned())),
        };
        view.facts["retryCount"] = letter.as_ref().map_or(0, |letter| letter.retries).into();
        view.facts["errorMessage"] = json!(letter.map(|letter| letter.error));
        Ok(view)
    }
}

/// The tenant's messages at these places, in the same order.
async fn view_places(world: &Arc<World>, tenant: Uuid, places: &[(PartitionId, Offset)]) -> Result<Vec<MessageView>> {
    let ids = Vec::from_iter(places.iter().map(|place| place.0).collect::<foldhash::HashSet<_>>());
    let mut tracks = HashMap::<_, Vec<_>>::default();
    world
        .store
        .partition_tracks(&ids)
        .await?
        .into_iter()
        .for_each(|row| tracks.entry(row.partition).or_default().push(row));
    let homes = world.store.partitions(ids).await?.into_iter().filter_map(|(id, queue, name)| {
        Some((id, (world.ledger.lock().catalog.get(queue).filter(|queue| queue.tenant == tenant)?.clone(), name)))
    });
    let homes: HashMap<_, _> = homes.collect();

    let (mut read, mut bytes) = (Vec::new(), 0);
    for run in places.chunk_by(|a, b| *b == (a.0, a.1 - 1)) {
        let (partition, newest) = run[0];
        if !homes.contains_key(&partition) || bytes > PAGE_BYTES {
            continue;
        }
        let span = Span { partition, from: newest + 1 - run.len() as Offset, to: newest + 1 };
        for segment in world.read_span(span, PAGE_BYTES).await?.into_iter().rev() {
            for offset in segment.offsets().rev().filter(|offset| (span.from..span.to).contains(offset)) {
                bytes += segment.frame(offset).payload.len();
                read.push((partition, offset, segment.clone()));
            }
        }
    }
    let hashes: Vec<_> = read.iter().map(|(_, offset, segment)| segment.hash(*offset)).collect();
    let partitions = read.iter().map(|(partition, ..)| *partition).collect();
    let dead = world.store.dead_among(partitions, hashes.iter().map(|hash| &hash[..]).collect()).await?;
    let views = read.iter().map(|(id, offset, segment)| {
        let ((queue, name), tracks) = (&homes[id], tracks.get(id).map_or(&[][..], Vec::as_slice));
        let (frame, is_dead) = (segment.frame(*offset), dead.contains(&(*id, *offset)));
        Found { queue, partition: (*id, name), offset: *offset, at: segment.at, frame, is_dead, tracks }
            .view(world.now())
    });
    views.collect()
}

impl Found<'_> {
    fn view(&self, now: Time) -> Result<MessageView> {
        let Self { queue, partition: (partition, name), offset, frame, .. } = *self;
        let pacing = pacing_groups(queue);
        let pacing = || self.tracks.iter().filter(|track| pacing.contains(&track.group));
        let has_passed = |track: &TrackRow| track.cursor.position > offset;
        let lease_of = |track: &TrackRow| {
            let cursor = &track.cursor;
            (cursor.is_leased(now) && (cursor.position..cursor.lease_end).contains(&offset)).then_some(cursor.until)
        };
        let lease = self.tracks.iter().find_map(lease_of);
        let status = match (self.is_dead, pacing().count() > 0 && pacing().all(has_passed), lease) {
            (true, ..) => Status::DeadLetter,
            (_, true, _) => Status::Completed,
            (.., Some(_)) => Status::Processing,
            _ => Status::Pending,
        };
        let groups = self.tracks.iter().filter_map(|track| {
            let name = &queue.group_with_id(track.group)?.name;
            Some(json!({"name": name, "group": name, "consumed": has_passed(track), "leaseExpiresAt": lease_of(track)}))
        });
        let groups: Vec<_> = groups.collect();
        let named = || groups.iter().filter(|group| group["name"] != QUEUE_MODE);
        let facts = json!({
            "id": ids::message(partition, offset), "transactionId": text(frame.transaction_id),
            "partitionId": ids::partition(partition), "queue": queue.name, "partition": name,
            "queuePath": format!("{}/{name}", queue.name), "namespace": queue.namespace, "task": queue.task,
            "status": status, "queueStatus": status, "traceId": frame.trace_id.map(text),
            "busStatus": {"consumedBy": named().filter(|group| group["consumed"] == true).count(), "totalGroups": named().count()},
            "producerSub": frame.producer.map(text), "createdAt": self.at, "leaseExpiresAt": lease,
            "queuePriority": queue.options.priority, "isEncrypted": false, "payloadAvailable": true,
            "queueConfig": queue.options, "mode": mode([queue].into_iter()), "consumerGroups": groups,
        });
        Ok(MessageView { data: payload(frame.payload)?, payload: payload(frame.payload)?, facts })
    }
}

fn mode<'a>(queues: impl Iterator<Item = &'a Queue>) -> Value {
    let mut names: foldhash::HashSet<_> =
        queues.flat_map(|queue| &queue.groups).map(|group| group.name.as_str()).collect();
    let has_queue_mode = names.remove(QUEUE_MODE);
    let kind = [["none", "bus"], ["queue", "hybrid"]][usize::from(has_queue_mode)][usize::from(!names.is_empty())];
    json!({"hasQueueMode": has_queue_mode, "busGroupsCount": names.len(), "type": kind})
}
