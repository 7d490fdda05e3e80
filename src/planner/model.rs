//! How a load turns into commits, and the rate at which commits or processors run out.

use super::{Costs, Limit, Payloads};
use crate::output::{amount, seconds};
use crate::sample::Shape;

/// Processor time outside the database's rows, for client and broker together, as fitted in `docs/capacity.md`.
const REQUEST_SECONDS: f64 = 45e-6;
const PUSHED_SECONDS: f64 = 1.5e-6;
const DELIVERED_SECONDS: f64 = 2.5e-6;
const PAYLOAD_BYTE_SECONDS: f64 = 3e-9;
const RUN_SECONDS: f64 = 6e-6;
/// The part of a commit that is work. The rest is waiting for the disk.
const COMMIT_WORK_SECONDS: f64 = 0.4e-3;
/// A statement takes no more pushes past this.
const STATEMENT_BYTES: f64 = 4e6;
const WAL_BYTES_PER_COMMIT: f64 = 400.0;
const WAL_BYTES_PER_SEGMENT: f64 = 280.0;
const WAL_BYTES_PER_CURSOR: f64 = 130.0;

/// The commits behind a rate of messages.
pub(super) struct Pace {
    rate: f64,
    pub(super) per_commit: f64,
    pub(super) per_segment: f64,
    pub(super) push_commits: f64,
    pub(super) cursor_commits: f64,
    /// For each message: a claim and an ack of its segment, in every group.
    cursors: f64,
    push_round_trip: f64,
}

impl Pace {
    /// Pushes that arrive during one round trip share the next commit.
    pub(super) fn at_rate(rate: f64, shape: Shape, payloads: &Payloads, costs: &Costs) -> Self {
        let pushes = (rate / shape.batch as f64 * costs.commit_seconds).clamp(1.0, shape.producers as f64);
        Self::fused(rate, pushes, shape, payloads, costs)
    }

    fn fused(rate: f64, pushes: f64, shape: Shape, payloads: &Payloads, costs: &Costs) -> Self {
        let (batch, partitions, groups) = (shape.batch as f64, shape.partitions as f64, shape.groups as f64);
        let per_commit = batch * pushes.min(STATEMENT_BYTES / (batch * payloads.mean_bytes)).max(1.0);
        let segments = (if shape.scatter { per_commit } else { per_commit / batch }).min(partitions);
        let per_segment = per_commit / segments;
        let stored = per_commit * (payloads.stored_bytes(per_segment) + 16.0);
        let per_pop = per_commit.min(shape.pop_batch as f64);
        Self {
            rate,
            per_commit,
            per_segment,
            push_commits: rate / per_commit,
            cursor_commits: (2.0 * groups * rate / per_pop)
                .min(2.0 * rate / per_commit)
                .min(1.0 / costs.commit_seconds),
            cursors: 2.0 * groups / per_segment.min(per_pop),
            push_round_trip: costs.commit_seconds + segments * costs.segment_seconds + stored * costs.byte_seconds,
        }
    }

    /// For each message.
    pub(super) fn wal_bytes(&self, payloads: &Payloads) -> f64 {
        let commits = (self.push_commits + self.cursor_commits) / self.rate;
        let rows = WAL_BYTES_PER_SEGMENT / self.per_segment + WAL_BYTES_PER_CURSOR * self.cursors;
        1.05 * (payloads.stored_bytes(self.per_segment) + 16.0) + rows + WAL_BYTES_PER_COMMIT * commits
    }
}

/// At the ceiling, half of the producers are in a commit while the others prepare the next.
pub(super) fn ceiling(shape: Shape, payloads: &Payloads, costs: &Costs, cores: f64) -> Limit {
    let pace = Pace::fused(1.0, (shape.producers as f64 / 2.0).max(1.0), shape, payloads, costs);
    let (groups, commit_work) = (shape.groups as f64, costs.commit_seconds.min(COMMIT_WORK_SECONDS));
    let requests = 1.0 / shape.batch as f64 + 2.0 * groups / pace.per_commit.min(shape.pop_batch as f64);
    let outside = requests * REQUEST_SECONDS
        + PUSHED_SECONDS
        + groups * DELIVERED_SECONDS
        + (1.0 + groups) * payloads.mean_bytes * PAYLOAD_BYTE_SECONDS
        + pace.cursors / 2.0 * RUN_SECONDS;
    let inside = (pace.push_round_trip - costs.commit_seconds) / pace.per_commit
        + pace.cursors * costs.cursor_seconds
        + (pace.push_commits + pace.cursor_commits) * commit_work;
    let (by_processors, by_commits) = (cores / (outside + inside), pace.per_commit / pace.push_round_trip);
    // Near each other, either limit makes the other worse.
    let rate = (by_processors.powi(-2) + by_commits.powi(-2)).powf(-0.5);
    let arithmetic = format!(
        "{} cores ÷ ({} µs in clients and broker + {} µs in PostgreSQL) = {}/s, combined with {} messages a commit ÷ {} = {}/s",
        amount(cores),
        amount(outside * 1e6),
        amount(inside * 1e6),
        amount(by_processors),
        amount(pace.per_commit),
        seconds(pace.push_round_trip),
        amount(by_commits)
    );
    Limit { name: if by_commits < by_processors { "commits" } else { "processors" }, rate, arithmetic }
}
