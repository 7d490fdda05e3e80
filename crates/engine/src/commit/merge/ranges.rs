//! Updates of one range become one. Each needs only its own messages to be unchanged, so it is moved onto the newest
//! version that the broker knows.

use super::parts::{Latest, LeftOut};
use crate::model::{IdMap, KeyedRange, OpenRange, RangeKey, RangeUpdate};

#[derive(Default)]
pub(super) struct RangeMerger {
    joined: Vec<Joined>,
    index_of: IdMap<RangeKey, usize>,
}

struct Joined {
    update: RangeUpdate,
    /// The range after the transitions so far.
    range: OpenRange,
}

impl RangeMerger {
    /// Returns the index of the merged update.
    pub(super) fn add(&mut self, update: &RangeUpdate, latest: &dyn Latest) -> Result<usize, LeftOut> {
        let index = match self.index_of.get(&update.key) {
            Some(index) => *index,
            None => self.begin(update, latest)?,
        };
        let joined = &mut self.joined[index];
        if !update.fits(&joined.range) {
            return Err(LeftOut::Stale);
        }
        update.apply_to(&mut joined.range);
        joined.update.transitions.extend_from_slice(&update.transitions);
        joined.update.progress.add(&update.progress);
        Ok(index)
    }

    pub(super) fn finish(self) -> Vec<RangeUpdate> {
        self.joined.into_iter().map(|joined| joined.update).collect()
    }

    fn begin(&mut self, first: &RangeUpdate, latest: &dyn Latest) -> Result<usize, LeftOut> {
        let newer = latest.range(first.key).filter(|known| known.version > first.base.version);
        let base = newer.unwrap_or_else(|| first.base.clone());
        if !first.fits(&base) {
            return Err(LeftOut::Stale);
        }
        let range = OpenRange::clone(&base);
        self.joined
            .push(Joined { update: RangeUpdate::new(KeyedRange { key: first.key, range: base }, Vec::new()), range });
        self.index_of.insert(first.key, self.joined.len() - 1);
        Ok(self.joined.len() - 1)
    }
}
