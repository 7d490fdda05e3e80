//! Writing messages and cursors.

use std::collections::{BTreeSet, VecDeque};

use freshq_protocol::Time;

use super::tables::{Entry, Log, Tables};
use crate::model::{
    Append, Appended, Atomicity, Commit, Condition, Cursor, CursorKey, CursorUpdate, DeadLetter, DeadLetterId, Hold,
    JournalDetail, NewDeadLetter, Offset, Partition, PartitionId, RangeKey, Segment, Version, WriterId, Written,
};
use crate::storage::types::{LockedRows, NewCursor, NewSegment, OpenHead, StorageError, StorageResult, WantedHead};

impl Tables {
    pub(super) fn open_head(&mut self, wanted: &WantedHead) -> Option<OpenHead> {
        self.queues.get(&wanted.queue)?;
        let known = self.logs_of(wanted.queue).find(|log| log.partition.name == wanted.name);
        let id = known.map(|log| log.partition.id).unwrap_or_else(|| self.create_partition(wanted));
        let log = &self.logs[&id];
        let spent_in_window = log.spent.iter().find(|run| run.created_at >= wanted.window_from);
        let window_start = spent_in_window.map_or_else(|| log.offset_at(wanted.window_from), |run| run.first);
        Some(OpenHead { partition: id, version: log.version, end: log.end, window_start })
    }

    pub(super) fn find_locked(&self, heads: &[PartitionId], cursors: &[CursorKey]) -> LockedRows {
        LockedRows {
            heads: heads.iter().filter(|head| self.locked.heads.contains(*head)).copied().collect(),
            cursors: cursors.iter().filter(|key| self.locked.cursors.contains(*key)).copied().collect(),
        }
    }

    pub(super) fn commit(&mut self, writer: WriterId, commit: &Commit) -> StorageResult<Written> {
        let partitions: Vec<PartitionId> = commit.appends.iter().map(|append| append.partition.id).collect();
        let cursors: Vec<CursorKey> = commit.moves().collect();
        let locked = self.find_locked(&partitions, &cursors);
        if !locked.heads.is_empty() || !locked.cursors.is_empty() {
            return Err(StorageError::Locked);
        }
        if commit.atomicity == Atomicity::Whole && !self.applies_whole(commit) {
            return Err(StorageError::Conflict);
        }

        let appends: Vec<_> = commit.appends.iter().map(|append| self.append(append)).collect();
        let lacks_its_append = |update: &CursorUpdate| {
            let head = commit.appends_to().zip(&appends).find(|(partition, _)| *partition == update.key.partition);
            let end = head.and_then(|(_, head)| Some(head.as_ref()?.end));
            update.condition == Condition::JustAppended && end != Some(update.cursor.lease_end())
        };
        let updates = commit.cursor_updates.iter();
        let written = Written {
            cursor_updates: updates.map(|update| !lacks_its_append(update) && self.update_cursor(update)).collect(),
            appends,
            range_updates: commit.range_updates.iter().map(|update| self.update_range(update)).collect(),
            takes: commit.takes.iter().map(|take| self.take(take)).collect(),
            timer_changes: self.write_timers(commit),
        };
        if commit.is_plain() && commit.journal_detail > JournalDetail::Keys {
            self.journal.push(self.results_of(writer, commit, &written));
            return Ok(written);
        }
        for cancellation in &commit.cancellations {
            self.cancel(cancellation);
        }
        for letter in &commit.dead_letters {
            self.add_dead_letter(letter);
        }
        self.dead_letters.retain(|id, _| !commit.replayed.contains(id));
        self.staged.retain(|id, _| !commit.unstaged.contains(id));
        let created = commit
            .takes
            .iter()
            .flat_map(|take| take.ranges.iter().map(|new| RangeKey { cursor: take.key, id: new.id }));
        let ranges = commit.range_updates.iter().map(|update| update.key).chain(created).collect();
        self.journal.push(Entry::Rows { writer: Some(writer), partitions, cursors, ranges, dues: commit.dues() });
        Ok(written)
    }

