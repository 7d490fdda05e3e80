//! Reading messages and their ids.

use std::sync::Arc;

use freshq_engine::in_proportion_to;
use freshq_engine::model::{
    Damage, Epoch, Frames, IdHash, LARGEST_SEGMENT, Moment, Offset, PartitionId, QueueId, Segment, Span,
};
use freshq_engine::storage::{FoundMessage, IdRun, Priority, ReadEnd, ReadRequest, SpanRead, StorageResult};
use freshq_protocol::Time;
use tokio_postgres::Row;

use crate::database::{Class, Database, Param, Sending, column, index_of, sql_time, time};
use crate::segment_format::{Cause, SIZE_PREFIX_BYTES, decode, decode_part, id_bytes, plain_size};

/// Of a segment that is too large to hold, one read gives about this much.
const PART_BYTES: usize = 16 << 20;

pub(crate) async fn read_ids(
    database: &Database,
    epoch: Epoch,
    spans: &[Span],
    priority: Priority,
) -> StorageResult<Vec<Vec<IdRun>>> {
    let class = match priority {
        Priority::Request => Class::Messages,
        Priority::Background => Class::Background,
    };
    let partitions = column(spans, |span| span.partition.0);
    let froms = column(spans, |span| span.from.0);
    let tos = column(spans, |span| span.to.0);
    let sql = "select * from freshq.read_ids($1, $2, $3, $4)";
    let mut runs = vec![Vec::new(); spans.len()];
    for row in database.query(class, sql, &[&sql_time(epoch.0), &partitions, &froms, &tos]).await? {
        let hashes: &[u8] = row.get("hashes");
        runs[index_of(row.get("ordinal"))].push(IdRun {
            first: Offset(row.get("first_offset")),
            created_at: time(&row, "created_at"),
            ids: hashes.as_chunks().0.iter().copied().map(IdHash).collect(),
        });
    }
    for of_one_span in &mut runs {
        of_one_span.sort_unstable_by_key(|run| run.first);
    }
    Ok(runs)
}

/// A span, with the request that it belongs to.
struct RequestedSpan {
    span: Span,
    request: usize,
}

pub(crate) async fn read_segments(database: &Database, requests: &[ReadRequest]) -> StorageResult<Vec<Vec<SpanRead>>> {
    let mut spans = Vec::new();
    for (request, ReadRequest { spans: own, .. }) in requests.iter().enumerate() {
        spans.extend(own.iter().map(|span| RequestedSpan { span: *span, request }));
    }
    let params: [&dyn Param; _] = [
        &column(&spans, |one| one.span.partition.0),
        &column(&spans, |one| one.span.from.0),
        &column(&spans, |one| one.span.to.0),
        &column(&spans, |one| one.request as i32),
        &column(&spans, |one| requests[one.request].max_bytes as i64),
        &(Segment::OVERHEAD_BYTES as i64),
        &(Frames::BYTES_PER_MESSAGE as i64),
        &(LARGEST_SEGMENT as i64),
    ];
    let sql = "select * from freshq.read_segments_within($1, $2, $3, $4, $5, $6, $7, $8)";
    let most_bytes = requests.iter().map(|request| request.max_bytes).max().unwrap_or_default();
    let rows = database.call_carrying(most_bytes, Sending::Alone, sql, &params).await?;

    let mut reads = vec![SpanRead::default(); spans.len()];
    in_proportion_to(most_bytes, || {
        for row in rows {
            let index = index_of(row.get("ordinal"));
            if !add_row(&row, spans[index].span, &mut reads[index]) {
                // The statement gives no row for the later spans of this request.
                let later = (index + 1..spans.len()).take_while(|later| spans[*later].request == spans[index].request);
                later.for_each(|later| reads[later].end = ReadEnd::NotReached);
            }
        }
    });
    let mut reads = reads.into_iter();
    Ok(requests.iter().map(|request| reads.by_ref().take(request.spans.len()).collect()).collect())
}

