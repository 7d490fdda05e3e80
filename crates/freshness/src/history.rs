//! A group's last minute.

use std::collections::VecDeque;

use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

use crate::errors::Errors;
use crate::observation::Observation;

const KEPT_SECONDS: f64 = 60.0;
/// Observations are added up over this long, so that a group takes little memory.
const SLICE_SECONDS: f64 = 5.0;
/// The latest deliveries are those of this many seconds or, if that gives fewer, this many deliveries.
const LATEST_SECONDS: f64 = 5.0;
const LATEST_DELIVERIES: f64 = 20.0;
/// A wait that is this much longer than the last look let expect has gone on while nobody was measuring.
const UNSEEN_SECONDS: f64 = 2.0;

const LEASE_EXPIRED: &str = "a lease ran out before its ack, as when a worker dies or hangs";

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Oldest first.
    slices: VecDeque<Slice>,
    last_oldest_seconds: f64,
}

#[derive(Clone, Debug, Default)]
struct Slice {
    began_at: Time,
    sums: Sums,
    errors: Errors,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    offered: f64,
    completed: f64,
    late: f64,
    failed: f64,
    given_up: f64,
    busy_seconds: f64,
    longest_wait: f64,
    longest_unseen_wait: f64,
}

/// How a group has done lately. Brokers send it to each other, so its names must stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recent {
    /// The messages that ended in the last minute in time, and those that were late or were given up.
    pub on_time: f64,
    pub not_on_time: f64,
    /// This field and the next two count the latest deliveries.
    pub completed: f64,
    pub failed: f64,
    pub given_up: f64,
    /// What one of them took.
    pub handler_seconds: Option<f64>,
    /// Messages a second over the same time, with those that backpressure turned away.
    pub offered_rate: f64,
    pub last_error: Option<String>,
    pub commonest_error: Option<String>,
    /// In the last minute.
    pub longest_wait: f64,
    /// The same, of the waits that had passed before any broker measured them.
    pub longest_unseen_wait: f64,
    /// The most workers that could have been busy at once, in the last period.
    pub runnable: u32,
    /// Whether something is known to start the workers that are asked for.
    pub is_elastic: bool,
    /// Whether more workers have brought no more throughput. The keeper tells that.
    pub is_on_plateau: bool,
}

impl History {
    pub fn observe(&mut self, seen: &Observation, now: Time) -> Recent {
        self.slices.retain(|slice| now.since(slice.began_at) < KEPT_SECONDS + SLICE_SECONDS);
        if self.slices.back().is_none_or(|last| now.since(last.began_at) > SLICE_SECONDS) {
            self.slices.push_back(Slice { began_at: now.plus(-seen.seconds.min(SLICE_SECONDS)), ..Slice::default() });
        }
        let sums = Sums::of(seen, self.last_oldest_seconds);
        self.last_oldest_seconds = seen.oldest_seconds;
        if let Some(slice) = self.slices.back_mut() {
            slice.sums.add(&sums);
            if seen.expired > 0.0 {
                slice.errors.add(LEASE_EXPIRED, seen.expired);
            }
            slice.errors.add_all(&seen.errors);
        }
        self.sum_up(seen, now)
    }

    fn sum_up(&self, seen: &Observation, now: Time) -> Recent {
        let mut minute = Sums::default();
        let mut errors = Errors::default();
        for slice in &self.slices {
            minute.add(&slice.sums);
            errors.add_all(&slice.errors);
        }
        let mut latest = Sums::default();
        let mut seconds = 0.0;
        for slice in self.slices.iter().rev() {
            latest.add(&slice.sums);
            seconds = now.since(slice.began_at);
            if seconds >= LATEST_SECONDS && latest.deliveries() >= LATEST_DELIVERIES {
                break;
            }
        }
        let is_timed = latest.deliveries() > 0.0 && latest.busy_seconds > 0.0;
        Recent {
            on_time: (minute.completed - minute.late).max(0.0),
            not_on_time: minute.late + minute.given_up,
            completed: latest.completed,
            failed: latest.failed,
            given_up: latest.given_up,
            handler_seconds: is_timed.then(|| latest.busy_seconds / latest.deliveries()),
            offered_rate: latest.offered / seconds.max(seen.seconds),
            last_error: errors.latest(),
            commonest_error: errors.commonest(),
            longest_wait: minute.longest_wait,
            longest_unseen_wait: minute.longest_unseen_wait,
            runnable: seen.runnable_partitions,
            is_elastic: seen.elastic,
            is_on_plateau: false,
        }
    }
}

impl Sums {
    fn of(seen: &Observation, last_oldest_seconds: f64) -> Self {
        let longest_wait = seen.longest_wait.max(seen.oldest_seconds);
        let was_unseen = longest_wait > last_oldest_seconds + UNSEEN_SECONDS;
        Self {
            offered: seen.arrived + seen.refused,
            completed: seen.completed,
            late: seen.late,
            failed: seen.failed + seen.expired,
            given_up: seen.given_up,
            busy_seconds: seen.busy_seconds,
            longest_wait,
            longest_unseen_wait: if was_unseen { longest_wait } else { 0.0 },
        }
    }

    fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.completed += other.completed;
        self.late += other.late;
        self.failed += other.failed;
        self.given_up += other.given_up;
        self.busy_seconds += other.busy_seconds;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.longest_unseen_wait = self.longest_unseen_wait.max(other.longest_unseen_wait);
    }

    fn deliveries(&self) -> f64 {
        self.completed + self.failed
    }
}

impl Recent {
    /// One poison message in a quiet queue is no reason to call anyone.
    const FEWEST_TO_BREAK: f64 = 3.0;

    /// The share of the latest deliveries that failed.
    pub fn failure_rate(&self) -> f64 {
        if self.failed > 0.0 { self.failed / (self.failed + self.completed) } else { 0.0 }
    }

    pub(crate) fn mostly_fails(&self) -> bool {
        self.failure_rate() > 0.5
    }

    pub(crate) fn mostly_gives_up(&self) -> bool {
        self.given_up >= Self::FEWEST_TO_BREAK && self.given_up > self.completed
    }

    /// Of the messages that ended in the last minute or are overdue now, the share that kept a promise of `within`
    /// seconds. Those that wait are taken to have come evenly.
    pub fn on_time_share(&self, within: f64, depth: f64, oldest_seconds: f64) -> f64 {
        let overdue = if oldest_seconds > within { (depth * (1.0 - within / oldest_seconds)).max(1.0) } else { 0.0 };
        let not_on_time = self.not_on_time + overdue;
        if not_on_time > 0.0 { self.on_time / (self.on_time + not_on_time) } else { 1.0 }
    }

    /// Whether it tells of no trouble, so that it can be forgotten.
    pub fn is_unremarkable(&self) -> bool {
        self.not_on_time == 0.0 && self.failed == 0.0 && self.last_error.is_none()
    }
}
