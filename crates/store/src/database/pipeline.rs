//! Sends a small statement on the connection that is running the one before it. The server process then goes straight
//! from one to the next, which costs less than waking a second one. Each is still a transaction of its own.
//!
//! That pays only on a very fast disk. On any other, commits had better wait for it side by side. Between the end
//! of one statement and the start of the next the server flushes the first, so long gaps there mean a slow disk.
//!
//! If one statement waits for a lock, times out or loses the connection, so do those behind it.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use freshq_engine::storage::StorageResult;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_postgres::Row;

use super::pool::{Class, Pool, Taken};

/// A pipelined statement must have these in its select list. One that wrote nothing flushes nothing, so it gives no end.
pub(crate) const TIMING_COLUMNS: &str = "statement_timestamp() as began, \
    case when pg_current_xact_id_if_assigned() is not null then clock_timestamp() end as ended";

/// The most statements that are unanswered on one connection.
const DEPTH: usize = 3;
/// A statement that has run for this long may be waiting for a lock, so none is sent behind it.
const STALLED_AFTER: Duration = Duration::from_millis(3);
/// A flush of about 0.2 ms, and the rest of a commit. Found on two cores, by slowing the disk down step by step.
const SHORT_GAP: Duration = Duration::from_micros(350);
/// After this many long gaps in a row, each statement gets its own connection for a while.
const MOST_LONG_GAPS: u32 = 32;
/// Right after a pause, this many are enough to start the next, since the disk is probably still slow.
const MOST_LONG_GAPS_AFTER_PAUSE: u32 = 4;
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Pipeline(Mutex<State>);

#[derive(Default)]
struct State {
    /// The connection that was taken last, for as long as it has a statement.
    last: Weak<Shared>,
    policy: Policy,
}

/// A connection that goes back to the pool when its last statement has ended.
pub(super) struct Shared {
    pub(super) taken: Taken,
    progress: Mutex<Progress>,
}

struct Progress {
    /// When the first of the unanswered statements began to run.
    running_since: Instant,
    /// When the last answered statement ended, by the server's clock.
    last_ended: Option<SystemTime>,
}

impl Pipeline {
    pub(super) async fn enter(&self, pool: &Arc<Pool>) -> StorageResult<Arc<Shared>> {
        if let Some(shared) = self.join_last(pool, Instant::now()) {
            return Ok(shared);
        }
        let taken = pool.take(Class::Messages).await?;
        let progress = Mutex::new(Progress { running_since: Instant::now(), last_ended: None });
        let shared = Arc::new(Shared { taken, progress });
        if shared.taken.connection().is_direct() {
            self.0.lock().last = Arc::downgrade(&shared);
        }
        Ok(shared)
    }

    /// `reply` is the statement's row, unless it has failed.
    pub(super) fn leave(&self, shared: Arc<Shared>, reply: Option<&Row>) {
        let now = Instant::now();
        let next = Progress { running_since: now, last_ended: reply.and_then(|row| row.get("ended")) };
        let before = std::mem::replace(&mut *shared.progress.lock(), next);
        if let (Some(row), Some(last_ended)) = (reply, before.last_ended)
            && let Ok(gap) = row.get::<_, SystemTime>("began").duration_since(last_ended)
        {
            self.0.lock().policy.observe(gap, now);
        }
    }

    fn join_last(&self, pool: &Pool, now: Instant) -> Option<Arc<Shared>> {
        let state = self.0.lock();
        // Each statement that is awaited holds the connection once.
        let statements = state.last.strong_count();
        let last = state.last.upgrade().filter(|last| !last.taken.connection().is_closed())?;
        let running_since = last.progress.lock().running_since;
        let ahead = Ahead { statements, running_since, is_wanted_by_others: pool.waiting() > 0 };
        state.policy.may_follow(&ahead, now).then_some(last)
    }
}

/// What a statement would be sent behind.
struct Ahead {
    statements: usize,
    running_since: Instant,
    /// Whether other work waits for a connection. A stream of statements must not keep this one for ever.
    is_wanted_by_others: bool,
}

struct Policy {
    /// So many more long gaps in a row start a pause.
    long_gaps_left: u32,
    paused_at: Option<Instant>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { long_gaps_left: MOST_LONG_GAPS, paused_at: None }
    }
}

impl Policy {
    fn may_follow(&self, ahead: &Ahead, now: Instant) -> bool {
        let is_paused = self.paused_at.is_some_and(|at| now - at < PAUSE);
        let has_stalled = now - ahead.running_since >= STALLED_AFTER;
        !is_paused && !has_stalled && !ahead.is_wanted_by_others && ahead.statements < DEPTH
    }

    fn observe(&mut self, gap: Duration, now: Instant) {
        self.long_gaps_left = if gap < SHORT_GAP { MOST_LONG_GAPS } else { self.long_gaps_left - 1 };
        if self.long_gaps_left == 0 {
            *self = Self { long_gaps_left: MOST_LONG_GAPS_AFTER_PAUSE, paused_at: Some(now) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn just_sent(now: Instant) -> Ahead {
        Ahead { statements: 1, running_since: now, is_wanted_by_others: false }
    }

    #[test]
    fn a_statement_follows_only_a_few_that_have_not_stalled() {
        let now = Instant::now();
        let policy = Policy::default();
        assert!(policy.may_follow(&just_sent(now), now));
        assert!(!policy.may_follow(&Ahead { statements: DEPTH, ..just_sent(now) }, now));
        assert!(!policy.may_follow(&just_sent(now), now + STALLED_AFTER));
    }

    #[test]
    fn a_connection_that_others_wait_for_takes_no_more_statements() {
        let now = Instant::now();
        assert!(!Policy::default().may_follow(&Ahead { is_wanted_by_others: true, ..just_sent(now) }, now));
    }

    #[test]
    fn a_slow_disk_pauses_the_sharing_and_a_busy_machine_does_not() {
        let now = Instant::now();
        let mut policy = Policy::default();
        for gap in [100 * SHORT_GAP, 2 * SHORT_GAP, SHORT_GAP / 2].repeat(100) {
            policy.observe(gap, now);
        }
        assert!(policy.may_follow(&just_sent(now), now));

        for _ in 0..MOST_LONG_GAPS {
            policy.observe(SHORT_GAP, now);
        }
        assert!(!policy.may_follow(&just_sent(now), now));

        let later = now + PAUSE;
        assert!(policy.may_follow(&just_sent(later), later));
        for _ in 0..MOST_LONG_GAPS_AFTER_PAUSE {
            policy.observe(SHORT_GAP, later);
        }
        assert!(!policy.may_follow(&just_sent(later), later));
    }
}
