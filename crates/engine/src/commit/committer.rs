use std::sync::Arc;
use std::time::Duration;

use super::outcome::{Outcome, Outcomes};
use super::record::Recorder;
use super::writer::{Gathers, Writer};
use crate::batch::{Batcher, Job, Limits, Lock};
use crate::error::Result;
use crate::follow::Follower;
use crate::memory::SMALL_BYTES;
use crate::model::{Atomicity, Commit, CursorUpdate};

/// A commit that weighs more would hold up the others in its statement for tens of milliseconds.
const LARGE_WEIGHT: usize = 2 << 20;
/// A segment of fewer bytes takes its statement next to no time, and may well be joined to others.
const ENCODE_AHEAD_FROM: usize = 8 << 10;

/// Each kind of commit has its own batcher, so that a failure or a delay in one does not touch the others.
pub(crate) struct Committer {
    recorder: Arc<Recorder>,
    /// Pushes, and the claims and acks of ordered queues, whose parts apply each by itself.
    plain: Batcher<Writer>,
    /// Claims and acks that touch an unordered queue. Pushes without a key all go to one partition, which takes one
    /// statement at a time, so whatever else such a statement carried would slow them down.
    ///
    /// They always gather, since a few cost the storage nearly as much as many. For those of ordered queues that
    /// saves little and lets producers outrun consumers.
    ranges: Batcher<Writer>,
    /// Transactions, dead letters and replays. They share a statement too, and go apart if that fails.
    whole: Batcher<Writer>,
    large: Batcher<Writer>,
}

impl Committer {
    pub(crate) fn new(recorder: Recorder, follower: &Arc<Follower>) -> Self {
        let recorder = Arc::new(recorder);
        let batcher =
            |limits, gathers| Batcher::new(&recorder.context, limits, Writer::new(&recorder, follower, gathers));
        Self {
            recorder: recorder.clone(),
            plain: batcher(Limits::SHARED, Gathers::WhenBusyBesidePeers),
            ranges: batcher(Limits::SHARED, Gathers::Always),
            whole: batcher(Limits::SHARED, Gathers::WhenBusyBesidePeers),
            large: batcher(Limits::EACH_ALONE, Gathers::Never),
        }
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// When this returns, the groups know of what was applied, and have read again the cursors that were stale.
    /// A commit that must be whole is applied in every part, or fails with `Conflict` or `Locked`.
    pub(crate) async fn commit(&self, mut commit: Commit) -> Result<Outcomes> {
        if commit.rows() == 0 {
            return Ok(Outcomes::default());
        }
        let changes_ranges = !commit.takes.is_empty() || !commit.range_updates.is_empty();
        let batcher = match commit.atomicity {
            _ if commit.weight() > LARGE_WEIGHT => &self.large,
            Atomicity::EachPart if changes_ranges => &self.ranges,
            Atomicity::EachPart => &self.plain,
            Atomicity::Whole => &self.whole,
        };
        if commit.bytes() <= SMALL_BYTES {
            self.encode_ahead(&mut commit, batcher);
        }
        let reply = batcher.submit(commit).await?;
        if let Some(groups_updated) = reply.groups_updated {
            groups_updated.await;
        }
        Ok(reply.outcomes)
    }

    /// Compresses a segment while the statement before its own runs. If that statement appends to the same partition,
    /// more pushes to it may be waiting, and their messages will be compressed together.
    fn encode_ahead(&self, commit: &mut Commit, batcher: &Batcher<Writer>) {
        for append in &mut commit.appends {
            let is_worth_it = append.frames.as_bytes().len() >= ENCODE_AHEAD_FROM;
            if is_worth_it && !batcher.is_in_flight(Lock::Head(append.partition.id)) {
                append.encoded = self.recorder.context.storage().encode(&append.frames);
            }
        }
    }

    /// Each update applies, or does not, by itself.
    pub(crate) async fn update_cursors(&self, cursor_updates: Vec<CursorUpdate>) -> Result<Vec<Outcome<()>>> {
        Ok(self.commit(Commit { cursor_updates, ..Commit::default() }).await?.cursor_updates)
    }

    /// Whether a plain commit would be sent at once, and by itself.
    pub(crate) fn is_idle(&self) -> bool {
        self.plain.is_idle()
    }

    pub(crate) fn statement_limit(&self) -> usize {
        self.plain.statement_limit()
    }

    /// How long the oldest plain push that is not yet sent has waited.
    pub(crate) fn push_delay(&self) -> Duration {
        self.plain.delay()
    }
}
