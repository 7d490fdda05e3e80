//! Follows the journal. An entry says what its commit did, or else names what must be read again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::Time;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::alarms::Alarms;
use super::news::News;
use super::positions::{Positions, RowKey};
use super::scans::Scans;
use crate::batch::{Batcher, Job, Limits, Work};
use crate::catalog::Catalog;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::{Commit, PartitionId, StagedId, WriterId};
use crate::signals::LOOK_AGAIN_AFTER;
use crate::storage::{Changes, Snapshot, StorageError};

/// For how long the storage keeps the journal. A broker that has not read it for half as long starts a new session.
pub const JOURNAL_KEPT: Duration = Duration::from_secs(60);
/// Reports are taken each second. Past this many, the oldest are dropped.
const MOST_REPORTS: usize = 1000;

/// Staged messages that may not have been appended yet.
#[derive(Clone)]
pub(crate) struct NewlyStaged {
    pub(crate) first: StagedId,
    /// The snapshot that saw them.
    pub(crate) snapshot: Snapshot,
    /// They were committed after this time, when this broker last looked and did not find them.
    pub(crate) unseen_at: Time,
}

pub(crate) struct Follower {
    inner: Arc<Inner>,
    /// One look at the journal serves all who asked before it began.
    batcher: Batcher<Arc<Inner>>,
}

struct Inner {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    positions: Arc<Positions>,
    news: News,
    scans: Arc<Scans>,
    alarms: Arc<Alarms>,
    state: Mutex<State>,
    has_staged: Notify,
    /// True from the look that finds staged messages until a pass over them has ended.
    is_pass_due: watch::Sender<bool>,
    heard_commits: Notify,
}

struct State {
    writer: WriterId,
    snapshot: Snapshot,
    /// When that snapshot was taken, by the storage's clock.
    snapshot_time: Time,
    /// When the last look that succeeded began.
    synced_at: Instant,
    /// Looks are numbered from 1.
    looks_begun: u64,
    last_look_at: Instant,
    /// The number of the last look that succeeded.
    last_look_done: u64,
    is_unreachable: bool,
    /// Partitions that a commit with an unknown outcome may have appended to.
    doubtful_partitions: BTreeSet<PartitionId>,
    reports: Vec<String>,
    staged: Option<NewlyStaged>,
}

impl Follower {
    /// `start` is the first look at the journal.
    pub(crate) fn new(
        context: &Arc<Context>,
        news: News,
        scans: &Arc<Scans>,
        alarms: &Arc<Alarms>,
        start: Changes,
    ) -> Self {
        let state = State {
            writer: WriterId::random(),
            staged: start.first_staged.map(|first| NewlyStaged {
                first,
                snapshot: start.snapshot.clone(),
                unseen_at: Time::EPOCH,
            }),
            snapshot: start.snapshot,
            snapshot_time: start.now,
            synced_at: Instant::now(),
            looks_begun: 0,
            last_look_at: Instant::now(),
            last_look_done: 0,
            is_unreachable: false,
            doubtful_partitions: BTreeSet::new(),
            reports: Vec::new(),
        };
        let inner = Arc::new(Inner {
            context: context.clone(),
            catalog: news.catalog.clone(),
            positions: news.positions.clone(),
            news,
            scans: scans.clone(),
            alarms: alarms.clone(),
            state: Mutex::new(state),
            has_staged: Notify::new(),
            is_pass_due: watch::Sender::new(start.first_staged.is_some()),
            heard_commits: Notify::new(),
        });
        Self { batcher: Batcher::new(context, Limits::ONE_AT_A_TIME, inner.clone()), inner }
    }

    /// Returns once the catalog and the groups hold everything that was committed before the call.
    pub(crate) async fn sync(&self) -> Result<()> {
        self.batcher.submit(self.request()).await
    }

    /// The same, but it starts no look until [`LOOK_AGAIN_AFTER`] the last one, so that more callers share it.
    pub(crate) async fn sync_in_turn(&self) -> Result<()> {
        let request = self.request();
        sleep_until(self.next_turn()).await;
        self.batcher.submit(request).await
    }

