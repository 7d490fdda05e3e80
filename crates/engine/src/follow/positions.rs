//! Reads where groups stand and which ranges they have open, and merges that into their states.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::batch::{Batcher, Job, Limits, ROW_WEIGHT, Work};
use crate::catalog::Catalog;
use crate::context::Context;
use crate::error::Result;
use crate::group::Group;
use crate::model::{Commit, CursorKey, GroupId, IdMap, PartitionId, RangeKey};

/// Positions in one statement.
const PAGE: usize = 5000;

/// A row of a group's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowKey {
    Cursor(CursorKey),
    Range(RangeKey),
    /// A range that a commit with an unknown outcome may have created, or may still create.
    NewRange(RangeKey),
}

impl From<CursorKey> for RowKey {
    fn from(key: CursorKey) -> Self {
        Self::Cursor(key)
    }
}

impl From<RangeKey> for RowKey {
    fn from(key: RangeKey) -> Self {
        Self::Range(key)
    }
}

impl RowKey {
    /// Every row that a commit writes, if it applies.
    pub(crate) fn all_of(commit: &Commit) -> impl Iterator<Item = Self> {
        let updated = commit.range_updates.iter().map(|update| update.key);
        let created = commit
            .takes
            .iter()
            .flat_map(|take| take.ranges.iter().map(|new| RangeKey { cursor: take.key, id: new.id }));
        commit.moves().map(Self::from).chain(updated.map(Self::Range)).chain(created.map(Self::NewRange))
    }
}

pub(crate) struct Positions {
    loader: Arc<Loader>,
    batcher: Batcher<Arc<Loader>>,
}

struct Loader {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    /// Rows that may be wrong and could not be read at once. The next look at the journal reads them.
    doubtful: Mutex<BTreeSet<RowKey>>,
    /// Positions where only the time of the oldest message may be too early, which can wait a second.
    inexact: Mutex<BTreeSet<CursorKey>>,
    has_inexact: Notify,
}

impl Positions {
    pub(crate) fn new(context: &Arc<Context>, catalog: &Arc<Catalog>) -> Self {
        let loader = Arc::new(Loader {
            context: context.clone(),
            catalog: catalog.clone(),
            doubtful: Mutex::default(),
            inexact: Mutex::default(),
            has_inexact: Notify::new(),
        });
        Self { batcher: Batcher::new(context, Limits::SHARED, loader.clone()), loader }
    }

    /// Reads these rows again, in a statement that requests share. That happens whether or not the caller
    /// waits, and if it fails they become doubtful.
    pub(crate) fn refresh(&self, keys: Vec<RowKey>) -> impl Future<Output = Result<()>> + Send + use<> {
        let reply = (!keys.is_empty()).then(|| self.batcher.submit(keys));
        async {
            match reply {
                Some(reply) => reply.await,
                None => Ok(()),
            }
        }
    }

    pub(crate) fn mark_doubtful(&self, keys: impl IntoIterator<Item = RowKey>) {
        self.loader.doubtful.lock().extend(keys);
    }

    pub(crate) fn mark_inexact(&self, key: CursorKey) {
        self.loader.inexact.lock().insert(key);
        self.loader.has_inexact.notify_one();
    }

    /// Returns once any has been marked as inexact since the last call.
    pub(crate) async fn marked_inexact(&self) {
        self.loader.has_inexact.notified().await;
    }

    pub(super) fn has_doubtful(&self) -> bool {
        !self.loader.doubtful.lock().is_empty()
    }

    pub(super) fn take_doubtful(&self) -> BTreeSet<RowKey> {
        std::mem::take(&mut self.loader.doubtful.lock())
    }

    /// Those that still have a backlog.
    pub(crate) fn take_inexact(&self) -> Vec<RowKey> {
        let keys = std::mem::take(&mut *self.loader.inexact.lock());
        let is_behind = |key: &CursorKey| {
            let group = self.loader.catalog.group(key.group);
            group.is_some_and(|group| group.read(|state| state.is_behind_on(key.partition)))
        };
        keys.into_iter().filter(is_behind).map(RowKey::from).collect()
    }

