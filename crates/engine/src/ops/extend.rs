use freshq_protocol::Time;
use uuid::Uuid;

use super::leases::all_under;
use crate::commit::Outcome;
use crate::error::Result;
use crate::model::{Commit, CursorKey, Hold, IdMap, IdSet, Lease};
use crate::retry::Retries;
use crate::session::Session;

struct Deadline {
    key: CursorKey,
    until: Time,
}

/// Returns the new deadline of each partition that is still held under the lease. One that is later already stays.
pub(crate) async fn extend(session: &Session, tenant: Uuid, lease: Lease, seconds: u32) -> Result<Vec<Time>> {
    let wanted_until = session.now().plus(seconds.into());
    let mut commit = all_under(session, tenant, lease).await?;
    if commit.rows() == 0 || session.context.resources.peers() > 0 {
        session.sync().await?;
        commit = all_under(session, tenant, lease).await?;
    }
    let mut retries = Retries::default();
    // Acks keep changing what the lease holds, so a round in which all applies might never come.
    let mut extended = IdMap::<CursorKey, Time>::default();
    loop {
        let deadlines = move_deadlines(&mut commit, wanted_until);
        let outcomes = session.committer.commit(commit).await?;
        let cursors = outcomes.cursor_updates.iter().map(Outcome::is_applied);
        let are_applied = cursors.chain(outcomes.range_updates.iter().map(Outcome::is_applied));
        let mut unfinished = IdSet::default();
        for (deadline, is_applied) in deadlines.into_iter().zip(are_applied) {
            if is_applied {
                extended.insert(deadline.key, deadline.until);
            } else {
                unfinished.insert(deadline.key);
            }
        }
        if unfinished.is_empty() {
            return Ok(extended.into_values().collect());
        }
        retries.next().await?;
        commit = all_under(session, tenant, lease).await?;
        commit.cursor_updates.retain(|update| !extended.contains_key(&update.key));
        commit.range_updates.retain(|update| {
            let is_extended = update.transitions.iter().all(|transition| transition.from.until >= wanted_until);
            !(is_extended && extended.contains_key(&update.key.cursor))
        });
    }
}

/// Returns a deadline for each cursor update, and then one for each range update.
fn move_deadlines(commit: &mut Commit, wanted_until: Time) -> Vec<Deadline> {
    let mut deadlines = Vec::with_capacity(commit.rows());
    for update in &mut commit.cursor_updates {
        let Hold::Leased { until, .. } = &mut update.cursor.hold else { unreachable!("it is under the lease") };
        *until = wanted_until.max(*until);
        deadlines.push(Deadline { key: update.key, until: *until });
    }
    for update in &mut commit.range_updates {
        let mut until = wanted_until;
        for state in update.transitions.iter_mut().filter_map(|transition| transition.to.as_mut()) {
            until = wanted_until.max(state.until);
            state.until = until;
        }
        deadlines.push(Deadline { key: update.key.cursor, until });
    }
    deadlines
}
