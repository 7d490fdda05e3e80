use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use freshq_protocol::{Promise, State, Time};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::link::{Direct, Fate, Link, Trip};
use super::tables::{Discovery, Tables};
use crate::model::{
    Commit, CursorKey, DeadLetter, DeadLetterFilter, DeadLetterId, DeadLetterSize, Epoch, GroupId, GroupRecord, IdHash,
    LaneDue, Moment, NewQueue, Offset, Partition, PartitionId, Position, QueueId, QueueRecord, RangeKey, Schedule,
    Selector, Span, StagedId, StartMode, StoredRange, Subscription, Timer, TimerName, WriterId, Written,
};
use crate::storage::contract::Storage;
use crate::storage::types::{
    BacklogPage, Changes, DuePage, DueSchedule, DueTimer, Expiry, FoundMessage, IdRun, LockedRows, OldestMessage,
    OpenHead, PageLimits, Priority, RangePage, ReadRequest, SeekTarget, Snapshot, SpanRead, StagedMessage,
    StorageError, StorageResult, SweepPlace, WantedHead,
};

/// What its clock says when it is made. From then on it follows the runtime's clock, which a test can pause.
const FIRST_MOMENT: Time = Time(1_000_000_000_000_000);

/// A handle to one storage, through one [`Link`].
#[derive(Clone)]
pub struct MemoryStorage {
    tables: Arc<Mutex<Tables>>,
    made_at: Instant,
    link: Arc<dyn Link>,
}

/// All that a storage held at one moment.
pub struct Backup(Tables);

impl Default for MemoryStorage {
    fn default() -> Self {
        Self { tables: Arc::default(), made_at: Instant::now(), link: Arc::new(Direct) }
    }
}

impl MemoryStorage {
    /// Another handle to the same storage.
    pub fn through(&self, link: Arc<dyn Link>) -> Self {
        Self { link, ..self.clone() }
    }

    /// Adds a message as an application would, without a broker. Its id is ignored.
    pub fn stage(&self, message: StagedMessage) {
        self.at_once(|tables| tables.stage(message));
    }

    /// Acts as another transaction that holds these rows, until it is called again.
    pub fn set_locked(&self, rows: LockedRows) {
        self.at_once(|tables| tables.locked = rows);
    }

    /// Acts as an administrator who sets the server's clock.
    pub fn put_clock_forward(&self, by: Duration) {
        self.at_once(|tables| tables.clock_gain += by);
    }

    pub fn back_up(&self) -> Backup {
        Backup(self.at_once(|tables| tables.clone()))
    }

    /// Begins a new epoch from a backup, as when a replica that lacks the last commits is promoted.
    pub fn fail_over_to(&self, Backup(backup): Backup) {
        self.at_once(|tables| {
            let epoch = Epoch(tables.now);
            *tables = backup;
            tables.epoch = epoch;
            tables.locked = LockedRows::default();
        });
    }

    /// No two calls have the same time, as on a real server.
    fn at_once<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> T {
        let mut tables = self.tables.lock();
        let clock = FIRST_MOMENT.0 + (self.made_at.elapsed() + tables.clock_gain).as_micros() as i64;
        tables.now = Time(clock.max(tables.now.0 + 1));
        work(&mut tables)
    }

    async fn call<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> StorageResult<T> {
        self.travel(self.link.next_trip(), |tables| Ok(work(tables))).await
    }

    async fn call_in<T>(&self, epoch: Epoch, work: impl FnOnce(&mut Tables) -> T) -> StorageResult<T> {
        self.travel(self.link.next_trip(), |tables| tables.check_epoch(epoch).map(|()| work(tables))).await
    }

