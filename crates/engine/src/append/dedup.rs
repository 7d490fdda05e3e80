//! Finds which of a request's ids are stored already.
//!
//! A head's window answers for the ids that it holds, except that a match must be confirmed. The ids that it lacks,
//! because another broker appended them or the cache is full, are read and compared, and kept if there is room.

use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use freshq_protocol::Time;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;

use super::head::Head;
use super::head_cache::HeadCache;
use super::ids::IdReader;
use crate::batch::{Batcher, Job, Limits, Work};
use crate::context::Context;
use crate::error::Result;
use crate::model::{Frames, IdHash, IdMap, Offset, PartitionId, Span, Version};
use crate::storage::{IdRun, Priority};

/// Up to this many unknown ids are read in statements that all partitions share. More need a search.
const MOST_SHARED_IDS: usize = 2000;
const SEARCH_PAGE_IDS: usize = 100_000;
/// One request searches no more partitions than this at a time, which bounds the pages that it has in memory.
const SEARCHES_AT_ONCE: usize = 4;

/// The ids of one request for one partition.
pub(crate) struct Incoming {
    pub(crate) head: Arc<Head>,
    pub(crate) frames: Arc<Frames>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Checked {
    pub(super) head_version: Version,
    /// The incoming ids that are in the window, each with its first offset there.
    pub(super) stored: HashMap<IdHash, Offset>,
    /// None if the partition has no window.
    pub(super) up_to: Option<Offset>,
}

pub(crate) struct Deduplicator {
    context: Arc<Context>,
    cache: Arc<HeadCache>,
    ids: IdReader,
    /// A batcher for each partition that is being searched. The partition's requests share a search, and it holds
    /// up no other partition.
    searches: Mutex<IdMap<PartitionId, Weak<Batcher<Search>>>>,
}

/// Ids to read for the incoming part at `index`.
struct PendingRead {
    index: usize,
    span: Span,
}

/// A search to make for the incoming part at `index`.
struct PendingSearch {
    index: usize,
    wanted: SearchFor,
}

impl Deduplicator {
    pub(crate) fn new(context: &Arc<Context>, cache: &Arc<HeadCache>) -> Self {
        Self { context: context.clone(), cache: cache.clone(), ids: IdReader::new(context), searches: Mutex::default() }
    }

    pub(crate) async fn check(&self, incoming: &[Incoming]) -> Result<Vec<Checked>> {
        let mut all_checked = Vec::with_capacity(incoming.len());
        let mut reads = Vec::new();
        let mut searches = Vec::new();
        for (index, Incoming { head, frames }) in incoming.iter().enumerate() {
            if head.window_seconds == 0 {
                all_checked.push(Checked::without_looking(head));
                continue;
            }
            let lookup = head.look_up(frames);
            let unknown = lookup.unknown;
            all_checked.push(Checked {
                head_version: lookup.version,
                stored: HashMap::default(),
                up_to: Some(unknown.to),
            });
            reads.extend(join_offsets(head.partition.id, lookup.suspects).map(|span| PendingRead { index, span }));
            if unknown.len() > MOST_SHARED_IDS {
                let wanted = SearchFor { head: head.clone(), frames: frames.clone(), unknown };
                searches.push(PendingSearch { index, wanted });
            } else if !unknown.is_empty() {
                self.context.stats().ids_read.add(unknown.len());
                reads.push(PendingRead { index, span: unknown });
            }
        }
        if !searches.is_empty() {
            Box::pin(self.search_all(searches, &mut all_checked)).await?;
        }
        if !reads.is_empty() {
            Box::pin(self.compare(incoming, &reads, &mut all_checked)).await?;
        }
        Ok(all_checked)
    }

    async fn compare(&self, incoming: &[Incoming], reads: &[PendingRead], checked: &mut [Checked]) -> Result<()> {
        let spans: Vec<Span> = reads.iter().map(|read| read.span).collect();
        let mut wanted_ids = IdMap::<usize, HashSet<IdHash>>::default();
        let visit = |read_index: usize, runs: &[IdRun]| {
            let PendingRead { index, span } = reads[read_index];
            let Incoming { head, frames } = &incoming[index];
            let wanted = wanted_ids.entry(index).or_insert_with(|| frames.ids().iter().copied().collect());
            let now = self.context.now();
            note_matches(head, runs, wanted, &mut checked[index].stored, now);
            self.cache.remember(head, span, runs, now);
        };
        self.ids.read_each(&spans, visit).await
    }

