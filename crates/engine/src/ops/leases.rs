//! Finds the cursors that are held under a lease. They may be on several queues, and another broker may have given it.

use uuid::Uuid;

use crate::error::Result;
use crate::model::{Condition, CursorKey, CursorUpdate, Lease, Progress};
use crate::session::Session;

/// Returns once this broker knows every cursor that was held under the lease at the call.
pub(super) async fn catch_up_on(session: &Session, lease: Lease) -> Result<()> {
    session.sync().await?;
    match session.catalog.group(lease.group) {
        Some(group) => session.scanned(&session.catalog.lease_sharers(&group)).await,
        None => Ok(()),
    }
}

/// For each cursor that is held under the lease, an update that changes nothing and applies only while the lease lives.
pub(super) fn updates_under(session: &Session, tenant: Uuid, lease: Lease) -> Vec<CursorUpdate> {
    let Some(first) = session.catalog.group(lease.group).filter(|group| group.queue().tenant == tenant) else {
        return Vec::new();
    };
    let now = session.now();
    let mut updates = Vec::new();
    for group in session.catalog.lease_sharers(&first) {
        group.read(|state| {
            for partition in state.partitions_under(lease.id) {
                let Some(view) = state.cursor(partition).filter(|view| view.cursor.live_lease(now).is_some()) else {
                    continue;
                };
                updates.push(CursorUpdate {
                    key: CursorKey { group: group.id(), partition },
                    condition: Condition::HoldIsLive,
                    cursor: view.cursor,
                    progress: Progress::default(),
                });
            }
        });
    }
    updates
}
