//! Takes in what other brokers' commits did, where the journal says so. That spares reading their rows again.

use std::sync::Arc;

use freshq_protocol::Time;

use super::positions::Positions;
use crate::append::HeadCache;
use crate::catalog::Catalog;
use crate::model::{Appended, CursorKey, Segment, Version};
use crate::read::SegmentCache;
use crate::storage::{Changes, NewCursor, NewSegment};

pub(crate) struct News {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) positions: Arc<Positions>,
    pub(crate) heads: Arc<HeadCache>,
    pub(crate) segments: Arc<SegmentCache>,
}

impl News {
    /// Takes the new segments and cursors out of `changes`, and names there instead those that must be read after all.
    pub(super) fn take_in(&self, changes: &mut Changes, now: Time) {
        let mut segments = std::mem::take(&mut changes.new_segments);
        let cursors = std::mem::take(&mut changes.new_cursors);
        // A deduplication window takes ids only in their order, which need not be the journal's.
        segments.sort_by_key(|segment| segment.offsets.start);
        for segment in &segments {
            self.keep_messages(segment, now);
        }
        // A group may have been replaced by a seek, and its successor must not hear of what happened before that.
        let may_tell_groups = changes.queues.is_empty() && changes.groups.is_empty();
        for segment in &segments {
            if !(may_tell_groups && self.tell_groups(segment, now)) {
                changes.partitions.insert(segment.partition.id);
            }
        }
        for cursor in cursors {
            let key = cursor.key;
            if !(may_tell_groups && self.tell_group(cursor, now)) {
                changes.cursors.insert(key);
            }
        }
    }

    fn keep_messages(&self, NewSegment { partition, offsets, created_at, frames }: &NewSegment, now: Time) {
        let Some(frames) = frames else { return };
        // The head's version is only a hint, and this broker's next append learns it.
        let appended = Appended { end: offsets.end, version: Version::default(), created_at: *created_at };
        self.heads.appended(partition, frames, appended, now);
        if self.catalog.group_count(partition.queue) > 0 {
            let segment = Segment { first: offsets.start, created_at: *created_at, frames: frames.clone() };
            self.segments.keep(partition.id, segment);
        }
    }

    /// Returns false if any group does not know where it stands on the partition.
    fn tell_groups(&self, NewSegment { partition, offsets, created_at, .. }: &NewSegment, now: Time) -> bool {
        let groups = self.catalog.groups_of(partition.queue);
        groups.iter().all(|group| group.change(now, |state| state.appended(partition, offsets, *created_at, now)))
    }

    /// Returns false if the group's position must be read after all.
    fn tell_group(&self, NewCursor { key, cursor }: NewCursor, now: Time) -> bool {
        let CursorKey { group, partition } = key;
        let Some(group) = self.catalog.group(group) else { return true };
        let Some(old_position) = group.read(|state| state.position(partition)) else { return false };
        let position = cursor.position;
        // Retention may have moved the group further, which the writer could not know.
        if position < old_position {
            return false;
        }
        let oldest = || self.segments.created_at(partition, position);
        if !group.change(now, |state| state.cursor_moved(partition, cursor, oldest, now)) {
            self.positions.mark_inexact(key);
        }
        if position > old_position {
            self.segments.drop_passed(partition, position, &self.catalog.groups_of(group.queue_id()));
        }
        true
    }
}
