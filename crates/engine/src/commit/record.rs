//! Tells the caches and the groups what was committed. It runs with the statement and not with the request, whose
//! client may have hung up by then.

use std::sync::Arc;

use freshq_protocol::Time;

use super::merge::Latest;
use crate::append::HeadCache;
use crate::catalog::Catalog;
use crate::context::{Context, Resources};
use crate::failures::Failure;
use crate::follow::{Alarms, Positions, RowKey};
use crate::group::backlog::ClaimEnding;
use crate::group::{Group, GroupState};
use crate::model::{
    Append, Appended, Commit, Cursor, CursorKey, CursorUpdate, IdHash, IdMap, KeyedRange, Offset, OpenRange, Progress,
    QueueId, RangeKey, RangeUpdate, Segment, Take, Taken, Written,
};
use crate::read::SegmentCache;

pub(crate) struct Recorder {
    pub(crate) context: Arc<Context>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) heads: Arc<HeadCache>,
    pub(crate) segments: Arc<SegmentCache>,
    pub(crate) positions: Arc<Positions>,
    pub(crate) alarms: Arc<Alarms>,
}

/// The groups of each queue that a commit has touched so far.
struct GroupsByQueue<'a> {
    catalog: &'a Catalog,
    known: IdMap<QueueId, Vec<Arc<Group>>>,
}

impl GroupsByQueue<'_> {
    fn of(&mut self, queue: QueueId) -> &[Arc<Group>] {
        self.known.entry(queue).or_insert_with(|| self.catalog.groups_of(queue))
    }
}

impl Latest for Recorder {
    fn extend_check(&self, append: &Append, checked_up_to: Offset) -> Option<Offset> {
        self.heads.extend_check(&append.partition, &append.frames, checked_up_to)
    }

    fn range(&self, key: RangeKey) -> Option<Arc<OpenRange>> {
        self.catalog.group(key.cursor.group)?.read(|state| state.ranges().range(key.id).cloned())
    }
}

impl Recorder {
    /// Returns the rows that must be read: those that did not apply, and those on partitions that were
    /// appended to where a group does not know where it stands.
    pub(super) fn record(&self, commit: &Commit, written: &Written) -> Vec<RowKey> {
        let now = self.context.now();
        let mut groups = GroupsByQueue { catalog: &self.catalog, known: IdMap::default() };
        let mut to_read = Vec::new();
        let is_replay = !commit.replayed.is_empty();
        for (append, head) in commit.appends.iter().zip(&written.appends) {
            if let Some(head) = head {
                self.record_append(append, *head, is_replay, groups.of(append.partition.queue), &mut to_read, now);
            }
        }
        for (update, is_applied) in commit.cursor_updates.iter().zip(&written.cursor_updates) {
            if *is_applied {
                self.record_update(update, &mut groups, now);
            } else {
                to_read.push(update.key.into());
            }
        }
        for (take, taken) in commit.takes.iter().zip(&written.takes) {
            match taken {
                Some(taken) => self.record_take(take, taken, &mut to_read, now),
                None => to_read.push(take.key.into()),
            }
        }
        for (update, is_applied) in commit.range_updates.iter().zip(&written.range_updates) {
            if !(*is_applied && self.record_range_update(update, &mut groups, now)) {
                to_read.push(update.key.into());
            }
        }
        for letter in &commit.dead_letters {
            self.note_failure(letter.key, letter.frames.ids()[0], letter.error.clone(), true);
        }
        self.alarms.note(commit.dues());
        to_read
    }

    pub(crate) fn note_failure(&self, key: CursorKey, id: IdHash, error: String, is_dead_letter: bool) {
        let Some(group) = self.catalog.group(key.group) else { return };
        let Resources { stats, failures, .. } = &*self.context.resources;
        let now = self.context.now();
        stats.failed.add(1);
        stats.dead_lettered.add(is_dead_letter.into());
        failures.add(Failure {
            key,
            queue: group.queue_id(),
            group: group.name().clone(),
            id,
            error,
            is_dead_letter,
            at: now,
        });
        group.change(now, |state| state.count_failure(is_dead_letter));
    }

