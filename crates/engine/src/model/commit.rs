//! The one way in which messages, cursors and timers are written. A push, a claim, an ack, a transaction and a replay
//! each build a [`Commit`], and those that wait together are merged into one.

use std::sync::Arc;

use freshq_protocol::Time;

use super::cursor::{Cursor, CursorKey};
use super::dead_letter::NewDeadLetter;
use super::frames::Frames;
use super::ids::{DeadLetterId, Offset, PartitionId, StagedId, Version};
use super::range_writes::{Cancellation, RangeUpdate, Take, Taken};
use super::segment::Partition;
use super::timer::{EarlierTimer, Lane, LaneDue, Tick, TimerChange, TimerKey};
use super::update::{Condition, Progress};

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub atomicity: Atomicity,
    pub journal_detail: JournalDetail,
    pub appends: Vec<Append>,
    pub cursor_updates: Vec<CursorUpdate>,
    pub range_updates: Vec<RangeUpdate>,
    /// These need [`Atomicity::EachPart`].
    pub takes: Vec<Take>,
    /// Dead letters to add. This field and all that follow need [`Atomicity::Whole`].
    pub dead_letters: Vec<NewDeadLetter>,
    /// Dead letters to remove. Each must still exist, and be named only once.
    pub replayed: Vec<DeadLetterId>,
    /// Staged messages to remove. Each must still exist, and be named only once.
    pub unstaged: Vec<StagedId>,
    pub cancellations: Vec<Cancellation>,
    /// Only delayed pushes to different partitions may share a name.
    pub timer_changes: Vec<TimerChange>,
    /// Timers to remove. Each must still exist, be due, and be named only once.
    pub fired: Vec<TimerKey>,
    pub ticks: Vec<Tick>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Atomicity {
    /// Each append, take and update applies, or does not, by itself.
    #[default]
    EachPart,
    /// Everything applies, or nothing does.
    Whole,
}

/// How much the journal is to tell other brokers of a commit, from least to most. More than keys is told only of a
/// [plain](Commit::is_plain) commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum JournalDetail {
    /// Which rows to read again.
    #[default]
    Keys,
    /// The offsets that were appended, and the new cursors.
    Results,
    /// The same, and the messages.
    Messages,
}

impl Commit {
    /// An empty commit that will apply whole or not at all.
    pub fn whole() -> Self {
        Self { atomicity: Atomicity::Whole, ..Self::default() }
    }

    /// How many rows it names.
    pub fn rows(&self) -> usize {
        self.appends.len()
            + self.cursor_updates.len()
            + self.range_updates.len()
            + self.takes.iter().map(|take| 1 + take.ranges.len()).sum::<usize>()
            + self.dead_letters.len()
            + self.replayed.len()
            + self.unstaged.len()
            + self.cancellations.len()
            + self.timer_changes.len()
            + self.fired.len()
            + self.ticks.len()
    }

    /// Whether its parts apply each by itself, and are all appends or cursor updates.
    pub fn is_plain(&self) -> bool {
        self.atomicity == Atomicity::EachPart && self.takes.is_empty() && self.range_updates.is_empty()
    }

    /// Whether it appends messages, or changes a cursor or a range.
    pub(crate) fn changes_backlogs(&self) -> bool {
        !self.appends.is_empty() || self.moves().next().is_some() || !self.range_updates.is_empty()
    }

    pub fn appends_to(&self) -> impl Iterator<Item = PartitionId> {
        self.appends.iter().map(|append| append.partition.id)
    }

    /// The cursors that it replaces or takes from.
    pub fn moves(&self) -> impl Iterator<Item = CursorKey> {
        self.cursor_updates.iter().map(|update| update.key).chain(self.takes.iter().map(|take| take.key))
    }

    /// For each lane that it sets something in, when the first of that is due.
    pub fn dues(&self) -> Vec<LaneDue> {
        let timers = self.timer_changes.iter().filter_map(TimerChange::timer).map(|timer| timer.due());
        let ticks = self.ticks.iter().map(|tick| LaneDue { lane: Lane::SCHEDULES, at: tick.next_at });
        let mut dues = Vec::from_iter(timers.chain(ticks));
        dues.sort_unstable();
        dues.dedup_by_key(|due| due.lane);
        dues
    }

    /// The bytes of its messages.
    pub fn bytes(&self) -> usize {
        let appended: usize = self.appends.iter().map(|append| append.frames.as_bytes().len()).sum();
        let dead: usize = self.dead_letters.iter().map(|letter| letter.frames.as_bytes().len()).sum();
        let timers = self.timer_changes.iter().filter_map(TimerChange::timer);
        appended + dead + timers.map(|timer| timer.frames.as_bytes().len()).sum::<usize>()
    }
}

/// Adds one segment to the end of a partition. It does not apply if the partition is gone, or if one of its ids
/// may be there already.
#[derive(Clone, Debug)]
pub struct Append {
    pub partition: Partition,
    /// A version that the partition's head has had. It only helps the storage to find the head.
    pub head_version: Version,
    /// The ids are known to be absent before this offset, and the storage checks from its segment on. `None` skips
    /// the check.
    pub checked_up_to: Option<Offset>,
    pub frames: Arc<Frames>,
    /// What the storage's `encode` made of the frames, if that was done ahead of the commit.
    pub encoded: Option<Arc<[u8]>>,
}

impl Append {
    /// The storage checks this many ids at most. An append that leaves it more does not apply.
    pub const MOST_UNCHECKED: usize = 10_000;
}

/// Replaces a cursor. It applies only if the stored one still has the version in `cursor`.
#[derive(Clone, Debug)]
pub struct CursorUpdate {
    pub key: CursorKey,
    pub condition: Condition,
    pub cursor: Cursor,
    pub progress: Progress,
}

/// What the storage made of each part, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub appends: Vec<Option<Appended>>,
    pub cursor_updates: Vec<bool>,
    pub range_updates: Vec<bool>,
    pub takes: Vec<Option<Taken>>,
    pub timer_changes: Vec<Option<EarlierTimer>>,
}

/// A partition's head after an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub end: Offset,
    pub version: Version,
    pub created_at: Time,
}
