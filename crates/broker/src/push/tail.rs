//! The deduplication cache: for each partition, a fingerprint of every id in its window.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::Time;
use freshq_store::{Hash, Offset, OpenPartition, PartitionId, QueueId};
use hashbrown::HashTable;
use parking_lot::Mutex;

/// What a tail weighs at least. It is far above the truth, and keeps the default budget to 200,000 partitions.
const LEAST_WEIGHT: usize = 2500;

/// The end of a partition, as a writer must know it.
pub(super) struct Tail {
    pub(super) queue: QueueId,
    pub(super) name: Arc<str>,
    pub(super) window: u32,
    pub(super) id: PartitionId,
    pub(super) version: i64,
    pub(super) next: Offset,
    /// Every id in the window before this offset has its fingerprint here.
    pub(super) vouched: Offset,
    /// Fingerprints, each with the low bits of its segment's end. A match is checked in the database.
    ids: HashTable<(u32, u32)>,
    /// A few times, each with an offset before which everything is older.
    marks: VecDeque<(Time, Offset)>,
}

impl Tail {
    pub(super) fn new(queue: QueueId, name: Arc<str>, window: u32, open: OpenPartition) -> Self {
        let OpenPartition { id, version, next, window_start: vouched } = open;
        Self { queue, name, window, id, version, next, vouched, ids: HashTable::new(), marks: VecDeque::new() }
    }

    /// Takes in the ids of the segment that ends at `next`, the first one after `vouched`.
    pub(super) fn remember(&mut self, hashes: &[Hash], next: Offset, at: Time, now: Time) {
        self.vouched = next;
        if self.window == 0 {
            return;
        }
        if self.ids.len() + hashes.len() > self.ids.capacity() {
            self.drop_expired(now);
        }
        if self.marks.back().is_none_or(|(time, _)| at.since(*time) > f64::from(self.window) / 8.0) {
            self.marks.push_back((at, next));
        }
        self.ids.reserve(hashes.len(), |entry| spread(entry.0));
        for print in hashes.iter().map(fingerprint) {
            self.ids.insert_unique(spread(print), (print, next as u32), |entry| spread(entry.0));
        }
    }

    /// The ends of the segments that may hold this id.
    pub(super) fn suspects(&self, hash: &Hash) -> impl Iterator<Item = Offset> {
        let print = fingerprint(hash);
        let matches = self.ids.iter_hash(spread(print)).filter(move |entry| entry.0 == print);
        matches.map(|entry| widen(entry.1, self.vouched))
    }

    fn drop_expired(&mut self, now: Time) {
        let start = now.plus(-f64::from(self.window));
        if let Some((_, cut)) = std::iter::from_fn(|| self.marks.pop_front_if(|(time, _)| *time < start)).last() {
            let kept = self.ids.iter().filter(|entry| widen(entry.1, self.vouched) > cut);
            // A new table, since one full of removed entries would grow instead of reusing them.
            let mut ids = HashTable::with_capacity(kept.clone().count() * 5 / 4);
            kept.for_each(|entry| _ = ids.insert_unique(spread(entry.0), *entry, |entry| spread(entry.0)));
            self.ids = ids;
        }
    }

    fn weight(&self) -> usize {
        self.ids.allocation_size().max(LEAST_WEIGHT)
    }
}

fn fingerprint(hash: &Hash) -> u32 {
    u128::from_le_bytes(*hash) as u32
}

/// The table wants its randomness at both ends of the word.
fn spread(print: u32) -> u64 {
    u64::from(print) << 32 | u64::from(print)
}

/// The offset at or before `latest` that has these low bits.
fn widen(low: u32, latest: Offset) -> Offset {
    latest - Offset::from((latest as u32).wrapping_sub(low))
}

/// Tails in two generations. When the budget is full, those that were not used since it was last full go.
pub(crate) struct TailCache {
    budget: usize,
    generations: Mutex<[Generation; 2]>,
}

#[derive(Default)]
struct Generation {
    tails: HashMap<u64, Box<Tail>>,
    weight: usize,
}

impl TailCache {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, generations: Mutex::default() }
    }

    pub(crate) fn weight(&self) -> usize {
        self.generations.lock().iter().map(|generation| generation.weight).sum()
    }

    /// A tail leaves the cache while a statement uses it.
    pub(super) fn take(&self, key: u64) -> Option<Box<Tail>> {
        self.generations
            .lock()
            .iter_mut()
            .find_map(|generation| generation.tails.remove(&key).inspect(|tail| generation.weight -= tail.weight()))
    }

    pub(super) fn put(&self, key: u64, tail: Box<Tail>) {
        let weight = tail.weight();
        if weight > self.budget {
            return;
        }
        let mut dropped = Vec::new();
        let mut generations = self.generations.lock();
        let [young, old] = &mut *generations;
        while young.weight + old.weight + weight > self.budget {
            dropped.push(std::mem::replace(old, std::mem::take(young)));
        }
        young.weight += weight;
        young.weight -= young.tails.insert(key, tail).map_or(0, |replaced| replaced.weight());
        if young.weight > self.budget / 2 && old.weight == 0 {
            *old = std::mem::take(young);
        }
        // Freeing takes a while, and need not hold the lock.
        drop(generations);
    }
}

#[cfg(test)]
mod tests {
    use freshq_store::hash;

    use super::*;

    fn tail(window: u32) -> Box<Tail> {
        Box::new(Tail::new(1, "p".into(), window, OpenPartition { id: 1, version: 0, next: 0, window_start: 0 }))
    }

    #[test]
    fn a_tail_keeps_its_window_and_no_more() {
        let (mut tail, id) = (tail(10), |second: i64| hash(&second.to_le_bytes()));
        for second in 1..=1000 {
            let now = Time::EPOCH.plus(second as f64);
            tail.remember(&[id(second)], second, now, now);
            let oldest_due = (second - 10).max(1);
            assert!(tail.suspects(&id(oldest_due)).any(|end| end == oldest_due));
        }
        assert!(tail.ids.len() < 40);
    }

    #[test]
    fn the_cache_stays_within_its_budget_and_keeps_what_is_used() {
        let cache = TailCache::new(10 * LEAST_WEIGHT);
        cache.put(0, tail(1));
        for key in 1..100 {
            cache.put(key, tail(1));
            cache.put(0, cache.take(0).expect("it was used a moment ago"));
            assert!(cache.weight() <= 10 * LEAST_WEIGHT);
        }
    }
}
