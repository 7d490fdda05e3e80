//! A fingerprint of each id in one partition's deduplication window. The newest are in a table. Once memory is short,
//! the others are packed.

use std::collections::VecDeque;
use std::ops::Range;

use freshq_protocol::Time;
use hashbrown::HashTable;

use super::packed::{KnownId, PackedIds};
use crate::model::{IdHash, Offset};

/// Expired ids are dropped in steps of this part of the window.
const MARKS_PER_WINDOW: f64 = 8.0;
const TABLE_OVERHEAD_BYTES: usize = 32;
/// A lookup asks each packed stretch, so there must be few. To save memory, a table is packed only if it has this
/// many ids.
const FEWEST_TO_PACK: usize = 200;
/// It must also take at least one part in so many of its window's memory.
const SMALLEST_SHARE_TO_PACK: usize = 8;
/// Growing a table or packing it holds up other requests, so one with this many ids is packed instead of growing.
const MOST_IN_A_TABLE: usize = 3_000_000;

pub(super) struct DedupWindow {
    seconds: u32,
    /// Every id in the window that comes before this offset has its fingerprint here.
    checked_up_to: Offset,
    entries: HashTable<Entry>,
    /// The ids before those in the table, oldest first.
    packed: Vec<PackedIds>,
    marks: VecDeque<Mark>,
}

/// Eight bytes for each id. Different ids can share a fingerprint, so a match is confirmed in the storage.
#[derive(Clone, Copy)]
struct Entry {
    fingerprint: u32,
    offset_low_bits: u32,
}

/// No message before `end` is younger than `time`.
struct Mark {
    time: Time,
    end: Offset,
}

impl DedupWindow {
    /// No id before `start` is in the window.
    pub(super) fn new(seconds: u32, start: Offset) -> Self {
        Self { seconds, checked_up_to: start, entries: HashTable::new(), packed: Vec::new(), marks: VecDeque::new() }
    }

    pub(super) fn checked_up_to(&self) -> Offset {
        self.checked_up_to
    }

    /// The offsets that may hold one of these ids, without the ranges that end by `from`.
    pub(super) fn suspects(&self, ids: &[IdHash], from: Offset) -> Vec<Range<Offset>> {
        let fingerprints = || ids.iter().map(fingerprint_of);
        let mut suspects = Vec::new();
        for fingerprint in fingerprints() {
            let candidates = self.entries.iter_hash(table_hash(fingerprint));
            let matches = candidates.filter(|entry| entry.fingerprint == fingerprint);
            suspects.extend(matches.map(|entry| self.offset_of(entry)).map(|offset| offset..offset + 1));
        }
        for stretch in self.packed.iter().filter(|stretch| stretch.end() > from) {
            for fingerprint in fingerprints() {
                suspects.extend(stretch.suspects(fingerprint));
            }
        }
        suspects.retain(|offsets| offsets.end > from);
        suspects
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.allocation_size() + self.packed_bytes()
    }

    /// Whether `count` more ids take no more memory.
    pub(super) fn has_room_for(&self, count: usize) -> bool {
        self.entries.len() + count <= self.entries.capacity()
    }

    /// The most bytes that it would take with `count` more ids.
    pub(super) fn bytes_with(&self, count: usize) -> usize {
        if self.has_room_for(count) {
            return self.bytes();
        }
        // The table has a power of two of slots, each with a control byte, and fills seven in eight.
        let slots = ((self.entries.len() + count) * 8 / 7 + 1).next_power_of_two();
        slots * (size_of::<Entry>() + 1) + TABLE_OVERHEAD_BYTES + self.packed_bytes()
    }

    /// Packs the table, which costs lookups little. Returns false if that is not worth it.
    pub(super) fn pack(&mut self) -> bool {
        let is_large_share = self.entries.allocation_size() * SMALLEST_SHARE_TO_PACK >= self.bytes();
        let is_worth_it = self.entries.len() >= FEWEST_TO_PACK && is_large_share;
        if is_worth_it {
            self.pack_table();
        }
        is_worth_it
    }

    /// Frees what need not be kept, before the table grows.
    pub(super) fn tidy(&mut self, now: Time) {
        self.drop_expired(now);
        if self.entries.len() >= MOST_IN_A_TABLE {
            self.pack_table();
        }
    }

    fn pack_table(&mut self) {
        let known = |entry: &Entry| KnownId { fingerprint: entry.fingerprint, offset: self.offset_of(entry) };
        let ids = self.entries.iter().map(known);
        let first = ids.clone().map(|id| id.offset).min().expect("the table has ids");
        self.packed.push(PackedIds::new(first..self.checked_up_to, self.entries.len(), ids));
        self.entries = HashTable::new();
    }

    /// Frees some memory and keeps every id, though perhaps less exactly. Returns false if it cannot.
    pub(super) fn shrink(&mut self) -> bool {
        if self.pack() {
            return true;
        }
        let most_tails = self.packed.iter().map(PackedIds::tails).max().unwrap_or(0);
        self.packed.iter_mut().filter(|stretch| stretch.tails() == most_tails).for_each(PackedIds::drop_tail);
        most_tails > 0
    }

