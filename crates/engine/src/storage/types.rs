//! The arguments and results of the storage's methods.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use freshq_protocol::Time;
use uuid::Uuid;

use crate::model::{
    Cursor, CursorKey, Damage, Epoch, Frames, GroupId, IdHash, IdSet, LaneDue, Offset, Partition, PartitionId,
    Position, QueueId, RangeKey, Schedule, ScheduleId, Segment, Span, StagedId, StoredRange, Timer, TimerKey, Version,
};

pub type StorageResult<T> = Result<T, StorageError>;

/// Unless a variant says otherwise, nothing was applied.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot reach the database: {0}")]
    Unreachable(String),
    /// The database cannot do it just now, as when it is read-only or its disk is full.
    #[error("the database refused a statement: {0}")]
    Failed(String),
    /// The database will never take one of the values.
    #[error("the database does not take a value in this request: {0}")]
    Rejected(String),
    /// The present state does not allow it. The text says why, and what to do.
    #[error("{0}")]
    NotNow(String),
    /// Another transaction holds a lock, and waiting for it would hold up others.
    #[error("another transaction holds a lock that this request needs")]
    Locked,
    /// A part of an all-or-nothing commit did not apply.
    #[error("something that the commit relied on has changed")]
    Conflict,
    /// **It may or may not have been applied,** and may still be applied later.
    #[error("the connection to the database was lost: {0}")]
    Interrupted(String),
    /// The epoch that the caller named is over.
    #[error("the database server has restarted or changed")]
    Restarted,
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// The settings or the schema are wrong, and trying again will not help.
    #[error("{0}")]
    Setup(String),
}

/// Background work may be slow, so it has only a small share of the storage's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Request,
    Background,
}

/// A partition to find or create.
#[derive(Clone, Debug)]
pub struct WantedHead {
    pub queue: QueueId,
    pub name: Arc<str>,
    /// Ids of messages from this time on still count as duplicates.
    pub window_from: Time,
}

/// The end of a partition, as a writer must know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenHead {
    pub partition: PartitionId,
    pub version: Version,
    pub end: Offset,
    /// No id before this offset is in the deduplication window.
    pub window_start: Offset,
}

/// The rows of a commit that another transaction has locked.
#[derive(Clone, Debug, Default)]
pub struct LockedRows {
    pub heads: IdSet<PartitionId>,
    pub cursors: IdSet<CursorKey>,
}

/// The ids of messages that follow one another in one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdRun {
    pub first: Offset,
    pub created_at: Time,
    pub ids: Vec<IdHash>,
}

impl IdRun {
    pub fn with_offsets(&self) -> impl Iterator<Item = (Offset, &IdHash)> {
        (self.first.0..).map(Offset).zip(&self.ids)
    }
}

/// Spans to read in order, until the next segment would pass `max_bytes` of memory.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    pub spans: Vec<Span>,
    pub max_bytes: usize,
}

/// The segments that hold a span, in order. They lack what retention has deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpanRead {
    pub segments: Vec<Segment>,
    pub end: ReadEnd,
}

/// Why there are no more segments in a [`SpanRead`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ReadEnd {
    #[default]
    Complete,
    /// The next segment takes this many bytes, and they were not left.
    NoRoomFor(usize),
    /// The request's room was used up before the next segment was looked at.
    NotReached,
    Damaged(Damage),
}

#[derive(Clone, Debug, Default)]
pub struct BacklogPage {
    pub positions: Vec<Position>,
    /// The partition's name to go on after. None on the last page.
    pub resume_after: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct RangePage {
    pub ranges: Vec<StoredRange>,
    /// None on the last page.
    pub resume_after: Option<RangeKey>,
}

/// A message that was looked for by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundMessage {
    pub partition: PartitionId,
    pub offset: Offset,
    pub created_at: Time,
    pub is_cancelled: bool,
}

/// The first of a lane's timers or schedules that are due, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DuePage<T> {
    pub due: Vec<T>,
    /// The one that comes after them, due or not.
    pub next: Option<NextDue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextDue {
    pub at: Time,
    /// What it counts against a page's budget.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct PageLimits {
    pub count: usize,
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueTimer {
    pub key: TimerKey,
    pub timer: Timer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueSchedule {
    pub id: ScheduleId,
    pub schedule: Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeekTarget {
    End,
    /// The first message created at or after this time.
    Time(Time),
}

/// Names the commits that a reader of the journal has seen. Only the storage knows its form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(pub String);

/// A segment that another broker has appended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewSegment {
    pub partition: Partition,
    pub offsets: Range<Offset>,
    pub created_at: Time,
    /// They may be left out for any reason.
    pub frames: Option<Arc<Frames>>,
}

/// A cursor as another broker has written it. It may have been replaced since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewCursor {
    pub key: CursorKey,
    pub cursor: Cursor,
}

/// What has changed since an earlier snapshot. Its sets only say what to read again.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// To ask from next time.
    pub snapshot: Snapshot,
    pub epoch: Epoch,
    /// The storage's clock.
    pub now: Time,
    /// These queues, or any of their groups, were created, changed or deleted.
    pub queues: BTreeSet<QueueId>,
    /// These groups were created or changed.
    pub groups: BTreeSet<GroupId>,
    /// These were appended to, or lost messages to retention.
    pub partitions: BTreeSet<PartitionId>,
    pub cursors: BTreeSet<CursorKey>,
    /// What commits did that [tell more than keys](crate::model::JournalDetail), in no order.
    pub new_segments: Vec<NewSegment>,
    pub new_cursors: Vec<NewCursor>,
    /// These were created, changed or deleted.
    pub ranges: BTreeSet<RangeKey>,
    /// Timers or schedules were set for these times.
    pub dues: BTreeSet<LaneDue>,
    /// What other brokers have told of themselves. The engine only passes it on.
    pub reports: Vec<String>,
    /// The lowest id among the newly staged messages.
    pub first_staged: Option<StagedId>,
}

impl Changes {
    /// Whether any message, cursor or range has changed.
    pub(crate) fn has_commits(&self) -> bool {
        let has_results = !self.new_segments.is_empty() || !self.new_cursors.is_empty();
        has_results || !self.partitions.is_empty() || !self.cursors.is_empty() || !self.ranges.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedMessage {
    pub id: StagedId,
    pub tenant: Uuid,
    pub queue: String,
    pub partition: String,
    pub transaction_id: String,
    pub payload: String,
    pub deliver_at: Option<Time>,
    /// When it was written, which may be long before its transaction committed. Release 1 did not note that.
    pub staged_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OldestMessage {
    pub queue: QueueId,
    pub created_at: Time,
}

/// What retention deletes from a queue.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    /// Messages created before this time.
    pub any_before: Time,
    /// Messages created before this time that every group has passed, along with all before them.
    pub consumed_before: Time,
    /// Ids outlive their messages for the rest of this.
    pub dedup_window_seconds: u32,
}

/// How far retention has come through a queue's partitions, which it takes by the age of their oldest message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SweepPlace {
    pub oldest: Time,
    pub partition: PartitionId,
}
