//! Settles messages by their receipts. Those of one cursor or one range share an update.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use freshq_protocol::{QUEUE_MODE, Time};
use tokio::sync::MutexGuard;

use crate::error::Result;
use crate::group::ordered::own_leases;
use crate::group::unordered::settle_receipt;
use crate::group::{Group, GroupState, Settle, Settled};
use crate::model::{Commit, Condition, CursorKey, CursorUpdate, Progress, Queue, RangeUpdate};
use crate::retry::Retries;
use crate::session::Session;

/// What some receipts come to, by what this broker knows.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) commit: Commit,
    /// One for each receipt.
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) result: Settled,
    /// The index of the update that the result rests on, among the commit's of its kind. None if it rests on memory alone.
    update: Option<usize>,
}

/// For a queue's queue mode. Returns a result for each receipt.
pub(crate) async fn settle(session: &Session, queue: &Queue, settles: &[Settle]) -> Result<Vec<Settled>> {
    let mut results = vec![Settled::Gone; settles.len()];
    let outcome = settle_until_done(session, queue, settles, &mut results).await;
    outcome.map_err(|error| error.after_commit(results.contains(&Settled::Applied)))?;
    Ok(results)
}

async fn settle_until_done(
    session: &Session,
    queue: &Queue,
    settles: &[Settle],
    results: &mut [Settled],
) -> Result<()> {
    let mut pending = Vec::from_iter(0..settles.len());
    let mut retries = Retries::default();
    let mut group = session.catalog.group_named(queue.id, QUEUE_MODE);
    // Another broker may have given the receipt, so only a group that has just been read can say that it is void.
    let mut is_current = false;
    loop {
        if let Some(group) = &group {
            let wanted = Vec::from_iter(pending.iter().map(|index| settles[*index]));
            let settled = try_settle(session, group, &wanted, is_current).await?;
            for (index, settled) in std::mem::take(&mut pending).into_iter().zip(settled) {
                match settled {
                    Some(result) => results[index] = result,
                    None => pending.push(index),
                }
            }
        }
        if pending.is_empty() || (group.is_none() && is_current) {
            return Ok(());
        }
        retries.next().await?;
        group = Box::pin(current_group(session, queue, pending.iter().map(|index| &settles[*index]))).await?;
        is_current = true;
    }
}

/// Gives none for each receipt that must be decided again.
async fn try_settle(
    session: &Session,
    group: &Group,
    settles: &[Settle],
    is_current: bool,
) -> Result<Vec<Option<Settled>>> {
    let _turns = if group.is_ordered() { take_turns(session, settles).await } else { Vec::new() };
    let Plan { commit, steps } = Plan::new(group, settles.iter().copied(), session.now());
    // A group that has been replaced hears of nothing more.
    let is_current = is_current && !group.is_closed();
    let outcomes = session.committer.commit(commit).await?;
    let result = |step: Step| match step.update {
        Some(index) if group.is_ordered() => outcomes.cursor_updates[index].is_applied().then_some(step.result),
        Some(index) => outcomes.range_updates[index].is_applied().then_some(step.result),
        None => is_current.then_some(step.result),
    };
    Ok(steps.into_iter().map(result).collect())
}

/// Consumers often settle a batch with a request for each message, all at once. Those name the same version of one
/// cursor, so all but one would lose each round. They take turns instead.
async fn take_turns<'a>(session: &'a Session, settles: &[Settle]) -> Vec<MutexGuard<'a, ()>> {
    let locks = &session.cursor_locks;
    let lock_of = |settle: &Settle| FixedState::default().hash_one(settle.receipt.partition) as usize % locks.len();
    let mut turns = Vec::new();
    for index in BTreeSet::from_iter(settles.iter().map(lock_of)) {
        turns.push(locks[index].lock().await);
    }
    turns
}

/// It knows all that was committed on these receipts' partitions before the call.
async fn current_group(
    session: &Session,
    queue: &Queue,
    settles: impl Iterator<Item = &Settle>,
) -> Result<Option<Arc<Group>>> {
    session.sync().await?;
    let look_up = || Vec::from_iter(session.catalog.group_named(queue.id, QUEUE_MODE));
    let Some(group) = look_up().pop() else { return Ok(None) };
    if !group.is_ordered() {
        return Ok(session.scanned_groups(look_up).await?.pop());
    }
    let keys = settles.map(|settle| CursorKey { group: group.id(), partition: settle.receipt.partition }.into());
    session.positions.refresh(keys.collect()).await?;
    Ok(Some(group))
}

impl Plan {
    pub(super) fn new(group: &Group, settles: impl Iterator<Item = Settle>, now: Time) -> Self {
        let mut plan = Self::default();
        group.read(|state| {
            for settle in settles {
                let step = match group.is_ordered() {
                    true => plan.add_to_cursor(state, settle, now),
                    false => plan.add_to_range(state, settle, now),
                };
                plan.steps.push(step.unwrap_or(Step { result: Settled::Gone, update: None }));
            }
        });
        plan
    }

    /// None if the group does not know the partition.
    fn add_to_cursor(&mut self, state: &GroupState, settle: Settle, now: Time) -> Option<Step> {
        let key = CursorKey { group: state.record().id, partition: settle.receipt.partition };
        let unchanged = || {
            let cursor = state.cursor(key.partition)?.cursor;
            Some(CursorUpdate { key, condition: Condition::None, cursor, progress: Progress::default() })
        };
        let apply = |update: &mut CursorUpdate| own_leases::settle(update, settle, state.queue(), state.record(), now);
        add_step(&mut self.commit.cursor_updates, |update| update.key == key, unchanged, apply)
    }

    /// None if the message is in no open range.
    fn add_to_range(&mut self, state: &GroupState, settle: Settle, now: Time) -> Option<Step> {
        let range = state.ranges().range_with(settle.receipt.partition, settle.receipt.offset)?;
        let key = range.key;
        let unchanged = || Some(RangeUpdate::new(range, Vec::new()));
        let apply = |update: &mut RangeUpdate| settle_receipt(update, settle, state.queue(), state.record(), now);
        add_step(&mut self.commit.range_updates, |update| update.key == key, unchanged, apply)
    }
}

/// Applies a receipt to the update of its row, which is added only if something changes.
fn add_step<U>(
    updates: &mut Vec<U>,
    is_of_its_row: impl Fn(&U) -> bool,
    unchanged: impl FnOnce() -> Option<U>,
    apply: impl FnOnce(&mut U) -> Settled,
) -> Option<Step> {
    if let Some(index) = updates.iter().position(is_of_its_row) {
        let result = apply(&mut updates[index]);
        // An update of a range applies if its own messages are unchanged, so it vouches for no other.
        return Some(Step { result, update: (result == Settled::Applied).then_some(index) });
    }
    let mut update = unchanged()?;
    let result = apply(&mut update);
    if result != Settled::Applied {
        return Some(Step { result, update: None });
    }
    updates.push(update);
    Some(Step { result, update: Some(updates.len() - 1) })
}
