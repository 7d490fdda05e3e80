//! How much to claim. What a consumer holds, no other can start, so it claims for its free workers, and beyond that
//! only what they will get through in a moment.

use std::time::Duration;

/// Claiming this far ahead hides the time that a claim takes, unless the broker is far away.
const SHORTEST_LEAD: Duration = Duration::from_millis(20);
/// The share that the newest range has in the mean.
const NEWEST_WEIGHT: f64 = 0.2;
/// A mean hides a few slow ranges among many quick ones, so claiming ahead must be earned.
const QUICK_FOR_EACH_AHEAD: usize = 16;

/// What the next claim is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Demand {
    pub(super) ranges: usize,
    /// Only a claim for a free worker waits for messages, since nobody knows when a busy one will be free.
    pub(super) may_wait: bool,
}

/// A consumer's workers, in ranges.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) allowed: usize,
    pub(super) running: usize,
    pub(super) waiting: usize,
}

#[derive(Default)]
pub(super) struct Pace {
    /// What a range has taken lately.
    mean_seconds: Option<f64>,
    /// How many ranges have ended since one was slow enough to make others be handed back.
    quick_in_a_row: usize,
    has_backlog: bool,
    pub(super) round_trip: Duration,
}

impl Pace {
    pub(super) fn note_ended(&mut self, took: Duration) {
        let seconds = took.as_secs_f64();
        self.mean_seconds = Some(self.mean_seconds.map_or(seconds, |mean| mean + (seconds - mean) * NEWEST_WEIGHT));
        self.quick_in_a_row = if took < self.patience() { self.quick_in_a_row + 1 } else { 0 };
    }

    pub(super) fn note_claimed(&mut self, is_full: bool) {
        self.has_backlog = is_full;
    }

    /// The ranges that were claimed ahead have not started, so those that run are slower than the last ones.
    pub(super) fn note_stuck(&mut self) {
        self.quick_in_a_row = 0;
    }

    /// A range that has waited this long for a worker is handed back, since another consumer may be idle.
    pub(super) fn patience(&self) -> Duration {
        self.lead() * 5 / 2
    }

    /// None if nothing is to be claimed now.
    pub(super) fn demand(&self, Load { allowed, running, waiting }: Load) -> Option<Demand> {
        let free = allowed.saturating_sub(running);
        let ranges = (free + self.ranges_ahead(allowed)).saturating_sub(waiting);
        (ranges > 0 && (free > 0 || self.has_backlog)).then_some(Demand { ranges, may_wait: free > 0 })
    }

    fn ranges_ahead(&self, workers: usize) -> usize {
        let Some(mean_seconds) = self.mean_seconds.filter(|_| self.has_backlog) else { return 0 };
        let ranges = workers as f64 * self.lead().as_secs_f64() / mean_seconds;
        (ranges as usize).min(self.quick_in_a_row / QUICK_FOR_EACH_AHEAD)
    }

    fn lead(&self) -> Duration {
        SHORTEST_LEAD.max(2 * self.round_trip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Load = Load { allowed: 2, running: 2, waiting: 0 };

    fn after_ranges_of(millis: u64) -> Pace {
        let mut pace = Pace::default();
        (0..1000).for_each(|_| pace.note_ended(Duration::from_millis(millis)));
        pace.note_claimed(true);
        pace
    }

    #[test]
    fn slow_handlers_claim_only_for_free_workers() {
        for pace in [Pace::default(), after_ranges_of(200)] {
            assert_eq!(pace.demand(BUSY), None);
            assert_eq!(pace.demand(Load { running: 1, ..BUSY }), Some(Demand { ranges: 1, may_wait: true }));
        }
    }

    #[test]
    fn quick_handlers_claim_ahead_while_there_is_a_backlog_and_they_move() {
        let mut pace = after_ranges_of(4);
        assert_eq!(pace.demand(Load { waiting: 3, ..BUSY }), Some(Demand { ranges: 7, may_wait: false }));
        pace.note_stuck();
        assert_eq!(pace.demand(BUSY), None);

        let mut pace = after_ranges_of(4);
        pace.note_ended(Duration::from_millis(60));
        assert_eq!(pace.demand(BUSY), None);

        let mut pace = after_ranges_of(4);
        pace.note_claimed(false);
        assert_eq!(pace.demand(BUSY), None);
    }

    #[test]
    fn a_distant_broker_is_asked_further_ahead() {
        let pace = Pace { round_trip: Duration::from_millis(100), ..after_ranges_of(40) };
        assert_eq!(pace.demand(BUSY), Some(Demand { ranges: 10, may_wait: false }));
    }
}
