//! The ids of a stretch of a partition, in a third of the memory that a table takes, or less.
//!
//! An id's key is its fingerprint, followed by its place in the stretch. The first bits of the key choose its bucket, so
//! they need not be stored, and the last are left out:
//!
//! ```text
//! | fingerprint: 32 bits      | place: 32 bits            |
//! | bucket | front: 16  | tail: 8 | tail: 8 | left out    |
//! ```
//!
//! So a lookup never misses an id, but it gives a span of offsets instead of one. Dropping a tail frees a byte for each
//! id, and makes spans longer or false matches more frequent.

use std::ops::Range;

use crate::model::Offset;

/// A bucket has between this many ids and twice as many, on average.
const IDS_PER_BUCKET: usize = 8;
const TAILS_AT_FIRST: usize = 2;

/// An id as a window knows it.
#[derive(Clone, Copy)]
pub(super) struct KnownId {
    pub(super) fingerprint: u32,
    pub(super) offset: Offset,
}

pub(super) struct PackedIds {
    offsets: Range<Offset>,
    bucket_bits: u32,
    /// The index of each bucket's first id, and then the number of ids.
    bucket_starts: Box<[u32]>,
    fronts: Box<[u16]>,
    /// Each has a further byte of every key.
    tails: Vec<Box<[u8]>>,
}

impl PackedIds {
    /// `offsets` holds all `count` of the ids, and is shorter than 2³².
    pub(super) fn new(offsets: Range<Offset>, count: usize, ids: impl Iterator<Item = KnownId> + Clone) -> Self {
        let bucket_bits = (count / IDS_PER_BUCKET).max(2).ilog2();
        let mut packed = Self {
            offsets,
            bucket_bits,
            bucket_starts: vec![0; (1 << bucket_bits) + 1].into(),
            fronts: vec![0; count].into(),
            tails: vec![vec![0; count].into(); TAILS_AT_FIRST],
        };
        // This is a counting sort. Each start is first set to its bucket's end, and moves back as the bucket fills.
        for id in ids.clone() {
            packed.bucket_starts[packed.bucket_of(id.fingerprint)] += 1;
        }
        for bucket in 1..packed.bucket_starts.len() {
            packed.bucket_starts[bucket] += packed.bucket_starts[bucket - 1];
        }
        for id in ids {
            packed.insert(id);
        }
        packed
    }

    pub(super) fn end(&self) -> Offset {
        self.offsets.end
    }

    pub(super) fn tails(&self) -> usize {
        self.tails.len()
    }

    pub(super) fn drop_tail(&mut self) {
        self.tails.pop();
    }

    pub(super) fn bytes(&self) -> usize {
        let per_id = size_of::<u16>() + self.tails.len();
        size_of::<Self>() + size_of_val(&*self.bucket_starts) + self.fronts.len() * per_id
    }

    /// The offsets that may hold an id with this fingerprint.
    pub(super) fn suspects(&self, fingerprint: u32) -> impl Iterator<Item = Range<Offset>> {
        let bucket = self.bucket_of(fingerprint);
        let indexes = self.bucket_starts[bucket] as usize..self.bucket_starts[bucket + 1] as usize;
        let fronts = self.front_of(key_of(fingerprint, 0))..=self.front_of(key_of(fingerprint, u32::MAX));
        let candidates = indexes.filter(move |index| fronts.contains(&self.fronts[*index]));
        candidates.filter_map(move |index| self.offsets_if_matching(bucket, index, fingerprint))
    }

    fn insert(&mut self, id: KnownId) {
        let place = (self.offsets.start.count_to(id.offset) as u32) << self.place_shift();
        let key = key_of(id.fingerprint, place);
        let bucket = self.bucket_of(id.fingerprint);
        self.bucket_starts[bucket] -= 1;
        let index = self.bucket_starts[bucket] as usize;
        self.fronts[index] = self.front_of(key);
        let after_front = (key << (self.bucket_bits + u16::BITS)).to_be_bytes();
        for (tail, byte) in self.tails.iter_mut().zip(after_front) {
            tail[index] = byte;
        }
    }

    /// Puts together what is kept of a key. The bits that were left out may have been anything.
    fn offsets_if_matching(&self, bucket: usize, index: usize, fingerprint: u32) -> Option<Range<Offset>> {
        let with_front = (bucket as u64) << u16::BITS | u64::from(self.fronts[index]);
        let kept = self.tails.iter().fold(with_front, |kept, tail| kept << u8::BITS | u64::from(tail[index]));
        let left_out_bits = u64::BITS - (self.bucket_bits + u16::BITS + u8::BITS * self.tails.len() as u32);
        let lowest_key = (kept << left_out_bits).max(key_of(fingerprint, 0));
        let highest_key = (kept << left_out_bits | ((1 << left_out_bits) - 1)).min(key_of(fingerprint, u32::MAX));
        let offset_of = |key: u64| self.offsets.start + (key as u32 >> self.place_shift()) as usize;
        (lowest_key <= highest_key).then(|| offset_of(lowest_key)..self.offsets.end.min(offset_of(highest_key) + 1))
    }

    fn bucket_of(&self, fingerprint: u32) -> usize {
        (fingerprint >> (u32::BITS - self.bucket_bits)) as usize
    }

    fn front_of(&self, key: u64) -> u16 {
        (key << self.bucket_bits >> (u64::BITS - u16::BITS)) as u16
    }

    /// A place is shifted up as far as it goes, so that the bits which are kept tell the most.
    fn place_shift(&self) -> u32 {
        (self.offsets.start.count_to(self.offsets.end) as u32).leading_zeros()
    }
}

fn key_of(fingerprint: u32, place: u32) -> u64 {
    u64::from(fingerprint) << u32::BITS | u64::from(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack(random: &mut fastrand::Rng, count: usize) -> (PackedIds, Vec<KnownId>) {
        let first = Offset(random.i64(0..1 << 40));
        let ids =
            Vec::from_iter((0..count).map(|index| KnownId { fingerprint: random.u32(..), offset: first + index }));
        (PackedIds::new(first..first + count, count, ids.iter().copied()), ids)
    }

    #[test]
    fn no_id_is_missed_however_few_bits_are_kept() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 2, 17, 256, 5000, 1_100_000] {
            let (mut packed, ids) = pack(&mut random, count);
            for _ in 0..=TAILS_AT_FIRST {
                for id in ids.iter().step_by(1 + count / 5000) {
                    assert!(packed.suspects(id.fingerprint).any(|offsets| offsets.contains(&id.offset)));
                }
                packed.drop_tail();
            }
        }
    }

    #[test]
    fn new_ids_are_seldom_suspected_and_known_ones_are_placed_closely() {
        let mut random = fastrand::Rng::with_seed(2);
        let (packed, ids) = pack(&mut random, 50_000);
        assert!(packed.bytes() < 50_000 * 9 / 2);
        let false_matches: usize = (0..100_000).map(|_| packed.suspects(random.u32(..)).count()).sum();
        assert!(false_matches < 10, "{false_matches}");
        let mut spans = ids.iter().flat_map(|id| packed.suspects(id.fingerprint));
        assert!(spans.all(|offsets| offsets.start.count_to(offsets.end) <= 16));
    }
}
