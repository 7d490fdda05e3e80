//! Reading messages: from the cache of recent segments, and else from the database.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::Time;
use freshq_store::{Offset, PartitionId, Segment, Span};
use parking_lot::Mutex;

use crate::error::Result;
use crate::lane::{Job, Lane};
use crate::world::World;

/// The bookkeeping around a cached segment.
const OVERHEAD_BYTES: usize = 300;

/// Decompressed segments. One goes when every group has passed it or, at the budget, when it is the earliest.
pub(crate) struct SegmentCache {
    budget: usize,
    shelves: Mutex<Shelves>,
}

#[derive(Default)]
struct Shelves {
    /// Each partition's segments, in the order of their offsets.
    partitions: HashMap<PartitionId, VecDeque<Arc<Segment>>>,
    /// It may also name segments that have gone.
    arrivals: VecDeque<(PartitionId, Offset)>,
    count: usize,
    bytes: usize,
}

impl SegmentCache {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, shelves: Mutex::default() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shelves.lock().bytes
    }

    pub(crate) fn insert(&self, partition: PartitionId, segment: Arc<Segment>) {
        let bytes = segment.frames.footprint() + OVERHEAD_BYTES;
        if bytes > self.budget {
            return;
        }
        let shelves = &mut *self.shelves.lock();
        let shelf = shelves.partitions.entry(partition).or_default();
        if let Err(place) = place_of(shelf, segment.first) {
            shelves.arrivals.push_back((partition, segment.first));
            (shelves.count, shelves.bytes) = (shelves.count + 1, shelves.bytes + bytes);
            shelf.insert(place, segment);
        }
        while shelves.bytes > self.budget {
            shelves.drop_earliest();
        }
    }

    pub(crate) fn drop_before(&self, partition: PartitionId, offset: Offset) {
        let Shelves { partitions, arrivals, count, bytes } = &mut *self.shelves.lock();
        let Entry::Occupied(mut shelf) = partitions.entry(partition) else { return };
        while let Some(segment) = shelf.get_mut().pop_front_if(|segment| segment.offsets().end <= offset) {
            (*count, *bytes) = (*count - 1, *bytes - segment.frames.footprint() - OVERHEAD_BYTES);
        }
        if shelf.get().is_empty() {
            shelf.remove();
        }
        if arrivals.len() > 2 * *count + 1000 {
            arrivals.retain(|(id, first)| partitions.get(id).is_some_and(|shelf| place_of(shelf, *first).is_ok()));
            // A segment that was read again after it had gone is named twice.
            let mut named = foldhash::HashSet::default();
            arrivals.retain(|arrival| named.insert(*arrival));
        }
    }

    /// When the message at `offset` was created, if it is here.
    pub(crate) fn time_of(&self, partition: PartitionId, offset: Offset) -> Option<Time> {
        self.shelves.lock().from(partition, offset).next().map(|segment| segment.at)
    }

    /// The segments from the start of a span, until one is missing or `budget` bytes are passed.
    fn get(&self, span: Span, mut budget: usize) -> Vec<Arc<Segment>> {
        let shelves = self.shelves.lock();
        let wanted = shelves.from(span.partition, span.from).take_while(|segment| {
            let has_room = budget > 0;
            budget = budget.saturating_sub(segment.frames.size());
            has_room && segment.first < span.to
        });
        wanted.cloned().collect()
    }
}

fn place_of(shelf: &VecDeque<Arc<Segment>>, first: Offset) -> Result<usize, usize> {
    shelf.binary_search_by_key(&first, |segment| segment.first)
}

impl Shelves {
    /// The unbroken run of segments that begins with the one that holds `offset`.
    fn from(&self, partition: PartitionId, mut offset: Offset) -> impl Iterator<Item = &Arc<Segment>> {
        let shelf = self.partitions.get(&partition).into_iter();
        let later = shelf.flat_map(move |shelf| shelf.range(shelf.partition_point(|s| s.offsets().end <= offset)..));
        later.take_while(move |segment| segment.first <= std::mem::replace(&mut offset, segment.offsets().end))
    }

    fn drop_earliest(&mut self) -> Option<()> {
        let (partition, first) = self.arrivals.pop_front()?;
        let shelf = self.partitions.get_mut(&partition)?;
        let segment = shelf.remove(place_of(shelf, first).ok()?)?;
        (self.count, self.bytes) = (self.count - 1, self.bytes - segment.frames.footprint() - OVERHEAD_BYTES);
        if shelf.is_empty() {
            self.partitions.remove(&partition);
        }
        Some(())
    }
}

/// A span's segments, or the damage to its first one.
pub(crate) type Found = Result<Vec<Arc<Segment>>>;

impl World {
    /// Each span's segments in order. A span may end early once it has its share of `budget` bytes,
    /// and lacks what retention has deleted.
    pub(crate) async fn read_spans(self: &Arc<Self>, spans: &[Span], budget: usize) -> Result<Vec<Found>> {
        let share = budget.div_ceil(spans.len().max(1));
        let (mut found, mut missing, mut job) = (Vec::with_capacity(spans.len()), Vec::new(), Vec::new());
        for (index, span) in spans.iter().enumerate() {
            let cached = self.caches.segments.get(*span, share);
            let from = cached.last().map_or(span.from, |segment| segment.offsets().end);
            let room = share.saturating_sub(cached.iter().map(|segment| segment.frames.size()).sum());
            if from < span.to && room > 0 {
                missing.push(index);
                job.push((Span { from, ..*span }, room.min(i64::MAX as usize) as i64));
            }
            found.push(Ok(cached));
        }
        self.stats.read(spans.len() - missing.len(), missing.len());
        if job.is_empty() {
            return Ok(found);
        }
        for (index, read) in missing.into_iter().zip(self.fuse(ReadJob(job)).await?) {
            match (&mut found[index], read) {
                (Ok(cached), Ok(read)) => cached.extend(read),
                (Ok(cached), Err(damage)) if cached.is_empty() => found[index] = Err(damage),
                _ => {}
            }
        }
        Ok(found)
    }

    pub(crate) async fn read_span(self: &Arc<Self>, span: Span, budget: usize) -> Found {
        self.read_spans(&[span], budget).await?.swap_remove(0)
    }
}

/// Spans, each with its budget in bytes.
pub(crate) struct ReadJob(Vec<(Span, i64)>);

impl Job for ReadJob {
    type Reply = Vec<Found>;

    fn lane(world: &World) -> &Lane<Self> {
        &world.read_lane
    }

    /// Sizes are unknown until read, so a message is taken to be a kilobyte.
    fn weight(&self) -> usize {
        self.0.iter().map(|(span, budget)| (1000 * (span.to - span.from)).min(*budget) as usize).sum()
    }

    async fn run(world: &Arc<World>, jobs: Vec<Self>) -> Result<Vec<Vec<Found>>> {
        let (spans, budgets): (Vec<_>, Vec<_>) = jobs.iter().flat_map(|job| job.0.iter().copied()).unzip();
        let read = world.store.read_segments(&spans, budgets).await?;
        let mut found = read.into_iter().zip(spans).map(|(segments, span)| {
            let segments: Vec<_> = segments?.into_iter().map(Arc::new).collect();
            segments.iter().for_each(|segment| world.caches.segments.insert(span.partition, segment.clone()));
            Ok(segments)
        });
        Ok(jobs.iter().map(|job| found.by_ref().take(job.0.len()).collect()).collect())
    }
}
