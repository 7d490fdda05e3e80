//! Recent segments, decompressed. One goes when every group has passed it, or when the budget is full.

use std::collections::VecDeque;
use std::sync::Arc;

use freshq_protocol::Time;
use parking_lot::Mutex;

use super::chunks::chunks_from;
use crate::group::Group;
use crate::model::{IdMap, IdSet, Offset, PartitionId, Segment, Span};

/// Entries of partitions that are no longer cached are swept out once they outnumber the others by this many.
const STALE_ENTRIES_TOLERATED: usize = 1000;
/// On a queue with more groups, asking each where it stands would cost more than the memory that it frees.
const MOST_GROUPS_TO_ASK: usize = 32;

pub(crate) struct SegmentCache {
    budget: usize,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    partitions: IdMap<PartitionId, CachedPartition>,
    /// The order in which partitions give up memory. It may also name some that have gone.
    eviction_order: VecDeque<PartitionId>,
    bytes: usize,
}

#[derive(Default)]
struct CachedPartition {
    /// By offset. There may be gaps.
    segments: VecDeque<Segment>,
    last_read: Offset,
}

impl SegmentCache {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, contents: Mutex::default() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.contents.lock().bytes
    }

    /// Keeps a segment that was just appended.
    pub(crate) fn keep(&self, partition: PartitionId, segment: Segment) {
        let first = segment.first;
        self.keep_chunks(partition, chunks_from(segment, first));
    }

    /// Keeps the first of these, up to half the budget, so that one huge segment does not empty the cache.
    pub(super) fn keep_chunks(&self, partition: PartitionId, chunks: impl Iterator<Item = Segment>) {
        let mut room = self.budget / 2;
        for chunk in chunks {
            let Some(left) = room.checked_sub(chunk.footprint()) else { return };
            room = left;
            let mut contents = self.contents.lock();
            while contents.bytes + chunk.footprint() > self.budget {
                contents.evict();
            }
            contents.insert(partition, chunk);
        }
    }

    /// Drops what lies before `offset` and before the cursor of every one of the queue's groups.
    pub(crate) fn drop_passed(&self, partition: PartitionId, offset: Offset, groups: &[Arc<Group>]) {
        if groups.len() > MOST_GROUPS_TO_ASK {
            return;
        }
        let positions = groups.iter().filter_map(|group| group.read(|state| state.position(partition)));
        if let Some(slowest) = positions.min() {
            self.drop_before(partition, slowest.min(offset));
        }
    }

    fn drop_before(&self, partition: PartitionId, offset: Offset) {
        let mut contents = self.contents.lock();
        contents.remove(partition, |cached| 0..cached.index_of(offset));
        if contents.eviction_order.len() > 2 * contents.partitions.len() + STALE_ENTRIES_TOLERATED {
            let Contents { partitions, eviction_order, .. } = &mut *contents;
            let mut seen = IdSet::default();
            eviction_order.retain(|partition| partitions.contains_key(partition) && seen.insert(*partition));
        }
    }

    /// When the message at `offset` was created, if it is here.
    pub(crate) fn created_at(&self, partition: PartitionId, offset: Offset) -> Option<Time> {
        let contents = self.contents.lock();
        let cached = contents.partitions.get(&partition)?;
        let segment = cached.segments.get(cached.index_of(offset))?;
        segment.holds(offset).then_some(segment.created_at)
    }

    /// Offers `take` the segments from the start of a span, until one is missing or it returns false.
    pub(super) fn read(&self, span: Span, mut take: impl FnMut(&Segment) -> bool) {
        let mut contents = self.contents.lock();
        let Some(cached) = contents.partitions.get_mut(&span.partition) else { return };
        cached.last_read = span.from;
        let mut next = span.from;
        for segment in cached.segments.range(cached.index_of(span.from)..) {
            if next >= span.to || !segment.holds(next) || !take(segment) {
                return;
            }
            next = segment.end();
        }
    }
}

impl Contents {
    fn insert(&mut self, partition: PartitionId, segment: Segment) {
        let cached = self.partitions.entry(partition).or_insert_with(|| {
            self.eviction_order.push_back(partition);
            CachedPartition::default()
        });
        let index = cached.index_of(segment.first);
        let overlaps = cached.segments.get(index).is_some_and(|next| next.first < segment.end());
        if !overlaps {
            self.bytes += segment.footprint();
            cached.segments.insert(index, segment);
        }
    }

    /// Partitions take turns to give up what will be read last: what lies behind their last read, or else their
    /// later half. Dropping whole partitions would be worse. With a backlog that is larger than the cache, each
    /// would be gone just before its next turn.
    fn evict(&mut self) {
        let partition = self.eviction_order.pop_front().expect("every cached partition is in the order");
        self.remove(partition, |cached| match cached.index_of(cached.last_read) {
            0 => cached.segments.len() / 2..cached.segments.len(),
            behind => 0..behind,
        });
        if self.partitions.contains_key(&partition) {
            self.eviction_order.push_back(partition);
        }
    }

    fn remove(&mut self, partition: PartitionId, choose: impl FnOnce(&CachedPartition) -> std::ops::Range<usize>) {
        let Some(cached) = self.partitions.get_mut(&partition) else { return };
        let chosen = choose(cached);
        self.bytes -= cached.segments.drain(chosen).map(|segment| segment.footprint()).sum::<usize>();
        if cached.segments.is_empty() {
            self.partitions.remove(&partition);
        }
    }
}

impl CachedPartition {
    /// The index of the first segment that ends after `offset`.
    fn index_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.end() <= offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Frame;

    fn segment(first: i64) -> Segment {
        let frames = [Frame { payload: &[b'x'; 1000], ..Frame::default() }].into_iter().collect();
        Segment { first: Offset(first), created_at: Time(first), frames: Arc::new(frames) }
    }

    fn cached_from(cache: &SegmentCache, partition: i64, from: i64) -> usize {
        let mut count = 0;
        cache.read(Span { partition: PartitionId(partition), from: Offset(from), to: Offset(1000) }, |_| {
            count += 1;
            true
        });
        count
    }

    #[test]
    fn past_its_budget_every_partition_keeps_what_it_needs_next() {
        let cache = SegmentCache::new(100 * segment(0).footprint());
        for partition in 0..10 {
            for offset in 0..20 {
                cache.keep(PartitionId(partition), segment(offset));
                assert!(cache.bytes() <= cache.budget);
            }
        }
        assert!((0..10).all(|partition| cached_from(&cache, partition, 0) > 0));
    }

    #[test]
    fn what_a_stopped_group_has_not_read_goes_before_what_a_running_one_needs() {
        let cache = SegmentCache::new(10 * segment(0).footprint());
        for offset in 0..100 {
            cache.keep(PartitionId(1), segment(offset));
            let reader = (offset - 3).max(0);
            assert_eq!(cached_from(&cache, 1, reader) as i64, offset + 1 - reader);
        }
    }

    #[test]
    fn a_read_stops_at_a_gap_and_passed_segments_are_freed() {
        let cache = SegmentCache::new(1 << 20);
        for offset in [0, 1, 1, 3] {
            cache.keep(PartitionId(1), segment(offset));
        }
        assert_eq!([0, 2, 3].map(|from| cached_from(&cache, 1, from)), [2, 0, 1]);
        cache.drop_before(PartitionId(1), Offset(4));
        assert_eq!(cache.bytes(), 0);
    }
}
