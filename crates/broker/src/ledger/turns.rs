//! Whose turn it is among a group's ready partitions.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;
use freshq_protocol::Time;
use freshq_store::PartitionId;

/// Turns alternate between the oldest message, which keeps promises, and a ring, so that a huge
/// partition starves no other.
#[derive(Default)]
pub(super) struct Turns {
    by_age: BTreeSet<(Time, PartitionId)>,
    /// Each has the time under which it became ready. If that is not in `by_age`, it has had its turn.
    ring: VecDeque<(Time, PartitionId)>,
    oldest_went_last: bool,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.by_age.is_empty()
    }

    /// Each time is that of the partition's oldest message, if it was or is ready.
    pub(super) fn refile(&mut self, partition: PartitionId, old: Option<Time>, new: Option<Time>) {
        if old == new {
            return;
        }
        old.map(|time| self.by_age.remove(&(time, partition)));
        self.by_age.extend(new.map(|time| (time, partition)));
        self.ring.extend(new.map(|time| (time, partition)));
        if self.ring.len() > 2 * self.by_age.len() + 64 {
            let mut seen = HashSet::default();
            self.ring.retain(|place| self.by_age.contains(place) && seen.insert(place.1));
        }
    }

    /// The partition stays ready until it is refiled.
    pub(super) fn next(&mut self) -> Option<PartitionId> {
        let oldest = *self.by_age.first()?;
        self.oldest_went_last = !self.oldest_went_last;
        if self.oldest_went_last {
            return Some(oldest.1);
        }
        let mut ring = std::iter::from_fn(|| self.ring.pop_front());
        Some(ring.find(|place| *place != oldest && self.by_age.contains(place)).unwrap_or(oldest).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_backlog_gets_every_other_turn() {
        let mut turns = Turns::default();
        (0..4).for_each(|partition| turns.refile(partition, None, Some(Time(partition))));
        let served = [(); 6].map(|()| {
            let partition = turns.next().unwrap();
            turns.refile(partition, Some(Time(partition)), None);
            turns.refile(partition, None, (partition == 0).then_some(Time(0)));
            partition
        });
        assert_eq!(served, [0, 1, 0, 2, 0, 3]);
    }
}