    pub(super) async fn load(&self, keys: &BTreeSet<RowKey>) -> Result<()> {
        self.loader.load(keys).await
    }

    /// Reads every group's position on these partitions. The catalog must not change meanwhile.
    pub(super) async fn load_partitions(&self, partitions: &BTreeSet<PartitionId>) -> Result<()> {
        let Loader { context, catalog, .. } = &*self.loader;
        let partitions_per_page = (PAGE / catalog.most_groups_on_a_queue().max(1)).max(1);
        for page in Vec::from_iter(partitions.iter().copied()).chunks(partitions_per_page) {
            let positions = context.storage().positions_on(page).await?;
            let now = context.now();
            for position in positions {
                if let Some(group) = catalog.group(position.key.group) {
                    group.change(now, |state| state.merge(position, now));
                }
            }
        }
        Ok(())
    }
}

impl Loader {
    async fn load(&self, keys: &BTreeSet<RowKey>) -> Result<()> {
        let mut cursors = Vec::new();
        let mut ranges = Vec::new();
        for key in keys {
            match *key {
                RowKey::Cursor(key) => cursors.push(key),
                RowKey::Range(key) | RowKey::NewRange(key) => ranges.push(key),
            }
        }
        for page in ranges.chunks(PAGE) {
            self.load_ranges(page, |key| keys.contains(&RowKey::Range(key))).await?;
        }
        for page in cursors.chunks(PAGE) {
            self.load_cursors(page).await?;
        }
        Ok(())
    }

    async fn load_cursors(&self, keys: &[CursorKey]) -> Result<()> {
        let groups = self.groups(keys.iter().map(|key| key.group));
        let positions = self.context.storage().positions(keys).await?;
        let mut found: IdMap<CursorKey, _> = positions.into_iter().map(|one| (one.key, one)).collect();
        let now = self.context.now();
        for key in keys {
            let Some(group) = groups.get(&key.group) else { continue };
            group.change(now, |state| match found.remove(key) {
                Some(position) => state.merge(position, now),
                None => state.forget(key.partition, now),
            });
        }
        Ok(())
    }

    async fn load_ranges(&self, keys: &[RangeKey], has_existed: impl Fn(RangeKey) -> bool) -> Result<()> {
        let groups = self.groups(keys.iter().map(|key| key.cursor.group));
        let ranges = self.context.storage().ranges(keys).await?;
        let found: IdMap<RangeKey, _> = ranges.into_iter().map(|one| (one.key, one)).collect();
        let now = self.context.now();
        for key in keys {
            let Some(group) = groups.get(&key.cursor.group) else { continue };
            group.change(now, |state| match found.get(key) {
                Some(stored) => state.ranges_mut().merge_stored(stored.clone(), now),
                None if has_existed(*key) => state.ranges_mut().close(key.id, now),
                None => {}
            });
        }
        Ok(())
    }

    /// Groups are looked up before their rows are read. If one is replaced meanwhile, what was read may be from before
    /// its cursors moved, and must not reach its successor.
    fn groups(&self, ids: impl Iterator<Item = GroupId>) -> IdMap<GroupId, Arc<Group>> {
        ids.filter_map(|id| Some((id, self.catalog.group(id)?))).collect()
    }
}

impl Job for Vec<RowKey> {
    fn weight(&self) -> usize {
        self.len() * ROW_WEIGHT
    }
}

impl Work for Arc<Loader> {
    type Job = Vec<RowKey>;
    type Reply = ();

    async fn run(&self, jobs: &[Vec<RowKey>]) -> Result<Vec<()>> {
        let keys: BTreeSet<RowKey> = jobs.iter().flatten().copied().collect();
        if let Err(error) = self.load(&keys).await {
            self.doubtful.lock().extend(keys);
            return Err(error);
        }
        Ok(vec![(); jobs.len()])
    }
}
