//! How a load turns into commits, and the rate at which commits or processors run out.

use serde::Serialize;

use super::costs::Costs;
use super::storage::Payloads;
use crate::output::{amount, seconds};
use crate::sample::Shape;

/// Processor time outside the database, for the Rust client and the broker together, at the assumed costs.
/// `docs/capacity.md` says how these were fitted.
const REQUEST_SECONDS: f64 = 78e-6;
const PUSHED_SECONDS: f64 = 2.4e-6;
const DELIVERED_SECONDS: f64 = 4.2e-6;
const PAYLOAD_BYTE_SECONDS: f64 = 1.7e-9;
/// For the messages that one pop takes from one partition.
const RUN_SECONDS: f64 = 3.6e-6;
/// The part of a commit that is work. The rest is waiting for the disk.
const COMMIT_WORK_SECONDS: f64 = 0.7e-3;
/// The share of the cores that is busy at the ceiling.
const UTILISATION: f64 = 0.85;
/// Statements overlap, so a request waits for only this share of a commit's rows.
const ROWS_WAITED_FOR: f64 = 0.2;
/// A push waits for its own commit, and for a part of the one under way.
const ROUND_TRIPS_TO_PUSH: f64 = 1.4;
/// Consuming is two such requests, and its pops are seldom full.
const ROUND_TRIPS_TO_CONSUME: f64 = 4.0;

/// A statement takes no more pushes past this.
const STATEMENT_BYTES: f64 = 4e6;
const WAL_BYTES_PER_COMMIT: f64 = 400.0;
const WAL_BYTES_PER_SEGMENT: f64 = 280.0;
const WAL_BYTES_PER_CURSOR: f64 = 130.0;

/// The rate at which something runs out.
#[derive(Clone, Serialize)]
pub(crate) struct Limit {
    pub(crate) name: &'static str,
    pub(crate) rate: f64,
    pub(crate) arithmetic: String,
}

/// The commits behind a rate of messages.
pub(super) struct Pace {
    pub(super) per_commit: f64,
    pub(super) per_segment: f64,
    /// For each message: a claim and an ack of its segment, in every group.
    cursors: f64,
    /// For each message. On a busy broker, claims and acks ride in the pushes' commits.
    pub(super) commits: f64,
}

impl Pace {
    /// Pushes that arrive during one round trip share the next commit.
    pub(super) fn at_rate(rate: f64, shape: Shape, payloads: &Payloads, costs: &Costs) -> Self {
        let pace = Self::fused(rate * costs.commit_seconds, shape, payloads);
        let most = 1.0 / costs.commit_seconds / rate;
        Self { commits: ((1.0 + 2.0 * shape.groups as f64) * pace.commits).min(most).max(pace.commits), ..pace }
    }

    fn fused(messages: f64, shape: Shape, payloads: &Payloads) -> Self {
        let batch = shape.batch as f64;
        let per_commit =
            messages.min(STATEMENT_BYTES / payloads.mean_bytes).clamp(batch, batch * shape.producers as f64);
        let segments = (if shape.scatter { per_commit } else { per_commit / batch }).min(shape.partitions as f64);
        let per_segment = per_commit / segments;
        let cursors = 2.0 * shape.groups as f64 / per_segment.min(shape.pop_batch as f64);
        Self { per_commit, per_segment, cursors, commits: 1.0 / per_commit }
    }

    /// For each message.
    pub(super) fn wal_bytes(&self, payloads: &Payloads) -> f64 {
        let rows = WAL_BYTES_PER_SEGMENT / self.per_segment + WAL_BYTES_PER_CURSOR * self.cursors;
        1.05 * (payloads.stored_bytes(self.per_segment) + 16.0) + rows + WAL_BYTES_PER_COMMIT * self.commits
    }
}

pub(super) fn ceiling(shape: Shape, payloads: &Payloads, costs: &Costs, cores: f64) -> Limit {
    let pushed = (shape.producers * shape.batch) as f64 / ROUND_TRIPS_TO_PUSH;
    let consumed = (shape.consumers * shape.pop_batch) as f64 / ROUND_TRIPS_TO_CONSUME;
    let per_round_trip = pushed.min(consumed);
    let pace = Pace::fused(per_round_trip * 0.75, shape, payloads);
    let groups = shape.groups as f64;
    let requests = 1.0 / shape.batch as f64 + 2.0 * groups / pace.per_commit.min(shape.pop_batch as f64);
    let outside_as_fitted = requests * REQUEST_SECONDS
        + PUSHED_SECONDS
        + groups * DELIVERED_SECONDS
        + (1.0 + groups) * payloads.mean_bytes * PAYLOAD_BYTE_SECONDS
        + pace.cursors / 2.0 * RUN_SECONDS;
    let outside = outside_as_fitted * costs.slowness();
    let rows = costs.segment_seconds / pace.per_segment
        + costs.byte_seconds * (payloads.stored_bytes(pace.per_segment) + 16.0)
        + costs.cursor_seconds * pace.cursors;
    let inside = rows + pace.commits * costs.commit_seconds.min(COMMIT_WORK_SECONDS);
    let round_trip = costs.commit_seconds + ROWS_WAITED_FOR * rows * per_round_trip;
    let by_processors = UTILISATION * cores / (outside + inside);
    let by_commits = per_round_trip / round_trip;
    // Near each other, either limit makes the other a little worse.
    let rate = (by_processors.powi(-4) + by_commits.powi(-4)).powf(-0.25);
    let [cores, outside, inside, messages] = [cores, outside * 1e6, inside * 1e6, per_round_trip].map(amount);
    let arithmetic = format!(
        "{UTILISATION} × {cores} cores ÷ ({outside} µs outside + {inside} µs inside PostgreSQL) = {}; {messages} messages ÷ {} = {}",
        amount(by_processors),
        seconds(round_trip),
        amount(by_commits)
    );
    Limit { name: if by_commits < by_processors { "commits" } else { "processors" }, rate, arithmetic }
}
