use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use freshq_engine::Storage;
use freshq_engine::model::{
    Commit, CursorKey, DeadLetter, DeadLetterFilter, DeadLetterId, DeadLetterSize, Epoch, Frames, GroupId, GroupRecord,
    IdHash, LaneDue, Moment, NewQueue, Offset, Partition, PartitionId, Position, QueueId, QueueRecord, RangeKey,
    Schedule, Selector, Span, StagedId, StoredRange, Subscription, Timer, TimerName, WriterId, Written,
};
use freshq_engine::storage::{
    BacklogPage, Changes, DuePage, DueSchedule, DueTimer, Expiry, FoundMessage, IdRun, LockedRows, OldestMessage,
    OpenHead, PageLimits, Priority, RangePage, ReadRequest, SeekTarget, Snapshot, SpanRead, StagedMessage,
    StorageResult, SweepPlace, WantedHead,
};
use freshq_protocol::{Promise, Time};
use uuid::Uuid;

use crate::alerts::Alerts;
use crate::database::{Class, Database, PoolStatus, Target};
use crate::failures::Failures;
use crate::listings::Listings;
use crate::migrate::migrate;
use crate::moves::Moves;
use crate::peers::Peers;
use crate::segment_format;
use crate::storage::{catalog, commit, dead_letters, journal, messages, positions, ranges, retention, timers};
use crate::upkeep::Upkeep;

/// A handle to the database. Clones share one pool.
#[derive(Clone)]
pub struct Store {
    database: Database,
    is_past_release_1: Arc<AtomicBool>,
}

impl Store {
    /// Connections are opened when they are first needed.
    pub fn new(target: Target, connections: usize) -> Self {
        Self { database: Database::new(target, connections), is_past_release_1: Arc::default() }
    }

    /// Brings the schema up to date, in one transaction. Brokers that start together take turns. It fails
    /// with `Locked`, having changed nothing, if another transaction holds a table that it must alter.
    pub async fn migrate(&self) -> StorageResult<()> {
        migrate(&self.database).await
    }

    /// Fails with `NotNow` while a broker of release 1 runs, which would mishandle the feature. Otherwise it keeps
    /// such brokers from ever writing again.
    pub async fn check_release_1_has_gone(&self, feature: &str) -> StorageResult<()> {
        if !self.is_past_release_1.load(Relaxed) {
            self.database.execute(Class::Messages, "select freshq.check_release_1_has_gone($1)", &[&feature]).await?;
            self.is_past_release_1.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn pool_status(&self) -> PoolStatus {
        self.database.status()
    }

    pub fn listings(&self) -> Listings<'_> {
        Listings(&self.database)
    }

    pub fn upkeep(&self) -> Upkeep<'_> {
        Upkeep(&self.database)
    }

    pub fn failures(&self) -> Failures<'_> {
        Failures(&self.database)
    }

    pub fn alerts(&self) -> Alerts<'_> {
        Alerts(&self.database)
    }

    pub fn moves(&self) -> Moves<'_> {
        Moves(&self.database)
    }

    pub fn peers(&self) -> Peers<'_> {
        Peers(&self.database)
    }
}

#[async_trait]
impl Storage for Store {
    async fn open_heads(&self, epoch: Epoch, wanted: &[WantedHead]) -> StorageResult<Vec<Option<OpenHead>>> {
        commit::open_heads(&self.database, epoch, wanted).await
    }

    fn encode(&self, frames: &Frames) -> Option<Arc<[u8]>> {
        Some(segment_format::encode(frames).into())
    }

    async fn commit(&self, epoch: Epoch, writer: WriterId, commit: &Commit) -> StorageResult<Written> {
        commit::commit(&self.database, epoch, writer, commit).await
    }

    async fn find_locked(&self, heads: &[PartitionId], cursors: &[CursorKey]) -> StorageResult<LockedRows> {
        commit::find_locked(&self.database, heads, cursors).await
    }

    async fn read_ids(&self, epoch: Epoch, spans: &[Span], priority: Priority) -> StorageResult<Vec<Vec<IdRun>>> {
        messages::read_ids(&self.database, epoch, spans, priority).await
    }

    async fn read_segments(&self, requests: &[ReadRequest]) -> StorageResult<Vec<Vec<SpanRead>>> {
        messages::read_segments(&self.database, requests).await
    }

    async fn offsets_at(&self, moments: &[Moment]) -> StorageResult<Vec<Option<Offset>>> {
        messages::offsets_at(&self.database, moments).await
    }

    async fn find_message(
        &self,
        queue: QueueId,
        partition: Option<&str>,
        id: IdHash,
    ) -> StorageResult<Option<FoundMessage>> {
        messages::find(&self.database, queue, partition, id).await
    }

    async fn retained_messages(&self, queue: QueueId) -> StorageResult<u64> {
        messages::retained(&self.database, queue).await
    }

    async fn partitions(&self, ids: &[PartitionId]) -> StorageResult<Vec<Partition>> {
        positions::partitions(&self.database, ids).await
    }

    async fn find_partition(&self, queue: QueueId, name: Option<&str>) -> StorageResult<Option<PartitionId>> {
        positions::find_partition(&self.database, queue, name).await
    }

    async fn positions(&self, keys: &[CursorKey]) -> StorageResult<Vec<Position>> {
        positions::of_keys(&self.database, keys).await
    }

    async fn positions_on(&self, partitions: &[PartitionId]) -> StorageResult<Vec<Position>> {
        positions::on_partitions(&self.database, Class::Messages, partitions).await
    }

    async fn backlog_page(&self, queue: QueueId, group: GroupId, after: &str) -> StorageResult<BacklogPage> {
        positions::backlog_page(&self.database, queue, group, after).await
    }