    /// Looks once [`LOOK_AGAIN_AFTER`] has passed without a look. An earlier one does not stand in for it, since that
    /// may have fallen between two commits of a busy peer, which sends no wake-up for the second.
    pub(crate) async fn look_again(&self) -> Result<()> {
        while Instant::now() < self.next_turn() {
            sleep_until(self.next_turn()).await;
        }
        self.sync().await
    }

    fn next_turn(&self) -> Instant {
        self.inner.state.lock().last_look_at + LOOK_AGAIN_AFTER
    }

    fn request(&self) -> SyncRequest {
        SyncRequest { first_look: self.inner.state.lock().looks_begun + 1 }
    }

    /// Follows a change that this broker made to the catalog: it reads the change, and the others are told to.
    pub(crate) async fn publish(&self) -> Result<()> {
        self.inner.context.resources.signals.note_other_change();
        self.sync().await
    }

    /// Returns after a look that found another broker's commit. Looks since the last call count.
    pub(crate) async fn heard_commits(&self) {
        self.inner.heard_commits.notified().await;
    }

    /// Whether it has missed nothing that happened more than `age` ago.
    pub(crate) fn is_fresher_than(&self, age: Duration) -> bool {
        let state = self.inner.state.lock();
        state.synced_at.elapsed() < age && state.doubtful_partitions.is_empty() && !self.inner.positions.has_doubtful()
    }

    /// Whether the last look failed because no connection could be had.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.inner.state.lock().is_unreachable
    }

    pub(crate) fn writer(&self) -> WriterId {
        self.inner.state.lock().writer
    }

    /// Called when a commit may or may not have happened. Its rows are read again, in case it has. And the broker
    /// takes a new writer's id, so if the commit lands later, the journal tells of it like a stranger's.
    pub(crate) fn doubt(&self, commit: &Commit) {
        let mut state = self.inner.state.lock();
        state.writer = WriterId::random();
        state.doubtful_partitions.extend(commit.appends_to());
        self.inner.positions.mark_doubtful(RowKey::all_of(commit));
        self.inner.alarms.note(commit.dues());
    }

    pub(crate) fn has_reports(&self) -> bool {
        !self.inner.state.lock().reports.is_empty()
    }

    pub(crate) fn take_reports(&self) -> Vec<String> {
        std::mem::take(&mut self.inner.state.lock().reports)
    }

    pub(crate) async fn next_staged(&self) -> NewlyStaged {
        loop {
            if let Some(staged) = self.inner.state.lock().staged.take() {
                return staged;
            }
            self.inner.has_staged.notified().await;
        }
    }

    /// Ends a pass over staged messages. `first_left` gives back those that could not be appended yet.
    pub(crate) fn end_staged_pass(&self, first_left: Option<StagedId>, unseen_at: Time) {
        let mut state = self.inner.state.lock();
        self.inner.is_pass_due.send_replace(state.staged.is_some());
        if let Some(first) = first_left {
            state.note_staged(first, unseen_at);
        }
    }

    /// Returns once the staged messages that have been found so far have had their turn.
    pub(crate) async fn staged_tried(&self) {
        let _ = self.inner.is_pass_due.subscribe().wait_for(|is_due| !is_due).await;
    }
}

impl State {
    fn note_staged(&mut self, first: StagedId, unseen_at: Time) {
        let first = self.staged.as_ref().map_or(first, |earlier| earlier.first.min(first));
        let unseen_at = self.staged.as_ref().map_or(unseen_at, |earlier| earlier.unseen_at.min(unseen_at));
        self.staged = Some(NewlyStaged { first, snapshot: self.snapshot.clone(), unseen_at });
    }
}

struct SyncRequest {
    /// The number of the first look that begins after the request was made.
    first_look: u64,
}

impl Job for SyncRequest {
    fn weight(&self) -> usize {
        0
    }
}

impl Work for Arc<Inner> {
    type Job = SyncRequest;
    type Reply = ();

