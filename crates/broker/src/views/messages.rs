//! Stored messages, each with how far the groups have come with it.

use std::sync::Arc;

use freshq_engine::model::{
    DeadLetter, DeadLetterFilter, Frame, GroupId, IdHash, IdMap, IdSet, Offset, Partition, PartitionId, Position,
    Queue, Span,
};
use freshq_engine::storage::{ReadEnd, StorageError};
use freshq_engine::{Group, Purpose, Session, Stage, Storage};
use freshq_protocol::{Pagination, QUEUE_MODE, Time, limits};
use freshq_store::{Ending, MessageKey, MessageSearch, MessageStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::dead_letters::read_page;
use super::parts::{Held, given, page_size, payload, text};
use crate::error::{Error, Result};
use crate::ids;
use crate::services::Services;

/// A page ends early once it takes about this much.
const PAGE_BYTES: usize = 16 << 20;
const MICROS_PER_MINUTE: i64 = 60_000_000;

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
    /// It cannot be searched for.
    #[serde(skip_deserializing)]
    Cancelled,
}

pub(crate) struct StoredMessage {
    pub(crate) id: Uuid,
    pub(crate) queue: Arc<Queue>,
    pub(crate) partition: Partition,
    pub(crate) offset: Offset,
    pub(crate) created_at: Time,
    pub(crate) transaction_id: String,
    pub(crate) trace_id: Option<String>,
    pub(crate) producer: Option<String>,
    pub(crate) payload: Box<RawValue>,
    pub(crate) status: Status,
    pub(crate) groups: Vec<GroupProgress>,
}

pub(crate) struct GroupProgress {
    pub(crate) name: Arc<str>,
    pub(crate) has_consumed: bool,
    pub(crate) lease_expires_at: Option<Time>,
}

pub(crate) struct MessagePage {
    pub(crate) session: Arc<Session>,
    /// The queues that were searched.
    pub(crate) queues: Vec<Arc<Queue>>,
    pub(crate) messages: Held<Vec<StoredMessage>>,
}

/// A message, with what its dead letter says if it has one.
pub(crate) struct FoundMessage {
    pub(crate) message: StoredMessage,
    pub(crate) retries: u32,
    pub(crate) error: Option<String>,
}

/// Newest first.
pub(crate) async fn list(services: &Services, tenant: Uuid, query: &MessageQuery) -> Result<MessagePage> {
    let page = Pagination { limit: page_size(query.limit, 200)?, offset: query.offset.unwrap_or(0) };
    if page.offset as usize > limits::BATCH {
        return Err(Error::invalid("offset", format!("must be at most {}; go further back with `to`", limits::BATCH)));
    }
    let session = services.engine.synced_session().await?;
    let mut queues = session.catalog().queues_of(tenant);
    queues.retain(|queue| query.matches(queue));
    let ids: Vec<_> = queues.iter().map(|queue| queue.id).collect();
    let to = query.to.unwrap_or(session.now());
    let search = MessageSearch {
        queues: &ids,
        partition: given(&query.partition),
        from: query.from.unwrap_or(session.now().plus(-3600.0)),
        to: Time((to.0 / MICROS_PER_MINUTE + 1) * MICROS_PER_MINUTE),
        status: query.status.and_then(Status::of_live_message),
    };
    let messages = if query.status == Some(Status::DeadLetter) {
        list_dead(services, &session, tenant, search, page).await?
    } else {
        let spans = services.store.listings().newest_messages(search, page.offset + page.limit).await?;
        let mut messages = read(services, &session, tenant, &spans_of_page(&spans, page)).await?;
        messages.value.retain(|message| query.status.is_none_or(|wanted| message.status == wanted));
        messages
    };
    Ok(MessagePage { session, queues, messages })
}

