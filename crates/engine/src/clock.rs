use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use freshq_protocol::Time;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// A loop whose time has already passed must not spin.
const SHORTEST_SLEEP_SECONDS: f64 = 0.001;
/// A schedule may tick years ahead, which is more than the runtime's own timers are made for.
const LONGEST_SLEEP_SECONDS: f64 = 3600.0;
const MICROS_IN_A_MILLISECOND: i64 = 1000;

/// The storage's clock, carried on between readings by the runtime's monotonic one.
pub(crate) struct Clock {
    origin: Instant,
    /// The storage's time at `origin`, in microseconds.
    time_at_origin: AtomicI64,
    put_forward: Notify,
}

impl Clock {
    /// `reading` was taken just before now.
    pub(crate) fn new(reading: Time) -> Self {
        Self { origin: Instant::now(), time_at_origin: AtomicI64::new(reading.0), put_forward: Notify::new() }
    }

    pub(crate) fn now(&self) -> Time {
        Time(self.time_at_origin.load(Relaxed) + self.micros_at(Instant::now()))
    }

    /// `reading` was taken at some moment between `asked` and now. The clock moves only as far as that proves it wrong.
    pub(crate) fn correct(&self, reading: Time, asked: Instant) {
        let earliest = reading.0 - self.micros_at(Instant::now());
        let latest = reading.0 - self.micros_at(asked);
        let before = self.time_at_origin.load(Relaxed);
        let corrected = before.clamp(earliest, latest);
        self.time_at_origin.store(corrected, Relaxed);
        // Two machines drift apart by microseconds each second, so waking at every correction would be polling. Sleeps
        // are only exact to the millisecond, so they end only when the clock moves into a later one.
        if corrected / MICROS_IN_A_MILLISECOND > before / MICROS_IN_A_MILLISECOND {
            self.put_forward.notify_waiters();
        }
    }

    /// Sleeps until `time`, or for ever if there is none. It may end early, as when the clock is put forward, so the
    /// caller must look at the clock again.
    pub(crate) async fn sleep_until(&self, time: Option<Time>) {
        let Some(time) = time else { return std::future::pending().await };
        let put_forward = self.put_forward.notified();
        let seconds = time.since(self.now()).clamp(SHORTEST_SLEEP_SECONDS, LONGEST_SLEEP_SECONDS);
        let _ = timeout(Duration::from_secs_f64(seconds), put_forward).await;
    }

    fn micros_at(&self, instant: Instant) -> i64 {
        (instant - self.origin).as_micros() as i64
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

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

    #[tokio::test(start_paused = true)]
    async fn readings_that_agree_or_lie_behind_do_not_end_a_sleep() {
        assert_eq!(simulated_sleep_with_drift(0.0).await, Duration::from_secs(600));
        assert_eq!(simulated_sleep_with_drift(-0.5).await, Duration::from_secs(600));
    }

    #[tokio::test(start_paused = true)]
    async fn a_sleep_ends_when_the_clock_is_put_forward_into_another_millisecond() {
        assert_eq!(simulated_sleep_with_drift(0.5).await, Duration::from_secs(1));
        assert_eq!(simulated_sleep_with_drift(0.000_3).await, Duration::from_secs(4));
    }

    /// It is to last ten minutes. Each second, the clock gets a reading that is `drift` seconds ahead of it.
    async fn simulated_sleep_with_drift(drift: f64) -> Duration {
        let clock = Clock::new(Time::EPOCH);
        let keep_correcting = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                clock.correct(clock.now().plus(drift), Instant::now());
            }
        };
        let began = Instant::now();
        tokio::select! {
            () = clock.sleep_until(Some(Time::EPOCH.plus(600.0))) => began.elapsed(),
            never = keep_correcting => never,
        }
    }
}
