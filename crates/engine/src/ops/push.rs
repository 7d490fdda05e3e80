use std::sync::Arc;

use super::claim::append_and_hand_over;
use super::drafts::{appends_of, draft, place};
use crate::append::{Duplicates, Message, Part, Placed, sort_by_partition};
use crate::error::Result;
use crate::model::IfMissing;
use crate::retry::Retries;
use crate::session::Session;

/// Each partition takes all of its share or none. A share that has been committed is never sent again.
pub(crate) async fn push(
    session: &Arc<Session>,
    messages: &[Message<'_>],
    if_missing: IfMissing,
) -> Result<Vec<Placed>> {
    let mut pending = sort_by_partition(messages, if_missing)?;
    let part_count = pending.len();
    let mut placed = vec![Placed::default(); messages.len()];
    let outcome = push_until_done(session, &mut pending, &mut placed).await;
    outcome.map_err(|error| error.after_commit(pending.len() < part_count))?;
    Ok(placed)
}

async fn push_until_done(session: &Arc<Session>, pending: &mut Vec<Part<'_>>, placed: &mut [Placed]) -> Result<()> {
    let mut retries = Retries::default();
    loop {
        match try_push(session, pending, placed, &retries).await {
            Ok(()) if pending.is_empty() => return Ok(()),
            Err(error) if !error.is_contention() => return Err(error),
            _ => retries.next().await?,
        }
    }
}

/// Leaves in `pending` the parts that were not stored.
async fn try_push(
    session: &Arc<Session>,
    pending: &mut Vec<Part<'_>>,
    placed: &mut [Placed],
    retries: &Retries,
) -> Result<()> {
    let drafts = draft(session, pending, Duplicates::Drop, retries).await?;
    let outcomes = append_and_hand_over(session, appends_of(&drafts)).await?;
    let is_stored = place(pending, &drafts, &outcomes.appends, placed);
    for (part, is_stored) in std::mem::take(pending).into_iter().zip(is_stored) {
        if !is_stored {
            pending.push(part);
        }
    }
    Ok(())
}