/// Adds a row to what has been read of its span. Returns false if its request had no room for it.
fn add_row(row: &Row, span: Span, read: &mut SpanRead) -> bool {
    let stored: Option<&[u8]> = row.get("frames");
    // Nothing may follow a segment that was damaged or came only in part.
    if read.end != ReadEnd::Complete {
        return stored.is_some();
    }
    let Some(stored) = stored else {
        read.end = ReadEnd::NoRoomFor(row.get::<_, i64>("bytes") as usize);
        return false;
    };
    let end = Offset(row.get("next"));
    let stored = StoredSegment { end, created_at: time(row, "created_at"), hashes: row.get("hashes"), frames: stored };
    match stored.decode_from(span.from) {
        Ok(segment) => {
            if segment.end() < end.min(span.to) {
                read.end = ReadEnd::NotReached;
            }
            read.segments.push(segment);
        }
        Err(cause) => read.end = ReadEnd::Damaged(Damage { partition: span.partition, end, cause }),
    }
    true
}

struct StoredSegment<'a> {
    end: Offset,
    created_at: Time,
    hashes: &'a [u8],
    frames: &'a [u8],
}

impl StoredSegment<'_> {
    /// The whole segment or, if it is too large to hold, the part that begins at `from`.
    fn decode_from(&self, from: Offset) -> Result<Segment, Cause> {
        let first = self.end.back(self.hashes.len() / size_of::<IdHash>());
        let prefix = &self.frames[..self.frames.len().min(SIZE_PREFIX_BYTES)];
        let is_whole = plain_size(prefix, self.frames.len()) <= LARGEST_SEGMENT;
        let skipped = if is_whole { 0 } else { first.count_to(from) };
        let frames = if is_whole { decode(self.frames)? } else { decode_part(self.frames, skipped, PART_BYTES)? };

        let ids = id_bytes(&frames);
        let expected = &self.hashes[skipped * size_of::<IdHash>()..];
        if !expected.starts_with(&ids) || (is_whole && ids.len() < expected.len()) {
            return Err("its frames do not match its hashes");
        }
        Ok(Segment { first: first + skipped, created_at: self.created_at, frames: Arc::new(frames) })
    }
}

pub(crate) async fn offsets_at(database: &Database, moments: &[Moment]) -> StorageResult<Vec<Option<Offset>>> {
    let partitions = column(moments, |moment| moment.partition.0);
    let times = column(moments, |moment| sql_time(moment.time));
    let sql = "select wanted.ordinal, freshq.offset_at(head, wanted.time) as first
        from unnest($1, $2) with ordinality wanted(partition, time, ordinal), freshq.head(wanted.partition) head";
    let mut offsets = vec![None; moments.len()];
    for row in database.query(Class::Background, sql, &[&partitions, &times]).await? {
        offsets[index_of(row.get("ordinal"))] = Some(Offset(row.get("first")));
    }
    Ok(offsets)
}

pub(crate) async fn find(
    database: &Database,
    queue: QueueId,
    partition: Option<&str>,
    id: IdHash,
) -> StorageResult<Option<FoundMessage>> {
    let sql = include_str!("../../sql/message_in_queue.sql");
    let rows = database.query(Class::Listings, sql, &[&queue.0, &partition, &&id.0[..]]).await?;
    let read = |row: &Row| FoundMessage {
        partition: PartitionId(row.get("partition")),
        offset: Offset(row.get("offset")),
        created_at: time(row, "created_at"),
        is_cancelled: row.get("is_cancelled"),
    };
    Ok(rows.first().map(read))
}

pub(crate) async fn retained(database: &Database, queue: QueueId) -> StorageResult<u64> {
    let sql = "select coalesce(sum(messages), 0)::int8
        from (table freshq.totals union all table freshq.tallies) parts where queue = $1";
    Ok(database.value::<i64>(Class::Messages, sql, &[&queue.0]).await? as u64)
}
