//! All that a broker believes of the storage.
//!
//! When that may have become untrue, because the server has changed or the journal was missed, the session ends and
//! a new one is read. So nothing in here is ever repaired.

use std::sync::Arc;
use std::time::Duration;

use freshq_protocol::Time;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::append::{Deduplicator, HeadCache, Heads, IdReader};
use crate::catalog::{Catalog, pacing_groups};
use crate::clock::Clock;
use crate::commit::{Committer, Recorder};
use crate::context::{Context, Resources};
use crate::error::Result;
use crate::follow::{Alarms, Follower, News, Positions, Scans};
use crate::group::leased::LeaseCache;
use crate::group::{Group, Reading, Schedule};
use crate::model::{GroupId, IdMap, Moment, Offset, PartitionId, QueueId, Span, WriterId};
use crate::read::{Read, Reader, SegmentCache};
use crate::retry::Retries;
use crate::storage::Priority;

/// Partitions whose queue is remembered. Past this many, all are forgotten.
const MOST_PARTITION_QUEUES: usize = 100_000;
/// Requests that create the same queue or group take turns, at one of so many locks.
const REGISTRATION_LOCKS: usize = 16;
/// Likewise for receipts on the same cursor.
const CURSOR_LOCKS: usize = 4096;

pub struct Session {
    pub(crate) context: Arc<Context>,
    pub(crate) schedule: Arc<Schedule>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) scans: Arc<Scans>,
    pub(crate) positions: Arc<Positions>,
    pub(crate) alarms: Arc<Alarms>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) heads: Heads,
    pub(crate) deduplicator: Deduplicator,
    /// For acks that may be resent. It is not the deduplicator's, so that a burst of late acks holds up no push.
    pub(crate) resent_ids: IdReader,
    pub(crate) reader: Reader,
    pub(crate) committer: Committer,
    pub(crate) lease_cache: LeaseCache,
    pub(crate) registration_locks: [tokio::sync::Mutex<()>; REGISTRATION_LOCKS],
    pub(crate) cursor_locks: Vec<tokio::sync::Mutex<()>>,
    head_cache: Arc<HeadCache>,
    segment_cache: Arc<SegmentCache>,
    partition_queues: Mutex<IdMap<PartitionId, QueueId>>,
}

/// What happened in a group since it was last asked.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub queue: QueueId,
    /// It may have been deleted.
    pub group: GroupId,
    pub reading: Reading,
}

/// A session's sizes and limits at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Gauges {
    pub dedup_cache_bytes: usize,
    pub lease_cache_bytes: usize,
    pub segment_cache_bytes: usize,
    pub write_statement_limit: usize,
    pub read_statement_limit: usize,
}

impl Session {
    /// Reads the catalog. The groups' backlogs are left to the background.
    pub(crate) async fn open(resources: &Arc<Resources>) -> Result<Self> {
        let start = resources.storage.changes(WriterId::random(), None).await?;
        let context = Arc::new(Context {
            resources: resources.clone(),
            epoch: start.epoch,
            clock: Clock::new(start.now),
            ended: CancellationToken::new(),
        });
        let schedule = Arc::new(Schedule::default());
        let catalog = Arc::new(Catalog::new(&context, &schedule));
        let scans = Arc::new(Scans::new(&context));
        scans.add(catalog.replace_queues(&[], resources.storage.queues(None).await?));

        let positions = Arc::new(Positions::new(&context, &catalog));
        let alarms = Arc::new(Alarms::default());
        let head_cache = Arc::new(HeadCache::new(resources.settings.dedup_cache_bytes));
        let segment_cache = Arc::new(SegmentCache::new(resources.settings.segment_cache_bytes));
        let news = News {
            catalog: catalog.clone(),
            positions: positions.clone(),
            heads: head_cache.clone(),
            segments: segment_cache.clone(),
        };
        let follower = Arc::new(Follower::new(&context, news, &scans, &alarms, start));
        let recorder = Recorder {
            context: context.clone(),
            catalog: catalog.clone(),
            heads: head_cache.clone(),
            segments: segment_cache.clone(),
            positions: positions.clone(),
            alarms: alarms.clone(),
        };
        Ok(Self {
            heads: Heads::new(&context, &head_cache),
            deduplicator: Deduplicator::new(&context, &head_cache),
            resent_ids: IdReader::new(&context, Priority::Request),
            reader: Reader::new(&context, &segment_cache),
            committer: Committer::new(recorder, &follower),
            lease_cache: LeaseCache::new(resources.settings.lease_cache_bytes),
            registration_locks: Default::default(),
            cursor_locks: std::iter::repeat_with(Default::default).take(CURSOR_LOCKS).collect(),
            partition_queues: Mutex::default(),
            context,
            schedule,
            catalog,
            scans,
            positions,
            alarms,
            follower,
            head_cache,
            segment_cache,
        })
    }

