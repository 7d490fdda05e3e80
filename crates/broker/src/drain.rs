//! A balancer learns only from its next checks that a broker is leaving, and sends it requests until then.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Enough for three checks that come two seconds apart, as HAProxy's do by default.
const DEFAULT_PERIOD: Duration = Duration::from_secs(7);
/// Two checks within this long mean that something keeps checking. A script that waits for the start passes only one.
const WATCHED_WITHIN: Duration = Duration::from_secs(65);

#[derive(Default)]
pub(crate) struct Drain {
    has_begun: AtomicBool,
    checks: Mutex<PassedChecks>,
}

#[derive(Default)]
struct PassedChecks {
    last: Option<Instant>,
    before_last: Option<Instant>,
}

impl Drain {
    pub(crate) fn note_passed_check(&self, now: Instant) {
        let mut checks = self.checks.lock();
        checks.before_last = checks.last.replace(now);
    }

    /// For how long to serve on, unless the settings say. Without a balancer there is nothing to wait for.
    pub(crate) fn default_period(&self, now: Instant) -> Duration {
        let is_watched = self.checks.lock().before_last.is_some_and(|at| now - at < WATCHED_WITHIN);
        if is_watched { DEFAULT_PERIOD } else { Duration::ZERO }
    }

    pub(crate) fn begin(&self) {
        self.has_begun.store(true, Relaxed);
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_broker_that_is_being_checked_waits() {
        let now = Instant::now();
        let drain = Drain::default();
        drain.note_passed_check(now);
        assert_eq!(drain.default_period(now), Duration::ZERO);
        drain.note_passed_check(now);
        assert_eq!(drain.default_period(now), DEFAULT_PERIOD);
        assert_eq!(drain.default_period(now + WATCHED_WITHIN), Duration::ZERO);
    }
}
