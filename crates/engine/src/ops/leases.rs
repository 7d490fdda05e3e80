//! Finds the cursors and ranges that are held under a lease. They may be on several queues, and another broker may have given it.

use std::sync::Arc;

use freshq_protocol::Time;
use uuid::Uuid;

use crate::error::Result;
use crate::group::{Group, GroupState};
use crate::model::{Commit, Condition, CursorKey, CursorUpdate, Lease, LeaseId, Progress, RangeUpdate, Transition};
use crate::session::Session;

/// For each cursor and range that is held under the lease, an update that changes nothing and applies only while the
/// lease lives. It lacks what other brokers have done since the last look at the journal.
pub(super) async fn all_under(session: &Session, tenant: Uuid, lease: Lease) -> Result<Commit> {
    let groups = session.scanned_groups(|| groups_under(session, tenant, lease)).await?;
    Ok(updates_under(&groups, lease.id, session.now()))
}

/// The same without waiting. A group that is still being read may know only a part of a lease.
pub(super) fn known_under(session: &Session, tenant: Uuid, lease: Lease) -> Commit {
    updates_under(&groups_under(session, tenant, lease), lease.id, session.now())
}

fn groups_under(session: &Session, tenant: Uuid, lease: Lease) -> Vec<Arc<Group>> {
    let first = session.catalog.group(lease.group).filter(|group| group.queue().tenant == tenant);
    first.map_or_else(Vec::new, |first| session.catalog.lease_sharers(&first))
}

fn updates_under(groups: &[Arc<Group>], lease: LeaseId, now: Time) -> Commit {
    let mut commit = Commit::default();
    for group in groups {
        group.read(|state| {
            commit.cursor_updates.extend(cursors_under(state, lease, now));
            add_ranges_under(state, lease, now, &mut commit.range_updates);
        });
    }
    commit
}

fn cursors_under(state: &GroupState, lease: LeaseId, now: Time) -> impl Iterator<Item = CursorUpdate> {
    state.partitions_under(lease).filter_map(move |partition| {
        let view = state.cursor(partition).filter(|view| view.cursor.live_lease(now).is_some())?;
        Some(CursorUpdate {
            key: CursorKey { group: state.record().id, partition },
            condition: Condition::HoldIsLive,
            cursor: view.cursor,
            progress: Progress::default(),
        })
    })
}

fn add_ranges_under(state: &GroupState, lease: LeaseId, now: Time, updates: &mut Vec<RangeUpdate>) {
    let ranges = state.ranges();
    for view in ranges.partitions_under(lease).filter_map(|partition| ranges.lease_view(lease, partition)) {
        for (range, cohort) in view.cohorts(now) {
            let state = cohort.state;
            let keep =
                Transition { places: cohort.places, from: state, condition: Condition::HoldIsLive, to: Some(state) };
            updates.push(RangeUpdate::new(range.clone(), vec![keep]));
        }
    }
}
