//! Lists of the groups that need attention, so that no loop has to walk all groups.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshq_protocol::Time;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::due::DueList;
use crate::model::{GroupId, IdMap, QueueId};

#[derive(Default)]
pub(crate) struct Schedule {
    /// When a lease or a delay of each group ends.
    alarms: Mutex<DueList<GroupId>>,
    pub(crate) has_earlier_alarm: Notify,
    /// The groups in which something has happened since they were last measured.
    active: Mutex<IdMap<GroupId, QueueId>>,
    /// Partitions that groups have begun to keep in memory since the idle ones were last counted.
    partitions_added: AtomicUsize,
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

    pub(crate) fn take_active(&self) -> IdMap<GroupId, QueueId> {
        std::mem::take(&mut self.active.lock())
    }

    pub(super) fn count_added_partitions(&self, count: usize) {
        self.partitions_added.fetch_add(count, Relaxed);
    }

    /// Says whether at least `count` were added, and if so starts counting again.
    pub(crate) fn take_added_partitions(&self, count: usize) -> bool {
        self.partitions_added.fetch_update(Relaxed, Relaxed, |added| (added >= count).then_some(0)).is_ok()
    }
}
