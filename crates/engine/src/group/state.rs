//! A group's settings, its backlog and its meter. Each method takes an event and `now`.

use std::ops::Range;
use std::sync::Arc;

use freshq_protocol::Time;

use super::backlog::{ClaimEnding, CursorView, HoldRules, Partitions, Reserved};
use super::figures::{Backlog, LongestWait, PartitionBacklog};
use super::leased::LeasedMessages;
use super::meter::{Meter, Reading};
use super::ordered::Reservation;
use super::standby::{Standby, Standbys};
use super::unordered::{OpenRanges, Selected, Selection, Selector};
use super::wakeups::Wakeups;
use super::wanted::PopLimits;
use crate::model::{
    Cursor, CursorKey, GroupRecord, LeaseId, Offset, Partition, PartitionId, Position, Progress, Queue,
};

pub(crate) struct GroupState {
    queue: Arc<Queue>,
    record: Arc<GroupRecord>,
    /// The messages after its cursors.
    partitions: Partitions,
    /// In an unordered queue, the open messages before them.
    ranges: OpenRanges,
    returned_go_first: bool,
    standbys: Standbys,
    /// As it was at the end of the last change.
    flow: Flow,
    meter: Meter,
}

/// What pops may be given, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flow {
    Paused,
    /// Too many messages are open.
    OnlyReturned,
    Everything,
}