    async fn run(&self, requests: &[SyncRequest]) -> Result<Vec<()>> {
        let last_done = self.state.lock().last_look_done;
        if requests.iter().all(|request| request.first_look <= last_done) {
            return Ok(vec![(); requests.len()]);
        }
        let outcome = self.look().await;
        self.state.lock().is_unreachable = matches!(outcome, Err(Error::Storage(StorageError::Unreachable(_))));
        if let Err(error) = &outcome {
            self.context.stats().complain("cannot follow the database", error);
        }
        match outcome {
            Ok(()) => Ok(vec![(); requests.len()]),
            // As `Contended`, it does not make the batcher split the callers and try again for each.
            Err(error) if error.is_contention() => Err(Error::Contended),
            Err(error) => Err(error),
        }
    }
}

/// What a look at the journal starts from.
struct Start {
    writer: WriterId,
    snapshot: Snapshot,
    snapshot_time: Time,
    doubtful_partitions: BTreeSet<PartitionId>,
    doubtful_rows: BTreeSet<RowKey>,
}

impl Inner {
    /// If this fails, the snapshot stays, and the next look does it all again.
    async fn look(&self) -> Result<()> {
        let start = self.start();
        let outcome = self.read_changes(&start).await;
        let mut state = self.state.lock();
        let changes = match outcome {
            Ok(changes) => changes,
            Err(error) => {
                state.doubtful_partitions.extend(start.doubtful_partitions);
                self.positions.mark_doubtful(start.doubtful_rows);
                return Err(error);
            }
        };
        state.snapshot = changes.snapshot;
        state.snapshot_time = changes.now;
        state.synced_at = state.last_look_at;
        state.last_look_done = state.looks_begun;
        state.reports.extend(changes.reports);
        let surplus = state.reports.len().saturating_sub(MOST_REPORTS);
        state.reports.drain(..surplus);
        if let Some(first) = changes.first_staged {
            state.note_staged(first, start.snapshot_time);
            self.is_pass_due.send_replace(true);
            self.has_staged.notify_one();
        }
        Ok(())
    }

    fn start(&self) -> Start {
        let mut state = self.state.lock();
        state.looks_begun += 1;
        state.last_look_at = Instant::now();
        Start {
            writer: state.writer,
            snapshot: state.snapshot.clone(),
            snapshot_time: state.snapshot_time,
            doubtful_partitions: std::mem::take(&mut state.doubtful_partitions),
            doubtful_rows: self.positions.take_doubtful(),
        }
    }

    async fn read_changes(&self, start: &Start) -> Result<Changes> {
        let storage = self.context.storage();
        let asked = Instant::now();
        let mut changes = storage.changes(start.writer, Some(&start.snapshot)).await?;
        if changes.epoch != self.context.epoch {
            return Err(StorageError::Restarted.into());
        }
        if changes.now.since(start.snapshot_time) > JOURNAL_KEPT.as_secs_f64() / 2.0 {
            tracing::warn!("the journal has not been read for too long, so the database is read anew");
            self.context.ended.cancel();
            return Err(Error::Unavailable);
        }
        self.context.clock.correct(changes.now, asked);

        if !changes.queues.is_empty() {
            let ids = Vec::from_iter(changes.queues.iter().copied());
            let records = storage.queues(Some(&ids)).await?;
            self.scans.add(self.catalog.replace_queues(&ids, records));
        }
        if !changes.groups.is_empty() {
            let records = storage.groups(&Vec::from_iter(changes.groups.iter().copied())).await?;
            self.scans.add(self.catalog.replace_groups(records));
        }
        if changes.has_commits() {
            self.heard_commits.notify_one();
        }
        self.news.take_in(&mut changes, self.context.now());
        changes.partitions.extend(&start.doubtful_partitions);
        self.positions.load_partitions(&changes.partitions).await?;
        let mut rows = start.doubtful_rows.clone();
        rows.extend(changes.cursors.iter().copied().map(RowKey::from));
        rows.extend(changes.ranges.iter().copied().map(RowKey::from));
        rows.retain(|row| !matches!(row, RowKey::Cursor(key) if changes.partitions.contains(&key.partition)));
        self.positions.load(&rows).await?;
        self.alarms.note(changes.dues.iter().copied());
        Ok(changes)
    }
}