    fn results_of(&self, writer: WriterId, commit: &Commit, written: &Written) -> Entry {
        let new_segment = |(append, head): (&Append, &Option<Appended>)| {
            let Appended { end, created_at, .. } = (*head)?;
            Some(NewSegment {
                partition: append.partition.clone(),
                offsets: end.back(append.frames.len())..end,
                created_at,
                frames: (commit.journal_detail == JournalDetail::Messages).then(|| append.frames.clone()),
            })
        };
        let applied = commit.cursor_updates.iter().zip(&written.cursor_updates).filter(|(_, is_applied)| **is_applied);
        let new_cursor = |key| NewCursor { key, cursor: self.cursors[&key].clone() };
        Entry::Results {
            writer,
            segments: commit.appends.iter().zip(&written.appends).filter_map(new_segment).collect(),
            cursors: applied.map(|(update, _)| new_cursor(update.key)).collect(),
        }
    }

    fn create_partition(&mut self, wanted: &WantedHead) -> PartitionId {
        let id = PartitionId(self.next_id());
        let log = Log {
            partition: Partition { id, queue: wanted.queue, name: wanted.name.clone() },
            version: Version(0),
            end: Offset(0),
            newest: Time::EPOCH,
            segments: VecDeque::new(),
            spent: Vec::new(),
            cancelled: BTreeSet::new(),
        };
        self.logs.insert(id, log);
        id
    }

    fn applies_whole(&self, commit: &Commit) -> bool {
        let replayed = self.dead_letters.keys().filter(|id| commit.replayed.contains(id));
        let unstaged = self.staged.keys().filter(|id| commit.unstaged.contains(id));
        commit.appends.iter().all(|append| self.may_append(append))
            && commit.cursor_updates.iter().all(|update| self.may_update(update))
            && commit.range_updates.iter().all(|update| self.may_update_range(update))
            && commit.cancellations.iter().all(|cancellation| self.may_cancel(cancellation))
            && self.may_write_timers(commit)
            && replayed.count() == commit.replayed.len()
            && unstaged.count() == commit.unstaged.len()
    }

    fn may_append(&self, append: &Append) -> bool {
        let Some(log) = self.logs.get(&append.partition.id) else { return false };
        let Some(checked_up_to) = append.checked_up_to else { return true };
        let is_checkable = checked_up_to <= log.end && checked_up_to.count_to(log.end) <= Append::MOST_UNCHECKED;
        let unchecked = log.ids(checked_up_to, log.end);
        is_checkable && unchecked.iter().flat_map(|run| &run.ids).all(|id| !append.frames.ids().contains(id))
    }

    fn append(&mut self, append: &Append) -> Option<Appended> {
        if !self.may_append(append) {
            return None;
        }
        let log = self.logs.get_mut(&append.partition.id)?;
        log.newest = log.newest.max(self.now);
        log.segments.push_back(Segment { first: log.end, created_at: log.newest, frames: append.frames.clone() });
        log.end = log.end + append.frames.len();
        log.version = log.version.next();
        Some(Appended { end: log.end, version: log.version, created_at: log.newest })
    }

    fn may_update(&self, update: &CursorUpdate) -> bool {
        let Some(stored) = self.cursors.get(&update.key) else {
            return update.cursor.version == Version::UNSTORED && self.groups.contains_key(&update.key.group);
        };
        let is_live = match stored.hold {
            Hold::Leased { until, .. } | Hold::Resting { until } => until > self.now,
            Hold::Free => false,
        };
        let is_met = match update.condition {
            Condition::None | Condition::JustAppended => true,
            Condition::HoldIsLive => is_live,
            Condition::HoldHasEnded => !is_live,
        };
        stored.version == update.cursor.version && is_met
    }

    fn update_cursor(&mut self, update: &CursorUpdate) -> bool {
        let applies = self.may_update(update);
        if applies {
            self.cursors.insert(update.key, Cursor { version: update.cursor.version.next(), ..update.cursor.clone() });
        }
        applies
    }

    fn add_dead_letter(&mut self, new: &NewDeadLetter) {
        let letter = DeadLetter {
            id: DeadLetterId(self.next_id()),
            group: self.groups[&new.key.group].name.clone(),
            partition: self.logs[&new.key.partition].partition.clone(),
            offset: new.offset,
            created_at: new.created_at,
            failed_at: self.now,
            retries: new.retries,
            error: new.error.clone(),
            frames: new.frames.clone(),
        };
        self.dead_letters.insert(letter.id, letter);
    }
}
