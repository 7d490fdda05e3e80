use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use freshq_protocol::Time;

/// The database's clock, carried on by this machine's monotonic one.
pub(crate) struct Clock {
    origin: Instant,
    offset: AtomicI64,
}

impl Clock {
    /// `reading` was taken just before now.
    pub(crate) fn new(reading: Time) -> Self {
        Self { origin: Instant::now(), offset: AtomicI64::new(reading.0) }
    }

    pub(crate) fn now(&self) -> Time {
        Time(self.micros(Instant::now()) + self.offset.load(Relaxed))
    }

    /// `reading` was taken between `asked` and now. The clock moves only as far as that proves it wrong.
    pub(crate) fn correct(&self, reading: Time, asked: Instant) {
        let (least, most) = (reading.0 - self.micros(Instant::now()), reading.0 - self.micros(asked));
        self.offset.store(self.offset.load(Relaxed).clamp(least, most), Relaxed);
    }

    fn micros(&self, at: Instant) -> i64 {
        (at - self.origin).as_micros() as i64
    }
}
