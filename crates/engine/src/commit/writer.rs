//! One statement for a batch of commits.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::merge::Merged;
use super::outcome::{Outcome, Outcomes};
use super::record::Recorder;
use crate::batch::{Job, Lock, ROW_WEIGHT, Work};
use crate::error::Result;
use crate::follow::Follower;
use crate::memory::SMALL_BYTES;
use crate::model::{Atomicity, Commit, JournalDetail, QueueId, Version, Written};
use crate::stats::Committed;
use crate::storage::{LockedRows, StorageError, StorageResult};

/// For this long after a statement has met a lock, each batch first asks which of its rows are locked. Asking
/// always would cost a statement for each commit.
const ASK_FOR_LOCKS: Duration = Duration::from_secs(1);
/// Two brokers may need a message that a third has appended: one for its pop, and one for its ack. So with up to two
/// peers, it costs less to give each all messages along with the journal than to let them ask for those they need.
const MOST_PEERS_GIVEN_MESSAGES: usize = 2;

/// When a writer's commits wait a moment for others to share their statement.
#[derive(Clone, Copy)]
pub(super) enum Gathers {
    Always,
    Never,
    /// Brokers that share a load each have fewer requests to merge, and each commit also costs the others.
    WhenBusyBesidePeers,
}

pub(super) struct Reply {
    pub(super) outcomes: Outcomes,
    /// Resolves once the groups have read the positions that the commit showed they lack.
    pub(super) groups_updated: Option<Shared<BoxFuture<'static, ()>>>,
}

pub(super) struct Writer {
    recorder: Arc<Recorder>,
    follower: Arc<Follower>,
    gathers: Gathers,
    met_lock_at: Mutex<Option<Instant>>,
}

impl Job for Commit {
    fn weight(&self) -> usize {
        self.bytes() + self.rows() * ROW_WEIGHT
    }

    fn locks(&self) -> impl Iterator<Item = Lock> {
        let new_cursors = self.cursor_updates.iter().filter(|update| update.cursor.version == Version::UNSTORED);
        let first_takes = self.takes.iter().filter(|take| take.may_create_cursor);
        let creating = new_cursors.map(|update| update.key).chain(first_takes.map(|take| take.key));
        let heads = self.appends_to().map(Lock::Head);
        let groups = creating.map(|key| Lock::Group(key.group));
        let cursors = self.takes.iter().map(|take| Lock::Cursor(take.key));
        let ranges = self.range_updates.iter().map(|update| Lock::Range(update.key.id));
        heads.chain(groups).chain(cursors).chain(ranges)
    }

    /// A backlog of pushes must not hold up the claims and acks that drain the queues.
    fn is_urgent(&self) -> bool {
        self.appends.is_empty() && self.timer_changes.is_empty()
    }

    fn ends_with_its_request(&self) -> bool {
        !self.appends.is_empty() || !self.dead_letters.is_empty() || !self.timer_changes.is_empty()
    }
}

impl Work for Writer {
    type Job = Commit;
    type Reply = Reply;

    fn gathers(&self) -> bool {
        let resources = &self.recorder.context.resources;
        match self.gathers {
            Gathers::Always => true,
            Gathers::Never => false,
            Gathers::WhenBusyBesidePeers => resources.peers() > 0 && resources.signals.is_busy(Instant::now()),
        }
    }

    async fn run(&self, commits: &[Commit]) -> Result<Vec<Reply>> {
        let was_asking = self.met_lock_at.lock().is_some_and(|at| at.elapsed() < ASK_FOR_LOCKS);
        if !was_asking {
            match self.write(commits, &LockedRows::default()).await {
                Err(StorageError::Locked) => *self.met_lock_at.lock() = Some(Instant::now()),
                outcome => return Ok(outcome?),
            }
        }
        match self.write_around_locks(commits).await {
            // It is not a row that is locked but a table, so leaving out some parts would not help the others.
            Err(StorageError::Locked) if commits[0].atomicity == Atomicity::EachPart => {
                Ok(commits.iter().map(all_locked).collect())
            }
            outcome => Ok(outcome?),
        }
    }
}

impl Writer {
    pub(super) fn new(recorder: &Arc<Recorder>, follower: &Arc<Follower>, gathers: Gathers) -> Self {
        Self { recorder: recorder.clone(), follower: follower.clone(), gathers, met_lock_at: Mutex::default() }
    }

