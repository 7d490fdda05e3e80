//! Takes from one cursor become one, and small ones share a range.

use super::parts::LeftOut;
use crate::commit::outcome::Share;
use crate::model::{Cohort, CursorKey, IdMap, KeyedRange, NewRange, OpenRange, RangeId, Take, Taken};
use crate::storage::LockedRows;

#[derive(Default)]
pub(super) struct TakeMerger {
    joined: Vec<Take>,
    index_of: IdMap<CursorKey, usize>,
}

pub(super) struct TakePlace {
    /// Its index among the merged takes.
    pub(super) take: usize,
    /// How many messages go to others before it.
    first_message: usize,
    /// The ranges that its messages go into.
    ranges: Vec<RangeId>,
}

impl TakeMerger {
    pub(super) fn add(&mut self, take: &Take, locked: &LockedRows) -> Result<TakePlace, LeftOut> {
        if locked.cursors.contains(&take.key) {
            return Err(LeftOut::Locked);
        }
        let index = *self.index_of.entry(take.key).or_insert_with(|| {
            self.joined.push(Take { ranges: Vec::new(), partition_name: take.partition_name.clone(), ..*take });
            self.joined.len() - 1
        });
        let joined = &mut self.joined[index];
        if joined.revision != take.revision {
            return Err(LeftOut::Stale);
        }
        joined.may_create_cursor |= take.may_create_cursor;
        let first_message = joined.count();
        let ranges = take.ranges.iter().map(|new| add_range(&mut joined.ranges, new)).collect();
        Ok(TakePlace { take: index, first_message, ranges })
    }

    pub(super) fn finish(self) -> Vec<Take> {
        self.joined
    }
}

/// Returns the range that its messages have gone into.
fn add_range(ranges: &mut Vec<NewRange>, new: &NewRange) -> RangeId {
    let Some(last) = ranges.last_mut().filter(|last| last.places() + new.places() <= OpenRange::MOST_PLACES) else {
        ranges.push(new.clone());
        return new.id;
    };
    let used = last.places();
    last.cohorts.extend(new.cohorts.iter().map(|cohort| Cohort { places: cohort.places.moved_up(used), ..*cohort }));
    last.id
}

impl TakePlace {
    pub(super) fn share_of(&self, taken: &Taken, stored: &[KeyedRange]) -> Share {
        if taken.first + self.first_message >= taken.position.cursor.position {
            return Share::Nothing;
        }
        Share::Ranges(stored.iter().filter(|one| self.ranges.contains(&one.key.id)).cloned().collect())
    }
}
