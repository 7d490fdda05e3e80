use freshq_protocol::{Figures, Promise, State, Verdict};
use serde::{Deserialize, Serialize};

use crate::alarm::{NEARLY_LATE, NOTABLE_WAIT};
use crate::history::Recent;

/// A group without a promise is judged as if it had one of this many seconds.
const USUAL_PROMISE_SECONDS: f64 = 5.0;

/// All that is known of one group at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub queue: &'a str,
    pub group: &'a str,
    pub is_ordered: bool,
    /// Whether its consumers speak SQS, so that `freshq work` would not run their code.
    pub speaks_sqs: bool,
    pub pause: Option<Pause>,
    /// Whether a first pop has said where the group begins.
    pub has_begun: bool,
    /// Until then, nothing is known of its workers and its rates.
    pub is_measured: bool,
    pub promise: Option<Promise>,
    pub verdict: Option<&'a Verdict>,
    pub figures: Figures,
    pub backlog: &'a Backlog,
    pub recent: &'a Recent,
    /// Of pushes to its queue.
    pub refusals: &'a [Refused],
    pub database: &'a Database,
}

/// What was paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Queue,
    Group,
}

/// The shape of a group's backlog.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub leased: u64,
    /// Messages that have failed or were put off, and are to come again.
    pub retrying: u64,
    /// How many workers could have something to do.
    pub runnable: u32,
    /// The partitions that have had messages lately.
    pub known_partitions: usize,
    /// The partition with the longest wait, and the messages in it.
    pub oldest_partition: String,
    pub oldest_partition_depth: u64,
    /// How often that partition's first message has failed, if the others wait for its retry.
    pub blocker_failures: Option<u32>,
}

/// Pushes that were turned away lately. Brokers send it to each other, so its names must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub by: Refuser,
    pub messages: u64,
}

impl Refused {
    /// How far back they are counted.
    pub const SECONDS: f64 = 10.0;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refuser {
    RateLimit,
    MaxSize(u64),
    /// The promise of this group.
    Backpressure(String),
}

#[derive(Clone, Debug, Default)]
pub struct Database {
    /// What a commit has taken lately.
    pub commit_seconds: f64,
    /// What it answers to a write, while it takes none.
    pub write_error: Option<String>,
}

impl Facts<'_> {
    pub(super) fn within(&self) -> f64 {
        self.promise.map_or(USUAL_PROMISE_SECONDS, |promise| promise.max_lag_seconds)
    }

    /// A wait of this many seconds leaves little of the promise.
    pub(super) fn nearly_late(&self) -> f64 {
        NEARLY_LATE * self.within()
    }

    /// A wait of this many seconds is a notable part of the promise.
    pub(super) fn notable_wait(&self) -> f64 {
        NOTABLE_WAIT * self.within()
    }

    pub(super) fn state(&self) -> State {
        self.verdict.map_or(State::Kept, |verdict| verdict.state)
    }

    /// Whether its messages wait too long, or soon will.
    pub(super) fn is_behind(&self) -> bool {
        let Figures { depth, oldest_seconds, lag_seconds, .. } = self.figures;
        let is_slowing_producers = self
            .refusals
            .iter()
            .any(|refused| matches!(&refused.by, Refuser::Backpressure(group) if group == self.group));
        let is_pressed = is_slowing_producers || oldest_seconds.max(lag_seconds) > self.notable_wait();
        depth > 0 && (oldest_seconds > self.nearly_late() || (self.state() != State::Kept && is_pressed))
    }

    /// It goes by the last second too, since a partition's work comes and goes.
    pub(super) fn runnable(&self) -> u32 {
        self.backlog.runnable.max(self.recent.runnable)
    }
}
