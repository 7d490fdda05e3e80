//! Reads where groups stand, and merges it into their states.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::batch::{Batcher, Job, Limits, ROW_WEIGHT, Work};
use crate::catalog::Catalog;
use crate::context::Context;
use crate::error::Result;
use crate::group::Group;
use crate::model::{CursorKey, GroupId, IdMap, PartitionId};

/// Positions in one statement.
const PAGE: usize = 5000;

pub(crate) struct Positions {
    loader: Arc<Loader>,
    batcher: Batcher<Arc<Loader>>,
}

struct Loader {
    context: Arc<Context>,
    catalog: Arc<Catalog>,
    /// Positions that may be wrong and could not be read at once. The next look at the journal reads them.
    doubtful: Mutex<BTreeSet<CursorKey>>,
    /// Positions where only the time of the oldest message may be too early, which can wait a second.
    inexact: Mutex<BTreeSet<CursorKey>>,
}

impl Positions {
    pub(crate) fn new(context: &Arc<Context>, catalog: &Arc<Catalog>) -> Self {
        let loader = Arc::new(Loader {
            context: context.clone(),
            catalog: catalog.clone(),
            doubtful: Mutex::default(),
            inexact: Mutex::default(),
        });
        Self { batcher: Batcher::new(context, Limits::SHARED, loader.clone()), loader }
    }

    /// Reads these positions again, in a statement that requests share. That happens whether or not the caller
    /// waits, and if it fails they become doubtful.
    pub(crate) fn refresh(&self, keys: Vec<CursorKey>) -> impl Future<Output = Result<()>> + Send + use<> {
        let reply = (!keys.is_empty()).then(|| self.batcher.submit(keys));
        async {
            match reply {
                Some(reply) => reply.await,
                None => Ok(()),
            }
        }
    }

    pub(crate) fn mark_doubtful(&self, keys: impl IntoIterator<Item = CursorKey>) {
        self.loader.doubtful.lock().extend(keys);
    }

    pub(crate) fn mark_inexact(&self, key: CursorKey) {
        self.loader.inexact.lock().insert(key);
    }

    pub(super) fn has_doubtful(&self) -> bool {
        !self.loader.doubtful.lock().is_empty()
    }

    pub(super) fn take_doubtful(&self) -> BTreeSet<CursorKey> {
        std::mem::take(&mut self.loader.doubtful.lock())
    }

    /// Those that still have a backlog.
    pub(super) fn take_inexact(&self) -> Vec<CursorKey> {
        let keys = std::mem::take(&mut *self.loader.inexact.lock());
        let is_behind = |key: &CursorKey| {
            let group = self.loader.catalog.group(key.group);
            group.is_some_and(|group| group.read(|state| state.is_behind_on(key.partition)))
        };
        keys.into_iter().filter(is_behind).collect()
    }

    pub(super) async fn load(&self, keys: &BTreeSet<CursorKey>) -> Result<()> {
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
    async fn load(&self, keys: &BTreeSet<CursorKey>) -> Result<()> {
        for page in Vec::from_iter(keys.iter().copied()).chunks(PAGE) {
            // The groups are looked up first. If one is replaced meanwhile, what was read may be from before its
            // cursors moved, and must not reach its successor.
            let groups: IdMap<GroupId, Arc<Group>> =
                page.iter().filter_map(|key| Some((key.group, self.catalog.group(key.group)?))).collect();
            let positions = self.context.storage().positions(page).await?;
            let mut found: IdMap<CursorKey, _> = positions.into_iter().map(|one| (one.key, one)).collect();
            let now = self.context.now();
            for key in page {
                let Some(group) = groups.get(&key.group) else { continue };
                group.change(now, |state| match found.remove(key) {
                    Some(position) => state.merge(position, now),
                    None => state.forget(key.partition, now),
                });
            }
        }
        Ok(())
    }
}

impl Job for Vec<CursorKey> {
    fn weight(&self) -> usize {
        self.len() * ROW_WEIGHT
    }
}

impl Work for Arc<Loader> {
    type Job = Vec<CursorKey>;
    type Reply = ();

    async fn run(&self, jobs: &[Vec<CursorKey>]) -> Result<Vec<()>> {
        let keys: BTreeSet<CursorKey> = jobs.iter().flatten().copied().collect();
        if let Err(error) = self.load(&keys).await {
            self.doubtful.lock().extend(keys);
            return Err(error);
        }
        Ok(vec![(); jobs.len()])
    }
}
