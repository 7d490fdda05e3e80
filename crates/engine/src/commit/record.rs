//! Tells the caches and the groups what was committed. It runs with the statement and not with the request, whose
//! client may have hung up by then.

use std::sync::Arc;

use freshq_protocol::Time;

use crate::append::HeadCache;
use crate::catalog::Catalog;
use crate::context::Context;
use crate::follow::Positions;
use crate::group::Group;
use crate::model::{Append, Appended, Commit, CursorKey, CursorUpdate, IdMap, PartitionId, QueueId, Segment, Written};
use crate::read::SegmentCache;

/// On a queue with more groups, asking each where it stands would cost more than the memory that it frees.
const MOST_GROUPS_TO_ASK: usize = 32;

pub(crate) struct Recorder {
    pub(crate) context: Arc<Context>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) heads: Arc<HeadCache>,
    pub(crate) segments: Arc<SegmentCache>,
    pub(crate) positions: Arc<Positions>,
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

impl Recorder {
    /// Returns the positions that must be read: those that did not apply, and those on partitions that were
    /// appended to where a group does not know where it stands.
    pub(super) fn record(&self, commit: &Commit, written: &Written) -> Vec<CursorKey> {
        let now = self.context.now();
        let mut groups = GroupsByQueue { catalog: &self.catalog, known: IdMap::default() };
        let mut to_read = Vec::new();
        for (append, head) in commit.appends.iter().zip(&written.appends) {
            if let Some(head) = head {
                self.record_append(append, *head, groups.of(append.partition.queue), &mut to_read, now);
            }
        }
        for (update, is_applied) in commit.cursor_updates.iter().zip(&written.cursor_updates) {
            if *is_applied {
                self.record_update(update, &mut groups, now);
            } else {
                to_read.push(update.key);
            }
        }
        to_read
    }

    fn record_append(
        &self,
        Append { partition, frames, .. }: &Append,
        head: Appended,
        groups: &[Arc<Group>],
        to_read: &mut Vec<CursorKey>,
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
            if !group.change(now, |state| state.appended(partition, &segment, now)) {
                to_read.push(CursorKey { group: group.id(), partition: partition.id });
            }
        }
    }

    fn record_update(&self, update: &CursorUpdate, groups: &mut GroupsByQueue<'_>, now: Time) {
        let Some(group) = self.catalog.group(update.key.group) else { return };
        let partition = update.key.partition;
        let oldest = || self.segments.created_at(partition, update.cursor.position);
        if !group.change(now, |state| state.cursor_moved(update, oldest, now)) {
            self.positions.mark_inexact(update.key);
        }
        if update.progress.completed > 0 {
            self.context.stats().completed.add(update.progress.completed);
            self.drop_passed_segments(partition, groups.of(group.queue_id()));
        }
    }

    fn drop_passed_segments(&self, partition: PartitionId, groups: &[Arc<Group>]) {
        if groups.len() > MOST_GROUPS_TO_ASK {
            return;
        }
        let positions = groups.iter().filter_map(|group| group.read(|state| state.position(partition)));
        if let Some(slowest) = positions.min() {
            self.segments.drop_before(partition, slowest);
        }
    }
}
