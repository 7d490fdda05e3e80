//! Finds the cursors and ranges that are held under a lease. They may be on several queues, and another broker may have given it.

use freshq_protocol::Time;
use uuid::Uuid;

use crate::error::Result;
use crate::group::GroupState;
use crate::model::{Commit, Condition, CursorKey, CursorUpdate, Lease, LeaseId, Progress, RangeUpdate, Transition};
use crate::session::Session;

/// Returns once this broker knows all that was held under the lease at the call.
pub(super) async fn catch_up_on(session: &Session, lease: Lease) -> Result<()> {
    session.sync().await?;
    match session.catalog.group(lease.group) {
        Some(group) => session.scanned(&session.catalog.lease_sharers(&group)).await,
        None => Ok(()),
    }
}

/// For each cursor and range that is held under the lease, an update that changes nothing and applies only while the
/// lease lives.
pub(super) fn updates_under(session: &Session, tenant: Uuid, lease: Lease) -> Commit {
    let mut commit = Commit::default();
    let Some(first) = session.catalog.group(lease.group).filter(|group| group.queue().tenant == tenant) else {
        return commit;
    };
    let now = session.now();
    for group in session.catalog.lease_sharers(&first) {
        group.read(|state| {
            commit.cursor_updates.extend(cursors_under(state, lease.id, now));
            add_ranges_under(state, lease.id, now, &mut commit.range_updates);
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
