use std::sync::Arc;

use async_trait::async_trait;
use freshq_protocol::{Promise, Time};
use uuid::Uuid;

use super::types::{
    BacklogPage, Changes, DuePage, DueSchedule, DueTimer, Expiry, FoundMessage, IdRun, LockedRows, OldestMessage,
    OpenHead, PageLimits, Priority, RangePage, ReadRequest, SeekTarget, Snapshot, SpanRead, StagedMessage,
    StorageResult, SweepPlace, WantedHead,
};
use crate::model::{
    Commit, CursorKey, DeadLetter, DeadLetterFilter, DeadLetterId, DeadLetterSize, Epoch, Frames, GroupId, GroupRecord,
    IdHash, LaneDue, Moment, NewQueue, Offset, Partition, PartitionId, Position, QueueId, QueueRecord, RangeKey,
    Schedule, Selector, Span, StagedId, StoredRange, Subscription, Timer, TimerName, WriterId, Written,
};

/// The only authority on queues, messages and cursors. Any number of engines share one.
///
/// Each method is one transaction, and each change is noted in the journal, which [`changes`](Self::changes) reads.
/// A method that requests share gives up with `Locked` instead of waiting long for a lock. One that is given an
/// epoch fails with `Restarted` in any other. Every write that names an id is given one, since after a failover the
/// id may belong to something else.
#[async_trait]
pub trait Storage: Send + Sync + 'static {
    // Writing messages and cursors.

    /// Finds or creates partitions. Gives none for a queue that is gone or is being deleted.
    async fn open_heads(&self, epoch: Epoch, wanted: &[WantedHead]) -> StorageResult<Vec<Option<OpenHead>>>;

    /// Does a part of a commit's work ahead of it, for [`Append::encoded`](crate::model::Append::encoded).
    fn encode(&self, _frames: &Frames) -> Option<Arc<[u8]>> {
        None
    }

    /// No partition may be appended to twice, and no cursor or range be named twice. A commit that must be whole,
    /// and cannot be, fails with `Conflict`.
    async fn commit(&self, epoch: Epoch, writer: WriterId, commit: &Commit) -> StorageResult<Written>;

    /// Says, without waiting, which of these rows a commit would have to wait for.
    async fn find_locked(&self, heads: &[PartitionId], cursors: &[CursorKey]) -> StorageResult<LockedRows>;

    // Reading messages.

    /// For each span, its ids in order. Ids outlive their messages until their deduplication window ends.
    async fn read_ids(&self, epoch: Epoch, spans: &[Span], priority: Priority) -> StorageResult<Vec<Vec<IdRun>>>;

    /// For each request, a result for each of its spans.
    async fn read_segments(&self, requests: &[ReadRequest]) -> StorageResult<Vec<Vec<SpanRead>>>;

    /// For each moment, the first offset created at or after it. None if the partition is gone.
    async fn offsets_at(&self, moments: &[Moment]) -> StorageResult<Vec<Option<Offset>>>;

    /// A message with this id in a queue, or only in its partition with this name. Of the newest in each partition, it
    /// is the newest that is not cancelled, if there is one.
    async fn find_message(
        &self,
        queue: QueueId,
        partition: Option<&str>,
        id: IdHash,
    ) -> StorageResult<Option<FoundMessage>>;

    async fn retained_messages(&self, queue: QueueId) -> StorageResult<u64>;

    // Reading partitions and cursors.

    /// Those of these partitions that exist.
    async fn partitions(&self, ids: &[PartitionId]) -> StorageResult<Vec<Partition>>;

    /// The queue's partition with this name or, without a name, any one.
    async fn find_partition(&self, queue: QueueId, name: Option<&str>) -> StorageResult<Option<PartitionId>>;

    /// A key gives nothing if its group or partition is gone, or if they belong to different queues.
    async fn positions(&self, keys: &[CursorKey]) -> StorageResult<Vec<Position>>;

    /// Every group's position on each of these partitions.
    async fn positions_on(&self, partitions: &[PartitionId]) -> StorageResult<Vec<Position>>;

    /// Where the group is behind, among the queue's next few partitions by name.
    async fn backlog_page(&self, queue: QueueId, group: GroupId, after: &str) -> StorageResult<BacklogPage>;

    /// Those of these ranges that exist.
    async fn ranges(&self, keys: &[RangeKey]) -> StorageResult<Vec<StoredRange>>;

    /// The group's next few ranges, by key.
    async fn range_page(&self, group: GroupId, after: Option<RangeKey>) -> StorageResult<RangePage>;

    // Following others.

    /// What was committed after `since`, except for the commits of `reader`. Without a snapshot it reports only
    /// the staged messages, all of them.
    async fn changes(&self, reader: WriterId, since: Option<&Snapshot>) -> StorageResult<Changes>;

    /// The next few staged messages from the id `first` on, among those that `snapshot` saw.
    async fn staged(&self, first: StagedId, snapshot: &Snapshot) -> StorageResult<Vec<StagedMessage>>;

    /// Removes the staged messages with this id: for any partition, or only for one. Says whether there were any.
    async fn unstage(&self, name: &TimerName, partition: Option<&str>) -> StorageResult<bool>;

    // Queues and groups.

    /// The queues with these ids, or all of them.
    async fn queues(&self, only: Option<&[QueueId]>) -> StorageResult<Vec<QueueRecord>>;

    async fn groups(&self, ids: &[GroupId]) -> StorageResult<Vec<GroupRecord>>;

    /// Creates those that are missing. One that exists only becomes listed, if that is asked for.
    async fn ensure_queues(&self, queues: &[NewQueue<'_>]) -> StorageResult<()>;

    /// Creates a queue, or replaces its namespace, task, options and labels. It fails with `Conflict` if a revision is given
    /// and the queue has another.
    ///
    /// A change of `ordered` fails with `NotNow` if the other way of delivering would lose or repeat a message.
    async fn configure_queue(&self, queue: &NewQueue<'_>, revision: Option<i32>) -> StorageResult<()>;

    /// Pauses or resumes a queue, or only one of its groups.
    async fn set_paused(&self, epoch: Epoch, queue: QueueId, group: Option<GroupId>, paused: bool)
    -> StorageResult<()>;

    async fn delete_queue(&self, epoch: Epoch, queue: QueueId) -> StorageResult<()>;

    /// Creates a group of this name on each queue. A group's first subscription fixes its start, and later ones
    /// are ignored. Until it has one, the group counts every message as its backlog.
    async fn ensure_groups(
        &self,
        epoch: Epoch,
        queues: &[QueueId],
        name: &str,
        subscription: Option<Subscription>,
    ) -> StorageResult<()>;

    /// Remembers a group's first pop by a selector, and returns the subscription that this pop fixed.
    async fn ensure_discovery(
        &self,
        tenant: Uuid,
        group: &str,
        selector: Selector<'_>,
        subscription: Subscription,
    ) -> StorageResult<Subscription>;

    async fn forget_discoveries(&self, tenant: Uuid, group: &str) -> StorageResult<()>;

    /// Changes where these groups begin on the partitions where they have no cursor.
    async fn set_start(&self, epoch: Epoch, groups: &[GroupId], start: Time) -> StorageResult<()>;

    async fn set_promise(&self, epoch: Epoch, group: GroupId, promise: Option<Promise>) -> StorageResult<()>;

    /// Deletes groups with their cursors and ranges. Returns how many cursors.
    async fn delete_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64>;

    /// Deletes only their cursors and ranges, and returns how many cursors. The groups get new ids, so no old lease
    /// applies to them.
    async fn reset_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64>;

    /// Moves a group's cursor on one partition or on all, and drops their leases and ranges. Returns how many.
    async fn seek(
        &self,
        epoch: Epoch,
        group: GroupId,
        only: Option<PartitionId>,
        target: SeekTarget,
    ) -> StorageResult<u64>;

    // Timers and schedules. A commit sets and fires them.

    /// When the first timer or schedule of each lane is due.
    async fn lanes(&self) -> StorageResult<Vec<LaneDue>>;

    /// The timers of a lane that are due, among those from the time in `from` on.
    async fn due_timers(&self, from: LaneDue, limits: PageLimits) -> StorageResult<DuePage<DueTimer>>;

    /// For each delayed push, whether it would give way to a timer that waits.
    async fn are_waiting(&self, timers: &[Arc<Timer>]) -> StorageResult<Vec<bool>>;

    /// Deletes up to `most` of a queue's staged messages, and as many of its timers that were set before a time.
    /// Returns how many in all.
    async fn purge_timers(&self, tenant: Uuid, queue: &str, set_before: Time, most: u32) -> StorageResult<u64>;

    async fn due_schedules(&self, limits: PageLimits) -> StorageResult<DuePage<DueSchedule>>;

    /// Creates or replaces a schedule. If its cron expression and its zone stay the same, so does its next tick.
    async fn put_schedule(&self, schedule: &Schedule) -> StorageResult<()>;

    /// Says whether it existed.
    async fn delete_schedule(&self, tenant: Uuid, name: &str) -> StorageResult<bool>;

    // Dead letters and retention.

    /// The first `limit` dead letters that match, by id.
    async fn find_dead_letters(
        &self,
        filter: &DeadLetterFilter<'_>,
        limit: usize,
    ) -> StorageResult<Vec<DeadLetterSize>>;

    /// Those of these dead letters that exist, by id.
    async fn dead_letters(&self, ids: &[DeadLetterId]) -> StorageResult<Vec<DeadLetter>>;

    /// Drops the ids of a queue's deleted messages that were created before a time, which ends their window early.
    async fn forget_ids(&self, epoch: Epoch, queue: QueueId, created_before: Time) -> StorageResult<()>;

    /// The oldest message of each of these queues that has any.
    async fn oldest_messages(&self, queues: &[QueueId]) -> StorageResult<Vec<OldestMessage>>;

    /// One bounded step of retention. Returns where to go on, unless nothing was left to look at. A range goes with
    /// its last message, unless it has a live lease.
    async fn expire(
        &self,
        epoch: Epoch,
        queue: QueueId,
        expiry: Expiry,
        after: SweepPlace,
    ) -> StorageResult<Option<SweepPlace>>;
}