    async fn travel<T>(&self, trip: Trip, work: impl FnOnce(&mut Tables) -> StorageResult<T>) -> StorageResult<T> {
        let lost = || StorageError::Interrupted("the link lost it".to_owned());
        pause(trip.there).await;
        let outcome = match trip.fate {
            Fate::Answered => self.at_once(work),
            Fate::Refused => Err(StorageError::Unreachable("the link refused it".to_owned())),
            Fate::ReplyLost => {
                drop(self.at_once(work));
                Err(lost())
            }
            Fate::Late(_) => Err(lost()),
        };
        pause(trip.back).await;
        outcome
    }
}

async fn pause(length: Duration) {
    if !length.is_zero() {
        sleep(length).await;
    }
}

fn commit_in(tables: &mut Tables, epoch: Epoch, writer: WriterId, commit: &Commit) -> StorageResult<Written> {
    tables.check_epoch(epoch)?;
    tables.commit(writer, commit)
}

#[async_trait]
impl Storage for MemoryStorage {
    async fn open_heads(&self, epoch: Epoch, wanted: &[WantedHead]) -> StorageResult<Vec<Option<OpenHead>>> {
        self.call_in(epoch, |tables| wanted.iter().map(|wanted| tables.open_head(wanted)).collect()).await
    }

    async fn commit(&self, epoch: Epoch, writer: WriterId, commit: &Commit) -> StorageResult<Written> {
        let trip = self.link.next_trip();
        if let Fate::Late(delay) = trip.fate {
            let storage = self.clone();
            let commit = commit.clone();
            tokio::spawn(async move {
                sleep(trip.there + trip.back + delay).await;
                drop(storage.at_once(|tables| commit_in(tables, epoch, writer, &commit)));
            });
        }
        self.travel(trip, |tables| commit_in(tables, epoch, writer, commit)).await
    }

    async fn find_locked(&self, heads: &[PartitionId], cursors: &[CursorKey]) -> StorageResult<LockedRows> {
        self.call(|tables| tables.find_locked(heads, cursors)).await
    }

    async fn read_ids(&self, epoch: Epoch, spans: &[Span], _: Priority) -> StorageResult<Vec<Vec<IdRun>>> {
        self.call_in(epoch, |tables| {
            let read = |span: &Span| tables.logs.get(&span.partition).map(|log| log.ids(span.from, span.to));
            spans.iter().map(|span| read(span).unwrap_or_default()).collect()
        })
        .await
    }

    async fn read_segments(&self, requests: &[ReadRequest]) -> StorageResult<Vec<Vec<SpanRead>>> {
        self.call(|tables| requests.iter().map(|request| tables.read_segments(request)).collect()).await
    }

    async fn offsets_at(&self, moments: &[Moment]) -> StorageResult<Vec<Option<Offset>>> {
        self.call(|tables| moments.iter().map(|at| Some(tables.logs.get(&at.partition)?.offset_at(at.time))).collect())
            .await
    }

    async fn find_message(
        &self,
        queue: QueueId,
        partition: Option<&str>,
        id: IdHash,
    ) -> StorageResult<Option<FoundMessage>> {
        self.call(|tables| tables.find_message(queue, partition, id)).await
    }

    async fn retained_messages(&self, queue: QueueId) -> StorageResult<u64> {
        self.call(|tables| tables.logs_of(queue).map(|log| log.first_retained().count_to(log.end) as u64).sum()).await
    }

    async fn partitions(&self, ids: &[PartitionId]) -> StorageResult<Vec<Partition>> {
        self.call(|tables| ids.iter().filter_map(|id| Some(tables.logs.get(id)?.partition.clone())).collect()).await
    }

    async fn find_partition(&self, queue: QueueId, name: Option<&str>) -> StorageResult<Option<PartitionId>> {
        let is_wanted = |partition: &&Partition| name.is_none_or(|name| name == &*partition.name);
        self.call(|tables| tables.logs_of(queue).map(|log| &log.partition).find(is_wanted).map(|found| found.id)).await
    }

    async fn positions(&self, keys: &[CursorKey]) -> StorageResult<Vec<Position>> {
        self.call(|tables| keys.iter().filter_map(|key| tables.position(*key)).collect()).await
    }

