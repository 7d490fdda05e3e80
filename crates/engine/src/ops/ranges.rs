use crate::error::{Error, Result};
use crate::model::{Commit, RangeUpdate};
use crate::retry::Retries;
use crate::session::Session;

pub(super) struct Updated {
    /// One for each update.
    pub(super) are_applied: Vec<bool>,
    /// Why it gave up on the others, unless their messages have changed.
    pub(super) failure: Option<Error>,
}

/// Commits each update by itself. One that loses a race is tried again for as long as its own messages are unchanged.
pub(super) async fn update_ranges(session: &Session, updates: Vec<RangeUpdate>) -> Updated {
    let mut are_applied = vec![false; updates.len()];
    let failure = update_until_done(session, &updates, &mut are_applied).await.err();
    Updated { are_applied, failure }
}

async fn update_until_done(session: &Session, updates: &[RangeUpdate], are_applied: &mut [bool]) -> Result<()> {
    let mut pending = Vec::from_iter(0..updates.len());
    let mut retries = Retries::default();
    loop {
        let range_updates = pending.iter().map(|index| updates[*index].clone()).collect();
        let outcomes = session.committer.commit(Commit { range_updates, ..Commit::default() }).await?;
        for (index, outcome) in pending.iter().zip(outcomes.range_updates) {
            are_applied[*index] = outcome.is_applied();
        }
        pending.retain(|index| !are_applied[*index] && still_fits(session, &updates[*index]));
        if pending.is_empty() {
            return Ok(());
        }
        retries.next().await?;
    }
}

fn still_fits(session: &Session, update: &RangeUpdate) -> bool {
    let Some(group) = session.catalog.group(update.key.cursor.group) else { return false };
    group.read(|state| state.ranges().range(update.key.id).is_some_and(|range| update.fits(range)))
}
