//! Keeps heads and their windows in memory, within one budget.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use freshq_protocol::Time;
use parking_lot::Mutex;

use super::head::Head;
use super::window::DedupWindow;
use crate::model::{Appended, Frames, IdMap, Offset, Partition, QueueId, Span};
use crate::storage::{IdRun, OpenHead};

/// What a head counts as at least. It is well above the truth, and keeps the default budget to 200,000 partitions.
const LEAST_BYTES: usize = 2500;
/// Heads that requests are using cannot be evicted. After meeting this many, the cache gives up making room.
const MOST_IN_USE: usize = 64;

/// Heads by name. When the budget is full, those give way that have not been used since it was last full: a large window
/// shrinks for as long as it can, and any other head goes.
pub(crate) struct HeadCache {
    budget: usize,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    queues: IdMap<QueueId, HashMap<Arc<str>, Cached>>,
    /// Each cached name once.
    eviction_order: VecDeque<HeadName>,
    bytes: usize,
}

struct HeadName {
    queue: QueueId,
    name: Arc<str>,
}

struct Cached {
    head: Arc<Head>,
    bytes: usize,
}

/// What becomes of other heads when one needs more room than the budget has left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Others {
    Stay,
    GiveWay,
}

impl HeadCache {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, contents: Mutex::default() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.contents.lock().bytes
    }

    /// Carries a check on from `checked_up_to`, over what this broker has heard of since. Returns how far the ids
    /// are now known to be new, or none if one of them may have come meanwhile.
    pub(crate) fn extend_check(&self, partition: &Partition, frames: &Frames, checked_up_to: Offset) -> Option<Offset> {
        let Some(head) = self.get(partition) else { return Some(checked_up_to) };
        let window = &head.state.lock().window;
        if window.checked_up_to() <= checked_up_to {
            return Some(checked_up_to);
        }
        window.suspects(frames.ids(), checked_up_to).is_empty().then_some(window.checked_up_to())
    }

    /// Notes a new segment, whichever broker has appended it.
    pub(crate) fn appended(&self, partition: &Partition, frames: &Frames, appended: Appended, now: Time) {
        let Some(head) = self.get(partition) else { return };
        let mut state = head.state.lock();
        state.version = state.version.max(appended.version);
        state.end = state.end.max(appended.end);
        let first = appended.end.back(frames.len());
        if head.window_seconds > 0
            && state.window.checked_up_to() >= first
            && self.make_room(&head, &mut state.window, frames.len(), now)
        {
            state.window.remember(first, frames.ids(), appended.created_at);
        }
    }

    /// Takes in all the ids of `span`, if they follow on from those that the head knows and there is room.
    pub(super) fn remember(&self, head: &Arc<Head>, span: Span, runs: &[IdRun], now: Time) {
        let window = &mut head.state.lock().window;
        let follows_on = span.from <= window.checked_up_to() && window.checked_up_to() < span.to;
        if follows_on && self.make_room(head, window, window.checked_up_to().count_to(span.to), now) {
            for run in runs {
                window.remember(run.first, &run.ids, run.created_at);
            }
            window.skip_to(span.to);
        }
    }

    /// This does not count as a use, or other brokers' pushes would keep heads here.
    fn get(&self, partition: &Partition) -> Option<Arc<Head>> {
        self.find(partition.queue, &partition.name).filter(|head| head.partition.id == partition.id)
    }

    fn find(&self, queue: QueueId, name: &str) -> Option<Arc<Head>> {
        Some(self.contents.lock().queues.get(&queue)?.get(name)?.head.clone())
    }

    pub(super) fn named(&self, queue: QueueId, name: &str) -> Option<Arc<Head>> {
        let head = self.find(queue, name)?;
        head.was_used.store(true, Relaxed);
        Some(head)
    }

    /// Returns the cached head if it is still the same, so that requests share one. A head that a request is using
    /// is kept even past the budget, since the request's own memory is bounded.
    pub(super) fn take_in(&self, partition: Partition, window_seconds: u32, open: OpenHead) -> Arc<Head> {
        let is_same = |head: &Arc<Head>| head.window_seconds == window_seconds;
        if let Some(known) = self.get(&partition).filter(is_same) {
            known.update(open);
            return known;
        }
        let key = HeadName { queue: partition.queue, name: partition.name.clone() };
        let head = Arc::new(Head::new(partition, window_seconds, open));
        let mut contents = self.contents.lock();
        contents.evict_down_to(self.budget.saturating_sub(LEAST_BYTES));
        contents.bytes += LEAST_BYTES;
        let cached = Cached { head: head.clone(), bytes: LEAST_BYTES };
        match contents.queues.entry(key.queue).or_default().insert(key.name.clone(), cached) {
            Some(replaced) => contents.bytes -= replaced.bytes,
            None => contents.eviction_order.push_back(key),
        }
        head
    }

    /// Says whether the window may take `count` more ids, and counts its growth if so.
    fn make_room(&self, head: &Arc<Head>, window: &mut DedupWindow, count: usize, now: Time) -> bool {
        if window.has_room_for(count) {
            return true;
        }
        window.tidy(now);
        if !self.try_resize(head, window.bytes_with(count), Others::Stay) {
            // Packing costs less than what another head would have to read again.
            window.pack();
            while !self.try_resize(head, window.bytes_with(count), Others::GiveWay) {
                if !window.shrink() {
                    self.try_resize(head, window.bytes(), Others::Stay);
                    return false;
                }
            }
        }
        true
    }

    /// Counts the head as `bytes` from now on. Returns false if the budget has no room for that, or the head is no
    /// longer cached.
    fn try_resize(&self, head: &Arc<Head>, bytes: usize, others: Others) -> bool {
        let bytes = bytes.max(LEAST_BYTES);
        let mut contents = self.contents.lock();
        let Some(counted) = contents.entry_of(head).map(|cached| cached.bytes) else { return false };
        if bytes > counted {
            let Some(left_for_others) = self.budget.checked_sub(bytes) else { return false };
            if others == Others::GiveWay {
                contents.evict_down_to(left_for_others + counted);
            }
            if contents.bytes > left_for_others + counted {
                return false;
            }
        }
        contents.bytes = contents.bytes + bytes - counted;
        contents.entry_of(head).expect("a head that is in use is not evicted").bytes = bytes;
        true
    }
}

