use freshq_protocol::Time;

use crate::model::{IdSet, RangeId};

/// Longer than any statement that reads or creates ranges may take.
const REMEMBERED_SECONDS: f64 = 30.0;

/// Ranges that are known to be deleted. The reply to an earlier statement may still be on its way, and must not bring
/// one back. Each is remembered for at least [`REMEMBERED_SECONDS`], and for twice as long at most.
#[derive(Default)]
pub(super) struct ClosedRanges {
    newer: IdSet<RangeId>,
    older: IdSet<RangeId>,
    /// When the older ones go. None while there are none of either.
    forget_at: Option<Time>,
}

impl ClosedRanges {
    pub(super) fn insert(&mut self, id: RangeId, now: Time) {
        self.newer.insert(id);
        self.forget_at.get_or_insert(now.plus(REMEMBERED_SECONDS));
    }

    pub(super) fn contains(&self, id: RangeId) -> bool {
        self.newer.contains(&id) || self.older.contains(&id)
    }

    pub(super) fn forget_at(&self) -> Option<Time> {
        self.forget_at
    }

    pub(super) fn forget_due(&mut self, now: Time) {
        if self.forget_at.is_some_and(|time| time <= now) {
            self.older = std::mem::take(&mut self.newer);
            self.forget_at = (!self.older.is_empty()).then(|| now.plus(REMEMBERED_SECONDS));
        }
    }
}
