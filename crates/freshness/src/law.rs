//! The scaling law: follow the measured load, but grow only when the promise's slack is about to run out.

use std::collections::VecDeque;

use freshq_protocol::Promise;

use crate::observation::Observation;

/// The estimate of a worker's rate remembers at least this many completions.
const SAMPLE: f64 = 20.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Law {
    offered_rate: f64,
    completed: f64,
    busy_seconds: f64,
    /// What was wanted in each period of the last reaction time, and the partitions that were runnable.
    recent: VecDeque<(f64, u32)>,
    desired: Option<u32>,
    plateau: Plateau,
}

#[derive(Clone, Debug)]
pub(crate) struct Advice {
    pub(crate) workers: u32,
    pub(crate) reason: String,
    /// More than the maximum would be needed.
    pub(crate) short: bool,
    pub(crate) is_on_plateau: bool,
}

impl Law {
    /// Completions per busy worker-second, once there have been any.
    pub(crate) fn worker_rate(&self) -> Option<f64> {
        (self.completed > 0.0 && self.busy_seconds > 0.0).then(|| self.completed / self.busy_seconds)
    }

    pub(crate) fn advise(&mut self, promise: &Promise, seen: &Observation) -> Advice {
        self.measure(promise, seen);
        let current = self.desired.unwrap_or(seen.workers).clamp(promise.min_workers, promise.max_workers);
        let (want, mut workers, mut reason) = match self.worker_rate() {
            Some(rate) => self.follow_load(promise, seen, current, rate),
            None if seen.depth > 0.0 => (0.0, current.max(1), "no message has completed yet".to_owned()),
            None => (0.0, 0, "nothing is waiting".to_owned()),
        };
        let mut short = want > f64::from(promise.max_workers);
        let runnable = self.recent.iter().map(|(_, runnable)| *runnable).max().unwrap_or(seen.runnable_partitions);
        let mut is_on_plateau = false;
        if workers > runnable.max(1) && seen.depth > f64::from(workers) {
            workers = runnable.max(1);
            short = short && runnable >= promise.max_workers;
            reason = match runnable {
                // Partitions limit nothing yet while each worker could have another beside it.
                2.. if seen.workers < runnable => format!("{reason}; add workers, up to {runnable}"),
                0 => format!("partition {:?} is blocked until its retry is due", seen.oldest_partition),
                1 => format!(
                    "the backlog is all in partition {:?}, which one worker reads in order",
                    seen.oldest_partition
                ),
                _ => format!("only {runnable} partitions have work, the oldest in {:?}", seen.oldest_partition),
            };
        } else if let Some(cap) = self.plateau.cap(promise, seen).filter(|cap| workers > *cap) {
            workers = cap;
            is_on_plateau = true;
            reason = "more workers brought no more throughput, so something that they share is the limit".to_owned();
        } else if short {
            reason =
                format!("{reason}; {} workers are needed, and the maximum is {}", want.ceil(), promise.max_workers);
        }
        let workers = workers.min(runnable.max(current).max(1)).clamp(promise.min_workers, promise.max_workers);
        self.desired = Some(workers);
        Advice { workers, reason, short, is_on_plateau }
    }

    fn measure(&mut self, promise: &Promise, seen: &Observation) {
        let offered = (seen.arrived + seen.refused) / seen.seconds;
        // Three standard deviations of a Poisson count: a real change, not noise.
        let noise = 3.0 * (self.offered_rate * seen.seconds).max(1.0).sqrt();
        let jumped = (offered - self.offered_rate).abs() * seen.seconds > noise;
        let weight = if jumped { 1.0 } else { (seen.seconds / promise.max_lag_seconds).min(1.0) };
        self.offered_rate += (offered - self.offered_rate) * weight;

        let keep = (SAMPLE / self.completed.max(SAMPLE)).max(0.3);
        self.completed = self.completed * keep + seen.completed;
        self.busy_seconds = self.busy_seconds * keep + seen.busy_seconds;
    }

    /// Returns the workers wanted, the workers to run, and why.
    fn follow_load(&mut self, promise: &Promise, seen: &Observation, current: u32, rate: f64) -> (f64, u32, String) {
        let within = promise.max_lag_seconds;
        let running = f64::from(current);
        let react = promise.startup_seconds + seen.seconds;
        let slack = (within - react).max(seen.seconds);
        let headroom = (4.0 * (1.0 - 0.8 * within / react)).max(1.0);
        let load = headroom * self.offered_rate / rate;
        let backlog = seen.depth / rate;
        let want = (load + backlog / (6.0 * within)).max((backlog - f64::from(seen.workers) * react) / slack);

        self.recent.push_front((want, seen.runnable_partitions));
        self.recent.truncate(((react / seen.seconds).round() as usize).max(1));
        let highest = self.recent.iter().map(|(want, _)| *want).fold(0.0, f64::max);
        // None only with nothing waiting or leased, and less than a message expected within the promise.
        let idle = seen.depth == 0.0 && self.offered_rate * within < 0.5;
        let lower = if idle { highest.round() } else { highest.round().max(1.0) };
        let workers = if !idle && backlog + (load - running) * react > 0.8 * slack * running {
            running.max(want.ceil())
        } else if highest <= 0.95 * running && backlog <= 0.5 * slack * lower {
            lower
        } else {
            running
        };
        let reason = format!(
            "{:.0} messages a second arrive, {:.0} wait, and a worker completes {rate:.1} a second",
            self.offered_rate, seen.depth
        );
        (want, workers as u32, reason)
    }
}

/// Notices when throughput stops following the number of workers.
#[derive(Clone, Copy, Debug, Default)]
struct Plateau {
    /// Workers and throughput when growth last paid off.
    base: Option<(u32, f64)>,
    /// For how long half as many workers again have brought under a tenth more.
    flat_seconds: f64,
}

impl Plateau {
    fn cap(&mut self, promise: &Promise, seen: &Observation) -> Option<u32> {
        let throughput = seen.completed / seen.seconds;
        let saturated = seen.workers > 0 && seen.depth > 2.0 * f64::from(seen.workers);
        // Try again now and then: the limit may have lifted.
        if !saturated || self.flat_seconds > 12.0 * promise.max_lag_seconds.max(seen.seconds) {
            *self = Self::default();
            return None;
        }
        match self.base {
            Some((workers, base)) if seen.workers > workers && throughput < 1.1 * base => {
                self.flat_seconds += if 2 * seen.workers >= 3 * workers { seen.seconds } else { 0.0 };
            }
            _ => *self = Self { base: Some((seen.workers, throughput)), flat_seconds: 0.0 },
        }
        (self.flat_seconds > 2.5 * seen.seconds).then_some(seen.workers)
    }
}

/// The workers that member `rank` of `members` should run, so that all together run `desired`.
pub fn share(desired: u32, members: u32, rank: u32) -> u32 {
    desired / members + u32::from(rank < desired % members)
}