pub(crate) async fn find(
    services: &Services,
    tenant: Uuid,
    partition: PartitionId,
    id: IdHash,
) -> Result<Held<FoundMessage>> {
    let session = services.engine.synced_session().await?;
    let filter = DeadLetterFilter { tenant, partition: Some(partition), message_id: Some(id), ..Default::default() };
    let Held { value: letters, _room } = read_page(services, &filter, Pagination { limit: 1, offset: 0 }).await?;
    let retries = letters.first().map_or(0, |letter| letter.retries);
    let error = letters.first().map(|letter| letter.error.clone());
    let offset = services.store.listings().find_message(partition, id).await?;
    let Some(offset) = offset else {
        // Dead letters outlive retention.
        let message = letters.first().map(|letter| of_dead_letter(&session, letter)).transpose()?.flatten();
        return Ok(Held {
            value: FoundMessage { message: message.ok_or_else(no_such_message)?, retries, error },
            _room,
        });
    };
    drop((letters, _room));
    let Held { value: mut messages, _room } = read(services, &session, tenant, &[Span::one(partition, offset)]).await?;
    Ok(Held { value: FoundMessage { message: messages.pop().ok_or_else(no_such_message)?, retries, error }, _room })
}

fn no_such_message() -> Error {
    Error::NotFound("there is no such message".to_owned())
}

impl MessageQuery {
    fn matches(&self, queue: &Queue) -> bool {
        let is = |wanted: &Option<String>, actual: &str| given(wanted).is_none_or(|wanted| wanted == actual);
        is(&self.queue, &queue.name) && is(&self.namespace, &queue.namespace) && is(&self.task, &queue.task)
    }
}

impl Status {
    fn of_live_message(self) -> Option<MessageStatus> {
        match self {
            Self::Pending => Some(MessageStatus::Pending),
            Self::Processing => Some(MessageStatus::Processing),
            Self::Completed => Some(MessageStatus::Completed),
            Self::DeadLetter | Self::Cancelled => None,
        }
    }
}

async fn list_dead(
    services: &Services,
    session: &Session,
    tenant: Uuid,
    search: MessageSearch<'_>,
    page: Pagination,
) -> Result<Held<Vec<StoredMessage>>> {
    let filter = DeadLetterFilter {
        tenant,
        queue: if let [only] = search.queues { Some(*only) } else { None },
        partition_name: search.partition,
        failed_from: Some(search.from),
        failed_to: Some(search.to),
        ..DeadLetterFilter::default()
    };
    let Held { value: letters, _room } = read_page(services, &filter, page).await?;
    let mut messages = Vec::new();
    for letter in letters.iter().filter(|letter| search.queues.contains(&letter.partition.queue)) {
        messages.extend(of_dead_letter(session, letter)?);
    }
    Ok(Held { value: messages, _room })
}

/// None if its queue has just been deleted.
fn of_dead_letter(session: &Session, letter: &DeadLetter) -> Result<Option<StoredMessage>> {
    let Some(queue) = session.catalog().queue(letter.partition.queue) else { return Ok(None) };
    let place = Place { queue, partition: letter.partition.clone(), positions: Vec::new(), groups: IdMap::default() };
    let message = place.message(session, letter.offset, letter.created_at, letter.frame())?;
    Ok(Some(StoredMessage { status: Status::DeadLetter, ..message }))
}

/// The parts of `spans` that lie on the page. The messages of each count from its end.
fn spans_of_page(spans: &[Span], page: Pagination) -> Vec<Span> {
    let mut to_skip = page.offset as usize;
    let mut to_take = page.limit as usize;
    let mut taken = Vec::new();
    for span in spans {
        let skipped = to_skip.min(span.len());
        to_skip -= skipped;
        let count = to_take.min(span.len() - skipped);
        to_take -= count;
        let to = span.to.back(skipped);
        taken.extend((count > 0).then_some(Span { from: to.back(count), to, ..*span }));
    }
    taken
}

/// A partition, with its queue and where each group stands on it.
struct Place {
    queue: Arc<Queue>,
    partition: Partition,
    positions: Vec<Position>,
    groups: IdMap<GroupId, Arc<Group>>,
}