    fn record_append(
        &self,
        Append { partition, frames, .. }: &Append,
        head: Appended,
        is_replay: bool,
        groups: &[Arc<Group>],
        to_read: &mut Vec<RowKey>,
        now: Time,
    ) {
        self.heads.appended(partition, frames, head, now);
        if groups.is_empty() {
            return;
        }
        let segment =
            Segment { first: head.end.back(frames.len()), created_at: head.created_at, frames: frames.clone() };
        self.segments.keep(partition.id, segment.clone());
        for group in groups {
            let for_others = if is_replay { segment.for_others_than(group.name()) } else { Vec::new() };
            let tell = |state: &mut GroupState| {
                let excluded: usize = for_others.iter().map(|run| run.start.count_to(run.end)).sum();
                state.count_arrivals(frames.len() - excluded);
                let is_known = state.appended(partition, &(segment.first..head.end), head.created_at, now);
                if excluded > 0 {
                    state.exclude(partition.id, for_others, now);
                }
                is_known
            };
            if !group.change(now, tell) {
                to_read.push(CursorKey { group: group.id(), partition: partition.id }.into());
            }
        }
    }

    fn record_update(&self, update: &CursorUpdate, groups: &mut GroupsByQueue<'_>, now: Time) {
        let Some(group) = self.catalog.group(update.key.group) else { return };
        let partition = update.key.partition;
        let stored = Cursor { version: update.cursor.version.next(), ..update.cursor.clone() };
        let oldest = || update.progress.oldest.or_else(|| self.segments.created_at(partition, update.cursor.position));
        let is_exact = group.change(now, |state| {
            state.count_progress(update.progress);
            state.cursor_moved(partition, stored, oldest, now)
        });
        if !is_exact {
            self.positions.mark_inexact(update.key);
        }
        self.count_expired(update.progress);
        if update.progress.completed > 0 {
            self.context.stats().completed.add(update.progress.completed);
            self.segments.drop_passed(partition, update.cursor.position, groups.of(group.queue_id()));
        }
    }

    fn record_take(&self, take: &Take, taken: &Taken, to_read: &mut Vec<RowKey>, now: Time) {
        let Some(group) = self.catalog.group(take.key.group) else { return };
        let ranges = take.stored_ranges(taken);
        group.change(now, |state| {
            if state.record().revision != take.revision {
                // A seek has replaced the group that held the reservations, so there is nothing to release. Only the
                // storage knows if it dropped the ranges.
                to_read.push(take.key.into());
                to_read.extend(ranges.iter().map(|range| RowKey::from(range.key)));
                return;
            }
            state.merge(taken.position.clone(), now);
            // Any sooner, the taken messages would look ready and wake a pop. Any later, they would hide the next ones.
            state.release(take.key.partition, take.count(), ClaimEnding::Free, now);
            for range in ranges {
                state.ranges_mut().merge(range, &take.partition_name, now);
            }
        });
    }

    /// Returns false if the group does not know the range. It is then still reading its backlog, and what it reads
    /// may be from before the update.
    fn record_range_update(&self, update: &RangeUpdate, groups: &mut GroupsByQueue<'_>, now: Time) -> bool {
        let Some(group) = self.catalog.group(update.key.cursor.group) else { return true };
        let stored = KeyedRange { key: update.key, range: Arc::new(update.result()) };
        let was_known = group.change(now, |state| {
            let was_known = state.ranges().range(update.key.id).is_some();
            state.count_progress(update.progress);
            state.ranges_mut().replace(stored, now);
            was_known
        });
        self.count_expired(update.progress);
        if update.progress.completed > 0 {
            self.context.stats().completed.add(update.progress.completed);
            // Messages that are still open do not count, or one stuck job would keep all after it in the cache.
            self.segments.drop_passed(update.key.cursor.partition, update.base.end(), groups.of(group.queue_id()));
        }
        was_known
    }

    fn count_expired(&self, progress: Progress) {
        if progress.expired > 0 {
            self.context.stats().expired.add(progress.expired);
        }
    }
}
