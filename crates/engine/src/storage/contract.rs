use async_trait::async_trait;
use freshq_protocol::{Promise, Time};
use uuid::Uuid;

use super::types::{
    BacklogPage, Changes, Expiry, IdRun, LockedRows, OldestMessage, OpenHead, Priority, ReadRequest, SeekTarget,
    Snapshot, SpanRead, StagedMessage, StorageResult, SweepPlace, WantedHead,
};
use crate::model::{
    Commit, CursorKey, DeadLetter, DeadLetterFilter, DeadLetterId, DeadLetterSize, Epoch, GroupId, GroupRecord, Moment,
    NewQueue, Offset, Partition, PartitionId, Position, QueueId, QueueRecord, Selector, Span, StagedId, Subscription,
    WriterId, Written,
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

    /// No partition may be appended to twice, and no cursor updated twice. A commit that must be whole, and
    /// cannot be, fails with `Conflict`.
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

    // Following others.

    /// What was committed after `since`, except for the commits of `reader`. Without a snapshot it reports only
    /// the staged messages, all of them.
    async fn changes(&self, reader: WriterId, since: Option<&Snapshot>) -> StorageResult<Changes>;

    /// The next few staged messages from the id `first` on, among those that `snapshot` saw.
    async fn staged(&self, first: StagedId, snapshot: &Snapshot) -> StorageResult<Vec<StagedMessage>>;

    // Queues and groups.

    /// The queues with these ids, or all of them.
    async fn queues(&self, only: Option<&[QueueId]>) -> StorageResult<Vec<QueueRecord>>;

    async fn groups(&self, ids: &[GroupId]) -> StorageResult<Vec<GroupRecord>>;

    /// Creates those that are missing. One that exists only becomes listed, if that is asked for.
    async fn ensure_queues(&self, queues: &[NewQueue<'_>]) -> StorageResult<()>;

    /// Creates a queue, or replaces its namespace, task and options.
    async fn configure_queue(&self, queue: &NewQueue<'_>) -> StorageResult<()>;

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

    /// Deletes groups with their cursors. Returns how many cursors.
    async fn delete_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64>;

    /// Deletes only their cursors, and returns how many. The groups get new ids, so no old lease applies to them.
    async fn reset_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64>;

    /// Moves a group's cursor on one partition or on all, and ends their leases. Returns how many.
    async fn seek(
        &self,
        epoch: Epoch,
        group: GroupId,
        only: Option<PartitionId>,
        target: SeekTarget,
    ) -> StorageResult<u64>;

    // Dead letters and retention.

    /// The first `limit` dead letters that match, by id.
    async fn find_dead_letters(
        &self,
        filter: &DeadLetterFilter<'_>,
        limit: usize,
    ) -> StorageResult<Vec<DeadLetterSize>>;

    /// Those of these dead letters that exist, by id.
    async fn dead_letters(&self, ids: &[DeadLetterId]) -> StorageResult<Vec<DeadLetter>>;

    /// The oldest message of each of these queues that has any.
    async fn oldest_messages(&self, queues: &[QueueId]) -> StorageResult<Vec<OldestMessage>>;

    /// One bounded step of retention. Returns where to go on, unless nothing was left to look at.
    async fn expire(
        &self,
        epoch: Epoch,
        queue: QueueId,
        expiry: Expiry,
        after: SweepPlace,
    ) -> StorageResult<Option<SweepPlace>>;
}
