//! Drops all that waits in a queue. It deletes as retention does, so groups, options and promises stay as they are.

use std::time::Duration;

use freshq_protocol::Time;
use tokio::time::sleep;
use uuid::Uuid;

use super::ranges::update_ranges;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::model::{Cohort, Condition, KeyedRange, Queue, RangeUpdate, Transition};
use crate::retry::until_unlocked;
use crate::session::Session;
use crate::storage::{Expiry, SweepPlace};

/// Retention is at work elsewhere, and only one may be.
const PAUSE_FOR_TURN: Duration = Duration::from_millis(10);
const TIMERS_PER_STEP: u32 = 2000;
const RANGES_PER_COMMIT: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// All that the queue retained, whether or not it was completed.
    pub messages: u64,
    /// With the messages from SQL that were not appended yet.
    pub timers: u64,
}

/// What goes besides the messages and timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PurgeDepth {
    /// Jobs that are running can still be acked, and a resend is still a duplicate.
    KeepLeasesAndIds,
    Everything,
}

/// What is pushed meanwhile may stay. If it is interrupted, a part has been dropped, and it can be repeated.
pub(crate) async fn purge(session: &Session, tenant: Uuid, name: &str, depth: PurgeDepth) -> Result<Purged> {
    // Timers go first, since one that fires meanwhile becomes a message.
    session.sync().await?;
    let timers = purge_timers(session, tenant, name).await?;
    session.sync().await?;
    let queue = match session.catalog.known_queue(tenant, name) {
        Err(Error::NotFound(_)) if timers > 0 => return Ok(Purged { messages: 0, timers }),
        queue => queue?,
    };
    let began_at = session.now();
    let messages = session.context.storage().retained_messages(queue.id).await?;
    delete_messages(session, &queue, began_at).await?;
    if depth == PurgeDepth::Everything {
        until_unlocked(|| session.context.storage().forget_ids(session.context.epoch, queue.id, began_at)).await?;
    }
    session.follower.publish().await?;

    for group in session.scanned_groups(|| session.catalog.groups_of(queue.id)).await? {
        finish_open(session, &group, began_at, depth).await?;
    }
    Ok(Purged { messages, timers })
}

pub(crate) async fn purge_timers(session: &Session, tenant: Uuid, queue: &str) -> Result<u64> {
    let began_at = session.now();
    let mut purged = 0;
    loop {
        let step = || session.context.storage().purge_timers(tenant, queue, began_at, TIMERS_PER_STEP);
        let count = until_unlocked(step).await?;
        purged += count;
        // An application may go on staging messages, so it does not wait for a step that finds none.
        if count < TIMERS_PER_STEP.into() {
            return Ok(purged);
        }
    }
}

async fn delete_messages(session: &Session, queue: &Queue, created_before: Time) -> Result<()> {
    let storage = session.context.storage();
    let dedup_window_seconds = queue.options.dedup_window_seconds;
    let expiry = Expiry { any_before: created_before, consumed_before: Time::EPOCH, dedup_window_seconds };
    let step = |place| until_unlocked(move || storage.expire(session.context.epoch, queue.id, expiry, place));
    loop {
        let mut next = Some(SweepPlace::default());
        while let Some(place) = next {
            next = step(place).await?;
        }
        if storage.oldest_messages(&[queue.id]).await?.iter().all(|oldest| oldest.created_at >= created_before) {
            return Ok(());
        }
        sleep(PAUSE_FOR_TURN).await;
    }
}

/// A range with a live lease has stayed, so that its worker can ack. Its other messages would count as a backlog
/// until a pop found them gone.
async fn finish_open(session: &Session, group: &Group, created_before: Time, depth: PurgeDepth) -> Result<()> {
    let now = session.now();
    let is_purged = |cohort: &&Cohort| {
        let keeps_its_lease = depth == PurgeDepth::KeepLeasesAndIds && cohort.state.live_lease(now).is_some();
        !keeps_its_lease && cohort.state.open_since() < created_before
    };
    let finish = |cohort: &Cohort| Transition {
        places: cohort.places,
        from: cohort.state,
        condition: Condition::None,
        to: None,
    };
    let update = |keyed: KeyedRange| {
        let transitions: Vec<Transition> = keyed.range.cohorts.iter().filter(is_purged).map(finish).collect();
        (!transitions.is_empty()).then(|| RangeUpdate::new(keyed, transitions))
    };
    let updates: Vec<RangeUpdate> = group.read(|state| state.ranges().all().filter_map(update).collect());
    for page in updates.chunks(RANGES_PER_COMMIT) {
        update_ranges(session, page.to_vec()).await.failure.map_or(Ok(()), Err)?;
    }
    Ok(())
}
