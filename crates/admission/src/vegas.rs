use std::time::Duration;

/// Round trips between two decisions, which makes one slow commit count for little.
const ROUND: u32 = 32;
/// Rounds after which the fastest round trip is measured anew, with one request in flight.
const REMEASURE_EVERY: u32 = 64;

/// Finds how many requests to keep in flight, as TCP Vegas does: `limit × (1 − fastest / recent)`
/// estimates how many of them only stand in a queue.
///
/// It suits requests that carry batches. One that stands in a queue could have gone on filling
/// instead, so the limit grows only while next to none do.
#[derive(Clone, Debug)]
pub struct Vegas {
    limit: usize,
    max: usize,
    /// The best round's mean of round trip over size.
    fastest: f64,
    seconds: f64,
    size: f64,
    samples: u32,
    busiest: usize,
    rounds: u32,
}

impl Vegas {
    pub fn new(max: usize) -> Self {
        Self {
            limit: 1,
            max: max.max(1),
            fastest: f64::INFINITY,
            seconds: 0.0,
            size: 0.0,
            samples: 0,
            busiest: 0,
            rounds: 0,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// `size` is the request's expected round trip in any fixed unit, which makes large and small
    /// ones comparable. `demand` counts those in flight with it, and one more if work was held back.
    pub fn observe(&mut self, round_trip: Duration, size: f64, demand: usize) {
        self.seconds += round_trip.as_secs_f64();
        self.size += size;
        self.busiest = self.busiest.max(demand);
        self.samples += 1;
        if self.samples < ROUND {
            return;
        }
        let recent = self.seconds / self.size;
        self.fastest = self.fastest.min(recent);
        let queued = self.limit as f64 * (1.0 - self.fastest / recent);
        self.rounds += 1;
        if self.rounds.is_multiple_of(REMEASURE_EVERY) {
            self.limit = 1;
            self.fastest = f64::INFINITY;
        } else if queued > 0.7 && 2 * self.busiest >= self.limit {
            self.limit = (self.limit - 1).max(1);
        } else if queued < 0.25 && self.busiest > self.limit {
            self.limit = (self.limit + 1).min(self.max);
        }
        self.seconds = 0.0;
        self.size = 0.0;
        self.samples = 0;
        self.busiest = 0;
    }
}
