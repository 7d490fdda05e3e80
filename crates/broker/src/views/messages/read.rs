//! Reads messages from the end of their spans, and works out what each group has done with them.

use std::sync::Arc;

use freshq_engine::model::{Frame, GroupId, IdMap, IdSet, Offset, Partition, PartitionId, Position, Queue, Span};
use freshq_engine::storage::{ReadEnd, StorageError};
use freshq_engine::{Group, Handling, Read, Session, Stage, Storage};
use freshq_protocol::{GroupHandling, HandlingState, Time};
use freshq_store::Ending;
use uuid::Uuid;

use super::message::StoredMessage;
use crate::error::Result;
use crate::services::Services;

/// A page ends early once it takes about this much.
pub(super) const PAGE_BYTES: usize = 16 << 20;

/// A partition, with its queue and where each group stands on it.
struct Place {
    queue: Arc<Queue>,
    partition: Partition,
    positions: Vec<Position>,
    groups: IdMap<GroupId, Arc<Group>>,
}

/// The tenant's messages in these spans, each span from its end. If they do not all fit a page, it leaves out the last.
pub(super) async fn read(
    services: &Services,
    session: &Session,
    tenant: Uuid,
    spans: &[Span],
) -> Result<Vec<StoredMessage>> {
    let places = places_of(services, session, tenant, spans).await?;
    let mut spans: Vec<Span> = spans.iter().filter(|span| places.contains_key(&span.partition)).copied().collect();
    let read = read_whole_spans(session, &mut spans).await?;
    let mut messages = Vec::new();
    let mut page_bytes = 0;
    for (span, read) in spans.iter().zip(&read.spans) {
        for segment in read.segments.iter().rev() {
            for offset in segment.offsets_in(*span).rev() {
                if page_bytes < PAGE_BYTES {
                    let place = &places[&span.partition];
                    let message = place.message(offset, segment.created_at, segment.frame(offset), session.now())?;
                    page_bytes += message.bytes();
                    messages.push(message);
                }
            }
        }
    }
    drop(read);
    mark_endings(services, &mut messages).await?;
    Ok(messages)
}

/// A read that runs out of room lacks the end of a span, which is the part that comes first in a listing. So `spans` are
/// cut down to those that were read whole or, if not even the first was, to a part at its end.
async fn read_whole_spans(session: &Session, spans: &mut Vec<Span>) -> Result<Read> {
    loop {
        let read = session.read(spans).await?;
        let whole = read.spans.iter().take_while(|one| one.end == ReadEnd::Complete).count();
        if let Some(ReadEnd::Damaged(damage)) = read.spans.get(whole).map(|one| &one.end) {
            return Err(StorageError::from(damage.clone()).into());
        }
        match &mut spans[..] {
            [only] if whole == 0 && only.len() > 1 => only.from = only.to.back(only.len() / 2),
            [_, _, ..] if whole == 0 => spans.truncate(1),
            _ => {
                spans.truncate(whole.max(1));
                return Ok(read);
            }
        }
    }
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
    let endings = services.store.listings().endings(&Vec::from_iter(messages.iter().map(StoredMessage::key))).await?;
    for (message, endings) in messages.iter_mut().zip(endings) {
        for ending in endings {
            match ending {
                Ending::DeadLetter { group, retries } => message.mark_dead(&group, retries),
                Ending::Cancelled => message.mark_cancelled(),
            }
        }
    }
    Ok(())
}

impl Place {
    fn message(&self, offset: Offset, created_at: Time, frame: Frame<'_>, now: Time) -> Result<StoredMessage> {
        let mut message = StoredMessage::new(self.queue.clone(), self.partition.clone(), offset, created_at, frame)?;
        for position in &self.positions {
            let is_for = |group: &&Arc<Group>| frame.only_group.is_none_or(|only| only == group.name().as_bytes());
            if let Some(group) = self.groups.get(&position.key.group).filter(is_for) {
                let handling = group.handling_of(self.partition.id, &position.cursor, offset, now);
                message.groups.push(describe(group, handling, created_at));
            }
        }
        message.groups.sort_by(|a, b| a.group.cmp(&b.group));
        Ok(message)
    }
}

fn describe(group: &Group, Handling { stage, deliveries }: Handling, created_at: Time) -> GroupHandling {
    let mut described = GroupHandling::new(group.name().to_string(), HandlingState::Pending, deliveries);
    match stage {
        Stage::Waiting => {}
        Stage::Leased { until } => {
            described.state = HandlingState::Processing;
            described.until = Some(until);
        }
        Stage::Resting { until } => {
            described.state = HandlingState::Resting;
            described.until = Some(until);
        }
        Stage::Finished if created_at < group.record().start_at => described.state = HandlingState::Skipped,
        Stage::Finished => {
            described.state = HandlingState::Completed;
            described.attempts = 1;
        }
    }
    described
}
