//! Which ranges each live lease has messages in.

use std::sync::Arc;

use crate::group::leased::{LeasedMessages, OpenMessage};
use crate::model::{IdMap, IdSet, KeyedRange, LeaseId, PartitionId, RangeId};

/// What a live lease holds on one partition.
pub(crate) struct LeaseView {
    pub(crate) lease: LeaseId,
    /// By offset.
    pub(crate) ranges: Vec<KeyedRange>,
    /// By offset, if they are at hand. Some may have been settled since.
    pub(crate) messages: Option<Arc<[OpenMessage]>>,
}

#[derive(Default)]
pub(super) struct Leases {
    leases: IdMap<LeaseId, HeldLease>,
    by_partition: IdMap<PartitionId, IdSet<LeaseId>>,
    workers: usize,
}

#[derive(Default)]
struct HeldLease {
    shares: IdMap<PartitionId, Share>,
    is_worker: bool,
}

#[derive(Default)]
pub(super) struct Share {
    pub(super) ranges: Vec<RangeId>,
    pub(super) messages: Option<Box<LeasedMessages>>,
}

impl Leases {
    pub(super) fn join(&mut self, lease: LeaseId, partition: PartitionId, range: RangeId) {
        let share = self.leases.entry(lease).or_default().shares.entry(partition).or_default();
        share.ranges.push(range);
        // They were read when this range was not known.
        share.messages = None;
        self.by_partition.entry(partition).or_default().insert(lease);
    }

    pub(super) fn leave(&mut self, lease: LeaseId, partition: PartitionId, range: RangeId) {
        let Some(held) = self.leases.get_mut(&lease) else { return };
        let Some(share) = held.shares.get_mut(&partition) else { return };
        share.ranges.retain(|id| *id != range);
        if !share.ranges.is_empty() {
            return;
        }
        held.shares.remove(&partition);
        if held.shares.is_empty() {
            self.workers -= usize::from(held.is_worker);
            self.leases.remove(&lease);
        }
        let on_partition = self.by_partition.entry(partition).or_default();
        on_partition.remove(&lease);
        if on_partition.is_empty() {
            self.by_partition.remove(&partition);
        }
    }

    /// From now until it ends, the lease counts as one worker.
    pub(super) fn count_as_worker(&mut self, lease: LeaseId) {
        if let Some(held) = self.leases.get_mut(&lease).filter(|held| !held.is_worker) {
            held.is_worker = true;
            self.workers += 1;
        }
    }

    /// `ranges` are those that they were read for. They are ignored if the lease is now known to have another.
    pub(super) fn remember(&mut self, partition: PartitionId, messages: Box<LeasedMessages>, ranges: &[RangeId]) {
        let share = self.leases.get_mut(&messages.lease).and_then(|held| held.shares.get_mut(&partition));
        if let Some(share) = share.filter(|share| share.ranges.iter().all(|id| ranges.contains(id))) {
            share.messages = Some(messages);
        }
    }

    pub(super) fn share(&self, lease: LeaseId, partition: PartitionId) -> Option<&Share> {
        self.leases.get(&lease)?.shares.get(&partition)
    }

    pub(super) fn partitions_under(&self, lease: LeaseId) -> impl Iterator<Item = PartitionId> {
        self.leases.get(&lease).into_iter().flat_map(|held| held.shares.keys().copied())
    }

    pub(super) fn on(&self, partition: PartitionId) -> impl Iterator<Item = LeaseId> {
        self.by_partition.get(&partition).into_iter().flatten().copied()
    }

    pub(super) fn workers(&self) -> usize {
        self.workers
    }
}
