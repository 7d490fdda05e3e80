//! A group's last minute.

use std::collections::VecDeque;

use freshq_protocol::Time;
use serde::{Deserialize, Serialize};

use crate::errors::Errors;
use crate::observation::Observation;

const KEPT_SECONDS: f64 = 60.0;
/// Observations are added up over this long, so that a group takes little memory.
const SLICE_SECONDS: f64 = 5.0;
/// With those that stay past their minute.
const MOST_SLICES: usize = 20;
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
    /// The work since a delivery last ended. It counts once one does.
    unfinished: Unfinished,
}

#[derive(Clone, Copy, Debug, Default)]
struct Unfinished {
    /// For how long any worker has been busy, and all of them together.
    seconds: f64,
    busy_seconds: f64,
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
    put_off: f64,
    busy_seconds: f64,
    longest_wait: f64,
    longest_unseen_wait: f64,
    longest_hold: f64,
    greatest_depth: f64,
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
    /// The longest that workers were busy before one of them ended a delivery, and for how long they have been since.
    pub longest_hold: f64,
    pub current_hold: f64,
    pub last_error: Option<String>,
    /// Of the latest deliveries.
    pub commonest_error: Option<String>,
    /// These two are of the last minute.
    pub greatest_depth: f64,
    pub longest_wait: f64,
    /// The longest of the waits that had passed before any broker measured them.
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
        self.forget_old(seen.retrying > 0.0, now);
        if self.slices.back().is_none_or(|last| now.since(last.began_at) > SLICE_SECONDS) {
            self.slices.push_back(Slice { began_at: now.plus(-seen.seconds.min(SLICE_SECONDS)), ..Slice::default() });
        }
        let mut sums = Sums::of(seen, self.last_oldest_seconds);
        self.last_oldest_seconds = seen.oldest_seconds;
        if seen.busy_seconds == 0.0 && sums.handled() == 0.0 {
            // Whatever was being worked on has been handed back.
            self.unfinished = Unfinished::default();
        }
        self.unfinished.seconds += seen.busy_seconds.min(seen.seconds);
        self.unfinished.busy_seconds += seen.busy_seconds;
        if sums.handled() > 0.0 {
            let ended = std::mem::take(&mut self.unfinished);
            sums.busy_seconds = ended.busy_seconds;
            sums.longest_hold = ended.seconds;
        }
        let slice = self.slices.back_mut().expect("there is one by now");
        slice.sums.add(&sums);
        if seen.expired > 0.0 {
            slice.errors.add(LEASE_EXPIRED, seen.expired);
        }
        slice.errors.add_all(&seen.errors);
        self.sum_up(seen, now)
    }

    /// A long backoff must not make a group that fails everything look well between its rounds. So while messages wait
    /// for a retry, failures stay past their minute, unless messages have been completed or given up since.
    fn forget_old(&mut self, has_retries: bool, now: Time) {
        let has_settled_failures =
            |slice: &Slice| slice.sums.completed > slice.sums.failed || slice.sums.given_up > 0.0;
        let settled_until = self.slices.iter().rfind(|slice| has_settled_failures(slice)).map(|slice| slice.began_at);
        let may_be_retried =
            |slice: &Slice| has_retries && slice.sums.failed > 0.0 && Some(slice.began_at) > settled_until;
        self.slices.retain(|slice| slice.is_recent(now) || may_be_retried(slice));
        self.slices.drain(..self.slices.len().saturating_sub(MOST_SLICES));
    }

    /// How many slices, from the newest back, hold the latest deliveries.
    fn count_latest(&self, now: Time) -> usize {
        let mut deliveries = 0.0;
        let is_enough = |slice: &Slice| {
            deliveries += slice.sums.deliveries();
            deliveries >= LATEST_DELIVERIES && now.since(slice.began_at) >= LATEST_SECONDS
        };
        self.slices.iter().rev().position(is_enough).map_or(self.slices.len(), |index| index + 1)
    }

    fn sum_up(&self, seen: &Observation, now: Time) -> Recent {
        let minute = Sums::over(self.slices.iter().filter(|slice| slice.is_recent(now)));
        let first_of_latest = self.slices.len() - self.count_latest(now);
        let latest_slices = || self.slices.range(first_of_latest..);
        let latest = Sums::over(latest_slices());
        let mut latest_errors = Errors::default();
        latest_slices().for_each(|slice| latest_errors.add_all(&slice.errors));
        let offered = Sums::over(latest_slices().filter(|slice| slice.is_recent(now))).offered;
        let seconds = latest_slices().next().map_or(0.0, |first| now.since(first.began_at)).min(KEPT_SECONDS);
        let is_timed = latest.handled() > 0.0 && latest.busy_seconds > 0.0;
        Recent {
            on_time: (minute.completed - minute.late).max(0.0),
            not_on_time: minute.late + minute.given_up,
            // Another broker's completions are scaled to the leader's period, so they need not be whole.
            completed: latest.completed.round(),
            failed: latest.failed,
            given_up: latest.given_up,
            handler_seconds: is_timed.then(|| latest.busy_seconds / latest.handled()),
            offered_rate: offered / seconds.max(seen.seconds),
            longest_hold: latest.longest_hold,
            current_hold: self.unfinished.seconds,
            last_error: self.slices.iter().rev().find_map(|slice| slice.errors.latest()),
            commonest_error: latest_errors.commonest(),
            greatest_depth: minute.greatest_depth,
            longest_wait: minute.longest_wait,
            longest_unseen_wait: minute.longest_unseen_wait,
            runnable: seen.runnable_partitions,
            is_elastic: seen.elastic,
            is_on_plateau: false,
        }
    }
}

