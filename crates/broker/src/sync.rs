//! Following the journal. Its rows are only hints: what they name is read again from the tables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use freshq_store::{Changes, GroupId, PartitionId, QueueId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, Result};
use crate::lane::{Job, Lane, ROW_WEIGHT};
use crate::ledger::Scan;
use crate::world::World;

pub(crate) const JOURNAL_KEPT: Duration = Duration::from_secs(60);
/// Rows in one statement that reads tracks.
const PAGE: usize = 5000;

pub(crate) struct Follower {
    /// Held for the length of a sync.
    snapshot: tokio::sync::Mutex<String>,
    /// When the last sync that succeeded began.
    synced_at: Mutex<Instant>,
    /// What other brokers have reported, until the monitor takes it.
    pub(crate) reports: Mutex<Vec<String>>,
    /// The lowest staged id that is still to be appended, and the snapshot that saw it.
    pub(crate) staged: Mutex<Option<(i64, String)>>,
    pub(crate) has_staged: Notify,
}

impl Follower {
    pub(crate) fn new(start: Changes) -> Self {
        Self {
            staged: Mutex::new(start.first_staged.map(|first| (first, start.snapshot.clone()))),
            snapshot: start.snapshot.into(),
            synced_at: Mutex::new(Instant::now()),
            reports: Mutex::default(),
            has_staged: Notify::new(),
        }
    }

    pub(crate) fn age(&self) -> Duration {
        self.synced_at.lock().elapsed()
    }
}

impl World {
    /// Returns once the ledger holds everything that was committed before the call. Callers share the work.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<()> {
        let called = Instant::now();
        let mut snapshot = self.follower.snapshot.lock().await;
        if self.has_ended() {
            return Err(Error::database_away());
        }
        if *self.follower.synced_at.lock() < called {
            let started = Instant::now();
            *snapshot = self.follow(&snapshot).await.inspect_err(|error| {
                self.stats.complain("cannot follow the database", error);
                self.end();
            })?;
            *self.follower.synced_at.lock() = started;
        }
        Ok(())
    }

    /// Follows a change to the catalog: this broker reads it, and the others are told to.
    pub(crate) async fn publish(self: &Arc<Self>) -> Result<()> {
        self.committed.notify_one();
        self.sync().await
    }

    async fn follow(self: &Arc<Self>, snapshot: &str) -> Result<String> {
        let asked = Instant::now();
        let changes = self.store.changes(self.session.writer, Some(snapshot)).await?;
        if changes.epoch != self.session.epoch {
            return Err(freshq_store::Error::Restarted.into());
        }
        if self.follower.age() > JOURNAL_KEPT / 2 {
            return Err(Error::Unavailable("the broker was paused, and must read the database anew".to_owned()));
        }
        self.clock.correct(changes.now, asked);
        if !changes.queues.is_empty() {
            self.reload_queues(Some(changes.queues.into_iter().collect())).await?;
        }
        for page in Vec::from_iter(changes.partitions).chunks(PAGE) {
            let rows = self.store.partition_tracks(page).await?;
            self.ledger.lock().merge(rows, self.now());
        }
        self.load_tracks(&Vec::from_iter(changes.cursors)).await?;
        self.follower.reports.lock().extend(changes.reports);
        if let Some(first) = changes.first_staged {
            let mut staged = self.follower.staged.lock();
            *staged = Some((staged.take().map_or(first, |(earlier, _)| earlier.min(first)), changes.snapshot.clone()));
            self.follower.has_staged.notify_one();
        }
        Ok(changes.snapshot)
    }

    pub(crate) async fn reload_queues(self: &Arc<Self>, ids: Option<Vec<QueueId>>) -> Result<()> {
        let queues = self.store.queues(ids.clone()).await?;
        let scans = self.ledger.lock().replace_queues(&ids.unwrap_or_default(), queues, self.now());
        if scans.is_empty() {
            return Ok(());
        }
        let world = self.clone();
        // One after another, so that many groups do not take every connection.
        self.spawn(async move {
            for scan in scans {
                if let Err(error) = world.scan(scan).await {
                    world.stats.complain("cannot read a group's backlog", &error);
                    return world.end();
                }
            }
        });
        Ok(())
    }

    /// Reads a group's backlog. Pops are served from each page as it comes.
    async fn scan(&self, scan: Scan) -> Result<()> {
        self.load_tracks(&scan.known).await?;
        let mut after = Some(String::new());
        while let Some(name) = after.filter(|_| !self.has_ended()) {
            let (rows, next) = self.store.backlog(scan.group, scan.queue, &name).await?;
            self.ledger.lock().merge(rows, self.now());
            after = next;
        }
        self.ledger.lock().scanned(scan.group);
        Ok(())
    }

    /// Returns once the ledger knows the whole backlog of these groups.
    pub(crate) async fn scanned(&self, groups: impl IntoIterator<Item = GroupId>) -> Result<()> {
        let news = self.ledger.lock().news.clone();
        for group in groups {
            loop {
                let changed = news.notified();
                if self.ledger.lock().book(group).is_none_or(|book| book.scans == 0) {
                    break;
                }
                tokio::select! {
                    () = changed => {}
                    () = self.ended() => return Err(Error::database_away()),
                }
            }
        }
        Ok(())
    }

    /// Reads these tracks again, in a statement shared with other requests.
    pub(crate) async fn refresh(self: &Arc<Self>, pairs: Vec<(GroupId, PartitionId)>) -> Result<()> {
        if pairs.is_empty() { Ok(()) } else { self.fuse(LoadJob(pairs)).await }
    }

    async fn load_tracks(&self, pairs: &[(GroupId, PartitionId)]) -> Result<()> {
        for page in pairs.chunks(PAGE) {
            let rows = self.store.tracks(page).await?;
            let found: HashSet<_> = rows.iter().map(|row| (row.group, row.partition)).collect();
            let (mut ledger, now) = (self.ledger.lock(), self.now());
            page.iter().filter(|pair| !found.contains(pair)).for_each(|pair| ledger.forget(*pair, now));
            ledger.merge(rows, now);
        }
        Ok(())
    }
}

pub(crate) struct LoadJob(Vec<(GroupId, PartitionId)>);

impl Job for LoadJob {
    type Reply = ();

    fn lane(world: &World) -> &Lane<Self> {
        &world.load_lane
    }

    fn weight(&self) -> usize {
        self.0.len() * ROW_WEIGHT
    }

    async fn run(world: &Arc<World>, jobs: Vec<Self>) -> Result<Vec<()>> {
        let pairs: Vec<_> = jobs.iter().flat_map(|job| job.0.iter().copied()).collect();
        // Nobody would ask again, and the ledger would miss these tracks for good.
        world.load_tracks(&pairs).await.inspect_err(|_| world.end())?;
        Ok(vec![(); jobs.len()])
    }
}
