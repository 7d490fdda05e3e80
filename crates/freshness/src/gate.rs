use freshq_protocol::Promise;
use serde::{Deserialize, Serialize};

use crate::observation::Observation;

/// The backlog allowed while nothing is known of the workers' pace.
const DEPTH_CAP: f64 = 10_000.0;

/// A token bucket for a queue's producers, which holds its backlog to what can start within 0.8 of the promise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// The backlog that may stand.
    pub burst: f64,
    /// What is left of that now; negative when the backlog is already larger.
    pub credit: f64,
    /// Messages a second.
    pub rate: f64,
    /// Seconds to drain to half the promise, from a tenth of the promise to all of it.
    pub retry_after: f64,
}

impl Gate {
    pub(crate) fn new(promise: &Promise, seen: &Observation, desired: u32, worker_rate: Option<f64>) -> Self {
        let within = promise.max_lag_seconds;
        let Some(worker_rate) = worker_rate.filter(|_| seen.workers > 0) else {
            return Self { burst: DEPTH_CAP, credit: DEPTH_CAP - seen.depth, rate: 1.0, retry_after: within };
        };
        // Workers that are not running count only if something can start them, and only once it has.
        let reachable = if seen.elastic { promise.max_workers.max(seen.workers) } else { seen.workers };
        let reachable = match seen.depth > f64::from(reachable) {
            true => reachable.min(seen.runnable_partitions.max(1)),
            false => reachable,
        };
        let ready = seen.workers.min(reachable);
        let starting = desired.clamp(ready, reachable) - ready;
        let span = 0.8 * within;
        let worker_seconds = f64::from(ready) * span
            + f64::from(starting) * (span - promise.startup_seconds).max(0.0)
            + f64::from(reachable - ready - starting) * (span - promise.startup_seconds - seen.seconds).max(0.0);
        // At least one message, so that a trickle keeps the workers' rate measured.
        let burst = (worker_seconds * worker_rate).max(1.0);
        let rate = f64::from(reachable) * worker_rate;
        let retry_after = (seen.depth / rate - 0.5 * within).clamp(0.1 * within, within);
        Self { burst, credit: burst - seen.depth, rate, retry_after }
    }

    /// Whichever admits less in the next second.
    pub fn tighter(self, other: Self) -> Self {
        if self.credit + self.rate <= other.credit + other.rate { self } else { other }
    }
}