    async fn positions_on(&self, partitions: &[PartitionId]) -> StorageResult<Vec<Position>> {
        self.call(|tables| partitions.iter().flat_map(|partition| tables.positions_on(*partition)).collect()).await
    }

    async fn backlog_page(&self, queue: QueueId, group: GroupId, after: &str) -> StorageResult<BacklogPage> {
        self.call(|tables| tables.backlog_page(queue, group, after)).await
    }

    async fn ranges(&self, keys: &[RangeKey]) -> StorageResult<Vec<StoredRange>> {
        self.call(|tables| keys.iter().filter_map(|key| tables.stored_range(*key)).collect()).await
    }

    async fn range_page(&self, group: GroupId, after: Option<RangeKey>) -> StorageResult<RangePage> {
        self.call(|tables| tables.range_page(group, after)).await
    }

    async fn changes(&self, reader: WriterId, since: Option<&Snapshot>) -> StorageResult<Changes> {
        self.call(|tables| tables.changes(reader, since)).await
    }

    async fn staged(&self, first: StagedId, snapshot: &Snapshot) -> StorageResult<Vec<StagedMessage>> {
        self.call(|tables| tables.staged_page(first, snapshot)).await
    }

    async fn unstage(&self, name: &TimerName, partition: Option<&str>) -> StorageResult<bool> {
        self.call(|tables| tables.unstage(name, partition)).await
    }

    async fn queues(&self, only: Option<&[QueueId]>) -> StorageResult<Vec<QueueRecord>> {
        self.call(|tables| tables.queue_records(only)).await
    }

    async fn groups(&self, ids: &[GroupId]) -> StorageResult<Vec<GroupRecord>> {
        self.call(|tables| ids.iter().filter_map(|id| tables.groups.get(id).cloned()).collect()).await
    }

