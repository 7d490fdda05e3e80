use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

/// What one broker saw of a group since the last reading. Brokers send it to each other, so its names must stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub arrived: f64,
    pub refused: f64,
    pub completed: f64,
    pub late: f64,
    /// Deliveries that a consumer reported as failed, and messages that became dead letters for another reason.
    pub failed: f64,
    /// Messages whose lease ran out.
    pub expired: f64,
    /// Messages that will never be completed: dead letters, and those that were dropped in place of that.
    pub given_up: f64,
    /// Acks that asked for a retry after a delay.
    pub put_off: f64,
    /// The longest wait that has ended, in seconds. One that falls between two readings of the backlog shows only here.
    pub longest_wait: f64,
    /// This field and the next two count only consumers that send no heartbeats.
    pub pops: f64,
    pub leased_seconds: f64,
    pub parked_seconds: f64,
    /// The most partitions that had runnable work at once.
    pub runnable: u32,
}

impl Reading {
    /// Scales the other's rates, and leaves out its troubles. Each of those must count just once.
    pub fn add_rates(&mut self, other: &Self, scale: f64) {
        self.arrived += scale * other.arrived;
        self.refused += scale * other.refused;
        self.completed += scale * other.completed;
        self.put_off += scale * other.put_off;
        self.pops += scale * other.pops;
        self.leased_seconds += scale * other.leased_seconds;
        self.parked_seconds += scale * other.parked_seconds;
        self.runnable = self.runnable.max(other.runnable);
    }

    pub fn add_troubles(&mut self, other: &Self) {
        self.late += other.late;
        self.failed += other.failed;
        self.expired += other.expired;
        self.given_up += other.given_up;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }
}

/// A consumer that tells nothing of itself is either under a lease or parked. So the time spent in those two states
/// says how many such workers there are.
pub(super) struct Meter {
    pub(super) reading: Reading,
    leases: usize,
    parked: usize,
    counted_until: Time,
}

impl Meter {
    pub(super) fn new(now: Time) -> Self {
        Self { reading: Reading::default(), leases: 0, parked: 0, counted_until: now }
    }

    pub(super) fn set_leases(&mut self, leases: usize, now: Time) {
        if leases != self.leases {
            self.count_time(now);
            self.leases = leases;
        }
    }

    pub(super) fn park(&mut self, now: Time) {
        self.count_time(now);
        self.parked += 1;
    }

    pub(super) fn unpark(&mut self, now: Time) {
        self.count_time(now);
        self.parked -= 1;
    }

    pub(super) fn has_workers(&self) -> bool {
        self.leases > 0 || self.parked > 0
    }

    pub(super) fn take(&mut self, now: Time) -> Reading {
        self.count_time(now);
        std::mem::take(&mut self.reading)
    }

    fn count_time(&mut self, now: Time) {
        let seconds = now.since(self.counted_until);
        self.reading.leased_seconds += seconds * self.leases as f64;
        self.reading.parked_seconds += seconds * self.parked as f64;
        self.counted_until = now;
    }
}
