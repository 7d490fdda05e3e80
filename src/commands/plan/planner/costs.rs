//! What a database takes for each kind of work: assumed, or measured with the broker's own statements.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use freshq_engine::Storage;
use freshq_engine::model::{
    Append, Commit, Condition, Cursor, CursorKey, CursorUpdate, Epoch, Frames, GroupId, IdHash, Partition, Progress,
    QueueId, Version, WriterId,
};
use freshq_engine::storage::WantedHead;
use freshq_store::{Environment, Store, Target, segment_format};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::scratch_queue::{self, GONE};
use super::storage::Payloads;
use crate::signals;

const PARTITIONS: usize = 200;
const LARGE_SEGMENTS: usize = 16;
const LARGE_SEGMENT_BYTES: usize = 35_000;
/// Each round writes about half a megabyte, before compression.
const ROUNDS: i64 = 40;
/// A shared machine can run at half its speed for a second, which must not decide the medians. So the rounds are spread
/// out, but in bursts, since the first after a pause finds the caches cold.
const ROUNDS_IN_A_BURST: i64 = 8;
const BURST_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Costs {
    pub(crate) is_measured: bool,
    /// The round trip of the smallest commit.
    pub(crate) commit_seconds: f64,
    pub(crate) segment_seconds: f64,
    pub(crate) cursor_seconds: f64,
    /// For each stored byte.
    pub(crate) byte_seconds: f64,
    pub(crate) max_connections: f64,
}

impl Costs {
    /// A small cloud machine with a local SSD.
    pub(crate) const ASSUMED: Self = Self {
        is_measured: false,
        commit_seconds: 1e-3,
        segment_seconds: 11e-6,
        cursor_seconds: 5.5e-6,
        byte_seconds: 23e-9,
        max_connections: 97.0,
    };

    /// How many times as long as assumed the processors take, going by the rows of one message.
    pub(super) fn slowness(&self) -> f64 {
        let rows = |costs: &Self| costs.segment_seconds + 2.0 * costs.cursor_seconds;
        // A slow network can drown the measurement in noise.
        (rows(self) / rows(&Self::ASSUMED)).clamp(0.5, 3.0)
    }

    /// Sets the schema up if need be, and works in a scratch queue that it deletes again, also after Ctrl-C.
    pub(crate) async fn measure(url: &str, payloads: &Payloads) -> Result<Self> {
        let store = Store::new(Target::new(url, &Environment::of_process())?, 1);
        store.migrate().await?;
        // Until here there is nothing to clean up, so a signal ends the process at once.
        let stop = signals::stop_token()?;
        let queue = scratch_queue::create(&store).await?;
        let costs = match Measurement::prepare(&store, queue).await {
            Ok(measurement) => measurement.run(payloads, &stop).await,
            Err(error) => Err(error),
        };
        if let Err(error) = scratch_queue::clean_up(&store, queue).await {
            eprintln!("A hidden scratch queue may be left, which a later plan with this database deletes: {error}");
        }
        ensure!(!stop.is_cancelled(), "interrupted");
        signals::exit_on(stop);
        costs
    }
}

/// The group and partitions of the scratch queue, to which the timed commits go.
struct Measurement<'a> {
    store: &'a Store,
    epoch: Epoch,
    group: GroupId,
    partitions: Vec<Partition>,
}

impl<'a> Measurement<'a> {
    async fn prepare(store: &'a Store, queue: QueueId) -> Result<Self> {
        let start = store.changes(WriterId::random(), None).await?;
        store.ensure_groups(start.epoch, &[queue], "plan", None).await?;
        let record = store.queues(Some(&[queue])).await?.pop().context(GONE)?;
        let group = record.groups.first().context(GONE)?.id;

        let wanted = |number: usize| WantedHead { queue, name: number.to_string().into(), window_from: start.now };
        let wanted: Vec<WantedHead> = (0..PARTITIONS).map(wanted).collect();
        let mut partitions = Vec::new();
        for (head, wanted) in store.open_heads(start.epoch, &wanted).await?.into_iter().zip(wanted) {
            partitions.push(Partition { id: head.context(GONE)?.partition, queue, name: wanted.name });
        }
        Ok(Self { store, epoch: start.epoch, group, partitions })
    }

    async fn run(&self, payloads: &Payloads, stop: &CancellationToken) -> Result<Costs> {
        // One message, of one byte.
        let tiny = Arc::new(payloads.segment_of_size(1));
        let large = Arc::new(payloads.segment_of_size(LARGE_SEGMENT_BYTES));
        let large_bytes = segment_format::encode(&large).len() + size_of::<IdHash>() * large.len();

        // The kinds take turns, so that a busy moment on the machine touches them all alike.
        let mut times = [const { Vec::new() }; 4];
        let mut bursts = tokio::time::interval(BURST_EVERY);
        for round in 0..ROUNDS {
            if round % ROUNDS_IN_A_BURST == 0 {
                bursts.tick().await;
            }
            // Each round changes every head and every cursor, so all have reached this version.
            let version = Version(round);
            let commits = [
                self.appends(&tiny, 1, version),
                self.appends(&tiny, PARTITIONS, version),
                self.appends(&large, LARGE_SEGMENTS, version),
                self.cursor_updates(version),
            ];
            for (times, commit) in times.iter_mut().zip(&commits) {
                // It stops between commits, so that none is still running when the queue is deleted.
                ensure!(!stop.is_cancelled(), "interrupted");
                let started = Instant::now();
                self.store.commit(self.epoch, WriterId::random(), commit).await?;
                times.push(started.elapsed().as_secs_f64());
            }
        }
        let [commit_seconds, many_segments, many_bytes, many_cursors] = times.map(median);
        let each = |seconds: f64, count: usize| (seconds - commit_seconds).max(0.0) / count as f64;
        Ok(Costs {
            is_measured: true,
            commit_seconds,
            segment_seconds: each(many_segments, PARTITIONS),
            cursor_seconds: each(many_cursors, PARTITIONS),
            byte_seconds: each(many_bytes, LARGE_SEGMENTS * large_bytes),
            max_connections: self.store.listings().database_facts().await?.max_connections.into(),
        })
    }

    fn appends(&self, frames: &Arc<Frames>, count: usize, head_version: Version) -> Commit {
        let append = |partition: &Partition| Append {
            partition: partition.clone(),
            head_version,
            checked_up_to: None,
            frames: frames.clone(),
            encoded: None,
        };
        Commit { appends: self.partitions[..count].iter().map(append).collect(), ..Commit::default() }
    }

    fn cursor_updates(&self, version: Version) -> Commit {
        let update = |partition: &Partition| CursorUpdate {
            key: CursorKey { group: self.group, partition: partition.id },
            condition: Condition::None,
            cursor: Cursor { version, ..Cursor::default() },
            progress: Progress::default(),
        };
        Commit { cursor_updates: self.partitions.iter().map(update).collect(), ..Commit::default() }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
