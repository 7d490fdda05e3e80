//! Lists of the groups that need attention, so that no loop has to walk all groups.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshq_protocol::Time;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::due::DueList;
use crate::model::{GroupId, IdMap, QueueId};

/// The idle partitions are counted each time that groups have taken in this many more.
const MANY_PARTITIONS: usize = 20_000;

#[derive(Default)]
pub(crate) struct Schedule {
    /// When a lease or a delay of each group ends.
    alarms: Mutex<DueList<GroupId>>,
    pub(crate) has_earlier_alarm: Notify,
    /// The groups in which something has happened since they were last measured.
    active: Mutex<IdMap<GroupId, QueueId>>,
    /// Partitions that groups have begun to keep in memory since the idle ones were last counted.
    partitions_added: AtomicUsize,
    pub(crate) has_added_many_partitions: Notify,
}

impl Schedule {
    pub(super) fn set_alarm(&self, group: GroupId, time: Time) {
        let mut alarms = self.alarms.lock();
        if alarms.earliest().is_none_or(|earliest| time < earliest) {
            self.has_earlier_alarm.notify_one();
        }
        alarms.set(group, time);
    }

    pub(crate) fn next_alarm(&self) -> Option<Time> {
        self.alarms.lock().earliest()
    }

    pub(crate) fn take_alarms(&self, now: Time) -> Vec<GroupId> {
        self.alarms.lock().take_due(now)
    }

    pub(super) fn mark_active(&self, group: GroupId, queue: QueueId) {
        self.active.lock().insert(group, queue);
    }

    pub(crate) fn has_active(&self) -> bool {
        !self.active.lock().is_empty()
    }

    pub(crate) fn take_active(&self) -> IdMap<GroupId, QueueId> {
        std::mem::take(&mut self.active.lock())
    }

    pub(super) fn count_added_partitions(&self, count: usize) {
        if self.partitions_added.fetch_add(count, Relaxed) + count >= MANY_PARTITIONS {
            self.partitions_added.store(0, Relaxed);
            self.has_added_many_partitions.notify_one();
        }
    }
}
