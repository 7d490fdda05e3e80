use std::ops::Range;
use std::sync::Arc;

use freshq_protocol::{Time, limits};

use super::frames::{Frame, Frames};
use super::ids::{Offset, PartitionId, QueueId};

/// The most bytes that are appended to a partition at once: the largest request, with room for what the broker
/// adds to each message. A stored segment that is larger is read in parts.
pub const LARGEST_SEGMENT: usize = 2 * limits::BODY_BYTES;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub id: PartitionId,
    pub queue: QueueId,
    pub name: Arc<str>,
}

/// The offsets of a partition from `from` up to, but without, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub partition: PartitionId,
    pub from: Offset,
    pub to: Offset,
}

impl Span {
    pub fn one(partition: PartitionId, offset: Offset) -> Self {
        Self { partition, from: offset, to: offset + 1 }
    }

    pub fn len(&self) -> usize {
        self.from.count_to(self.to)
    }

    pub fn is_empty(&self) -> bool {
        self.from >= self.to
    }

    /// Its first `count` offsets, or all if it has fewer.
    pub fn first(self, count: usize) -> Self {
        Self { to: self.to.min(self.from + count), ..self }
    }

    /// Sorts spans, and joins those that touch or overlap.
    pub(crate) fn joined(mut spans: Vec<Self>) -> Vec<Self> {
        spans.sort_unstable();
        spans.dedup_by(|next, last| {
            let touches = next.partition == last.partition && next.from <= last.to;
            if touches {
                last.to = last.to.max(next.to);
            }
            touches
        });
        spans
    }
}

/// A time in the life of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub partition: PartitionId,
    pub time: Time,
}

/// Messages that one commit appended to one partition: all of them, or an unbroken part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub first: Offset,
    pub created_at: Time,
    pub frames: Arc<Frames>,
}

impl Segment {
    /// The offsets of the dead letters in it that were replayed for other groups than this.
    pub(crate) fn for_others_than(&self, group: &str) -> Vec<Range<Offset>> {
        let others = self.frames.replays().into_iter().filter(|run| run.group != group.as_bytes());
        others.map(|run| self.first + run.indexes.start..self.first + run.indexes.end).collect()
    }

    /// What a segment takes in memory besides its frames.
    pub const OVERHEAD_BYTES: usize = 300;

    /// The offset after its last message.
    pub fn end(&self) -> Offset {
        self.first + self.frames.len()
    }

    pub fn holds(&self, offset: Offset) -> bool {
        self.first <= offset && offset < self.end()
    }

    pub fn frame(&self, offset: Offset) -> Frame<'_> {
        self.frames.get(self.first.count_to(offset))
    }

    /// The offsets that it shares with `span`.
    pub fn offsets_in(&self, span: Span) -> impl DoubleEndedIterator<Item = Offset> + use<> {
        (self.first.max(span.from).0..self.end().min(span.to).0).map(Offset)
    }

    pub fn footprint(&self) -> usize {
        self.frames.footprint() + Self::OVERHEAD_BYTES
    }
}

/// A stored segment that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the segment of partition {partition} that ends at offset {end} is damaged: {cause}")]
pub struct Damage {
    pub partition: PartitionId,
    pub end: Offset,
    pub cause: &'static str,
}
