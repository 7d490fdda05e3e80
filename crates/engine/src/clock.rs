use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use freshq_protocol::Time;
use tokio::time::Instant;

/// The storage's clock, carried on between readings by the runtime's monotonic one.
pub(crate) struct Clock {
    origin: Instant,
    /// The storage's time at `origin`, in microseconds.
    time_at_origin: AtomicI64,
}

impl Clock {
    /// `reading` was taken just before now.
    pub(crate) fn new(reading: Time) -> Self {
        Self { origin: Instant::now(), time_at_origin: AtomicI64::new(reading.0) }
    }

    pub(crate) fn now(&self) -> Time {
        Time(self.time_at_origin.load(Relaxed) + self.micros_at(Instant::now()))
    }

    /// `reading` was taken at some moment between `asked` and now. The clock moves only as far as that proves it wrong.
    pub(crate) fn correct(&self, reading: Time, asked: Instant) {
        let earliest = reading.0 - self.micros_at(Instant::now());
        let latest = reading.0 - self.micros_at(asked);
        let corrected = self.time_at_origin.load(Relaxed).clamp(earliest, latest);
        self.time_at_origin.store(corrected, Relaxed);
    }

    fn micros_at(&self, instant: Instant) -> i64 {
        (instant - self.origin).as_micros() as i64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reading_moves_the_clock_only_as_far_as_it_proves() {
        let clock = Clock::new(Time::EPOCH.plus(100.0));
        let asked = Instant::now();
        tokio::time::advance(Duration::from_secs(2)).await;
        clock.correct(Time::EPOCH.plus(101.0), asked);
        assert_eq!(clock.now(), Time::EPOCH.plus(102.0));
        clock.correct(Time::EPOCH.plus(50.0), asked);
        assert_eq!(clock.now(), Time::EPOCH.plus(52.0));
    }
}