    /// By the storage's clock.
    pub fn now(&self) -> Time {
        self.context.now()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Returns once the session holds everything that was committed before the call.
    pub async fn sync(&self) -> Result<()> {
        self.follower.sync().await
    }

    /// The groups that `look_up` gives, once their whole backlog is known. Read these, and do not look them up again:
    /// a seek may at any moment put a successor in a group's place, which at first knows nothing.
    pub async fn scanned_groups(&self, look_up: impl Fn() -> Vec<Arc<Group>>) -> Result<Vec<Arc<Group>>> {
        let mut retries = Retries::default();
        loop {
            let groups = look_up();
            self.wait_for_scans(&groups).await?;
            if groups.iter().all(|group| group.is_scanned()) {
                return Ok(groups);
            }
            retries.next().await?;
        }
    }

    /// Returns once each group's whole backlog is known, or the group is closed.
    pub(crate) async fn wait_for_scans(&self, groups: &[Arc<Group>]) -> Result<()> {
        for group in groups {
            self.scans.hurry(group);
        }
        for group in groups {
            self.scans.wait_for(group).await?;
        }
        Ok(())
    }

    /// Reads the spans in order, for as many bytes as a reply may hold.
    pub async fn read(&self, spans: &[Span]) -> Result<Read> {
        self.reader.read(spans).await
    }

    /// For each moment, the first offset created at or after it. None if the partition is gone.
    pub async fn offsets_at(&self, moments: &[Moment]) -> Result<Vec<Option<Offset>>> {
        Ok(self.context.storage().offsets_at(moments).await?)
    }

    /// How many messages the queue's slowest group has not completed. Without groups, all that it retains count.
    pub async fn pending_messages(&self, queue: QueueId) -> Result<u64> {
        match pacing_groups(&self.catalog.groups_of(queue)).iter().map(|group| group.depth()).max() {
            Some(depth) => Ok(depth),
            None => Ok(self.context.storage().retained_messages(queue).await?),
        }
    }

    /// The groups that have a backlog or workers, or that were created, changed, used or deleted since the last call.
    pub fn take_activity(&self) -> Vec<Activity> {
        let now = self.now();
        let activity = |(id, queue)| {
            let reading = self.catalog.group(id).map(|group| group.take_reading(now)).unwrap_or_default();
            Activity { queue, group: id, reading }
        };
        self.schedule.take_active().into_iter().map(activity).collect()
    }

    /// Whether [`take_activity`](Self::take_activity) would give any.
    pub fn has_activity(&self) -> bool {
        self.schedule.has_active()
    }

    /// What other brokers have told of themselves through the journal, since the last call.
    pub fn take_reports(&self) -> Vec<String> {
        self.follower.take_reports()
    }

    pub fn has_reports(&self) -> bool {
        self.follower.has_reports()
    }

    /// Marks what this broker writes to the journal, so that it does not read it back.
    pub fn writer(&self) -> WriterId {
        self.follower.writer()
    }

    /// How long the oldest push that waits for a commit has waited.
    pub fn push_delay(&self) -> Duration {
        self.committer.push_delay()
    }

    pub fn gauges(&self) -> Gauges {
        Gauges {
            dedup_cache_bytes: self.head_cache.bytes(),
            lease_cache_bytes: self.lease_cache.bytes(),
            segment_cache_bytes: self.segment_cache.bytes(),
            write_statement_limit: self.committer.statement_limit(),
            read_statement_limit: self.reader.statement_limit(),
        }
    }

    /// The queue of each of these partitions that exists. That never changes, so it is remembered.
    pub(crate) async fn queues_of_partitions(&self, ids: Vec<PartitionId>) -> Result<IdMap<PartitionId, QueueId>> {
        let mut found = IdMap::default();
        let mut unknown = Vec::new();
        for id in ids {
            match self.partition_queues.lock().get(&id) {
                Some(queue) => _ = found.insert(id, *queue),
                None => unknown.push(id),
            }
        }
        if unknown.is_empty() {
            return Ok(found);
        }
        let partitions = self.context.storage().partitions(&unknown).await?;
        let mut remembered = self.partition_queues.lock();
        if remembered.len() + partitions.len() > MOST_PARTITION_QUEUES {
            remembered.clear();
        }
        for partition in partitions {
            remembered.insert(partition.id, partition.queue);
            found.insert(partition.id, partition.queue);
        }
        Ok(found)
    }
}
