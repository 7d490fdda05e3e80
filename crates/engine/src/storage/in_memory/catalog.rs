//! Queues and groups.

use freshq_protocol::{State, Time};

use super::tables::{Entry, Tables};
use crate::model::{
    Cursor, CursorKey, GroupId, GroupRecord, Labels, NewQueue, PartitionId, Queue, QueueId, QueueRecord, Subscription,
};
use crate::storage::types::{SeekTarget, StorageError, StorageResult};

impl Tables {
    pub(super) fn queue_records(&self, only: Option<&[QueueId]>) -> Vec<QueueRecord> {
        let wanted = self.queues.values().filter(|queue| only.is_none_or(|ids| ids.contains(&queue.id)));
        let record =
            |queue: &Queue| QueueRecord { queue: queue.clone(), groups: self.groups_of(queue.id).cloned().collect() };
        wanted.map(record).collect()
    }

    pub(super) fn ensure_queue(&mut self, new: &NewQueue<'_>) -> QueueId {
        if let Some(known) = self.queues.values_mut().find(|queue| queue.tenant == new.tenant && queue.name == new.name)
        {
            if new.listed && !known.listed {
                known.listed = true;
                self.journal.push(Entry::Queue(known.id));
            }
            return known.id;
        }
        let id = QueueId(self.next_id() as i32);
        let queue = Queue {
            id,
            tenant: new.tenant,
            name: new.name.to_owned(),
            namespace: new.namespace.to_owned(),
            task: new.task.to_owned(),
            options: new.options.clone(),
            ordered: true,
            paused: false,
            labels: Labels::new(),
            revision: 0,
            listed: new.listed,
            created_at: self.now,
        };
        self.queues.insert(id, queue);
        self.journal.push(Entry::Queue(id));
        id
    }

    pub(super) fn configure_queue(&mut self, new: &NewQueue<'_>, revision: Option<i32>) -> StorageResult<()> {
        let id = self.ensure_queue(&NewQueue { listed: true, ..new.clone() });
        let old = self.queues[&id].clone();
        if revision.is_some_and(|revision| revision != old.revision) {
            return Err(StorageError::Conflict);
        }
        if new.ordered != old.ordered {
            self.change_ordering(id)?;
        }
        let configured = Queue {
            namespace: new.namespace.to_owned(),
            task: new.task.to_owned(),
            options: new.options.clone(),
            ordered: new.ordered,
            labels: new.labels.unwrap_or(&old.labels).clone(),
            ..old.clone()
        };
        if configured != old {
            self.queues.insert(id, Queue { revision: old.revision + 1, ..configured });
            self.journal.push(Entry::Queue(id));
        }
        Ok(())
    }

    pub(super) fn set_paused(&mut self, queue: QueueId, group: Option<GroupId>, paused: bool) {
        if let Some(group) = group {
            self.change_group(group, |group| group.paused = paused);
        } else if let Some(stored) = self.queues.get_mut(&queue) {
            stored.paused = paused;
            self.journal.push(Entry::Queue(queue));
        }
    }

    pub(super) fn delete_queue(&mut self, queue: QueueId) {
        for group in Vec::from_iter(self.groups_of(queue).map(|group| group.id)) {
            self.delete_group(group);
        }
        self.logs.retain(|_, log| log.partition.queue != queue);
        self.dead_letters.retain(|_, letter| letter.partition.queue != queue);
        self.queues.remove(&queue);
        self.journal.push(Entry::Queue(queue));
    }

    pub(super) fn ensure_group(&mut self, queue: QueueId, name: &str, subscription: Option<Subscription>) {
        let known = self.groups_of(queue).find(|group| group.name == name).cloned();
        let mode = subscription.map(Subscription::mode);
        let start = subscription.unwrap_or(Subscription::All).start();
        match known {
            Some(group) if group.mode.is_none() && mode.is_some() => self.change_group(group.id, |group| {
                group.mode = mode;
                group.start_at = start.unwrap_or(group.created_at);
                group.revision += 1;
            }),
            None if self.queues.contains_key(&queue) => {
                let group = GroupRecord {
                    id: GroupId(self.next_id() as i32),
                    queue,
                    name: name.to_owned(),
                    mode,
                    start_at: start.unwrap_or(self.now),
                    revision: 0,
                    paused: false,
                    promise: None,
                    promise_state: State::Kept,
                    created_at: self.now,
                };
                self.journal.push(Entry::Group(group.id));
                self.groups.insert(group.id, group);
            }
            _ => {}
        }
    }

    pub(super) fn change_group(&mut self, id: GroupId, change: impl FnOnce(&mut GroupRecord)) {
        if let Some(group) = self.groups.get_mut(&id) {
            change(group);
            self.journal.push(Entry::Group(id));
        }
    }

    /// Returns how many cursors it had.
    pub(super) fn delete_group(&mut self, id: GroupId) -> u64 {
        let Some(group) = self.groups.remove(&id) else { return 0 };
        self.journal.push(Entry::Queue(group.queue));
        self.ranges.retain(|key, _| key.cursor.group != id);
        let before = self.cursors.len();
        self.cursors.retain(|key, _| key.group != id);
        (before - self.cursors.len()) as u64
    }

    pub(super) fn reset_group(&mut self, old: GroupId) -> u64 {
        if let Some(group) = self.groups.get(&old).cloned() {
            let id = GroupId(self.next_id() as i32);
            self.groups.insert(id, GroupRecord { id, ..group });
        }
        self.delete_group(old)
    }

    /// Returns its new id. The group must exist.
    pub(super) fn renumber_group(&mut self, old: GroupId) -> GroupId {
        let id = GroupId(self.next_id() as i32);
        self.groups.insert(id, GroupRecord { id, ..self.groups[&old].clone() });
        self.groups.remove(&old);
        id
    }

    pub(super) fn seek(&mut self, group: GroupId, only: Option<PartitionId>, target: SeekTarget) -> u64 {
        let Some(queue) = self.groups.get(&group).map(|group| group.queue) else { return 0 };
        let logs = self.logs_of(queue).filter(|log| only.is_none_or(|only| only == log.partition.id));
        let keys: Vec<CursorKey> = logs.map(|log| CursorKey { group, partition: log.partition.id }).collect();
        for key in &keys {
            let position = match target {
                SeekTarget::Time(time) => self.logs[&key.partition].offset_at(time),
                SeekTarget::End => self.logs[&key.partition].offset_at(Time(i64::MAX)),
            };
            let old = self.cursors.remove(key).unwrap_or_default();
            let cursor = Cursor { version: old.version.next(), position, consumed: old.consumed, ..Cursor::default() };
            self.cursors.insert(*key, Cursor { cancelled: self.count_cancelled(*key, &cursor), ..cursor });
        }
        self.ranges.retain(|key, _| !keys.contains(&key.cursor));
        let moved = keys.len() as u64;
        if only.is_some() && self.queues[&queue].ordered {
            let (partitions, ranges, dues) = Default::default();
            self.journal.push(Entry::Rows { writer: None, partitions, cursors: keys, ranges, dues });
        } else {
            self.change_group(group, |group| group.revision += 1);
        }
        moved
    }
}