    async fn ensure_queues(&self, queues: &[NewQueue<'_>]) -> StorageResult<()> {
        self.call(|tables| queues.iter().for_each(|queue| _ = tables.ensure_queue(queue))).await
    }

    async fn configure_queue(&self, queue: &NewQueue<'_>, revision: Option<i32>) -> StorageResult<()> {
        self.call(|tables| tables.configure_queue(queue, revision)).await?
    }

    async fn set_paused(
        &self,
        epoch: Epoch,
        queue: QueueId,
        group: Option<GroupId>,
        paused: bool,
    ) -> StorageResult<()> {
        self.call_in(epoch, |tables| tables.set_paused(queue, group, paused)).await
    }

    async fn delete_queue(&self, epoch: Epoch, queue: QueueId) -> StorageResult<()> {
        self.call_in(epoch, |tables| tables.delete_queue(queue)).await
    }

    async fn ensure_groups(
        &self,
        epoch: Epoch,
        queues: &[QueueId],
        name: &str,
        subscription: Option<Subscription>,
    ) -> StorageResult<()> {
        self.call_in(epoch, |tables| queues.iter().for_each(|queue| tables.ensure_group(*queue, name, subscription)))
            .await
    }

    async fn ensure_discovery(
        &self,
        tenant: Uuid,
        group: &str,
        selector: Selector<'_>,
        subscription: Subscription,
    ) -> StorageResult<Subscription> {
        let discovery = Discovery {
            tenant,
            group: group.to_owned(),
            namespace: selector.namespace.map(str::to_owned),
            task: selector.task.map(str::to_owned),
        };
        self.call(|tables| {
            let first = Subscription::stored(subscription.mode(), subscription.start().unwrap_or(tables.now));
            *tables.discoveries.entry(discovery).or_insert(first)
        })
        .await
    }

    async fn forget_discoveries(&self, tenant: Uuid, group: &str) -> StorageResult<()> {
        self.call(|tables| tables.discoveries.retain(|stored, _| stored.tenant != tenant || stored.group != group))
            .await
    }

    async fn set_start(&self, epoch: Epoch, groups: &[GroupId], start: Time) -> StorageResult<()> {
        let change = |group: &mut GroupRecord| {
            group.mode = Some(StartMode::Timestamp);
            group.start_at = start;
            group.revision += 1;
        };
        self.call_in(epoch, |tables| groups.iter().for_each(|group| tables.change_group(*group, change))).await
    }

    async fn set_promise(&self, epoch: Epoch, group: GroupId, promise: Option<Promise>) -> StorageResult<()> {
        let change = |group: &mut GroupRecord| {
            group.promise = promise;
            if promise.is_none() {
                group.promise_state = State::Kept;
            }
        };
        self.call_in(epoch, |tables| tables.change_group(group, change)).await
    }

    async fn delete_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64> {
        self.call_in(epoch, |tables| groups.iter().map(|group| tables.delete_group(*group)).sum()).await
    }

    async fn reset_groups(&self, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64> {
        self.call_in(epoch, |tables| groups.iter().map(|group| tables.reset_group(*group)).sum()).await
    }

    async fn seek(
        &self,
        epoch: Epoch,
        group: GroupId,
        only: Option<PartitionId>,
        target: SeekTarget,
    ) -> StorageResult<u64> {
        self.call_in(epoch, |tables| tables.seek(group, only, target)).await
    }

    async fn lanes(&self) -> StorageResult<Vec<LaneDue>> {
        self.call(|tables| tables.lanes()).await
    }

    async fn due_timers(&self, from: LaneDue, limits: PageLimits) -> StorageResult<DuePage<DueTimer>> {
        self.call(|tables| tables.due_timers(from, limits)).await
    }

    async fn are_waiting(&self, timers: &[Arc<Timer>]) -> StorageResult<Vec<bool>> {
        self.call(|tables| timers.iter().map(|timer| tables.is_waiting(timer)).collect()).await
    }

    async fn purge_timers(&self, tenant: Uuid, queue: &str, set_before: Time, most: u32) -> StorageResult<u64> {
        self.call(|tables| tables.purge_timers(tenant, queue, set_before, most as usize)).await
    }

    async fn due_schedules(&self, limits: PageLimits) -> StorageResult<DuePage<DueSchedule>> {
        self.call(|tables| tables.due_schedules(limits)).await
    }

    async fn put_schedule(&self, schedule: &Schedule) -> StorageResult<()> {
        self.call(|tables| tables.put_schedule(schedule)).await
    }

    async fn delete_schedule(&self, tenant: Uuid, name: &str) -> StorageResult<bool> {
        self.call(|tables| tables.remove_schedule(tenant, name).is_some()).await
    }

    async fn find_dead_letters(
        &self,
        filter: &DeadLetterFilter<'_>,
        limit: usize,
    ) -> StorageResult<Vec<DeadLetterSize>> {
        self.call(|tables| tables.find_dead_letters(filter, limit)).await
    }

    async fn dead_letters(&self, ids: &[DeadLetterId]) -> StorageResult<Vec<DeadLetter>> {
        self.call(|tables| tables.dead_letters.values().filter(|letter| ids.contains(&letter.id)).cloned().collect())
            .await
    }

    async fn forget_ids(&self, epoch: Epoch, queue: QueueId, created_before: Time) -> StorageResult<()> {
        self.call_in(epoch, |tables| tables.forget_ids(queue, created_before)).await
    }

    async fn oldest_messages(&self, queues: &[QueueId]) -> StorageResult<Vec<OldestMessage>> {
        self.call(|tables| queues.iter().filter_map(|queue| tables.oldest_message(*queue)).collect()).await
    }

    async fn expire(
        &self,
        epoch: Epoch,
        queue: QueueId,
        expiry: Expiry,
        after: SweepPlace,
    ) -> StorageResult<Option<SweepPlace>> {
        self.call_in(epoch, |tables| tables.expire(queue, expiry, after)).await
    }
}
