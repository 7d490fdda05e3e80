use std::sync::Arc;

use crate::model::{Frames, Offset, Segment};

/// A large segment is kept in parts of about this size, so that a small pop holds, and a cache keeps, only a little
/// more than is needed.
const CHUNK_BYTES: usize = 128 << 10;

/// The segment's parts that end after `from`. Each is copied when it is asked for, and they are the same whatever
/// `from` is.
pub(super) fn chunks_from(segment: Segment, from: Offset) -> impl Iterator<Item = Segment> {
    let count = segment.frames.len();
    let is_one_chunk = count == 1 || segment.footprint() <= 2 * CHUNK_BYTES;
    let mut start = 0;
    std::iter::from_fn(move || {
        while start < count {
            let end = if is_one_chunk { count } else { chunk_end(&segment.frames, start) };
            let indexes = start..end;
            start = end;
            if segment.first + end <= from {
                continue;
            }
            let first = segment.first + indexes.start;
            let frames = if is_one_chunk { segment.frames.clone() } else { Arc::new(segment.frames.copy_of(indexes)) };
            return Some(Segment { first, created_at: segment.created_at, frames });
        }
        None
    })
}

fn chunk_end(frames: &Frames, start: usize) -> usize {
    let is_full = |end: &usize| frames.size_of(start..*end) + (end - start) * Frames::BYTES_PER_MESSAGE >= CHUNK_BYTES;
    (start + 1..frames.len()).find(is_full).unwrap_or(frames.len())
}

#[cfg(test)]
mod tests {
    use freshq_protocol::Time;

    use super::*;
    use crate::model::Frame;

    #[test]
    fn chunks_cover_a_segment_without_a_gap_and_alike_from_anywhere() {
        let frames = (0..1000).map(|_| Frame { payload: &[b'x'; 1000], ..Frame::default() }).collect();
        let segment = Segment { first: Offset(7), created_at: Time::EPOCH, frames: Arc::new(frames) };
        let all: Vec<_> = chunks_from(segment.clone(), Offset(0)).collect();
        assert_eq!((all[0].first, all[all.len() - 1].end()), (Offset(7), Offset(1007)));
        assert!(all.array_windows().all(|[a, b]| a.end() == b.first && a.footprint() < CHUNK_BYTES + 2000));
        assert_eq!(Vec::from_iter(chunks_from(segment, all[3].first + 1)), all[3..]);
    }
}
