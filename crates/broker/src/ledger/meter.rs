use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

/// What one broker saw of a group since the last reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reading {
    pub(crate) arrived: f64,
    pub(crate) refused: f64,
    pub(crate) completed: f64,
    pub(crate) late: f64,
    /// Of consumers that send no heartbeats: their pops, their time under a lease, and their time parked.
    pub(crate) pops: f64,
    pub(crate) leased_seconds: f64,
    pub(crate) parked_seconds: f64,
    /// The most partitions that had runnable work at once.
    pub(crate) runnable: u32,
}

impl Reading {
    pub(crate) fn add(&mut self, other: &Self, scale: f64) {
        self.arrived += scale * other.arrived;
        self.refused += scale * other.refused;
        self.completed += scale * other.completed;
        self.late += scale * other.late;
        self.pops += scale * other.pops;
        self.leased_seconds += scale * other.leased_seconds;
        self.parked_seconds += scale * other.parked_seconds;
        self.runnable = self.runnable.max(other.runnable);
    }
}

/// A consumer that tells nothing of itself is either under a lease or parked, so the time spent in
/// those two states counts such workers.
pub(crate) struct Meter {
    pub(crate) reading: Reading,
    leases: i32,
    parked: i32,
    since: Time,
}

impl Meter {
    pub(super) fn new(now: Time) -> Self {
        Self { reading: Reading::default(), leases: 0, parked: 0, since: now }
    }

    pub(crate) fn change(&mut self, leases: i32, parked: i32, now: Time) {
        let seconds = now.since(self.since);
        self.reading.leased_seconds += seconds * f64::from(self.leases);
        self.reading.parked_seconds += seconds * f64::from(self.parked);
        (self.leases, self.parked, self.since) = (self.leases + leases, self.parked + parked, now);
    }

    pub(crate) fn take(&mut self, now: Time) -> Reading {
        self.change(0, 0, now);
        std::mem::take(&mut self.reading)
    }
}
