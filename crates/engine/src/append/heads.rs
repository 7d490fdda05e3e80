//! Finds heads: in the cache, and else in the storage, which creates a partition at its first use.

use std::sync::Arc;

use freshq_protocol::Time;

use super::head::Head;
use super::head_cache::HeadCache;
use crate::batch::{Batcher, Job, Limits, ROW_WEIGHT, Work};
use crate::context::Context;
use crate::error::Result;
use crate::model::{Partition, Queue};
use crate::retry::Retries;
use crate::storage::{OpenHead, WantedHead};

/// A partition by its name.
pub(crate) struct WantedPartition<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) name: &'a str,
}

/// Whether to trust a head that is cached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reread {
    Missing,
    All,
}

impl Reread {
    /// An earlier try may have failed because a cached head was out of date.
    pub(crate) fn after(retries: &Retries) -> Self {
        if retries.is_retrying() { Self::All } else { Self::Missing }
    }
}

pub(crate) struct Heads {
    context: Arc<Context>,
    cache: Arc<HeadCache>,
    opener: Batcher<OpenHeads>,
}

impl Heads {
    /// A request that names more partitions than this opens them a page at a time, so that others go in between.
    const PAGE: usize = 2000;

    pub(crate) fn new(context: &Arc<Context>, cache: &Arc<HeadCache>) -> Self {
        let opener = Batcher::new(context, Limits::SHARED, OpenHeads(context.clone()));
        Self { context: context.clone(), cache: cache.clone(), opener }
    }

    /// Gives none for a queue that is gone or is being deleted.
    pub(crate) async fn open(&self, wanted: &[WantedPartition<'_>], reread: Reread) -> Result<Vec<Option<Arc<Head>>>> {
        let cached = |one: &WantedPartition<'_>| {
            let head = self.cache.named(one.queue.id, one.name)?;
            (reread == Reread::Missing && head.window_seconds == one.queue.options.dedup_window_seconds).then_some(head)
        };
        let mut heads: Vec<_> = wanted.iter().map(cached).collect();
        let missing: Vec<usize> = (0..heads.len()).filter(|index| heads[*index].is_none()).collect();
        for page in missing.chunks(Self::PAGE) {
            let now = self.context.now();
            let asked: Vec<_> = page.iter().map(|index| wanted[*index].at(now)).collect();
            let opened = self.opener.submit(asked.clone()).await?;
            for ((index, asked), open) in page.iter().zip(asked).zip(opened) {
                let Some(open) = open else { continue };
                let partition = Partition { id: open.partition, queue: asked.queue, name: asked.name };
                let window_seconds = wanted[*index].queue.options.dedup_window_seconds;
                heads[*index] = Some(self.cache.take_in(partition, window_seconds, open));
            }
        }
        Ok(heads)
    }
}

impl WantedPartition<'_> {
    fn at(&self, now: Time) -> WantedHead {
        let window_from = now.plus(-f64::from(self.queue.options.dedup_window_seconds));
        WantedHead { queue: self.queue.id, name: self.name.into(), window_from }
    }
}

struct OpenHeads(Arc<Context>);

impl Job for Vec<WantedHead> {
    fn weight(&self) -> usize {
        self.len() * ROW_WEIGHT
    }
}

impl Work for OpenHeads {
    type Job = Vec<WantedHead>;
    type Reply = Vec<Option<OpenHead>>;

    async fn run(&self, jobs: &[Vec<WantedHead>]) -> Result<Vec<Self::Reply>> {
        let mut opened = self.0.storage().open_heads(self.0.epoch, &jobs.concat()).await?.into_iter();
        Ok(jobs.iter().map(|job| opened.by_ref().take(job.len()).collect()).collect())
    }
}
