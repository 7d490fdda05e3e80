//! A session's loops. Each is a task of its own that ends with the session, and ends the session if it panics.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::context::Resources;
use crate::ops::staged::drain_staged;
use crate::ops::timers::fire_when_due;
use crate::session::Session;

/// How often the journal is read while a pop waits. A poll just after another look is skipped, so without a wake-up a pop
/// hears of another broker's push, or of a staged message, at most one and a half times this late.
const POLL_WHILE_PARKED: Duration = Duration::from_millis(50);
const POLL_AFTER_ERROR: Duration = Duration::from_millis(200);
const POLL_AT_REST: Duration = Duration::from_secs(6);
/// The broker's promise monitor reads the journal at least each five seconds, so beside it this loop adds no statement.
const TOLERATED_AGE_AT_REST: Duration = Duration::from_millis(5500);
/// Chores wait this long, so that one round serves many changes.
const TIDY_AFTER: Duration = Duration::from_secs(1);

/// Partitions without a backlog spare a read at their next push. Past this many, they are dropped from memory.
const MOST_IDLE_PARTITIONS: usize = 200_000;

pub(crate) fn start(session: &Arc<Session>) {
    spawn(session, async |session| follow_journal(&session).await);
    spawn(session, async |session| wake_due_partitions(&session).await);
    spawn(session, async |session| keep_up_with_peers(&session).await);
    spawn(session, async |session| refresh_inexact_positions(&session).await);
    spawn(session, async |session| keep_idle_partitions_few(&session).await);
    spawn(session, async |session| session.scans.run().await);
    spawn(session, async |session| drain_staged(&session).await);
    spawn(session, async |session| fire_when_due(&session).await);
}

fn spawn<F: Future<Output = ()> + Send + 'static>(session: &Arc<Session>, run: impl FnOnce(Arc<Session>) -> F) {
    session.context.spawn_loop(run(session.clone()));
}

async fn follow_journal(session: &Session) {
    loop {
        let tolerated_age = wait_for_next_poll(&session.context.resources).await;
        // A request may have just read the journal.
        if session.follower.is_fresher_than(tolerated_age) {
            continue;
        }
        while session.sync().await.is_err() {
            sleep(POLL_AFTER_ERROR).await;
        }
    }
}

/// Returns how old the last reading of the journal may be by then, without another being due.
async fn wait_for_next_poll(resources: &Resources) -> Duration {
    if resources.parked_pops() == 0 {
        let has_pop_parked = timeout(POLL_AT_REST, resources.pop_parked.notified()).await.is_ok();
        if !has_pop_parked {
            return TOLERATED_AGE_AT_REST;
        }
    }
    sleep(POLL_WHILE_PARKED).await;
    POLL_WHILE_PARKED / 2
}

/// Readies the messages whose lease or delay has ended.
async fn wake_due_partitions(session: &Session) {
    let schedule = &session.schedule;
    loop {
        let now = session.now();
        for group in schedule.take_alarms(now).into_iter().filter_map(|id| session.catalog.group(id)) {
            group.wake_due(now);
        }
        tokio::select! {
            biased;
            () = schedule.has_earlier_alarm.notified() => {}
            () = session.context.clock.sleep_until(schedule.next_alarm()) => {}
        }
    }
}

/// Other brokers that are busy send few wake-ups, and count on this.
async fn keep_up_with_peers(session: &Session) {
    loop {
        session.follower.heard_commits().await;
        // If it fails, the next poll makes up for it.
        let _ = session.follower.look_again().await;
    }
}

async fn refresh_inexact_positions(session: &Session) {
    let positions = &session.positions;
    loop {
        positions.marked_inexact().await;
        sleep(TIDY_AFTER).await;
        // If it fails, the follower reads them instead.
        let _ = positions.refresh(positions.take_inexact()).await;
    }
}

async fn keep_idle_partitions_few(session: &Session) {
    loop {
        session.schedule.has_added_many_partitions.notified().await;
        sleep(TIDY_AFTER).await;
        bound_idle_partitions(session);
    }
}

fn bound_idle_partitions(session: &Session) {
    let mut idle = 0;
    let mut groups_with_idle = Vec::new();
    for group in session.catalog.all_groups() {
        let count = group.read(|state| state.idle_partitions());
        if count > 0 {
            idle += count;
            groups_with_idle.push(group);
        }
    }
    if idle > MOST_IDLE_PARTITIONS {
        for group in groups_with_idle {
            group.change(session.now(), |state| state.drop_idle_partitions());
        }
    }
}