    async fn ranges(&self, keys: &[RangeKey]) -> StorageResult<Vec<StoredRange>> {
        ranges::of_keys(&self.database, keys).await
    }

    async fn range_page(&self, group: GroupId, after: Option<RangeKey>) -> StorageResult<RangePage> {
        ranges::page(&self.database, group, after).await
    }

    async fn changes(&self, reader: WriterId, since: Option<&Snapshot>) -> StorageResult<Changes> {
        journal::changes(&self.database, reader, since).await
    }

    async fn staged(&self, first: StagedId, snapshot: &Snapshot) -> StorageResult<Vec<StagedMessage>> {
        journal::staged(&self.database, first, snapshot).await
    }

    async fn unstage(&self, name: &TimerName, partition: Option<&str>) -> StorageResult<bool> {
        journal::unstage(&self.database, name, partition).await
    }

    async fn queues(&self, only: Option<&[QueueId]>) -> StorageResult<Vec<QueueRecord>> {
        catalog::queues(&self.database, only).await
    }

    async fn groups(&self, ids: &[GroupId]) -> StorageResult<Vec<GroupRecord>> {
        catalog::groups(&self.database, ids).await
    }

    async fn ensure_queues(&self, queues: &[NewQueue<'_>]) -> StorageResult<()> {
        catalog::ensure_queues(&self.database, queues).await
    }

    async fn configure_queue(&self, queue: &NewQueue<'_>, revision: Option<i32>) -> StorageResult<()> {
        catalog::configure_queue(&self.database, queue, revision).await
    }

    async fn set_paused(
        &self,
        epoch: Epoch,
        queue: QueueId,
        group: Option<GroupId>,
        paused: bool,
    ) -> StorageResult<()> {
        catalog::set_paused(&self.database, epoch, queue, group, paused).await
    }

    async fn delete_queue(&self, epoch: Epoch, queue: QueueId) -> StorageResult<()> {
        catalog::delete_queue(&self.database, epoch, queue).await
    }

    async fn ensure_groups(
        &self,
        epoch: Epoch,
        queues: &[QueueId],
        name: &str,
        subscription: Option<Subscription>,
    ) -> StorageResult<()> {
        catalog::ensure_groups(&self.database, epoch, queues, name, subscription).await
    }

    async fn ensure_discovery(
        &self,
        tenant: Uuid,
        group: &str,
        selector: Selector<'_>,
        subscription: Subscription,
    ) -> StorageResult<Subscription> {
        catalog::ensure_discovery(&self.database, tenant, group, selector, subscription).await
    }

    async fn forget_discoveries(&self, tenant: Uuid, group: &str) -> StorageResult<()> {
        catalog::forget_discoveries(&self.database, tenant, group).await
    }

    async fn set_start(&self, epoch: Epoch, groups: &[GroupId], start: Time) -> StorageResult<()> {
        catalog::set_start(&self.database, epoch, groups, start).await
    }

    async fn set_promise(&self, epoch: Epoch, group: GroupId, promise: Option<Promise>) -> StorageResult<()> {
        catalog::set_promise(&self.database, epoch, group, promise).await
    }

    async fn delete_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64> {
        catalog::delete_groups(&self.database, epoch, groups).await
    }

    async fn reset_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64> {
        catalog::reset_groups(&self.database, epoch, groups).await
    }

    async fn seek(
        &self,
        epoch: Epoch,
        group: GroupId,
        only: Option<PartitionId>,
        target: SeekTarget,
    ) -> StorageResult<u64> {
        catalog::seek(&self.database, epoch, group, only, target).await
    }

    async fn lanes(&self) -> StorageResult<Vec<LaneDue>> {
        timers::lanes(&self.database).await
    }

    async fn due_timers(&self, from: LaneDue, limits: PageLimits) -> StorageResult<DuePage<DueTimer>> {
        timers::due(&self.database, from, limits).await
    }

    async fn are_waiting(&self, timers: &[Arc<Timer>]) -> StorageResult<Vec<bool>> {
        timers::are_waiting(&self.database, timers).await
    }

    async fn purge_timers(&self, tenant: Uuid, queue: &str, set_before: Time, most: u32) -> StorageResult<u64> {
        timers::purge(&self.database, tenant, queue, set_before, most).await
    }

    async fn due_schedules(&self, limits: PageLimits) -> StorageResult<DuePage<DueSchedule>> {
        timers::due_schedules(&self.database, limits).await
    }

    async fn put_schedule(&self, schedule: &Schedule) -> StorageResult<()> {
        timers::put_schedule(&self.database, schedule).await
    }

    async fn delete_schedule(&self, tenant: Uuid, name: &str) -> StorageResult<bool> {
        timers::delete_schedule(&self.database, tenant, name).await
    }

    async fn find_dead_letters(
        &self,
        filter: &DeadLetterFilter<'_>,
        limit: usize,
    ) -> StorageResult<Vec<DeadLetterSize>> {
        dead_letters::oldest_first(&self.database, filter, limit).await
    }

    async fn dead_letters(&self, ids: &[DeadLetterId]) -> StorageResult<Vec<DeadLetter>> {
        dead_letters::read(&self.database, ids).await
    }

    async fn forget_ids(&self, epoch: Epoch, queue: QueueId, created_before: Time) -> StorageResult<()> {
        retention::forget_ids(&self.database, epoch, queue, created_before).await
    }

    async fn oldest_messages(&self, queues: &[QueueId]) -> StorageResult<Vec<OldestMessage>> {
        retention::oldest_messages(&self.database, queues).await
    }

    async fn expire(
        &self,
        epoch: Epoch,
        queue: QueueId,
        expiry: Expiry,
        after: SweepPlace,
    ) -> StorageResult<Option<SweepPlace>> {
        retention::expire(&self.database, epoch, queue, expiry, after).await
    }
}
