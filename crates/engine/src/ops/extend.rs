use std::sync::atomic::Ordering::Relaxed;

use freshq_protocol::Time;
use uuid::Uuid;

use super::leases::{catch_up_on, updates_under};
use crate::commit::Outcome;
use crate::error::Result;
use crate::model::{CursorKey, Hold, IdMap, Lease};
use crate::retry::Retries;
use crate::session::Session;

struct Deadline {
    key: CursorKey,
    until: Time,
}

/// Returns the new deadline of each partition that is still held under the lease. One that is later already stays.
pub(crate) async fn extend(session: &Session, tenant: Uuid, lease: Lease, seconds: u32) -> Result<Vec<Time>> {
    let wanted_until = session.now().plus(seconds.into());
    let mut updates = updates_under(session, tenant, lease);
    if updates.is_empty() || session.context.resources.has_peers.load(Relaxed) {
        catch_up_on(session, lease).await?;
        updates = updates_under(session, tenant, lease);
    }
    let mut retries = Retries::default();
    // Acks keep changing the lease's cursors, so a round in which all apply might never come.
    let mut extended = IdMap::<CursorKey, Time>::default();
    loop {
        let mut deadlines = Vec::with_capacity(updates.len());
        for update in &mut updates {
            let Hold::Leased { until, .. } = &mut update.cursor.hold else { unreachable!("it is under the lease") };
            *until = wanted_until.max(*until);
            deadlines.push(Deadline { key: update.key, until: *until });
        }
        let outcomes = session.committer.update_cursors(updates).await?;
        for (deadline, outcome) in deadlines.into_iter().zip(&outcomes) {
            if outcome.is_applied() {
                extended.insert(deadline.key, deadline.until);
            }
        }
        if outcomes.iter().all(Outcome::is_applied) {
            return Ok(extended.into_values().collect());
        }
        retries.next().await?;
        updates = updates_under(session, tenant, lease);
        updates.retain(|update| !extended.contains_key(&update.key));
    }
}