impl Cached {
    /// Returns the bytes that it has freed, or none if it cannot shrink. Nobody may be using the head.
    fn shrink(&mut self) -> Option<usize> {
        let window = &mut self.head.state.lock().window;
        if self.bytes == LEAST_BYTES || !window.shrink() {
            return None;
        }
        let before = self.bytes;
        self.bytes = window.bytes().clamp(LEAST_BYTES, before);
        Some(before - self.bytes)
    }
}

impl Contents {
    fn entry_of(&mut self, head: &Arc<Head>) -> Option<&mut Cached> {
        let cached = self.queues.get_mut(&head.partition.queue)?.get_mut(&head.partition.name)?;
        Arc::ptr_eq(&cached.head, head).then_some(cached)
    }

    /// Stops short if too many heads are in use.
    fn evict_down_to(&mut self, bytes: usize) {
        let mut in_use = 0;
        while self.bytes > bytes && in_use < MOST_IN_USE {
            let Some(HeadName { queue, name }) = self.eviction_order.pop_front() else { break };
            let heads = self.queues.get_mut(&queue).expect("every name in the order is cached");
            let cached = heads.get_mut(&name).expect("every name in the order is cached");
            let is_in_use = Arc::strong_count(&cached.head) > 1;
            in_use += usize::from(is_in_use);
            if is_in_use || cached.head.was_used.swap(false, Relaxed) {
                self.eviction_order.push_back(HeadName { queue, name });
                continue;
            }
            if let Some(freed) = cached.shrink() {
                self.bytes -= freed;
                self.eviction_order.push_back(HeadName { queue, name });
                continue;
            }
            self.bytes -= cached.bytes;
            heads.remove(&name);
            if heads.is_empty() {
                self.queues.remove(&queue);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Frame, PartitionId, Version};

    fn take_in(cache: &HeadCache, number: i64) -> Arc<Head> {
        let partition = Partition { id: PartitionId(number), queue: QueueId(1), name: number.to_string().into() };
        let open = OpenHead { partition: partition.id, version: Version(0), end: Offset(0), window_start: Offset(0) };
        cache.take_in(partition, 3600, open)
    }

    fn frames(ids: std::ops::Range<u32>) -> Frames {
        let ids: Vec<_> = ids.map(u32::to_le_bytes).collect();
        ids.iter().map(|id| Frame { transaction_id: id, ..Frame::default() }).collect()
    }

    fn append(cache: &HeadCache, head: &Head, ids: std::ops::Range<u32>) {
        let appended = Appended { end: Offset(ids.end.into()), version: Version(1), created_at: Time::EPOCH };
        cache.appended(&head.partition, &frames(ids), appended, Time::EPOCH);
    }

    #[test]
    fn the_cache_stays_within_its_budget_and_keeps_what_is_used() {
        let cache = HeadCache::new(10 * LEAST_BYTES);
        take_in(&cache, 0);
        for number in 1..100 {
            assert!(cache.named(QueueId(1), "0").is_some());
            take_in(&cache, number);
            assert!(cache.bytes() <= 10 * LEAST_BYTES);
        }
    }

    #[test]
    fn a_window_that_would_pass_the_budget_stops_growing_and_says_what_it_lacks() {
        let cache = HeadCache::new(10 * LEAST_BYTES);
        let head = take_in(&cache, 0);
        for first in (0..20_000).step_by(100) {
            append(&cache, &head, first..first + 100);
            assert!(head.state.lock().window.bytes() <= cache.bytes() && cache.bytes() <= 10 * LEAST_BYTES);
        }
        let lookup = head.look_up(frames(5..6).ids());
        assert!(lookup.suspects[0].from <= Offset(5) && Offset(5) < lookup.suspects[0].to);
        assert!(lookup.unknown.from > Offset(5000) && !lookup.unknown.is_empty());
        assert_eq!(lookup.unknown.to, Offset(20_000));
    }

    #[test]
    fn busy_partitions_shrink_to_three_bytes_for_an_id_and_none_is_evicted() {
        const BUDGET: usize = 1 << 20;
        const PARTITIONS: i64 = 20;
        let ids_each = (BUDGET as u32 / 3 / PARTITIONS as u32).next_multiple_of(100);
        let cache = HeadCache::new(BUDGET);
        for first in (0..ids_each).step_by(100) {
            for number in 0..PARTITIONS {
                let head = cache.named(QueueId(1), &number.to_string()).unwrap_or_else(|| take_in(&cache, number));
                append(&cache, &head, first..first + 100);
            }
            assert!(cache.bytes() <= BUDGET);
        }
        let heads = Vec::from_iter((0..PARTITIONS).map(|number| take_in(&cache, number)));
        assert!(heads.iter().map(|head| head.state.lock().window.bytes()).sum::<usize>() <= cache.bytes());
        for head in heads {
            let lookup = head.look_up(frames(0..ids_each).ids());
            assert!(lookup.unknown.is_empty());
            assert_eq!(lookup.suspects, [Span { from: Offset(0), ..lookup.unknown }]);
        }
    }

    #[test]
    fn a_check_is_carried_on_only_past_other_ids() {
        let cache = HeadCache::new(1 << 20);
        let head = take_in(&cache, 0);
        append(&cache, &head, 0..10);
        assert_eq!(cache.extend_check(&head.partition, &frames(20..21), Offset(5)), Some(Offset(10)));
        assert_eq!(cache.extend_check(&head.partition, &frames(7..8), Offset(5)), None);
    }
}
