use std::sync::atomic::Ordering::Relaxed;

use freshq_protocol::Time;
use uuid::Uuid;

use crate::commit::Outcome;
use crate::error::Result;
use crate::model::{Condition, CursorKey, CursorUpdate, Hold, IdMap, Lease, Progress};
use crate::retry::Retries;
use crate::session::Session;

/// Returns the new deadline of each partition that is still held under the lease. One that is later already stays.
pub(crate) async fn extend(session: &Session, tenant: Uuid, lease: Lease, seconds: u32) -> Result<Vec<Time>> {
    let wanted_until = session.now().plus(seconds.into());
    if session.context.resources.has_peers.load(Relaxed) || rewrites(session, tenant, lease).is_empty() {
        learn_of(session, lease).await?;
    }
    let mut retries = Retries::default();
    // Acks keep changing the lease's cursors, so a round in which all apply might never come.
    let mut extended = IdMap::<CursorKey, Time>::default();
    loop {
        let mut updates = rewrites(session, tenant, lease);
        updates.retain(|update| !extended.contains_key(&update.key));
        for update in &mut updates {
            if let Hold::Leased { until, .. } = &mut update.cursor.hold {
                *until = wanted_until.max(*until);
            }
        }
        let outcomes = session.committer.update_cursors(updates.clone()).await?;
        for (update, _) in updates.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_applied()) {
            extended.insert(update.key, update.cursor.held_until().unwrap_or(wanted_until));
        }
        if outcomes.iter().all(Outcome::is_applied) {
            return Ok(extended.into_values().collect());
        }
        retries.next().await?;
    }
}

/// Catches up on a lease that another broker may have given.
pub(super) async fn learn_of(session: &Session, lease: Lease) -> Result<()> {
    session.sync().await?;
    let Some(group) = session.catalog.group(lease.group) else { return Ok(()) };
    session.scanned(&session.catalog.lease_sharers(&group)).await
}

/// For each cursor that is held under the lease, an update that changes nothing and applies only while the lease lives.
pub(super) fn rewrites(session: &Session, tenant: Uuid, lease: Lease) -> Vec<CursorUpdate> {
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
