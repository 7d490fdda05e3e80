//! Looks for ids in a long stretch of a partition, a page at a time.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::checked::{Checked, note_matches};
use super::head::Head;
use super::head_cache::HeadCache;
use crate::batch::{Batcher, Job, Limits, WeakBatcher, Work};
use crate::context::Context;
use crate::error::Result;
use crate::model::{IdHash, IdMap, PartitionId, Span};
use crate::storage::Priority;

const PAGE_IDS: usize = 100_000;
/// Of all searches together. The others wait here and not for a connection, where they would run out of time and
/// keep all other background work behind them. It also bounds the pages in memory.
const PAGES_AT_ONCE: usize = 4;

pub(super) struct SearchFor {
    pub(super) head: Arc<Head>,
    /// A copy, because a search can outlast its request and must not keep the payloads.
    pub(super) ids: Vec<IdHash>,
    pub(super) unknown: Span,
}

pub(super) struct Searches {
    search: Search,
    /// A batcher for each partition that is being searched, so that the partition's requests share a search. One that
    /// has begun goes on when its requests leave, and fills the cache for their next try.
    under_way: Mutex<IdMap<PartitionId, WeakBatcher<Search>>>,
}

#[derive(Clone)]
struct Search {
    context: Arc<Context>,
    cache: Arc<HeadCache>,
    page_permits: Arc<Semaphore>,
}

impl Searches {
    pub(super) fn new(context: &Arc<Context>, cache: &Arc<HeadCache>) -> Self {
        let page_permits = Arc::new(Semaphore::new(PAGES_AT_ONCE));
        let search = Search { context: context.clone(), cache: cache.clone(), page_permits };
        Self { search, under_way: Mutex::default() }
    }

    pub(super) async fn find(&self, wanted: SearchFor) -> Result<Checked> {
        self.batcher_of(wanted.unknown.partition).submit(wanted).await
    }

    fn batcher_of(&self, partition: PartitionId) -> Batcher<Search> {
        let mut under_way = self.under_way.lock();
        if let Some(batcher) = under_way.get(&partition).and_then(WeakBatcher::upgrade) {
            return batcher;
        }
        // Those that have ended are dropped only when the map would grow, so most calls make no walk.
        if under_way.len() == under_way.capacity() {
            under_way.retain(|_, batcher| batcher.upgrade().is_some());
        }
        let batcher = Batcher::new(&self.search.context, Limits::ONE_AT_A_TIME, self.search.clone());
        under_way.insert(partition, batcher.downgrade());
        batcher
    }
}

impl SearchFor {
    /// The search that this one waited for may have filled the window. What that holds now is read again only from
    /// the first offset that may be a match.
    fn left_to_read(&self) -> Span {
        let lookup = self.head.look_up(&self.ids);
        let first_suspect = lookup.suspects.iter().find(|span| span.to > self.unknown.from);
        let from = first_suspect.unwrap_or(&lookup.unknown).from;
        Span { from: from.max(self.unknown.from), ..lookup.unknown }
    }
}

impl Job for SearchFor {
    fn weight(&self) -> usize {
        self.ids.len()
    }

    fn ends_with_its_request(&self) -> bool {
        true
    }
}

impl Work for Search {
    type Job = SearchFor;
    type Reply = Checked;

    async fn run(&self, jobs: &[SearchFor]) -> Result<Vec<Checked>> {
        let head = &jobs[jobs.len() - 1].head;
        let mut unread = self.still_unknown(head, jobs).await?;
        let end = unread.to;
        let wanted: HashSet<IdHash> = jobs.iter().flat_map(|job| &job.ids).copied().collect();
        let mut stored = HashMap::default();
        while !unread.is_empty() {
            let _permit = self.page_permits.acquire().await.expect("the semaphore is never closed");
            let page = unread.first(PAGE_IDS);
            let runs = self.context.storage().read_ids(self.context.epoch, &[page], Priority::Background).await?;
            self.context.stats().ids_read.add(page.len());
            let now = self.context.now();
            note_matches(head, &runs[0], &wanted, &mut stored, now);
            self.cache.remember(head, page, &runs[0], now);
            unread.from = page.to;
        }
        let checked = |job: &SearchFor| Checked {
            head_version: head.version(),
            stored: job.ids.iter().filter_map(|id| Some((*id, *stored.get(id)?))).collect(),
            up_to: Some(end),
        };
        Ok(jobs.iter().map(checked).collect())
    }
}

impl Search {
    /// Asks where the window begins and ends by now, so that neither expired ids are read nor new ones missed.
    async fn still_unknown(&self, head: &Head, jobs: &[SearchFor]) -> Result<Span> {
        let spans = jobs.iter().map(SearchFor::left_to_read);
        let cover = |a: Span, b: Span| Span { from: a.from.min(b.from), to: a.to.max(b.to), ..a };
        let mut span = spans.reduce(cover).expect("a batch has a job");
        let wanted = [head.wanted(self.context.now())];
        let opened = self.context.storage().open_heads(self.context.epoch, &wanted).await?;
        if let Some(open) = opened[0].filter(|open| open.partition == span.partition) {
            head.update(open);
            span.from = span.from.max(open.window_start);
            span.to = span.to.max(open.end);
        }
        Ok(span)
    }
}
