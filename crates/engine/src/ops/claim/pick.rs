//! One partition's part in a claim on unordered queues.

use std::sync::Arc;

use freshq_protocol::Time;

use super::task::{PAUSE_AFTER_REFUSAL_SECONDS, PAUSE_WHILE_LOCKED};
use crate::commit::{Outcome, Share};
use crate::group::backlog::{ClaimEnding, Reserved};
use crate::group::unordered::{Classified, Held, Selection};
use crate::group::{Group, GroupState};
use crate::model::{Commit, KeyedRange, LeaseId, MessageState, Segment};

/// What was selected there, and what has come of it so far.
pub(in crate::ops) struct Pick {
    pub(super) group: Arc<Group>,
    pub(super) selection: Selection,
    /// By their ranges' offsets.
    pub(super) held: Vec<Held>,
    /// One for each of `held`.
    pub(super) classified: Vec<Classified>,
    pub(super) segments: Vec<Segment>,
}

/// A lease with its times.
#[derive(Clone, Copy)]
pub(super) struct Tenure {
    pub(super) lease: LeaseId,
    pub(super) began_at: Time,
    pub(super) until: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    /// Its take applied, but every message of it was cancelled.
    OnlyCancelled,
    AnythingElse,
}

impl Tenure {
    fn applied_to(self, state: MessageState) -> MessageState {
        state.leased(self.lease, self.until, self.began_at)
    }
}

impl Pick {
    pub(in crate::ops) fn new(group: &Arc<Group>, selection: Selection) -> Self {
        Self { group: group.clone(), selection, held: Vec::new(), classified: Vec::new(), segments: Vec::new() }
    }

    /// [`take_in`](Self::take_in) reads the outcomes of these parts in the same order.
    pub(super) fn add_lease_to(&self, commit: &mut Commit, tenure: Tenure) {
        let selected = &self.selection.selected;
        if let Some(fresh) = &selected.fresh {
            commit.takes.push(self.selection.take(fresh, tenure.applied_to(MessageState::ready_at(fresh.oldest))));
        }
        let leases = selected.returned.iter().map(|returned| returned.lease(tenure.applied_to(returned.cohort.state)));
        commit.range_updates.extend(leases);
    }

    /// Takes its own outcomes off those of the commit, of which there are none if that failed. Then it releases what it
    /// had reserved, except for a take that applied, which was released when its commit was recorded.
    pub(super) fn take_in(
        &mut self,
        takes: &mut impl Iterator<Item = Outcome<Share>>,
        updates: &mut impl Iterator<Item = Outcome<KeyedRange>>,
        tenure: Tenure,
        now: Time,
    ) -> Found {
        let selected = &self.selection.selected;
        let mut found = Found::AnythingElse;
        self.group.change(now, |state| {
            if let Some(fresh) = &selected.fresh {
                let unreleased = match takes.next().unwrap_or(Outcome::Stale) {
                    Outcome::Applied(Share::Ranges(ranges)) => {
                        let before = MessageState::ready_at(fresh.oldest);
                        let leased = tenure.applied_to(before);
                        self.held.extend(ranges.into_iter().filter_map(|range| Held::all_in(range, leased, before)));
                        found = if self.held.is_empty() { Found::OnlyCancelled } else { Found::AnythingElse };
                        None
                    }
                    Outcome::Applied(Share::Nothing) => None,
                    Outcome::Stale => Some(ending_when_stale(state, fresh, now)),
                    Outcome::Locked => Some(ClaimEnding::PausedUntil(now.plus(PAUSE_WHILE_LOCKED.as_secs_f64()))),
                };
                if let Some(ending) = unreleased {
                    state.release(selected.partition, fresh.count(), ending, now);
                }
            }
            for returned in &selected.returned {
                let Some(Outcome::Applied(range)) = updates.next() else {
                    state.ranges_mut().release(returned, Some(now.plus(PAUSE_AFTER_REFUSAL_SECONDS)), now);
                    continue;
                };
                state.ranges_mut().release(returned, None, now);
                let before = returned.cohort.state;
                self.held.push(Held {
                    range,
                    places: returned.cohort.places,
                    state: tenure.applied_to(before),
                    before,
                });
            }
        });
        self.held.sort_by_key(|held| held.range.range.first);
        found
    }
}

/// Trying again at once helps only if the broker has learnt where the cursor is now.
fn ending_when_stale(state: &GroupState, fresh: &Reserved, now: Time) -> ClaimEnding {
    let has_cursor_changed = state.cursor(fresh.partition).is_none_or(|known| known.cursor != fresh.cursor);
    if has_cursor_changed { ClaimEnding::Free } else { ClaimEnding::PausedUntil(now.plus(PAUSE_AFTER_REFUSAL_SECONDS)) }
}
