//! Unordered queues.

use super::tables::{Entry, Tables};
use crate::model::{
    Cancellation, Cursor, CursorKey, GroupId, Hold, IdHash, OpenRange, QueueId, RangeKey, RangeUpdate, Segment,
    StoredRange, Take, Taken, Version,
};
use crate::storage::types::{FoundMessage, RangePage, StorageError, StorageResult};

/// It is small, so that a simulation meets the ends of pages.
const RANGE_PAGE: usize = 2;

impl Tables {
    pub(super) fn take(&mut self, take: &Take) -> Option<Taken> {
        if take.may_create_cursor {
            self.create_cursor(take.key);
        }
        let before = self.position(take.key).filter(|position| position.cursor.version != Version::UNSTORED)?;
        let first = before.cursor.position;
        let position = before.end.min(first + take.count());
        if position <= first {
            return None;
        }
        let cancelled = Vec::from_iter(self.logs[&take.key.partition].cancelled.range(first..position).copied());
        let still_cancelled = before.cursor.cancelled.saturating_sub(cancelled.len() as u32);
        let cursor = Cursor {
            version: before.cursor.version.next(),
            position,
            consumed: before.cursor.consumed + (first.count_to(position) - cancelled.len()) as u64,
            cancelled: if position < before.end { still_cancelled } else { 0 },
            ..Cursor::default()
        };
        self.cursors.insert(take.key, cursor);
        let taken = Taken { first, cancelled, position: self.position(take.key)? };
        for stored in take.stored_ranges(&taken) {
            self.ranges.insert(stored.key, OpenRange::clone(&stored.range));
        }
        Some(taken)
    }

    pub(super) fn may_update_range(&self, update: &RangeUpdate) -> bool {
        self.ranges.get(&update.key).is_some_and(|stored| stored.version == update.base.version)
            && update.not_before().is_none_or(|time| time <= self.now)
            && update.deadline().is_none_or(|time| time > self.now)
    }

    pub(super) fn update_range(&mut self, update: &RangeUpdate) -> bool {
        if !self.may_update_range(update) {
            return false;
        }
        let range = update.result();
        if range.cohorts.is_empty() {
            self.ranges.remove(&update.key);
        } else {
            self.ranges.insert(update.key, range);
        }
        true
    }

    pub(super) fn stored_range(&self, key: RangeKey) -> Option<StoredRange> {
        let partition_name = self.logs.get(&key.cursor.partition)?.partition.name.clone();
        Some(StoredRange { key, partition_name, range: self.ranges.get(&key)?.clone() })
    }

    pub(super) fn range_page(&self, group: GroupId, after: Option<RangeKey>) -> RangePage {
        let keys = self.ranges.keys().filter(|key| key.cursor.group == group && Some(**key) > after);
        let ranges: Vec<StoredRange> = keys.take(RANGE_PAGE).filter_map(|key| self.stored_range(*key)).collect();
        RangePage { resume_after: ranges.get(RANGE_PAGE - 1).map(|last| last.key), ranges }
    }

    pub(super) fn find_message(&self, queue: QueueId, partition: Option<&str>, id: IdHash) -> Option<FoundMessage> {
        let mut found = Vec::new();
        for log in self.logs_of(queue).filter(|log| partition.is_none_or(|name| name == &*log.partition.name)) {
            let found_in = |segment: &Segment| {
                let offset = segment.first + segment.frames.ids().iter().position(|stored| *stored == id)?;
                let is_cancelled = log.cancelled.contains(&offset);
                Some(FoundMessage { partition: log.partition.id, offset, created_at: segment.created_at, is_cancelled })
            };
            found.extend(log.segments.iter().rev().find_map(found_in));
        }
        found.into_iter().max_by_key(|message| (!message.is_cancelled, message.created_at))
    }

    pub(super) fn may_cancel(&self, cancellation: &Cancellation) -> bool {
        let mut others =
            self.positions_on(cancellation.partition).filter(|one| !cancellation.excused.contains(&one.key.group));
        self.queues.get(&cancellation.queue).is_some_and(|queue| !queue.ordered)
            && others.all(|position| position.cursor.position <= cancellation.offset)
    }

    pub(super) fn cancel(&mut self, &Cancellation { partition, offset, .. }: &Cancellation) {
        let positions = Vec::from_iter(self.positions_on(partition).filter(|one| one.cursor.position <= offset));
        // A cursor would fix the start of a group that has none yet.
        for position in &positions {
            if self.groups[&position.key.group].mode.is_some() {
                self.create_cursor(position.key);
            }
        }
        if !self.logs.get_mut(&partition).is_some_and(|log| log.cancelled.insert(offset)) {
            return;
        }
        for before in positions {
            let Some(cursor) = self.cursors.get_mut(&before.key) else { continue };
            cursor.version = cursor.version.next();
            if before.cursor.position == offset {
                cursor.position = offset + 1;
            } else {
                cursor.cancelled += 1;
            }
        }
        self.journal.push(Entry::for_all(vec![partition], Vec::new()));
    }

    /// How many messages from a cursor on are cancelled.
    pub(super) fn count_cancelled(&self, key: CursorKey, cursor: &Cursor) -> u32 {
        self.logs[&key.partition].cancelled.range(cursor.position..).count() as u32
    }

    /// Gives the queue's groups new ids, and drops what only the other way of delivering knows.
    pub(super) fn change_ordering(&mut self, queue: QueueId) -> StorageResult<()> {
        let groups = Vec::from_iter(self.groups_of(queue).map(|group| group.id));
        if self.is_in_the_middle(queue, &groups) {
            return Err(StorageError::NotNow("ordered: cannot change while messages are in flight".to_owned()));
        }
        for old in groups {
            let cursors = Vec::from_iter(self.cursors.extract_if(.., |key, _| key.group == old));
            let new = self.renumber_group(old);
            for (key, cursor) in cursors {
                let cursor = Cursor { hold: Hold::Free, redeliveries: None, cancelled: 0, ..cursor };
                self.cursors.insert(CursorKey { group: new, ..key }, cursor);
            }
        }
        for log in self.logs.values_mut().filter(|log| log.partition.queue == queue) {
            log.cancelled.clear();
        }
        Ok(())
    }

    fn is_in_the_middle(&self, queue: QueueId, groups: &[GroupId]) -> bool {
        let is_busy = |cursor: &Cursor| {
            cursor.live_lease(self.now).is_some()
                || cursor.redeliveries.as_ref().is_some_and(|one| !one.skipped.is_empty())
        };
        let has_cancelled_ahead = self.logs_of(queue).any(|log| {
            let slowest = self.positions_on(log.partition.id).map(|position| position.cursor.position).min();
            log.cancelled.last().is_some_and(|last| *last >= slowest.unwrap_or(log.first_retained()))
        });
        has_cancelled_ahead
            || self.ranges.keys().any(|key| groups.contains(&key.cursor.group))
            || self.cursors.iter().any(|(key, cursor)| groups.contains(&key.group) && is_busy(cursor))
    }

    fn create_cursor(&mut self, key: CursorKey) {
        if let Some(position) = self.position(key).filter(|position| position.cursor.version == Version::UNSTORED) {
            let cancelled = self.count_cancelled(key, &position.cursor);
            self.cursors.insert(key, Cursor { version: Version::UNSTORED.next(), cancelled, ..position.cursor });
        }
    }
}
