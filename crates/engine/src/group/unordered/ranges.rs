//! One group's open ranges, indexed so that no pop or ack costs a walk over them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::Time;

use super::closed::ClosedRanges;
use super::leases::{LeaseView, Leases};
use super::range_state::{Counts, RangeState, Status};
use crate::due::DueList;
use crate::group::figures::LongestWait;
use crate::group::leased::LeasedMessages;
use crate::group::wakeups::Wakeups;
use crate::model::{Cohort, IdMap, KeyedRange, LeaseId, Offset, OpenRange, PartitionId, RangeId, StoredRange};

/// With this many cohorts, a group is given no fresh messages until some are finished. That bounds its memory.
const MOST_COHORTS: usize = 250_000;

/// Messages whose lease or rest has ended.
#[derive(Clone, Debug)]
pub(crate) struct Returned {
    pub(crate) range: KeyedRange,
    pub(crate) cohort: Cohort,
}

#[derive(Default)]
pub(crate) struct OpenRanges {
    ranges: IdMap<RangeId, RangeState>,
    partitions: IdMap<PartitionId, OpenPartition>,
    by_name: HashMap<Arc<str>, PartitionId>,
    /// By how long they have had a message that a pop may take.
    ready: DueList<RangeId>,
    by_next_change: DueList<RangeId>,
    leases: Leases,
    closed: ClosedRanges,
    counts: Counts,
    changed_at: Time,
    wakeups: Wakeups,
}

struct OpenPartition {
    name: Arc<str>,
    /// By their first offsets.
    ranges: BTreeSet<(Offset, RangeId)>,
    ready: DueList<RangeId>,
}

impl OpenRanges {
    /// Takes in a range as it was read or written, unless this broker already knows something newer.
    pub(crate) fn merge(&mut self, read: KeyedRange, partition_name: &Arc<str>, now: Time) {
        let id = read.key.id;
        if !self.ranges.contains_key(&id) && !self.closed.contains(id) {
            self.add(read.clone(), partition_name);
        }
        self.replace(read, now);
    }

    pub(crate) fn merge_stored(&mut self, StoredRange { key, partition_name, range }: StoredRange, now: Time) {
        self.merge(KeyedRange { key, range: Arc::new(range) }, &partition_name, now);
    }

    /// The same for a range that this broker knew before. It goes if it has no open message left.
    pub(crate) fn replace(&mut self, KeyedRange { key, range }: KeyedRange, now: Time) {
        if range.cohorts.is_empty() {
            return self.close(key.id, now);
        }
        self.change(key.id, now, |state| {
            if range.version > state.range.version {
                state.range = range;
                state.paused_until = None;
            }
        });
        self.changed_at = now;
    }

    /// Notes that a range has been deleted.
    pub(crate) fn close(&mut self, id: RangeId, now: Time) {
        self.closed.insert(id, now);
        let Some(state) = self.ranges.remove(&id) else { return };
        self.changed_at = now;
        let partition = state.key.cursor.partition;
        self.reindex(id, partition, &state.indexed, &Status::default());
        let Some(open) = self.partitions.get_mut(&partition) else { return };
        open.ranges.remove(&(state.range.first, id));
        if open.ranges.is_empty() {
            self.by_name.remove(&open.name);
            self.partitions.remove(&partition);
        }
    }

    /// Each reservation must be [released](Self::release).
    pub(super) fn reserve(&mut self, returned: &Returned, now: Time) {
        self.change(returned.range.key.id, now, |state| state.reserved = state.reserved | returned.cohort.places);
    }

    /// A pause counts only if the range is still as it was when it was reserved.
    pub(crate) fn release(&mut self, returned: &Returned, paused_until: Option<Time>, now: Time) {
        self.change(returned.range.key.id, now, |state| {
            state.reserved = state.reserved - returned.cohort.places;
            if state.range.version == returned.range.range.version {
                state.paused_until = paused_until;
            }
        });
    }

    pub(crate) fn count_as_worker(&mut self, lease: LeaseId) {
        self.leases.count_as_worker(lease);
    }

    pub(crate) fn remember_leased(
        &mut self,
        partition: PartitionId,
        messages: Box<LeasedMessages>,
        ranges: &[RangeId],
    ) {
        self.leases.remember(partition, messages, ranges);
    }

    pub(crate) fn wake_due(&mut self, now: Time) {
        for id in self.by_next_change.take_due(now) {
            self.change(id, now, |_| {});
        }
        self.closed.forget_due(now);
    }

    pub(crate) fn pass_on_wakeup(&mut self, only: Option<&str>) {
        let Some(name) = only else {
            self.wakeups.any_partition |= self.ready.earliest().is_some();
            return;
        };
        let open = self.partition_named(name).and_then(|partition| self.partitions.get(&partition));
        if let Some(open) = open.filter(|open| open.ready.earliest().is_some()) {
            self.wakeups.named_partitions.push(open.name.clone());
        }
    }

