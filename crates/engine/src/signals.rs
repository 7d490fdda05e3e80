//! When other engines should be woken to read the journal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// An engine that has found another's commit in the journal looks again after this long, unasked.
pub(crate) const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(5);
/// So a commit that follows another as closely as this needs no wake-up of its own.
const FOLLOWS_CLOSELY: Duration = Duration::from_millis(3);
/// A broker of release 1 does not look again, so one is sent this often in any case.
const LONGEST_GAP: Duration = Duration::from_millis(40);

#[derive(Default)]
pub(crate) struct Signals {
    wakeup_wanted: Notify,
    last: Mutex<Option<Last>>,
    changes: AtomicU64,
}

struct Last {
    commit_at: Instant,
    wakeup_at: Instant,
}

impl Signals {
    pub(crate) fn note_commit(&self, now: Instant) {
        self.changes.fetch_add(1, Relaxed);
        let mut last = self.last.lock();
        match &mut *last {
            Some(last) if now - last.commit_at < FOLLOWS_CLOSELY && now - last.wakeup_at < LONGEST_GAP => {
                last.commit_at = now;
            }
            _ => {
                *last = Some(Last { commit_at: now, wakeup_at: now });
                self.wakeup_wanted.notify_one();
            }
        }
    }

    pub(crate) fn note_catalog_change(&self) {
        self.changes.fetch_add(1, Relaxed);
        self.wakeup_wanted.notify_one();
    }

    /// Those that were wanted since the last call count.
    pub(crate) async fn wakeup_wanted(&self) {
        self.wakeup_wanted.notified().await;
    }

    pub(crate) fn changes(&self) -> u64 {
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
        let wants_wakeup = |millis: &u64| {
            signals.note_commit(start + Duration::from_millis(*millis));
            signals.wakeup_wanted().now_or_never().is_some()
        };
        assert_eq!(Vec::from_iter((0..100).chain([104, 105, 110]).filter(wants_wakeup)), [0, 40, 80, 104, 110]);
    }
}
