use std::time::SystemTime;

use freshq_protocol::Time;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::pool::{Param, time};
use crate::{Error, Frames, GroupId, Hash, Offset, PartitionId, QueueId, Result, Store};

const MATCHING: &str = include_str!("../sql/dead_letters_matching.sql");
/// A page ends early once its messages pass this many stored bytes.
const PAGE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct NewDeadLetter {
    pub group: GroupId,
    pub partition: PartitionId,
    pub offset: Offset,
    pub created_at: Time,
    pub retries: u32,
    /// The one message.
    pub frames: Frames,
    pub error: String,
}

#[derive(Debug)]
pub struct DeadLetterRow {
    pub id: i64,
    pub queue: QueueId,
    pub group: String,
    pub partition: PartitionId,
    pub partition_name: String,
    pub offset: Offset,
    pub created_at: Time,
    pub failed_at: Time,
    pub retries: u32,
    /// The one message.
    pub frames: Frames,
    pub error: String,
}

/// Selects the tenant's dead letters that match every field given.
#[derive(Clone, Debug, Default)]
pub struct DeadLetterFilter<'a> {
    pub tenant: Uuid,
    pub queue: Option<QueueId>,
    pub group: Option<&'a str>,
    pub partition: Option<PartitionId>,
    pub partition_name: Option<&'a str>,
    pub hash: Option<Hash>,
    pub id: Option<i64>,
    pub up_to_id: Option<i64>,
    pub from: Option<Time>,
    pub to: Option<Time>,
}

impl Store {
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter<'_>,
        newest_first: bool,
        limit: u32,
        offset: u32,
    ) -> Result<Vec<DeadLetterRow>> {
        let order = if newest_first { "id desc" } else { "id" };
        let sql = format!(
            r#"select id, queue, group_name, partition, (select p.name from freshq.partitions p where p.id = partition),
                "offset", created_at, failed_at, retries, frames, error
            from (
                select *, sum(length(frames)) over (order by {order}) - length(frames) as before
                from (select d.* {MATCHING} order by d.{order} limit {limit} offset {offset}) d
            ) d where before < {PAGE_BYTES} order by {order}"#
        );
        self.matching(&sql, filter).await?.iter().map(read).collect()
    }

    pub async fn count_dead_letters(&self, filter: &DeadLetterFilter<'_>) -> Result<u64> {
        Ok(self.matching(&format!("select count(*) {MATCHING}"), filter).await?[0].get::<_, i64>(0) as u64)
    }

    pub async fn delete_dead_letters(&self, filter: &DeadLetterFilter<'_>) -> Result<u64> {
        let sql = format!(
            "with gone as (delete from freshq.dead_letters where id in (select d.id {MATCHING}) returning 1)
            select count(*) from gone"
        );
        Ok(self.matching(&sql, filter).await?[0].get::<_, i64>(0) as u64)
    }

    /// Which of these messages are dead letters of some group.
    pub async fn dead_among(
        &self,
        partitions: Vec<PartitionId>,
        hashes: Vec<&[u8]>,
    ) -> Result<Vec<(PartitionId, Offset)>> {
        let sql = r#"select d.partition, d."offset" from unnest($1, $2) u(partition, hash)
            join freshq.dead_letters d using (partition, hash)"#;
        Ok(self.query(sql, &[&partitions, &hashes]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    async fn matching(&self, sql: &str, filter: &DeadLetterFilter<'_>) -> Result<Vec<Row>> {
        let DeadLetterFilter { tenant, queue, group, partition, partition_name, hash, id, up_to_id, from, to } = filter;
        let (hash, from, to) =
            (hash.as_ref().map(|hash| &hash[..]), from.map(SystemTime::from), to.map(SystemTime::from));
        let params: [&dyn Param; _] =
            [tenant, queue, group, partition, &hash, id, &from, &to, partition_name, up_to_id];
        self.query_long(sql, &params).await
    }
}

fn read(row: &Row) -> Result<DeadLetterRow> {
    let (partition, offset): (PartitionId, Offset) = (row.get(3), row.get(5));
    let frames = Frames::decode(row.get(9)).map_err(|cause| Error::Damaged { partition, next: offset + 1, cause })?;
    Ok(DeadLetterRow {
        id: row.get(0),
        queue: row.get(1),
        group: row.get(2),
        partition,
        partition_name: row.get::<_, Option<String>>(4).unwrap_or_default(),
        offset,
        created_at: time(row, 6),
        failed_at: time(row, 7),
        retries: row.get::<_, i32>(8) as u32,
        frames,
        error: String::from_utf8_lossy(row.get(10)).into_owned(),
    })
}