    pub(crate) fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.wakeups)
    }

    pub(crate) fn range(&self, id: RangeId) -> Option<&Arc<OpenRange>> {
        Some(&self.ranges.get(&id)?.range)
    }

    /// The range in which a message is open.
    pub(crate) fn range_with(&self, partition: PartitionId, offset: Offset) -> Option<KeyedRange> {
        let (_, id) = self.partitions.get(&partition)?.ranges.range(..(offset + 1, RangeId::default())).next_back()?;
        let state = &self.ranges[id];
        state.range.state_of(offset).map(|_| state.keyed())
    }

    /// In no order.
    pub(crate) fn all(&self) -> impl Iterator<Item = KeyedRange> {
        self.ranges.values().map(RangeState::keyed)
    }

    pub(crate) fn lease_view(&self, lease: LeaseId, partition: PartitionId) -> Option<LeaseView> {
        let share = self.leases.share(lease, partition)?;
        let mut ranges: Vec<KeyedRange> = share.ranges.iter().map(|id| self.ranges[id].keyed()).collect();
        ranges.sort_unstable_by_key(|one| one.range.first);
        Some(LeaseView { lease, ranges, messages: share.messages.as_ref().map(|leased| leased.messages.clone()) })
    }

    pub(crate) fn leases_on(&self, partition: PartitionId) -> impl Iterator<Item = LeaseId> {
        self.leases.on(partition)
    }

    pub(crate) fn partitions_under(&self, lease: LeaseId) -> impl Iterator<Item = PartitionId> {
        self.leases.partitions_under(lease)
    }

    /// The partitions that have an open range.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.keys().copied()
    }

    pub(crate) fn partition_name(&self, partition: PartitionId) -> Option<&Arc<str>> {
        Some(&self.partitions.get(&partition)?.name)
    }

    pub(super) fn partition_named(&self, name: &str) -> Option<PartitionId> {
        self.by_name.get(name).copied()
    }

    /// The returned messages of all partitions or of one, from the range that has waited longest on.
    pub(crate) fn returned(&self, only: Option<PartitionId>, now: Time) -> impl Iterator<Item = Returned> {
        let ready = match only {
            Some(partition) => self.partitions.get(&partition).map(|open| &open.ready),
            None => Some(&self.ready),
        };
        let states = ready.into_iter().flat_map(DueList::in_order).map(|id| &self.ranges[&id]);
        states.flat_map(move |state| {
            // The clock may have been set back since it was indexed, and a pop that is woken must find something.
            let now = state.indexed.ready_since.map_or(now, |since| since.max(now));
            state.ready(now).map(|cohort| Returned { range: state.keyed(), cohort })
        })
    }

    pub(crate) fn longest_wait(&self) -> Option<LongestWait> {
        let partition = self.ranges[&self.ready.in_order().next()?].key.cursor.partition;
        Some(LongestWait::new(self.partition_name(partition)?.clone(), self.ready.earliest()?))
    }

    /// It looks at the first range of each partition.
    pub(crate) fn longest_open(&self) -> Option<LongestWait> {
        let of_partition = |open: &OpenPartition| {
            let (_, first) = open.ranges.first()?;
            let since = self.ranges[first].range.cohorts.iter().map(|cohort| cohort.state.open_since()).min()?;
            Some(LongestWait::new(open.name.clone(), since))
        };
        self.partitions.values().filter_map(of_partition).min_by_key(|wait| wait.since)
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn is_full(&self) -> bool {
        self.counts.cohorts >= MOST_COHORTS
    }

    pub(crate) fn worker_leases(&self) -> usize {
        self.leases.workers()
    }

    pub(crate) fn next_wake(&self) -> Option<Time> {
        [self.by_next_change.earliest(), self.closed.forget_at()].into_iter().flatten().min()
    }

    pub(crate) fn changed_at(&self) -> Time {
        self.changed_at
    }

    fn add(&mut self, new: KeyedRange, partition_name: &Arc<str>) {
        let partition = new.key.cursor.partition;
        let open = self.partitions.entry(partition).or_insert_with(|| {
            self.by_name.insert(partition_name.clone(), partition);
            OpenPartition { name: partition_name.clone(), ranges: BTreeSet::new(), ready: DueList::default() }
        });
        open.ranges.insert((new.range.first, new.key.id));
        self.ranges.insert(new.key.id, RangeState::new(new));
    }

    /// The one way in which a range changes, so that the sums and the indexes follow.
    fn change(&mut self, id: RangeId, now: Time, change: impl FnOnce(&mut RangeState)) {
        let Some(state) = self.ranges.get_mut(&id) else { return };
        change(state);
        let partition = state.key.cursor.partition;
        let new = state.status(now);
        let old = std::mem::replace(&mut state.indexed, new.clone());
        self.reindex(id, partition, &old, &new);
    }

    fn reindex(&mut self, id: RangeId, partition: PartitionId, old: &Status, new: &Status) {
        self.counts += new.counts;
        self.counts -= old.counts;
        self.by_next_change.update(id, new.changes_at);
        for ended in old.leases.iter().filter(|lease| new.leases.binary_search(lease).is_err()) {
            self.leases.leave(*ended, partition, id);
        }
        for begun in new.leases.iter().filter(|lease| old.leases.binary_search(lease).is_err()) {
            self.leases.join(*begun, partition, id);
        }
        if old.ready_since == new.ready_since {
            return;
        }
        let is_newly_ready = old.ready_since.is_none();
        // If others were ready before, a pop has been woken already, and it passes the wake-up on.
        self.wakeups.any_partition |= is_newly_ready && self.ready.earliest().is_none();
        self.ready.update(id, new.ready_since);
        if let Some(open) = self.partitions.get_mut(&partition) {
            if is_newly_ready && open.ready.earliest().is_none() {
                self.wakeups.named_partitions.push(open.name.clone());
            }
            open.ready.update(id, new.ready_since);
        }
    }
}
