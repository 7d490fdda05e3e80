//! The reads on a message's path, all of which a warm cache spares.

use std::time::SystemTime;

use freshq_protocol::Time;

use crate::pool::{column, ordinal, time};
use crate::{Hash, Offset, PartitionId, QueueId, Result, Segment, Store};

#[derive(Clone, Copy, Debug)]
pub struct OpenPartition {
    pub id: PartitionId,
    pub version: i64,
    pub next: Offset,
    /// The first offset whose id may still be in the deduplication window.
    pub window_start: Offset,
}

/// The offsets of a partition from `from` up to, but without, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub partition: PartitionId,
    pub from: Offset,
    pub to: Offset,
}

/// The ids in one segment, which retention may have deleted since.
#[derive(Debug)]
pub struct StoredHashes {
    /// The index of the span that asked for them.
    pub span: usize,
    pub next: Offset,
    pub at: Time,
    pub hashes: Vec<Hash>,
}

impl StoredHashes {
    pub fn with_offsets(&self) -> impl Iterator<Item = (Offset, &Hash)> {
        (self.next - self.hashes.len() as Offset..).zip(&self.hashes)
    }
}

impl Store {
    /// Finds or creates each (queue, name, start of its window). None if the queue is gone.
    pub async fn open_partitions(&self, wanted: &[(QueueId, &str, Time)]) -> Result<Vec<Option<OpenPartition>>> {
        let (queues, names) = (column(wanted, |one| one.0), column(wanted, |one| one.1));
        let starts = column(wanted, |one| SystemTime::from(one.2));
        let mut opened = vec![None; wanted.len()];
        for row in self.query("select * from freshq.open_partitions($1, $2, $3)", &[&queues, &names, &starts]).await? {
            opened[ordinal(&row)] =
                Some(OpenPartition { id: row.get(1), version: row.get(2), next: row.get(3), window_start: row.get(4) });
        }
        Ok(opened)
    }

    /// The hashes of the segments whose last message lies in each span.
    pub async fn read_hashes(&self, spans: &[Span]) -> Result<Vec<StoredHashes>> {
        let [ids, froms, tos] = span_columns(spans);
        let rows = self.query("select * from freshq.read_hashes($1, $2, $3)", &[&ids, &froms, &tos]).await?;
        let read = |row| {
            let (span, hashes) = (ordinal(row), row.get::<_, &[u8]>(3).as_chunks().0.to_vec());
            StoredHashes { span, next: row.get(1), at: time(row, 2), hashes }
        };
        Ok(rows.iter().map(read).collect())
    }

    /// For each span, its segments in order, until they pass its budget in bytes or one is damaged.
    pub async fn read_segments(&self, spans: &[Span], budgets: Vec<i64>) -> Result<Vec<Result<Vec<Segment>>>> {
        let [ids, froms, tos] = span_columns(spans);
        let sql = "select * from freshq.read_segments($1, $2, $3, $4)";
        let mut found: Vec<Vec<Result<Segment>>> = spans.iter().map(|_| Vec::new()).collect();
        for row in self.query(sql, &[&ids, &froms, &tos, &budgets]).await? {
            let span = ordinal(&row);
            found[span].push(Segment::decode(ids[span], row.get(1), time(&row, 2), row.get(3), row.get(4)));
        }
        let sound_prefix = |segments: Vec<Result<Segment>>| match segments.first() {
            Some(Err(damage)) => Err(damage.clone()),
            _ => Ok(segments.into_iter().map_while(Result::ok).collect()),
        };
        Ok(found.into_iter().map(sound_prefix).collect())
    }

    pub async fn partition_id(&self, queue: QueueId, name: &str) -> Result<Option<PartitionId>> {
        let sql = "select id from freshq.partitions where queue = $1 and name = $2";
        Ok(self.query(sql, &[&queue, &name]).await?.first().map(|row| row.get(0)))
    }

    /// The queue and the name of each of these partitions that exists.
    pub async fn partitions(&self, ids: Vec<PartitionId>) -> Result<Vec<(PartitionId, QueueId, String)>> {
        let rows = self.query("select id, queue, name from freshq.partitions where id = any($1)", &[&ids]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1), row.get(2))).collect())
    }

    /// For each partition, the first offset created at or after `time`.
    pub async fn offsets_at(&self, ids: Vec<PartitionId>, time: Time) -> Result<Vec<(PartitionId, Offset)>> {
        let sql = "select id, freshq.offset_at(h, $2) from unnest($1) id, freshq.head(id) h";
        let rows = self.query(sql, &[&ids, &SystemTime::from(time)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }
}

fn span_columns(spans: &[Span]) -> [Vec<i64>; 3] {
    [column(spans, |span| span.partition), column(spans, |span| span.from), column(spans, |span| span.to)]
}
