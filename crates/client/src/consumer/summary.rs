use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const WARN_EVERY: Duration = Duration::from_secs(30);

/// What a consumer did, in messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    pub completed: u64,
    pub failed: u64,
    /// Claimed, and returned without having started.
    pub handed_back: u64,
    /// Ranges that waited too long to start (code 0105).
    pub stale_ranges: u64,
}

/// The summary so far, which all workers add to.
#[derive(Default)]
pub(super) struct Tally {
    summary: Mutex<Summary>,
    warnings: Mutex<StaleWarnings>,
}

#[derive(Default)]
struct StaleWarnings {
    last_at: Option<Instant>,
    /// Stale ranges since then.
    suppressed: u64,
}

impl Tally {
    pub(super) fn summary(&self) -> Summary {
        *self.summary.lock()
    }

    pub(super) fn count_completed(&self, messages: usize) {
        self.summary.lock().completed += messages as u64;
    }

    pub(super) fn count_failed(&self) {
        self.summary.lock().failed += 1;
    }

    pub(super) fn count_handed_back(&self, messages: usize) {
        self.summary.lock().handed_back += messages as u64;
    }

    /// It also warns, unless it has just done so.
    pub(super) fn count_stale_range(&self, partition: &str, messages: usize) {
        self.summary.lock().stale_ranges += 1;
        let mut warnings = self.warnings.lock();
        if warnings.last_at.is_some_and(|at| at.elapsed() <= WARN_EVERY) {
            warnings.suppressed += 1;
            return;
        }
        tracing::warn!(
            code = "0105",
            partition,
            messages,
            suppressed = warnings.suppressed,
            "messages waited too long to start and were handed back; lower the batch limit or raise the queue margin"
        );
        *warnings = StaleWarnings { last_at: Some(Instant::now()), suppressed: 0 };
    }
}