    async fn search_all(&self, searches: Vec<PendingSearch>, checked: &mut [Checked]) -> Result<()> {
        let search = |PendingSearch { index, wanted }| async move {
            let batcher = self.batcher_of(wanted.unknown.partition);
            (index, batcher.submit(wanted).await)
        };
        let mut results = stream::iter(searches).map(search).buffer_unordered(SEARCHES_AT_ONCE);
        while let Some((index, result)) = results.next().await {
            checked[index] = result?;
        }
        Ok(())
    }

    fn batcher_of(&self, partition: PartitionId) -> Arc<Batcher<Search>> {
        let mut searches = self.searches.lock();
        if let Some(under_way) = searches.get(&partition).and_then(Weak::upgrade) {
            return under_way;
        }
        // Those that have ended are dropped only when the map would grow, so most calls make no walk.
        if searches.len() == searches.capacity() {
            searches.retain(|_, search| search.strong_count() > 0);
        }
        let search = Search { context: self.context.clone(), cache: self.cache.clone() };
        let batcher = Arc::new(Batcher::new(&self.context, Limits::ONE_AT_A_TIME, search));
        searches.insert(partition, Arc::downgrade(&batcher));
        batcher
    }
}

impl Checked {
    pub(crate) fn without_looking(head: &Head) -> Self {
        Self { head_version: head.version(), ..Self::default() }
    }
}

/// Joins offsets that follow one another into spans that are not long.
fn join_offsets(partition: PartitionId, mut offsets: Vec<Offset>) -> impl Iterator<Item = Span> {
    offsets.sort_unstable();
    let mut spans: Vec<Span> = Vec::new();
    for offset in offsets {
        match spans.last_mut() {
            Some(last) if offset <= last.to && last.len() < MOST_SHARED_IDS => last.to = offset + 1,
            _ => spans.push(Span::one(partition, offset)),
        }
    }
    spans.into_iter()
}

fn note_matches(
    head: &Head,
    runs: &[IdRun],
    wanted: &HashSet<IdHash>,
    stored: &mut HashMap<IdHash, Offset>,
    now: Time,
) {
    for run in runs.iter().filter(|run| now.since(run.created_at) < f64::from(head.window_seconds)) {
        for (offset, id) in run.with_offsets().filter(|(_, id)| wanted.contains(id)) {
            stored.entry(*id).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
        }
    }
}

struct SearchFor {
    head: Arc<Head>,
    frames: Arc<Frames>,
    unknown: Span,
}

impl Job for SearchFor {
    fn weight(&self) -> usize {
        self.frames.len()
    }

    fn ends_with_its_request(&self) -> bool {
        true
    }
}

/// Reads a long stretch of one partition's ids, a page at a time.
struct Search {
    context: Arc<Context>,
    cache: Arc<HeadCache>,
}

impl Work for Search {
    type Job = SearchFor;
    type Reply = Checked;

    async fn run(&self, jobs: &[SearchFor]) -> Result<Vec<Checked>> {
        let head = &jobs[jobs.len() - 1].head;
        let mut unread = self.still_unknown(head, jobs).await?;
        let end = unread.to;
        let wanted: HashSet<IdHash> = jobs.iter().flat_map(|job| job.frames.ids()).copied().collect();
        let mut stored = HashMap::default();
        while !unread.is_empty() {
            let page = unread.first(SEARCH_PAGE_IDS);
            let runs = self.context.storage().read_ids(self.context.epoch, &[page], Priority::Background).await?;
            self.context.stats().ids_read.add(page.len());
            let now = self.context.now();
            note_matches(head, &runs[0], &wanted, &mut stored, now);
            self.cache.remember(head, page, &runs[0], now);
            unread.from = page.to;
        }
        let checked = |job: &SearchFor| Checked {
            head_version: head.version(),
            stored: job.frames.ids().iter().filter_map(|id| Some((*id, *stored.get(id)?))).collect(),
            up_to: Some(end),
        };
        Ok(jobs.iter().map(checked).collect())
    }
}

impl Search {
    /// Asks where the window begins and ends by now, so that neither expired ids are read nor new ones missed.
    async fn still_unknown(&self, head: &Head, jobs: &[SearchFor]) -> Result<Span> {
        let mut span = jobs[0].unknown;
        for job in jobs {
            span.from = span.from.min(job.unknown.from);
            span.to = span.to.max(job.unknown.to);
        }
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
