//! Reading messages, positions and dead letters.

use super::tables::Tables;
use crate::model::{CursorKey, DeadLetter, DeadLetterFilter, DeadLetterSize, GroupId, PartitionId, Position, QueueId};
use crate::storage::types::{BacklogPage, ReadEnd, ReadRequest, SpanRead};

/// It is small, so that a simulation meets the ends of pages.
const BACKLOG_PAGE: usize = 2;

impl Tables {
    pub(super) fn read_segments(&self, request: &ReadRequest) -> Vec<SpanRead> {
        let mut reads = vec![SpanRead { segments: Vec::new(), end: ReadEnd::NotReached }; request.spans.len()];
        let mut room = request.max_bytes;
        for (span, read) in request.spans.iter().zip(&mut reads) {
            let segments = self.logs.get(&span.partition).into_iter().flat_map(|log| &log.segments);
            for segment in segments.filter(|segment| segment.end() > span.from && segment.first < span.to) {
                let Some(left) = room.checked_sub(segment.footprint()) else {
                    read.end = ReadEnd::NoRoomFor(segment.footprint());
                    return reads;
                };
                room = left;
                read.segments.push(segment.clone());
            }
            read.end = ReadEnd::Complete;
        }
        reads
    }

    pub(super) fn positions_on(&self, partition: PartitionId) -> impl Iterator<Item = Position> {
        self.groups.keys().filter_map(move |group| self.position(CursorKey { group: *group, partition }))
    }

    pub(super) fn backlog_page(&self, queue: QueueId, group: GroupId, after: &str) -> BacklogPage {
        let mut page: Vec<_> = self.logs_of(queue).map(|log| &log.partition).filter(|one| &*one.name > after).collect();
        page.sort_by_key(|partition| &partition.name);
        page.truncate(BACKLOG_PAGE);
        let positions = page.iter().filter_map(|partition| self.position(CursorKey { group, partition: partition.id }));
        BacklogPage {
            positions: positions.filter(|position| position.cursor.position < position.end).collect(),
            resume_after: page.get(BACKLOG_PAGE - 1).map(|last| last.name.to_string()),
        }
    }

    pub(super) fn find_dead_letters(&self, filter: &DeadLetterFilter<'_>, limit: usize) -> Vec<DeadLetterSize> {
        let matching = self.dead_letters.values().filter(|letter| self.matches(letter, filter));
        let size = |letter: &DeadLetter| DeadLetterSize { id: letter.id, bytes: letter.frames.footprint() };
        matching.take(limit).map(size).collect()
    }

    fn matches(&self, letter: &DeadLetter, filter: &DeadLetterFilter<'_>) -> bool {
        self.queues[&letter.partition.queue].tenant == filter.tenant
            && filter.queue.is_none_or(|queue| queue == letter.partition.queue)
            && filter.group.is_none_or(|group| group == letter.group)
            && filter.partition.is_none_or(|partition| partition == letter.partition.id)
            && filter.partition_name.is_none_or(|name| name == &*letter.partition.name)
            && filter.message_id.is_none_or(|id| id == letter.frames.ids()[0])
            && filter.id.is_none_or(|id| id == letter.id)
            && filter.up_to_id.is_none_or(|id| letter.id <= id)
            && filter.after_id.is_none_or(|id| id < letter.id)
            && filter.failed_from.is_none_or(|time| time <= letter.failed_at)
            && filter.failed_to.is_none_or(|time| letter.failed_at <= time)
    }
}
