//! A group's settings, its backlog and its meter. Each method takes an event and `now`.

use std::sync::Arc;

use freshq_protocol::Time;

use super::meter::{Meter, Reading};
use super::ordered::{
    ClaimEnding, CursorView, HoldRules, LeasedMessages, OrderedBacklog, PopLimits, Reservation, Wakeups,
};
use crate::model::{
    Cursor, CursorKey, CursorUpdate, GroupRecord, LeaseId, Offset, Partition, PartitionId, Position, Queue, Segment,
};

/// A group's messages that are not completed.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub depth: u64,
    pub leased: u64,
    /// Partitions with a backlog.
    pub partitions: usize,
    /// Those of them that are not waiting for a delay to end.
    pub runnable: u32,
    /// The partition whose first message has waited longest.
    pub oldest: Option<PartitionBacklog>,
}

#[derive(Clone, Debug)]
pub struct PartitionBacklog {
    pub id: PartitionId,
    pub name: Arc<str>,
    pub cursor: Cursor,
    pub depth: u64,
    /// When the message at the cursor was created.
    pub oldest: Time,
}

pub(crate) struct GroupState {
    queue: Arc<Queue>,
    record: Arc<GroupRecord>,
    backlog: OrderedBacklog,
    meter: Meter,
}

impl GroupState {
    pub(super) fn new(queue: Arc<Queue>, record: Arc<GroupRecord>, now: Time) -> Self {
        let backlog = OrderedBacklog::new(HoldRules::of(&queue.options), now);
        Self { queue, record, backlog, meter: Meter::new(now) }
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    pub(crate) fn record(&self) -> &Arc<GroupRecord> {
        &self.record
    }

    pub(crate) fn reconfigure(&mut self, queue: Arc<Queue>, record: Arc<GroupRecord>, now: Time) {
        self.backlog.set_rules(HoldRules::of(&queue.options), now);
        self.queue = queue;
        self.record = record;
    }

    /// Takes in what the storage said, unless this broker already knows something newer.
    pub(crate) fn merge(&mut self, position: Position, now: Time) {
        self.backlog.merge(position, now);
    }

    pub(crate) fn forget(&mut self, partition: PartitionId, now: Time) {
        self.backlog.forget(partition, now);
    }

    /// Notes a segment that this broker appended. Returns false if the group's position there must be read.
    pub(crate) fn appended(&mut self, partition: &Partition, segment: &Segment, now: Time) -> bool {
        self.meter.reading.arrived += segment.frames.len() as f64;
        // Whether the group is to read it depends on whether it has a cursor, which only the storage knows.
        if segment.created_at < self.record.start_at {
            return false;
        }
        self.backlog.appended(partition, segment, now)
    }

    /// Notes an update that this broker committed. `oldest` is asked when the message now at the cursor was
    /// created. Returns false if that stays unknown, so that the position should be read again.
    pub(crate) fn cursor_moved(
        &mut self,
        update: &CursorUpdate,
        oldest: impl FnOnce() -> Option<Time>,
        now: Time,
    ) -> bool {
        self.meter.reading.completed += update.progress.completed as f64;
        self.meter.reading.late += update.progress.late as f64;
        let stored = Cursor { version: update.cursor.version.next(), ..update.cursor.clone() };
        self.backlog.cursor_moved(update.key.partition, stored, || update.progress.oldest.or_else(oldest), now)
    }

    /// Sets aside ready partitions for a pop, or only the one with this name. Each must be [released](Self::release).
    pub(crate) fn reserve(&mut self, only: Option<&str>, wanted: &mut PopLimits, now: Time) -> Vec<Reservation> {
        let reserved = self.backlog.reserve(only, wanted, now).into_iter().map(|reserved| Reservation {
            key: CursorKey { group: self.record.id, partition: reserved.partition },
            partition_name: reserved.name,
            queue: self.queue.clone(),
            group: self.record.clone(),
            cursor: reserved.cursor,
            up_to: reserved.up_to,
        });
        reserved.collect()
    }

    pub(crate) fn release(&mut self, partition: PartitionId, ending: ClaimEnding, now: Time) {
        self.backlog.release(partition, ending, now);
    }

    pub(crate) fn remember_leased(&mut self, partition: PartitionId, messages: Box<LeasedMessages>) {
        self.backlog.remember_leased(partition, messages);
    }

    /// Readies the partitions whose lease or delay has ended.
    pub(crate) fn wake_due(&mut self, now: Time) {
        self.backlog.wake_due(now);
    }

    /// Wakes a parked pop if there is work for it: on any partition, or only on the one with this name.
    pub(crate) fn pass_on_wakeup(&mut self, only: Option<&str>) {
        self.backlog.pass_on_wakeup(only);
    }

    pub(crate) fn drop_idle_partitions(&mut self) {
        self.backlog.drop_idle();
    }

    pub(crate) fn count_pop(&mut self) {
        self.meter.reading.pops += 1.0;
    }

    pub(crate) fn count_refused(&mut self, messages: u64) {
        self.meter.reading.refused += messages as f64;
    }

    pub(crate) fn count_parked(&mut self, now: Time) {
        self.meter.park(now);
    }

    pub(crate) fn count_unparked(&mut self, now: Time) {
        self.meter.unpark(now);
    }

    pub(crate) fn cursor(&self, partition: PartitionId) -> Option<CursorView> {
        self.backlog.cursor(partition)
    }

    pub(crate) fn position(&self, partition: PartitionId) -> Option<Offset> {
        self.backlog.position(partition)
    }

    pub(crate) fn is_behind_on(&self, partition: PartitionId) -> bool {
        self.backlog.is_behind_on(partition)
    }

    pub(crate) fn partitions_under(&self, lease: LeaseId) -> impl Iterator<Item = PartitionId> {
        self.backlog.partitions_under(lease)
    }

    pub(crate) fn idle_partitions(&self) -> usize {
        self.backlog.idle_partitions()
    }

    /// When a message last came, or a cursor or a lease last changed.
    pub(crate) fn changed_at(&self) -> Time {
        self.backlog.changed_at()
    }

    /// Messages that are not completed and not leased.
    pub(crate) fn waiting(&self) -> u64 {
        self.backlog.depth() - self.backlog.leased()
    }

    pub(super) fn depth(&self) -> u64 {
        self.backlog.depth()
    }

    pub(super) fn summary(&self) -> Backlog {
        Backlog {
            depth: self.backlog.depth(),
            leased: self.backlog.leased(),
            partitions: self.backlog.oldest_first().len(),
            runnable: self.backlog.runnable(),
            oldest: self.oldest_first().next(),
        }
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = PartitionBacklog> {
        self.backlog.oldest_first().map(|(id, partition)| PartitionBacklog {
            id,
            name: partition.name.clone(),
            cursor: partition.cursor.clone(),
            depth: partition.depth(),
            oldest: partition.oldest,
        })
    }

    pub(super) fn take_reading(&mut self, now: Time) -> Reading {
        self.meter.take(now)
    }

    /// Whether its figures change with time alone.
    pub(super) fn is_busy(&self) -> bool {
        self.backlog.depth() > 0 || self.meter.has_workers()
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.backlog.next_wake()
    }

    /// Ends a change: brings the meter up to date, and returns whom the change should wake.
    pub(super) fn finish_change(&mut self, now: Time) -> Wakeups {
        self.meter.set_leases(self.backlog.worker_leases(), now);
        self.meter.reading.runnable = self.meter.reading.runnable.max(self.backlog.runnable());
        self.backlog.take_wakeups()
    }
}
