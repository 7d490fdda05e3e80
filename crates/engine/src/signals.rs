//! What an engine's own commits mean for the way in which it and other engines follow the journal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// An engine that has found another's commit in the journal looks again after this long, unasked.
pub(crate) const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(8);
/// An engine is busy once so many commits have each followed the last so closely. Others then find something in each
/// look, and go on looking without wake-ups.
const BUSY_STREAK: u32 = 8;
const FOLLOWS_CLOSELY: Duration = Duration::from_millis(6);
/// A broker of release 1 does not look again, so a busy engine still wants a wake-up this often.
const WAKEUP_GAP_WHILE_BUSY: Duration = Duration::from_millis(40);

#[derive(Default)]
pub(crate) struct Signals {
    wakeup_wanted: Notify,
    streak: Mutex<Option<Streak>>,
    changes: AtomicU64,
}

/// Commits that have followed one another closely.
struct Streak {
    commits: u32,
    last_commit_at: Instant,
    last_wakeup_at: Instant,
}

impl Streak {
    fn goes_on_at(&self, now: Instant) -> bool {
        now - self.last_commit_at < FOLLOWS_CLOSELY
    }
}

impl Signals {
    pub(crate) fn note_commit(&self, now: Instant) {
        self.changes.fetch_add(1, Relaxed);
        let mut streak = self.streak.lock();
        streak.take_if(|streak| !streak.goes_on_at(now));
        let streak = streak.get_or_insert(Streak { commits: 0, last_commit_at: now, last_wakeup_at: now });
        if streak.commits < BUSY_STREAK || now - streak.last_wakeup_at >= WAKEUP_GAP_WHILE_BUSY {
            streak.last_wakeup_at = now;
            self.wakeup_wanted.notify_one();
        }
        streak.commits = streak.commits.saturating_add(1);
        streak.last_commit_at = now;
    }

    pub(crate) fn note_catalog_change(&self) {
        self.changes.fetch_add(1, Relaxed);
        self.wakeup_wanted.notify_one();
    }

    pub(crate) fn is_busy(&self, now: Instant) -> bool {
        self.streak.lock().as_ref().is_some_and(|streak| streak.commits >= BUSY_STREAK && streak.goes_on_at(now))
    }

    /// Those that were wanted since the last call count.
    pub(crate) async fn wakeup_wanted(&self) {
        self.wakeup_wanted.notified().await;
    }

    pub(crate) fn change_count(&self) -> u64 {
        self.changes.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_stream_of_commits_wants_few_wakeups_and_one_after_a_pause_wants_its_own() {
        let signals = Signals::default();
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let wants_wakeup = |millis: &u64| {
            signals.note_commit(at(*millis));
            signals.wakeup_wanted().now_or_never().is_some()
        };
        assert_eq!(Vec::from_iter((0..100).filter(wants_wakeup)), [0, 1, 2, 3, 4, 5, 6, 7, 47, 87]);
        assert!(signals.is_busy(at(100)) && !signals.is_busy(at(110)));
        assert!(wants_wakeup(&110));
    }
}
