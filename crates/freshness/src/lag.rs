use crate::observation::Observation;

pub fn next_depth(depth: f64, arrived: f64, finished: f64) -> f64 {
    (depth + arrived - finished).max(0.0)
}

/// The wait that a new message faces. While nothing completes, the oldest message's is all there is to go by.
pub fn lag_seconds(depth: f64, throughput: f64, oldest_seconds: f64) -> f64 {
    match (depth > 0.0, throughput > 0.0) {
        (false, _) => 0.0,
        (true, true) => depth / throughput,
        (true, false) => oldest_seconds,
    }
}

/// Arrivals and throughput over the last two periods: fresh, yet steady when acks come in batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub arrival: f64,
    pub throughput: f64,
    previous: [f64; 3],
}

impl Rates {
    pub fn observe(&mut self, seen: &Observation) {
        let [seconds, arrived, completed] = self.previous;
        self.arrival = (arrived + seen.arrived) / (seconds + seen.seconds);
        self.throughput = (completed + seen.completed) / (seconds + seen.seconds);
        self.previous = [seen.seconds, seen.arrived, seen.completed];
    }
}
