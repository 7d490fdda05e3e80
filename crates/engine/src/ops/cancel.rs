//! Withdraws a message that no worker has been given, or that waits for a retry.

use std::sync::Arc;

use freshq_protocol::Time;
use uuid::Uuid;

use super::timers::change_timers;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::model::{
    Cancellation, Commit, Condition, GroupId, IdHash, IdMap, Places, Position, Queue, RangeUpdate, TimerChange,
    TimerName, Transition,
};
use crate::retry::until_uncontended;
use crate::session::Session;
use crate::storage::{FoundMessage, StorageError};

#[derive(Clone, Copy, Debug)]
pub struct Cancel<'a> {
    pub tenant: Uuid,
    pub queue: &'a str,
    pub transaction_id: &'a str,
    pub partition: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cancelled {
    /// No group will be given it, or be given it again.
    Withdrawn,
    /// Nothing has changed.
    TooLate(TooLate),
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLate {
    #[error("it has entered an ordered queue")]
    Ordered,
    #[error("a worker of group {0:?} has it")]
    Leased(String),
    #[error("group {0:?} has finished or skipped it")]
    Finished(String),
}

pub(crate) async fn cancel(session: &Session, cancel: Cancel<'_>) -> Result<Cancelled> {
    let name =
        TimerName { tenant: cancel.tenant, queue: cancel.queue.to_owned(), key: cancel.transaction_id.to_owned() };
    // It is looked for in the order in which it moves: staged, then as a timer, then in its partition.
    let was_staged = session.context.storage().unstage(&name, cancel.partition).await?;
    let timer = TimerChange::Cancel { name, partition: cancel.partition.map(str::to_owned) };
    if change_timers(session, &[timer]).await?[0].is_some() || was_staged {
        return Ok(Cancelled::Withdrawn);
    }
    until_uncontended(|_| cancel_stored(session, cancel)).await
}

async fn cancel_stored(session: &Session, cancel: Cancel<'_>) -> Result<Cancelled> {
    session.sync().await?;
    let storage = session.context.storage();
    let Some(queue) = session.catalog.queue_named(cancel.tenant, cancel.queue) else { return Ok(Cancelled::Absent) };
    let id = IdHash::of(cancel.transaction_id.as_bytes());
    let Some(found) = storage.find_message(queue.id, cancel.partition, id).await? else { return Ok(Cancelled::Absent) };
    if found.is_cancelled {
        return Ok(Cancelled::Withdrawn);
    }
    if queue.ordered {
        return Ok(Cancelled::TooLate(TooLate::Ordered));
    }

    // The cursors are read first, so that the groups then know every range that lies before them.
    let positions = storage.positions_on(&[found.partition]).await?;
    session.sync().await?;
    let groups = session.scanned_groups(|| session.catalog.groups_of(queue.id)).await?;
    match withdrawal(&queue, &groups, found, &positions, session.now())? {
        Ok(commit) => session.committer.commit(commit).await?,
        Err(too_late) => return Ok(Cancelled::TooLate(too_late)),
    };
    session.follower.publish().await?;
    Ok(Cancelled::Withdrawn)
}

fn withdrawal(
    queue: &Queue,
    groups: &[Arc<Group>],
    found: FoundMessage,
    positions: &[Position],
    now: Time,
) -> Result<Result<Commit, TooLate>> {
    let groups: IdMap<GroupId, &Group> = groups.iter().map(|group| (group.id(), &**group)).collect();
    let mut excused = Vec::new();
    let mut range_updates = Vec::new();
    for position in positions.iter().filter(|position| position.cursor.position > found.offset) {
        let group = groups.get(&position.key.group).ok_or(Error::Storage(StorageError::Conflict))?;
        match finish_in(group, found, now) {
            Ok(update) => range_updates.extend(update),
            Err(too_late) => return Ok(Err(too_late)),
        }
        excused.push(group.id());
    }
    let cancellation = Cancellation { queue: queue.id, partition: found.partition, offset: found.offset, excused };
    Ok(Ok(Commit { cancellations: vec![cancellation], range_updates, ..Commit::whole() }))
}

/// For a group whose cursor has passed the message. None if the group began after it.
fn finish_in(group: &Group, found: FoundMessage, now: Time) -> Result<Option<RangeUpdate>, TooLate> {
    let keyed = group.read(|state| state.ranges().range_with(found.partition, found.offset));
    let open = keyed.as_ref().and_then(|keyed| Some((keyed, *keyed.range.state_of(found.offset)?)));
    let Some((keyed, state)) = open else {
        let began_after_it = found.created_at < group.record().start_at;
        return if began_after_it { Ok(None) } else { Err(TooLate::Finished(group.name().to_string())) };
    };
    if state.live_lease(now).is_some() {
        return Err(TooLate::Leased(group.name().to_string()));
    }
    let places = Places::one(keyed.range.first.count_to(found.offset));
    let condition = if state.lease.is_some() { Condition::HoldHasEnded } else { Condition::None };
    Ok(Some(RangeUpdate::new(keyed.clone(), vec![Transition { places, from: state, condition, to: None }])))
}
