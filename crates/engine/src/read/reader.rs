use std::sync::Arc;

use super::cache::SegmentCache;
use super::chunks::chunks_from;
use crate::batch::{Batcher, Job, Limits, ROW_WEIGHT, Work};
use crate::context::Context;
use crate::error::Result;
use crate::memory::{Purpose, Room, SMALL_BYTES, in_proportion_to};
use crate::model::{Segment, Span};
use crate::storage::{ReadEnd, ReadRequest, SpanRead, StorageError};

/// A read takes no more messages past this many bytes, unless its first one is larger.
pub(crate) const REPLY_BYTES: usize = 16 << 20;

/// Sizes are unknown before a read, so the first try reserves this much, and a kilobyte for each message.
const FIRST_GUESS_BYTES: usize = 256 << 10;
const GUESSED_MESSAGE_BYTES: usize = 1000;

/// What was read of each span, and the memory that it takes.
pub struct Read {
    pub spans: Vec<SpanRead>,
    pub room: Room,
}

pub(crate) struct Reader {
    context: Arc<Context>,
    cache: Arc<SegmentCache>,
    small_reads: Batcher<ReadSegments>,
    large_reads: Batcher<ReadSegments>,
}

impl Reader {
    pub(crate) fn new(context: &Arc<Context>, cache: &Arc<SegmentCache>) -> Self {
        let batcher = |limits| Batcher::new(context, limits, ReadSegments(context.clone()));
        Self {
            context: context.clone(),
            cache: cache.clone(),
            small_reads: batcher(Limits::SHARED),
            large_reads: batcher(Limits::EACH_ALONE),
        }
    }

    pub(crate) fn statement_limit(&self) -> usize {
        self.small_reads.statement_limit()
    }

    /// Reads the spans in order, up to [`REPLY_BYTES`]. Unless all are complete or damaged, it gets at least one message.
    pub(crate) async fn read(&self, spans: &[Span]) -> Result<Read> {
        let messages: usize = spans.iter().map(Span::len).sum();
        let mut allowance = (FIRST_GUESS_BYTES + messages * GUESSED_MESSAGE_BYTES).min(SMALL_BYTES);
        loop {
            let mut room = self.context.memory().reserve(Purpose::Reads, allowance).await?;
            let spans = self.read_within(spans, allowance).await?;
            if let Some(more) = larger_allowance(&spans, allowance) {
                allowance = more;
                continue;
            }
            room.shrink_to(spans.iter().flat_map(|span| &span.segments).map(Segment::footprint).sum());
            return Ok(Read { spans, room });
        }
    }

    /// Reads the spans to their ends, a part at a time. `visit` is given the index of a span and its next segments.
    pub(crate) async fn read_all(&self, spans: &[Span], mut visit: impl FnMut(usize, &[Segment])) -> Result<()> {
        let mut unread: Vec<Unread> = spans.iter().enumerate().map(|(index, &span)| Unread { index, span }).collect();
        while !unread.is_empty() {
            let read = self.read(&Vec::from_iter(unread.iter().map(|one| one.span))).await?;
            let mut still_unread = Vec::new();
            for (Unread { index, span }, part) in unread.into_iter().zip(&read.spans) {
                visit(index, &part.segments);
                match &part.end {
                    ReadEnd::Complete => {}
                    ReadEnd::Damaged(damage) => return Err(StorageError::from(damage.clone()).into()),
                    ReadEnd::NoRoomFor(_) | ReadEnd::NotReached => {
                        still_unread.push(Unread { index, span: rest_of(span, part) })
                    }
                }
            }
            unread = still_unread;
        }
        Ok(())
    }