    /// Takes in ids that follow one another from `first` on. No id in the window may lie between `checked_up_to` and them.
    pub(super) fn remember(&mut self, first: Offset, ids: &[IdHash], created_at: Time) {
        let known = first.count_to(self.checked_up_to).min(ids.len());
        self.entries.reserve(ids.len() - known, Entry::table_hash);
        for (index, id) in ids.iter().enumerate().skip(known) {
            let entry = Entry { fingerprint: fingerprint_of(id), offset_low_bits: (first + index).0 as u32 };
            self.entries.insert_unique(entry.table_hash(), entry, Entry::table_hash);
        }
        let end = first + ids.len();
        self.skip_to(end);

        let step = f64::from(self.seconds) / MARKS_PER_WINDOW;
        if self.marks.back().is_none_or(|mark| created_at.since(mark.time) > step) {
            self.marks.push_back(Mark { time: created_at, end });
        }
    }

    /// Notes that there is no further id in the window before `end`.
    pub(super) fn skip_to(&mut self, end: Offset) {
        self.checked_up_to = self.checked_up_to.max(end);
    }

    fn drop_expired(&mut self, now: Time) {
        let window_from = now.plus(-f64::from(self.seconds));
        let mut expired_before = None;
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.time < window_from) {
            expired_before = Some(mark.end);
        }
        let Some(expired_before) = expired_before else { return };
        self.packed.retain(|stretch| stretch.end() > expired_before);
        let kept = self.entries.iter().filter(|entry| self.offset_of(entry) >= expired_before);
        // A table full of removed entries would grow instead of reusing them, so this builds a new one.
        let capacity = (kept.clone().count() * 5 / 4).min(self.entries.capacity());
        let mut entries = HashTable::with_capacity(capacity);
        for entry in kept {
            entries.insert_unique(entry.table_hash(), *entry, Entry::table_hash);
        }
        self.entries = entries;
    }

    fn packed_bytes(&self) -> usize {
        self.packed.iter().map(PackedIds::bytes).sum()
    }

    /// The last offset before `checked_up_to` that has the entry's low bits.
    fn offset_of(&self, entry: &Entry) -> Offset {
        let distance = (self.checked_up_to.0 as u32).wrapping_sub(entry.offset_low_bits);
        self.checked_up_to.back(distance as usize)
    }
}

impl Entry {
    fn table_hash(&self) -> u64 {
        table_hash(self.fingerprint)
    }
}

fn fingerprint_of(id: &IdHash) -> u32 {
    u128::from_le_bytes(id.0) as u32
}

/// The table uses bits from both ends of the word.
fn table_hash(fingerprint: u32) -> u64 {
    u64::from(fingerprint) << 32 | u64::from(fingerprint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: i64) -> IdHash {
        IdHash::of(&number.to_le_bytes())
    }

    fn suspects(window: &DedupWindow, number: i64) -> Vec<Offset> {
        let ranges = window.suspects(&[id(number)], Offset(0));
        ranges.into_iter().flat_map(|offsets| offsets.start.0..offsets.end.0).map(Offset).collect()
    }

    #[test]
    fn packed_ids_are_found_until_they_expire() {
        let mut window = DedupWindow::new(10, Offset(0));
        for second in 0..100 {
            let now = Time::EPOCH.plus(second as f64);
            window.drop_expired(now);
            window.remember(Offset(300 * second), &Vec::from_iter((300 * second..300 * (second + 1)).map(id)), now);
            assert!(window.shrink());
            let oldest_in_window = 300 * (second - 10).max(0);
            assert!(suspects(&window, oldest_in_window).contains(&Offset(oldest_in_window)));
        }
        assert!(window.bytes() < 15 * 300 * 6, "{} bytes", window.bytes());
    }

    #[test]
    fn it_keeps_its_window_and_little_more() {
        let mut window = DedupWindow::new(10, Offset(0));
        for second in 0..1000 {
            let now = Time::EPOCH.plus(second as f64);
            window.drop_expired(now);
            window.remember(Offset(second), &[id(second)], now);
            let oldest_in_window = (second - 10).max(0);
            assert_eq!(suspects(&window, oldest_in_window), [Offset(oldest_in_window)]);
        }
        assert!(window.entries.len() < 40);
    }

    #[test]
    fn its_growth_is_known_beforehand() {
        let mut window = DedupWindow::new(10, Offset(0));
        for count in [1, 2, 5, 100, 7, 5000] {
            let foreseen = window.bytes_with(count);
            let ids = Vec::from_iter((0..count as i64).map(id));
            window.remember(window.checked_up_to(), &ids, Time::EPOCH);
            assert!(window.bytes() <= foreseen.max(100), "{} bytes, and {foreseen} were foreseen", window.bytes());
        }
    }

    #[test]
    fn offsets_past_four_billion_are_told_apart_and_known_ids_are_not_added_twice() {
        let first = Offset((1 << 32) - 1);
        let mut window = DedupWindow::new(10, first);
        window.remember(first, &[id(1), id(2)], Time::EPOCH);
        window.remember(first + 1, &[id(2), id(3)], Time::EPOCH);
        for number in 1..=3 {
            assert_eq!(suspects(&window, number), [first + (number as usize - 1)]);
        }
    }
}