impl GroupState {
    pub(super) fn new(queue: Arc<Queue>, record: Arc<GroupRecord>, now: Time) -> Self {
        Self {
            partitions: Partitions::new(HoldRules::of(&queue), now),
            ranges: OpenRanges::default(),
            returned_go_first: false,
            standbys: Standbys::default(),
            flow: Flow::Everything,
            meter: Meter::new(now),
            queue,
            record,
        }
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    pub(crate) fn record(&self) -> &Arc<GroupRecord> {
        &self.record
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.queue.paused || self.record.paused
    }

    pub(crate) fn ranges(&self) -> &OpenRanges {
        &self.ranges
    }

    pub(crate) fn ranges_mut(&mut self) -> &mut OpenRanges {
        &mut self.ranges
    }

    pub(crate) fn has_standby(&self) -> bool {
        self.standbys.first().is_some()
    }

    pub(super) fn standbys_mut(&mut self) -> &mut Standbys {
        &mut self.standbys
    }

    pub(crate) fn reconfigure(&mut self, queue: Arc<Queue>, record: Arc<GroupRecord>, now: Time) {
        self.partitions.set_rules(HoldRules::of(&queue), now);
        self.queue = queue;
        self.record = record;
    }

    /// Takes in what the storage said, unless this broker already knows something newer.
    pub(crate) fn merge(&mut self, position: Position, now: Time) {
        self.partitions.merge(position, now);
    }

    pub(crate) fn forget(&mut self, partition: PartitionId, now: Time) {
        self.partitions.forget(partition, now);
    }

    /// Notes a new segment. Returns false if the group's position there must be read.
    pub(crate) fn appended(
        &mut self,
        partition: &Partition,
        offsets: &Range<Offset>,
        created_at: Time,
        now: Time,
    ) -> bool {
        // Whether the group is to read it depends on whether it has a cursor, which only the storage knows.
        created_at >= self.record.start_at && self.partitions.appended(partition, offsets, created_at, now)
    }

    /// Notes that some messages of a new segment were replayed for other groups.
    pub(crate) fn exclude(&mut self, partition: PartitionId, for_others: Vec<Range<Offset>>, now: Time) {
        self.partitions.exclude(partition, for_others, now);
    }

    /// Notes a cursor that was committed. `oldest` is asked when the message now at the cursor was created. Returns
    /// false if that stays unknown, so that the position should be read again.
    pub(crate) fn cursor_moved(
        &mut self,
        partition: PartitionId,
        cursor: Cursor,
        oldest: impl FnOnce() -> Option<Time>,
        now: Time,
    ) -> bool {
        self.partitions.cursor_moved(partition, cursor, oldest, now)
    }

    /// Sets aside ready partitions of an ordered queue for a pop, or only the one with this name. Each must be
    /// [released](Self::release).
    pub(crate) fn reserve(&mut self, only: Option<&str>, wanted: &mut PopLimits, now: Time) -> Vec<Reservation> {
        if self.is_paused() {
            return Vec::new();
        }
        self.partitions.reserve(only, wanted, now).into_iter().map(|reserved| self.reservation(reserved)).collect()
    }

    /// Sets aside `count` messages that are about to be appended, for the pop that has stood by the longest. They too
    /// must be released.
    pub(crate) fn reserve_ahead(
        &mut self,
        partition: PartitionId,
        count: usize,
        now: Time,
    ) -> Option<(Standby, Reservation)> {
        if self.is_paused() || self.record.start_at > now || self.standbys.first()?.most_messages < count {
            return None;
        }
        let reserved = self.partitions.reserve_ahead(partition, count, now)?;
        Some((self.standbys.take_first()?, self.reservation(reserved)))
    }

    /// Sets aside messages of an unordered queue. Those after the cursor are [released](Self::release) by the recorder
    /// if their take applies, and otherwise by the claim. The returned ones are released through [`OpenRanges`].
    pub(crate) fn select(&mut self, only: Option<&str>, wanted: &mut PopLimits, now: Time) -> Vec<Selection> {
        if self.is_paused() {
            return Vec::new();
        }
        self.returned_go_first = !self.returned_go_first;
        let selections = self.select_with(now, |selector| selector.select(only, wanted));
        self.pass_on_wakeup(only);
        selections
    }

    pub(crate) fn select_older(&mut self, created_before: Time, most: usize, now: Time) -> Vec<Selection> {
        self.select_with(now, |selector| selector.select_older(created_before, most))
    }

    /// `count` is how many messages after the cursor were reserved.
    pub(crate) fn release(&mut self, partition: PartitionId, count: usize, ending: ClaimEnding, now: Time) {
        self.partitions.release(partition, count, ending, now);
    }

    pub(crate) fn remember_leased(&mut self, partition: PartitionId, messages: Box<LeasedMessages>) {
        self.partitions.remember_leased(partition, messages);
    }

    /// Readies the messages whose lease or delay has ended.
    pub(crate) fn wake_due(&mut self, now: Time) {
        self.partitions.wake_due(now);
        self.ranges.wake_due(now);
    }

    /// Wakes a parked pop if there is work for it: on any partition, or only on the one with this name.
    pub(crate) fn pass_on_wakeup(&mut self, only: Option<&str>) {
        self.partitions.pass_on_wakeup(only);
        self.ranges.pass_on_wakeup(only);
    }

    pub(crate) fn drop_idle_partitions(&mut self) {
        self.partitions.drop_idle();
    }

    /// Each broker counts only the messages that it has appended itself.
    pub(crate) fn count_arrivals(&mut self, messages: usize) {
        self.meter.reading.arrived += messages as f64;
    }

    pub(crate) fn count_progress(&mut self, progress: Progress) {
        let reading = &mut self.meter.reading;
        reading.completed += progress.completed as f64;
        reading.late += progress.late as f64;
        reading.given_up += progress.dropped as f64;
        reading.put_off += progress.put_off as f64;
        reading.expired += progress.expired as f64;
        // A promise is not to be broken by what happened just before it was set.
        if self.record.promise.is_some() {
            reading.longest_wait = reading.longest_wait.max(progress.longest_wait);
        }
    }

    pub(crate) fn count_failure(&mut self, is_dead_letter: bool) {
        self.meter.reading.failed += 1.0;
        self.meter.reading.given_up += f64::from(is_dead_letter);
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
        self.partitions.cursor(partition)
    }

    pub(crate) fn position(&self, partition: PartitionId) -> Option<Offset> {
        self.partitions.position(partition)
    }

    pub(crate) fn knows(&self, partition: PartitionId) -> bool {
        self.position(partition).is_some() || self.ranges.partition_name(partition).is_some()
    }

    pub(crate) fn is_behind_on(&self, partition: PartitionId) -> bool {
        self.partitions.is_behind_on(partition)
    }

    /// The partitions of an ordered queue whose cursors are held under a lease.
    pub(crate) fn partitions_under(&self, lease: LeaseId) -> impl Iterator<Item = PartitionId> {
        self.partitions.partitions_under(lease)
    }

    /// The leases that acks on a partition can be for.
    pub(crate) fn leases_on(&self, partition: PartitionId) -> impl Iterator<Item = LeaseId> {
        let on_cursor = self.cursor(partition).and_then(|view| view.cursor.unfinished_lease());
        on_cursor.into_iter().chain(self.ranges.leases_on(partition))
    }

    pub(crate) fn idle_partitions(&self) -> usize {
        self.partitions.idle_partitions()
    }

    /// When a message last came, or a cursor, a range or a lease last changed.
    pub(crate) fn changed_at(&self) -> Time {
        self.partitions.changed_at().max(self.ranges.changed_at())
    }

    /// Messages that are not completed, and are neither leased nor resting by themselves.
    pub(crate) fn waiting(&self) -> u64 {
        self.depth() - self.leased() - self.ranges.counts().resting as u64
    }

    pub(super) fn depth(&self) -> u64 {
        self.partitions.depth() + self.ranges.counts().open as u64
    }

    pub(super) fn summary(&self) -> Backlog {
        let only_open = self.ranges.partitions().filter(|partition| !self.partitions.is_behind_on(*partition));
        Backlog {
            depth: self.depth(),
            in_ranges: self.ranges.counts().open as u64,
            leased: self.leased(),
            resting: self.ranges.counts().resting as u64,
            retrying: self.partitions.retrying() + self.ranges.counts().resting as u64,
            partitions: self.partitions.oldest_first().len() + only_open.count(),
            known_partitions: self.partitions.known(),
            runnable: self.runnable(),
            longest_wait: self.longest_wait(),
        }
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = PartitionBacklog> {
        self.partitions.oldest_first().map(|(id, partition)| PartitionBacklog {
            id,
            name: partition.name.clone(),
            cursor: partition.cursor.clone(),
            depth: partition.depth(),
            own_depth: partition.own_depth(),
            oldest: partition.oldest,
        })
    }

    pub(super) fn oldest_unfinished(&self) -> Option<LongestWait> {
        let fresh = self.oldest_first().next().filter(|_| self.partitions.depth() > 0);
        let fresh = fresh.map(|first| LongestWait::new(first.name, first.oldest));
        [fresh, self.ranges.longest_open()].into_iter().flatten().min_by_key(|wait| wait.since)
    }

    pub(super) fn take_reading(&mut self, now: Time) -> Reading {
        self.meter.take(now)
    }

    /// Whether its figures change with time alone.
    pub(super) fn is_busy(&self) -> bool {
        self.depth() > 0 || self.meter.has_workers()
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        [self.partitions.next_wake(), self.ranges.next_wake()].into_iter().flatten().min()
    }

    /// Ends a change: brings the meter up to date, and returns whom the change should wake.
    pub(super) fn finish_change(&mut self, now: Time) -> Wakeups {
        self.meter.set_leases(self.partitions.worker_leases() + self.ranges.worker_leases(), now);
        self.meter.reading.runnable = self.meter.reading.runnable.max(self.runnable());

        let flow = self.flow();
        let for_fresh = self.partitions.take_wakeups();
        let for_returned = self.ranges.take_wakeups();
        let mut wakeups = if flow == Flow::Everything { for_fresh } else { for_fresh.without_pops() };
        if flow != Flow::Paused {
            wakeups.add_pops_of(for_returned);
        }
        wakeups.everyone = flow > std::mem::replace(&mut self.flow, flow);
        wakeups
    }

    fn flow(&self) -> Flow {
        if self.is_paused() {
            Flow::Paused
        } else if self.ranges.is_full() {
            Flow::OnlyReturned
        } else {
            Flow::Everything
        }
    }

    fn reservation(&self, reserved: Reserved) -> Reservation {
        Reservation {
            key: CursorKey { group: self.record.id, partition: reserved.partition },
            partition_name: reserved.name,
            queue: self.queue.clone(),
            group: self.record.clone(),
            cursor: reserved.cursor,
            up_to: reserved.up_to,
            retry_due_at: self.partitions.retry_due_at(reserved.partition),
        }
    }

    fn select_with(&mut self, now: Time, select: impl FnOnce(&mut Selector<'_>) -> Vec<Selected>) -> Vec<Selection> {
        self.wake_due(now);
        let mut selector = Selector {
            partitions: &mut self.partitions,
            ranges: &mut self.ranges,
            rules: HoldRules::of(&self.queue),
            returned_go_first: self.returned_go_first,
            now,
        };
        let selection = |selected| Selection { queue: self.queue.clone(), group: self.record.clone(), selected };
        select(&mut selector).into_iter().map(selection).collect()
    }

    fn leased(&self) -> u64 {
        self.partitions.leased() + self.ranges.counts().leased as u64
    }

    fn runnable(&self) -> u32 {
        if self.queue.ordered {
            return self.partitions.runnable();
        }
        (self.waiting() + self.leased()).try_into().unwrap_or(u32::MAX)
    }

    fn longest_wait(&self) -> Option<LongestWait> {
        let fresh = self.partitions.longest_wait(self.queue.options.delayed_processing.into());
        [fresh, self.ranges.longest_wait()].into_iter().flatten().min_by_key(|wait| wait.since)
    }
}