    async fn read_within(&self, spans: &[Span], allowance: usize) -> Result<Vec<SpanRead>> {
        let mut tally = Tally { used: 0, limit: allowance.min(REPLY_BYTES), allowance };
        let mut reads: Vec<SpanRead> = spans.iter().map(|span| self.read_cached(*span, &mut tally)).collect();
        let missing: Vec<usize> = (0..spans.len()).filter(|index| reads[*index].end == ReadEnd::NotReached).collect();
        self.context.stats().spans_from_cache.add(spans.len() - missing.len());
        if missing.is_empty() || reads.iter().any(|read| matches!(read.end, ReadEnd::NoRoomFor(_))) {
            return Ok(reads);
        }

        let rests: Vec<Span> = missing.iter().map(|index| rest_of(spans[*index], &reads[*index])).collect();
        let request = ReadRequest { spans: rests.clone(), max_bytes: allowance - tally.used };
        let batcher = if allowance <= SMALL_BYTES { &self.small_reads } else { &self.large_reads };
        let stored = batcher.submit(request).await?;
        self.context.stats().spans_from_storage.add(stored.iter().filter(|read| !read.segments.is_empty()).count());
        in_proportion_to(allowance, || {
            for ((index, span), stored) in missing.into_iter().zip(rests).zip(stored) {
                self.add_stored(span, stored, &mut reads[index], &mut tally);
            }
        });
        Ok(reads)
    }

    fn read_cached(&self, span: Span, tally: &mut Tally) -> SpanRead {
        let mut read = SpanRead { segments: Vec::new(), end: ReadEnd::NotReached };
        self.cache.read(span, |segment| tally.add(segment, &mut read));
        if rest_of(span, &read).is_empty() {
            read.end = ReadEnd::Complete;
        }
        read
    }

    /// Adds the part that `span` needs to `read`, and keeps what follows in the cache for the next pop.
    fn add_stored(&self, span: Span, stored: SpanRead, read: &mut SpanRead, tally: &mut Tally) {
        read.end = stored.end;
        let mut has_room = true;
        for segment in stored.segments {
            let mut chunks = chunks_from(segment, span.from).peekable();
            let first_new = read.segments.len();
            while has_room && let Some(chunk) = chunks.next_if(|chunk| chunk.first < span.to) {
                has_room = tally.add(&chunk, read);
                if !has_room {
                    self.cache.keep_chunks(span.partition, std::iter::once(chunk));
                }
            }
            self.cache.keep_chunks(span.partition, read.segments[first_new..].iter().cloned().chain(chunks));
        }
    }
}

/// What is left of the span that was asked for at `index`.
struct Unread {
    index: usize,
    span: Span,
}

/// The bytes that a read has taken so far.
struct Tally {
    used: usize,
    limit: usize,
    /// Only its first segment may take it past the limit, up to this.
    allowance: usize,
}

impl Tally {
    /// Adds a segment to the read and returns true, or ends the read for want of room.
    fn add(&mut self, segment: &Segment, read: &mut SpanRead) -> bool {
        let bytes = segment.footprint();
        let most = if self.used == 0 { self.allowance } else { self.limit };
        let fits = self.used + bytes <= most;
        if fits {
            self.used += bytes;
            read.segments.push(segment.clone());
        } else {
            read.end = ReadEnd::NoRoomFor(bytes);
        }
        fits
    }
}

/// The part of a span that comes after what was read.
fn rest_of(span: Span, read: &SpanRead) -> Span {
    Span { from: read.segments.last().map_or(span.from, Segment::end), ..span }
}

/// What to try again with, if the read ended before it was as full as a reply may be, or got nothing at all.
fn larger_allowance(reads: &[SpanRead], allowance: usize) -> Option<usize> {
    let needed = reads.iter().find_map(|read| match read.end {
        ReadEnd::NoRoomFor(bytes) => Some(bytes),
        _ => None,
    })?;
    if reads.iter().all(|read| read.segments.is_empty()) {
        return Some(needed.max(REPLY_BYTES));
    }
    (allowance < REPLY_BYTES).then_some(REPLY_BYTES)
}

struct ReadSegments(Arc<Context>);

impl Job for ReadRequest {
    fn weight(&self) -> usize {
        let messages: usize = self.spans.iter().map(Span::len).sum();
        (messages * ROW_WEIGHT).min(self.max_bytes).max(1)
    }
}

impl Work for ReadSegments {
    type Job = ReadRequest;
    type Reply = Vec<SpanRead>;

    async fn run(&self, requests: &[ReadRequest]) -> Result<Vec<Vec<SpanRead>>> {
        Ok(self.0.storage().read_segments(requests).await?)
    }
}