/// The tenant's messages in these spans, each span from its end, for as many as fit a page.
async fn read(
    services: &Services,
    session: &Session,
    tenant: Uuid,
    spans: &[Span],
) -> Result<Held<Vec<StoredMessage>>> {
    let room = services.engine.memory().reserve(Purpose::Listings, PAGE_BYTES).await?;
    let places = places_of(services, session, tenant, spans).await?;
    let spans: Vec<Span> = spans.iter().filter(|span| places.contains_key(&span.partition)).copied().collect();
    let mut messages = Vec::new();
    let mut page_bytes = 0;
    for (span, read) in spans.iter().zip(session.read(&spans).await?.spans) {
        if let ReadEnd::Damaged(damage) = read.end {
            return Err(StorageError::from(damage).into());
        }
        for segment in read.segments.iter().rev() {
            for offset in segment.offsets_in(*span).rev() {
                if page_bytes < PAGE_BYTES {
                    let place = &places[&span.partition];
                    page_bytes += place.positions.len() * size_of::<GroupProgress>();
                    messages.push(place.message(session, offset, segment.created_at, segment.frame(offset))?);
                }
            }
        }
    }
    mark_endings(services, &mut messages).await?;
    Ok(Held { value: messages, _room: Some(room) })
}

async fn places_of(
    services: &Services,
    session: &Session,
    tenant: Uuid,
    spans: &[Span],
) -> Result<IdMap<PartitionId, Place>> {
    let ids = Vec::from_iter(IdSet::from_iter(spans.iter().map(|span| span.partition)));
    let mut places = IdMap::default();
    for partition in services.store.partitions(&ids).await? {
        if let Some(queue) = session.catalog().queue(partition.queue).filter(|queue| queue.tenant == tenant) {
            places.insert(partition.id, Place { queue, partition, positions: Vec::new(), groups: IdMap::default() });
        }
    }
    for position in services.store.listings().positions_on(&Vec::from_iter(places.keys().copied())).await? {
        if let Some(place) = places.get_mut(&position.key.partition) {
            place.positions.push(position);
        }
    }
    // The groups must know every open range that lies before these cursors.
    services.engine.synced_session().await?;
    for place in places.values_mut() {
        let look_up = || session.catalog().groups_of(place.queue.id);
        let groups = if place.queue.ordered { look_up() } else { session.scanned_groups(look_up).await? };
        place.groups = groups.into_iter().map(|group| (group.id(), group)).collect();
    }
    Ok(places)
}

async fn mark_endings(services: &Services, messages: &mut [StoredMessage]) -> Result<()> {
    let key_of = |message: &StoredMessage| MessageKey {
        partition: message.partition.id,
        offset: message.offset,
        id: IdHash::of(message.transaction_id.as_bytes()),
    };
    let endings = services.store.listings().endings(&Vec::from_iter(messages.iter().map(key_of))).await?;
    for (message, ending) in messages.iter_mut().zip(endings) {
        match ending {
            Some(Ending::DeadLetter) => message.status = Status::DeadLetter,
            Some(Ending::Cancelled) => message.status = Status::Cancelled,
            None => {}
        }
    }
    Ok(())
}

impl Place {
    fn message(&self, session: &Session, offset: Offset, created_at: Time, frame: Frame<'_>) -> Result<StoredMessage> {
        let progress = |position: &Position| {
            let group = self.groups.get(&position.key.group)?;
            let stage = group.stage_of(self.partition.id, &position.cursor, offset, session.now());
            Some(GroupProgress {
                name: group.name().clone(),
                has_consumed: stage == Stage::Finished,
                lease_expires_at: if let Stage::Leased { until } = stage { Some(until) } else { None },
            })
        };
        let groups: Vec<GroupProgress> = self.positions.iter().filter_map(progress).collect();
        Ok(StoredMessage {
            id: ids::stored_message(self.partition.id, offset, frame),
            queue: self.queue.clone(),
            partition: self.partition.clone(),
            offset,
            created_at,
            transaction_id: text(frame.transaction_id),
            trace_id: frame.trace_id.map(text),
            producer: frame.producer.map(text),
            payload: payload(frame.payload)?,
            status: status_among(&groups),
            groups,
        })
    }
}

/// A message is completed once the named groups have passed it or, if there is none, queue mode has.
fn status_among(groups: &[GroupProgress]) -> Status {
    let mut pacing = groups.iter().filter(|group| groups.len() == 1 || &*group.name != QUEUE_MODE);
    if !groups.is_empty() && pacing.all(|group| group.has_consumed) {
        Status::Completed
    } else if groups.iter().any(|group| group.lease_expires_at.is_some()) {
        Status::Processing
    } else {
        Status::Pending
    }
}
