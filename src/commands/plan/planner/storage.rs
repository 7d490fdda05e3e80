//! What a sample's messages take on disk, measured with the store's own segment code.

use freshq_engine::model::{Frame, Frames};
use freshq_store::segment_format;
use serde_json::value::RawValue;
use uuid::Uuid;

/// A segment's row without its hashes and frames, and its entry in an index whose pages are two thirds full.
const ROW_BYTES: f64 = 66.0;
const INDEX_BYTES: f64 = 42.0;
/// With index entries, in pages that leave room for updates. `freshq.disk_bytes` in the schema has the same figures.
const PARTITION_BYTES: f64 = 570.0;
const CURSOR_BYTES: f64 = 290.0;
/// Past this, PostgreSQL moves a row's frames into chunks of about this size in another table.
const CHUNK_BYTES: f64 = 1996.0;
/// A chunk's row and its index entry.
const CHUNK_OVERHEAD: f64 = 66.0;
const PAGE_BYTES: f64 = 8168.0;
/// Compression is measured on about this much for each size of segment.
const MEASURED_BYTES: f64 = 1e6;
/// `segment_of_size` cuts longer payloads, so that a single one cannot decide how well the segment compresses.
const MOST_BYTES_OF_A_PAYLOAD: usize = 1000;

/// What a partition itself takes, with a cursor for each group.
pub(super) fn partition_bytes(groups: u64) -> f64 {
    PARTITION_BYTES + CURSOR_BYTES * groups as f64
}

pub(crate) struct Payloads {
    sample: Vec<Box<RawValue>>,
    pub(crate) mean_bytes: f64,
}

impl Payloads {
    pub(crate) fn new(sample: Vec<Box<RawValue>>) -> Self {
        let mean_bytes = crate::sample::mean_bytes(&sample);
        Self { sample, mean_bytes }
    }

    pub(crate) fn len(&self) -> usize {
        self.sample.len()
    }

    /// Segments of `count` messages from all over the sample, with random ids.
    fn segments(&self, count: usize, segments: usize) -> impl Iterator<Item = Frames> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..segments).map(move |index| {
            let mut frames = Frames::default();
            for payload in self.sample.iter().cycle().skip(index * self.len() / segments).take(count) {
                push_with_random_id(&mut frames, payload.get().as_bytes(), &mut random);
            }
            frames
        })
    }

    /// Adds messages until the segment has this size before compression. Payloads are cut to fit.
    pub(super) fn segment_of_size(&self, bytes: usize) -> Frames {
        let mut random = fastrand::Rng::with_seed(1);
        let mut frames = Frames::default();
        for payload in self.sample.iter().cycle() {
            let room = bytes.saturating_sub(frames.as_bytes().len());
            if room == 0 {
                break;
            }
            let payload = payload.get().as_bytes();
            let length = payload.len().min(room).min(MOST_BYTES_OF_A_PAYLOAD);
            push_with_random_id(&mut frames, &payload[..length], &mut random);
        }
        frames
    }

    /// For each message. No payload is used twice in a segment, which would flatter the compression.
    pub(super) fn stored_bytes(&self, per_segment: f64) -> f64 {
        let count = (per_segment.round() as usize).clamp(1, self.len().min(2000));
        let segments = (MEASURED_BYTES / (self.mean_bytes + 40.0) / count as f64).ceil() as usize;
        let mut stored = 0;
        let mut plain = 0;
        for frames in self.segments(count, segments) {
            stored += segment_format::encode(&frames).len();
            plain += frames.as_bytes().len();
        }
        (self.mean_bytes + 40.0) * stored as f64 / plain as f64
    }

    /// For each message, with its hash and its share of rows, indexes and half-filled pages.
    pub(super) fn disk_bytes(&self, per_segment: f64) -> f64 {
        let frames = per_segment * self.stored_bytes(per_segment);
        let hashes = per_segment * 16.0;
        let in_page = |row: f64| row * PAGE_BYTES / (PAGE_BYTES - row / 2.0);
        let in_chunks = |bytes: f64| (bytes + CHUNK_OVERHEAD * (bytes / CHUNK_BYTES + 0.5)) * 1.08;
        let segment = match (ROW_BYTES + frames + hashes <= CHUNK_BYTES, ROW_BYTES + hashes <= CHUNK_BYTES) {
            (true, _) => in_page(ROW_BYTES + frames + hashes),
            (false, true) => in_page(ROW_BYTES + hashes) + in_chunks(frames),
            (false, false) => ROW_BYTES + in_chunks(hashes) + in_chunks(frames),
        };
        (segment + INDEX_BYTES) / per_segment
    }
}

fn push_with_random_id(frames: &mut Frames, payload: &[u8], random: &mut fastrand::Rng) {
    let id = Uuid::from_u128(random.u128(..)).to_string();
    frames.push(Frame { transaction_id: id.as_bytes(), payload, ..Frame::default() });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_has_the_wanted_size_whatever_the_payloads() {
        for digits in [1, 250, 1_000_000] {
            let payloads = Payloads::new(vec![RawValue::from_string("1".repeat(digits)).unwrap()]);
            let size = payloads.segment_of_size(30_000).as_bytes().len();
            assert!((30_000..30_100).contains(&size), "{size} bytes from payloads of {digits}");
        }
    }

    #[test]
    fn one_odd_payload_hardly_changes_how_a_segment_compresses() {
        let mut random = fastrand::Rng::with_seed(2);
        let number = |_| RawValue::from_string(random.u128(..).to_string()).unwrap();
        let mut sample: Vec<_> = (0..1000).map(number).collect();
        let stored =
            |sample: &[_]| segment_format::encode(&Payloads::new(sample.to_vec()).segment_of_size(30_000)).len();
        let without = stored(&sample);
        sample.insert(0, RawValue::from_string("1".repeat(40_000)).unwrap());
        assert!(stored(&sample) > without * 9 / 10);
    }
}
