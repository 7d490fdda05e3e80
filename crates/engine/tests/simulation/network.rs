//! What lies between one engine and the storage.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use freshq_engine::storage::{Fate, Link, Trip};
use tokio::time::Instant;

/// No statement takes effect later than this after it was sent.
pub(crate) const LONGEST_TRIP: Duration = Duration::from_millis(2100);
/// An engine's clock is behind the storage's by the time that a reply takes, so by less than this.
pub(crate) const CLOCK_ERROR: Duration = Duration::from_millis(25);

pub(crate) struct Network {
    /// The share of statements that meet trouble.
    trouble: f64,
    calm_from: Instant,
    is_cut: AtomicBool,
}

impl Network {
    pub(crate) fn new(trouble: f64, calm_from: Instant) -> Self {
        Self { trouble, calm_from, is_cut: AtomicBool::new(false) }
    }

    /// Statements that are on their way still arrive.
    pub(crate) fn cut(&self) {
        self.is_cut.store(true, Relaxed);
    }
}

impl Link for Network {
    fn next_trip(&self) -> Trip {
        let usual = Trip { there: millis(0..4), back: millis(0..4), fate: Fate::Answered };
        if self.is_cut.load(Relaxed) {
            return Trip { fate: Fate::Refused, ..usual };
        }
        if Instant::now() >= self.calm_from || !chance(self.trouble) {
            return usual;
        }
        match fastrand::u8(0..6) {
            0 => Trip { fate: Fate::Refused, ..usual },
            1 => Trip { fate: Fate::ReplyLost, ..usual },
            2 => Trip { fate: Fate::Late(millis(0..2000)), ..usual },
            3 => Trip { there: millis(200..1500), ..usual },
            _ => Trip { there: millis(0..100), back: millis(0..20), ..usual },
        }
    }
}

pub(crate) fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

pub(crate) fn chance(share: f64) -> bool {
    fastrand::f64() < share
}

pub(crate) fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}
