//! Whose turn it is among a group's ready partitions.

use std::collections::{BTreeSet, VecDeque};

use freshq_protocol::Time;

use crate::model::{IdSet, PartitionId};

/// Entries of partitions that are no longer ready are swept out once they outnumber the others by this many.
const STALE_ENTRIES_TOLERATED: usize = 64;

/// A partition under a time, by which it is sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timed {
    pub(super) time: Time,
    pub(super) partition: PartitionId,
}

/// Moves a partition from one time to another. None means that it is not in the index.
pub(super) fn reindex(index: &mut BTreeSet<Timed>, partition: PartitionId, old: Option<Time>, new: Option<Time>) {
    if old == new {
        return;
    }
    if let Some(time) = old {
        index.remove(&Timed { time, partition });
    }
    if let Some(time) = new {
        index.insert(Timed { time, partition });
    }
}

/// Every other turn goes to the partition with the oldest message, which keeps promises. The rest go round in the
/// order in which partitions became ready, so that a huge one starves no other.
#[derive(Default)]
pub(super) struct Turns {
    by_age: BTreeSet<Timed>,
    /// An entry that is no longer in `by_age` has had its turn, and is passed over.
    by_arrival: VecDeque<Timed>,
    oldest_went_last: bool,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.by_age.is_empty()
    }

    /// Each time is that of the partition's oldest message, if it was or is ready.
    pub(super) fn update(&mut self, partition: PartitionId, old: Option<Time>, new: Option<Time>) {
        if old == new {
            return;
        }
        reindex(&mut self.by_age, partition, old, new);
        if let Some(time) = new {
            self.by_arrival.push_back(Timed { time, partition });
        }
        if self.by_arrival.len() > 2 * self.by_age.len() + STALE_ENTRIES_TOLERATED {
            let mut seen = IdSet::default();
            self.by_arrival.retain(|entry| self.by_age.contains(entry) && seen.insert(entry.partition));
        }
    }

    /// The partition stays ready until it is updated.
    pub(super) fn next(&mut self) -> Option<PartitionId> {
        let oldest = *self.by_age.first()?;
        self.oldest_went_last = !self.oldest_went_last;
        if !self.oldest_went_last {
            while let Some(entry) = self.by_arrival.pop_front() {
                if entry != oldest && self.by_age.contains(&entry) {
                    return Some(entry.partition);
                }
            }
        }
        Some(oldest.partition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_backlog_gets_every_other_turn() {
        let mut turns = Turns::default();
        for number in 0..4 {
            turns.update(PartitionId(number), None, Some(Time(number)));
        }
        let served = [(); 6].map(|()| {
            let partition = turns.next().unwrap();
            turns.update(partition, Some(Time(partition.0)), None);
            if partition == PartitionId(0) {
                turns.update(partition, None, Some(Time(0)));
            }
            partition.0
        });
        assert_eq!(served, [0, 1, 0, 2, 0, 3]);
    }
}