impl Slice {
    fn is_recent(&self, now: Time) -> bool {
        now.since(self.began_at) < KEPT_SECONDS + SLICE_SECONDS
    }
}

impl Sums {
    fn over<'a>(slices: impl Iterator<Item = &'a Slice>) -> Self {
        let mut sums = Self::default();
        slices.for_each(|slice| sums.add(&slice.sums));
        sums
    }

    /// Without the workers' time.
    fn of(seen: &Observation, last_oldest_seconds: f64) -> Self {
        let longest_wait = seen.longest_wait.max(seen.oldest_seconds);
        let was_unseen = longest_wait > last_oldest_seconds + UNSEEN_SECONDS;
        Self {
            offered: seen.arrived + seen.refused,
            completed: seen.completed,
            late: seen.late,
            failed: seen.failed + seen.expired,
            given_up: seen.given_up,
            put_off: seen.put_off,
            greatest_depth: seen.depth,
            longest_wait,
            longest_unseen_wait: if was_unseen { longest_wait } else { 0.0 },
            ..Self::default()
        }
    }

    fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.completed += other.completed;
        self.late += other.late;
        self.failed += other.failed;
        self.given_up += other.given_up;
        self.put_off += other.put_off;
        self.busy_seconds += other.busy_seconds;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.longest_unseen_wait = self.longest_unseen_wait.max(other.longest_unseen_wait);
        self.longest_hold = self.longest_hold.max(other.longest_hold);
        self.greatest_depth = self.greatest_depth.max(other.greatest_depth);
    }

    fn deliveries(&self) -> f64 {
        self.completed + self.failed
    }

    /// A message that is put off has taken a handler's time, although it has neither failed nor succeeded.
    fn handled(&self) -> f64 {
        self.deliveries() + self.put_off
    }
}

impl Recent {
    /// A few retries in a quiet queue are no reason to alert, and one poison message is none to call anyone.
    const FEWEST_FAILURES: f64 = 5.0;
    const FEWEST_GIVEN_UP: f64 = 3.0;

    /// The share of the latest deliveries that failed.
    pub fn failure_rate(&self) -> f64 {
        if self.failed > 0.0 { self.failed / (self.failed + self.completed) } else { 0.0 }
    }

    pub(crate) fn has_more_failed_than_completed(&self) -> bool {
        self.failed > self.completed
    }

    pub(crate) fn mostly_fails(&self) -> bool {
        self.has_more_failed_than_completed() && (self.failed >= Self::FEWEST_FAILURES || self.given_up > 0.0)
    }

    pub(crate) fn mostly_gives_up(&self) -> bool {
        self.given_up >= Self::FEWEST_GIVEN_UP && self.given_up > self.completed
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
