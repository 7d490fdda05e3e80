//! Appends what is due, in the commit that removes its timer or moves its schedule on. Every broker tries, so one that
//! dies delays nothing, and the commit lets only one succeed.

use std::time::Duration;

use freshq_protocol::Time;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::append::{Duplicates, Message, sort_by_partition};
use crate::calendar::Calendar;
use crate::error::{Error, Result};
use crate::memory::{Purpose, Room, SMALL_BYTES};
use crate::model::{Commit, Frame, IfMissing, Lane, LaneDue, Tick, TimerKind};
use crate::ops::drafts::WholeDraft;
use crate::retry::Retries;
use crate::session::Session;
use crate::storage::{DuePage, DueSchedule, DueTimer, PageLimits, StorageError, StorageResult};

const LANES_AT_ONCE: usize = 4;
/// What is fired in one commit. A larger one would be felt by the transactions that share its statement.
const PAGE: PageLimits = PageLimits { count: 1000, bytes: SMALL_BYTES };

/// The storage's clock did not agree that anything was due.
const PAUSE_WHEN_EARLY_SECONDS: f64 = 0.002;
/// Another broker is firing the same lane.
const PAUSE_AFTER_RACE_SECONDS: f64 = 0.03;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);
/// A schedule whose zone this broker does not know is looked at again after this long.
const UNREADABLE_SCHEDULE_SECONDS: f64 = 3600.0;

pub(crate) async fn fire_when_due(session: &Session) {
    let alarms = &session.alarms;
    alarms.note(read_lanes(session).await);
    let mut turns = FuturesUnordered::new();
    loop {
        let now = session.now();
        while turns.len() < LANES_AT_ONCE
            && let Some(from) = alarms.take_turn(now)
        {
            turns.push(take_turn(session, from));
        }
        let next_turn = alarms.next_turn().filter(|_| turns.len() < LANES_AT_ONCE);
        tokio::select! {
            biased;
            Some(()) = turns.next() => {}
            () = alarms.changed.notified() => {}
            () = session.context.clock.sleep_until(next_turn) => {}
        }
    }
}

async fn read_lanes(session: &Session) -> Vec<LaneDue> {
    loop {
        match session.context.storage().lanes().await {
            Ok(lanes) => return lanes,
            Err(error) => session.context.stats().complain("cannot read the timers", &error),
        }
        sleep(PAUSE_AFTER_ERROR).await;
    }
}

/// What a turn has left in its lane.
struct Left {
    has_fired: bool,
    next: Option<Time>,
}

async fn take_turn(session: &Session, from: LaneDue) {
    let outcome = match from.lane {
        Lane::SCHEDULES => tick_schedules(session).await,
        _ => fire_timers(session, from).await,
    };
    let pause = match &outcome {
        Ok(left) if left.has_fired => 0.0,
        Ok(_) => PAUSE_WHEN_EARLY_SECONDS,
        Err(Error::Storage(StorageError::Conflict)) => PAUSE_AFTER_RACE_SECONDS,
        Err(error) => {
            session.context.stats().complain("cannot fire timers", error);
            PAUSE_AFTER_ERROR.as_secs_f64()
        }
    };
    let next = outcome.map_or(Some(from.at), |left| left.next);
    session.alarms.give_back(from.lane, next, session.now().plus(pause));
}

/// Reads a page within reserved memory. One that is too large for a page gets a page of its own.
async fn read_page<T, F>(session: &Session, read: impl Fn(PageLimits) -> F) -> Result<(DuePage<T>, Room)>
where
    F: Future<Output = StorageResult<DuePage<T>>>,
{
    let mut limits = PAGE;
    loop {
        let room = session.context.memory().reserve(Purpose::Timers, limits.bytes).await?;
        let page = read(limits).await?;
        match page.next {
            Some(next) if page.due.is_empty() && next.bytes > limits.bytes && next.at <= session.now() => {
                limits.bytes = next.bytes;
            }
            _ => return Ok((page, room)),
        }
    }
}

async fn fire_timers(session: &Session, from: LaneDue) -> Result<Left> {
    let (page, _room) = read_page(session, |limits| session.context.storage().due_timers(from, limits)).await?;
    let messages: Vec<Message<'_>> = page.due.iter().map(message_of).collect();
    let are_dropped: Vec<bool> = page.due.iter().map(|due| due.timer.kind == TimerKind::DelayedPush).collect();
    let removal = Commit { fired: page.due.iter().map(|due| due.key).collect(), ..Commit::whole() };
    append(session, &messages, Duplicates::DropOnly(&are_dropped), removal).await?;
    Ok(Left { has_fired: !page.due.is_empty(), next: page.next.map(|next| next.at) })
}

fn message_of(DueTimer { timer, .. }: &DueTimer) -> Message<'_> {
    Message { tenant: timer.name.tenant, queue: &timer.name.queue, partition: &timer.partition, frame: timer.frame() }
}

/// Each has a commit of its own, so one whose queue is locked holds up no other.
async fn tick_schedules(session: &Session) -> Result<Left> {
    let (page, _room) = read_page(session, |limits| session.context.storage().due_schedules(limits)).await?;
    join_all(page.due.iter().map(|due| tick(session, due))).await.into_iter().collect::<Result<()>>()?;
    Ok(Left { has_fired: !page.due.is_empty(), next: page.next.map(|next| next.at) })
}

/// The next tick is the first after now, so one message stands for all that were missed.
async fn tick(session: &Session, DueSchedule { id, schedule }: &DueSchedule) -> Result<()> {
    let now = session.now().max(schedule.next_at);
    let next_at = Calendar::new(&schedule.cron, &schedule.timezone).and_then(|calendar| calendar.next_after(now));
    let next_at = next_at.unwrap_or_else(|error| {
        session.context.stats().complain("cannot tell when a schedule ticks next", &error);
        now.plus(UNREADABLE_SCHEDULE_SECONDS)
    });
    let transaction_id = format!("{}@{:.0}", schedule.name, schedule.next_at);
    let frame = Frame {
        transaction_id: transaction_id.as_bytes(),
        payload: schedule.payload.as_bytes(),
        producer: schedule.producer.as_deref().map(str::as_bytes),
        ..Frame::default()
    };
    let message = Message { tenant: schedule.tenant, queue: &schedule.queue, partition: &schedule.partition, frame };
    let ticks = vec![Tick { schedule: *id, due_at: schedule.next_at, next_at }];
    append(session, &[message], Duplicates::Keep, Commit { ticks, ..Commit::whole() }).await
}

/// A conflict may mean that a head was out of date, so the second try reads them all again.
async fn append(session: &Session, messages: &[Message<'_>], duplicates: Duplicates<'_>, rest: Commit) -> Result<()> {
    let parts = sort_by_partition(messages, IfMissing::Create)?;
    let mut retries = Retries::default();
    loop {
        let draft = WholeDraft::new(session, &parts, duplicates, &retries).await?;
        match draft.commit(session, rest.clone()).await {
            Err(Error::Storage(StorageError::Conflict)) if !retries.is_retrying() => retries.next().await?,
            outcome => return outcome.map(drop),
        }
    }
}
