//! One open range, and whether a pop may take from it.

use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use freshq_protocol::Time;

use crate::model::{Cohort, KeyedRange, LeaseId, OpenRange, Places, RangeKey};

pub(super) struct RangeState {
    pub(super) key: RangeKey,
    pub(super) range: Arc<OpenRange>,
    /// A claim for these is on its way to the storage.
    pub(super) reserved: Places,
    /// A claim failed in a way that trying again at once would not mend.
    pub(super) paused_until: Option<Time>,
    /// What the indexes hold of this range.
    pub(super) indexed: Status,
}

/// All that the indexes need to know of a range at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Status {
    pub(super) counts: Counts,
    /// The live ones, sorted.
    pub(super) leases: Vec<LeaseId>,
    /// Since when a message has waited that a pop may take.
    pub(super) ready_since: Option<Time>,
    /// When this status ends by itself.
    pub(super) changes_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) open: usize,
    pub(crate) leased: usize,
    pub(crate) resting: usize,
    pub(crate) cohorts: usize,
}

impl RangeState {
    pub(super) fn new(KeyedRange { key, range }: KeyedRange) -> Self {
        Self { key, range, reserved: Places::NONE, paused_until: None, indexed: Status::default() }
    }

    pub(super) fn keyed(&self) -> KeyedRange {
        KeyedRange { key: self.key, range: self.range.clone() }
    }

    /// The messages whose lease or rest has ended, and that no claim has reserved.
    pub(super) fn ready(&self, now: Time) -> impl Iterator<Item = Cohort> {
        let ended = self.range.cohorts.iter().filter(move |cohort| cohort.state.is_ready(now));
        let unreserved = ended.map(|cohort| Cohort { places: cohort.places - self.reserved, ..*cohort });
        unreserved.filter(|cohort| !cohort.places.is_empty())
    }

    pub(super) fn status(&self, now: Time) -> Status {
        let mut status = Status::default();
        for Cohort { places, state } in &self.range.cohorts {
            status.counts.cohorts += 1;
            status.counts.open += places.len();
            if let Some(lease) = state.live_lease(now) {
                status.counts.leased += places.len();
                status.leases.push(lease);
            } else if !state.is_ready(now) {
                status.counts.resting += places.len();
            }
        }
        status.leases.sort_unstable();
        status.leases.dedup();

        let paused_until = self.paused_until.filter(|until| *until > now);
        let deadlines = self.range.cohorts.iter().map(|cohort| cohort.state.until).filter(|until| *until > now);
        status.changes_at = deadlines.chain(paused_until).min();
        if paused_until.is_none() {
            status.ready_since = self.ready(now).map(|cohort| cohort.state.until).min();
        }
        status
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.open += other.open;
        self.leased += other.leased;
        self.resting += other.resting;
        self.cohorts += other.cohorts;
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        self.open -= other.open;
        self.leased -= other.leased;
        self.resting -= other.resting;
        self.cohorts -= other.cohorts;
    }
}