    async fn write_around_locks(&self, commits: &[Commit]) -> StorageResult<Vec<Reply>> {
        let heads: Vec<_> = commits.iter().flat_map(Commit::appends_to).collect();
        let cursors: Vec<_> = commits.iter().flat_map(Commit::moves).collect();
        let locked = self.recorder.context.storage().find_locked(&heads, &cursors).await?;
        self.write(commits, &locked).await
    }

    async fn write(&self, commits: &[Commit], locked: &LockedRows) -> StorageResult<Vec<Reply>> {
        let mut merged = Merged::new(commits, locked, &*self.recorder);
        merged.commit.journal_detail = journal_detail(&merged.commit, self.recorder.context.resources.peers());
        if merged.commit.atomicity == Atomicity::Whole
            && let Some(obstacle) = merged.obstacle()
        {
            return Err(obstacle);
        }
        let written = self.send(&merged.commit, commits).await?;

        let to_read = self.recorder.record(&merged.commit, &written);
        // If the read fails, the follower makes up for it. The commit stands, so no request must fail for it.
        let groups_updated =
            (!to_read.is_empty()).then(|| self.recorder.positions.refresh(to_read).map(drop).boxed().shared());
        let reply = |outcomes: Outcomes| {
            let depends_on_it = !outcomes.appends.is_empty() || !outcomes.are_all_updated();
            Reply { outcomes, groups_updated: groups_updated.clone().filter(|_| depends_on_it) }
        };
        Ok(merged.split(&written).into_iter().map(reply).collect())
    }

    async fn send(&self, merged: &Commit, requests: &[Commit]) -> StorageResult<Written> {
        if merged.rows() == 0 {
            return Ok(Written::default());
        }
        let context = &self.recorder.context;
        let started = Instant::now();
        let outcome = context.storage().commit(context.epoch, self.follower.writer(), merged).await;
        match &outcome {
            Ok(written) => {
                let pushes = requests.iter().filter(|request| !request.appends.is_empty()).count();
                let ledger_queue = self.recorder.catalog.id_ledgers().map(|queue| queue.id);
                context.stats().add(&committed(merged, written, ledger_queue, pushes, started.elapsed()));
                let signals = &context.resources.signals;
                if merged.changes_backlogs() {
                    signals.note_commit(requests.len(), Instant::now());
                } else {
                    signals.note_other_change();
                }
            }
            Err(StorageError::Conflict | StorageError::Locked | StorageError::NotNow(_)) => {}
            Err(error) => context.stats().complain("a write failed", error),
        }
        if let Err(StorageError::Interrupted(_)) = outcome {
            self.follower.doubt(merged);
        }
        outcome
    }
}

fn journal_detail(commit: &Commit, peers: usize) -> JournalDetail {
    match peers {
        0 => JournalDetail::Keys,
        1..=MOST_PEERS_GIVEN_MESSAGES if commit.bytes() <= SMALL_BYTES => JournalDetail::Messages,
        _ => JournalDetail::Results,
    }
}

fn all_locked(commit: &Commit) -> Reply {
    let outcomes = Outcomes {
        appends: vec![Outcome::Locked; commit.appends.len()],
        cursor_updates: vec![Outcome::Locked; commit.cursor_updates.len()],
        range_updates: vec![Outcome::Locked; commit.range_updates.len()],
        takes: vec![Outcome::Locked; commit.takes.len()],
        timer_changes: Vec::new(),
    };
    Reply { outcomes, groups_updated: None }
}

/// The entries of ledgers are nobody's messages, so they are not counted.
fn committed(
    commit: &Commit,
    written: &Written,
    ledger_queue: Option<QueueId>,
    pushes: usize,
    round_trip: Duration,
) -> Committed {
    let cursors = commit.cursor_updates.len() + commit.takes.len() + commit.range_updates.len();
    let mut committed = Committed { cursors, round_trip, ..Committed::default() };
    for (append, head) in commit.appends.iter().zip(&written.appends) {
        let is_to_a_ledger = Some(append.partition.queue) == ledger_queue;
        if head.is_some() && !is_to_a_ledger {
            committed.segments += 1;
            committed.messages += append.frames.len();
        }
    }
    if committed.segments > 0 {
        committed.pushes = pushes;
    }
    committed
}
