//! What an engine's own commits mean for the way in which it and other engines follow the journal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// An engine that has found another's commit in the journal looks again after this long, unasked.
pub(crate) const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(8);
/// An engine is busy once a streak has served so many requests. Counting those, and not commits, lets a loaded engine be
/// busy again right after one slow commit has ended its streak.
const BUSY_FROM_REQUESTS: usize = 8;
/// It is less than [`LOOK_AGAIN_AFTER`], so during a streak others find something in nearly each look, and go on looking
/// without wake-ups.
const FOLLOWS_CLOSELY: Duration = Duration::from_millis(6);
/// A broker of release 1 does not look again, so a busy engine still wants a wake-up this often.
const WAKEUP_GAP_WHILE_BUSY: Duration = Duration::from_millis(40);
/// Others stop looking early if a look is slow, or a commit applies nothing. So a commit that wanted no wake-up gets one
/// after all, once this long has passed without another commit.
const LAST_WAKEUP_AFTER: Duration = Duration::from_millis(16);

#[derive(Default)]
pub(crate) struct Signals {
    wakeup_now: Notify,
    /// Tells the waiting task that a streak owes a wake-up, so that it sleeps until that is due.
    wakeup_deferred: Notify,
    streak: Mutex<Option<Streak>>,
    changes: AtomicU64,
}

/// Commits that have followed one another closely.
struct Streak {
    /// How many requests they have served.
    requests: usize,
    last_commit_at: Instant,
    last_wakeup_at: Instant,
    /// Whether a commit has come since the last wake-up.
    owes_wakeup: bool,
}

impl Streak {
    fn new(now: Instant) -> Self {
        Self { requests: 0, last_commit_at: now, last_wakeup_at: now, owes_wakeup: false }
    }

    fn is_long(&self) -> bool {
        self.requests >= BUSY_FROM_REQUESTS
    }

    fn goes_on_at(&self, now: Instant) -> bool {
        now - self.last_commit_at < FOLLOWS_CLOSELY
    }
}

impl Signals {
    /// A commit that changes a backlog. `requests` is how many shared it.
    pub(crate) fn note_commit(&self, requests: usize, now: Instant) {
        self.changes.fetch_add(1, Relaxed);
        let mut streak = self.streak.lock();
        streak.take_if(|streak| !streak.goes_on_at(now));
        let streak = streak.get_or_insert(Streak::new(now));
        streak.owes_wakeup = streak.is_long() && now - streak.last_wakeup_at < WAKEUP_GAP_WHILE_BUSY;
        if streak.owes_wakeup {
            self.wakeup_deferred.notify_one();
        } else {
            streak.last_wakeup_at = now;
            self.wakeup_now.notify_one();
        }
        streak.requests = streak.requests.saturating_add(requests);
        streak.last_commit_at = now;
    }

    /// Any other change, such as to the catalog or to timers. Others do not look again after finding one, so it is no part
    /// of a streak.
    pub(crate) fn note_other_change(&self) {
        self.changes.fetch_add(1, Relaxed);
        self.wakeup_now.notify_one();
    }

    pub(crate) fn is_busy(&self, now: Instant) -> bool {
        self.streak.lock().as_ref().is_some_and(|streak| streak.is_long() && streak.goes_on_at(now))
    }

    /// Those that were wanted since the last call count.
    pub(crate) async fn wakeup_wanted(&self) {
        tokio::select! {
            biased;
            () = self.wakeup_now.notified() => {}
            () = self.owed_wakeup_is_due() => {}
        }
        if let Some(streak) = &mut *self.streak.lock() {
            streak.owes_wakeup = false;
        }
    }

    async fn owed_wakeup_is_due(&self) {
        loop {
            match self.owed_wakeup_due_at() {
                None => self.wakeup_deferred.notified().await,
                Some(due_at) if Instant::now() < due_at => sleep_until(due_at).await,
                Some(_) => return,
            }
        }
    }

    fn owed_wakeup_due_at(&self) -> Option<Instant> {
        let streak = self.streak.lock();
        streak.as_ref().filter(|streak| streak.owes_wakeup).map(|streak| streak.last_commit_at + LAST_WAKEUP_AFTER)
    }

    pub(crate) fn change_count(&self) -> u64 {
        self.changes.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Returns whether the commit wants a wake-up.
    fn commit(signals: &Signals, requests: usize, now: Instant) -> bool {
        signals.note_commit(requests, now);
        signals.wakeup_wanted().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_commits_wants_few_wakeups_and_one_after_a_pause_wants_its_own() {
        let signals = Signals::default();
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let wants_wakeup = |millis: &u64| commit(&signals, 1, at(*millis));
        assert_eq!(Vec::from_iter((0..100).filter(wants_wakeup)), [0, 1, 2, 3, 4, 5, 6, 7, 47, 87]);
        assert!(signals.is_busy(at(100)) && !signals.is_busy(at(110)));
        assert!(wants_wakeup(&110));
        assert!(!signals.is_busy(at(110)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_commit_of_a_streak_gets_one_wakeup_in_the_end() {
        let signals = Signals::default();
        assert!(commit(&signals, 20, Instant::now()));
        let last_commit = async {
            sleep(FOLLOWS_CLOSELY / 2).await;
            signals.note_commit(1, Instant::now());
            Instant::now()
        };
        let next_wakeup = || timeout(WAKEUP_GAP_WHILE_BUSY, signals.wakeup_wanted());
        let (wakeup, committed_at) = tokio::join!(next_wakeup(), last_commit);
        assert!(wakeup.is_ok());
        assert_eq!(committed_at.elapsed(), LAST_WAKEUP_AFTER);
        assert!(next_wakeup().await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_commit_of_many_requests_makes_an_engine_busy_at_once_and_after_a_pause_still_wants_a_wakeup() {
        let signals = Signals::default();
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        for first in [0, 10] {
            assert!(commit(&signals, 20, at(first)));
            assert!(signals.is_busy(at(first)));
            assert!(!commit(&signals, 1, at(first + 1)));
        }
    }
}
