use super::tables::{Entry, Staged, Tables};
use crate::model::{StagedId, TimerName, WriterId};
use crate::storage::types::{Changes, Snapshot, StagedMessage};

/// It is small, so that a simulation meets the ends of pages.
const STAGED_PAGE: usize = 3;

impl Tables {
    pub(super) fn changes(&self, reader: WriterId, since: Option<&Snapshot>) -> Changes {
        let snapshot = Snapshot(self.journal.len().to_string());
        let mut changes = Changes { snapshot, epoch: self.epoch, now: self.now, ..Changes::default() };
        let Some(since) = since else {
            changes.first_staged = self.staged.keys().next().copied();
            return changes;
        };
        for entry in self.journal.iter().skip(length_at(since)) {
            match entry {
                Entry::Queue(queue) => _ = changes.queues.insert(*queue),
                Entry::Group(group) => _ = changes.groups.insert(*group),
                Entry::Rows { writer, .. } if *writer == Some(reader) => {}
                Entry::Rows { partitions, cursors, ranges, dues, .. } => {
                    changes.partitions.extend(partitions);
                    changes.cursors.extend(cursors);
                    changes.ranges.extend(ranges);
                    changes.dues.extend(dues);
                }
                Entry::Results { writer, .. } if *writer == reader => {}
                Entry::Results { segments, cursors, .. } => {
                    changes.new_segments.extend_from_slice(segments);
                    changes.new_cursors.extend_from_slice(cursors);
                }
                Entry::Staged(id) if self.staged.contains_key(id) => _ = changes.first_staged.get_or_insert(*id),
                Entry::Staged(_) => {}
            }
        }
        changes
    }

    /// The message's own id is replaced.
    pub(super) fn stage(&mut self, message: StagedMessage) {
        let id = StagedId(self.next_id());
        self.journal.push(Entry::Staged(id));
        self.staged.insert(id, Staged { message: StagedMessage { id, ..message }, seen_from: self.journal.len() });
    }

    pub(super) fn unstage(&mut self, name: &TimerName, only_partition: Option<&str>) -> bool {
        let removed = self.staged.extract_if(.., |_, Staged { message, .. }| {
            let has_name =
                message.tenant == name.tenant && message.queue == name.queue && message.transaction_id == name.key;
            has_name && only_partition.is_none_or(|only| only == message.partition)
        });
        removed.count() > 0
    }

    pub(super) fn staged_page(&self, first: StagedId, snapshot: &Snapshot) -> Vec<StagedMessage> {
        let seen = self.staged.range(first..).filter(|(_, staged)| staged.seen_from <= length_at(snapshot));
        seen.take(STAGED_PAGE).map(|(_, staged)| staged.message.clone()).collect()
    }
}

fn length_at(snapshot: &Snapshot) -> usize {
    snapshot.0.parse().expect("only this storage's snapshots come back to it")
}
