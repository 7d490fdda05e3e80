//! Dead letters are found first, with their sizes, and read afterwards. So their memory can be reserved in between.

use std::sync::Arc;

use freshq_engine::in_proportion_to;
use freshq_engine::model::{
    Damage, DeadLetter, DeadLetterFilter, DeadLetterId, DeadLetterSize, Offset, Partition, PartitionId, QueueId,
};
use freshq_engine::storage::StorageResult;
use tokio_postgres::Row;

use crate::database::{Class, Database, Param, column, sql_time, time};
use crate::segment_format::{SIZE_PREFIX_BYTES, decode, plain_size};

const MATCHING: &str = include_str!("../../sql/dead_letters_matching.sql");
/// What a dead letter takes in memory besides its message and its error.
const OVERHEAD_BYTES: usize = 500;

pub(crate) async fn oldest_first(
    database: &Database,
    filter: &DeadLetterFilter<'_>,
    limit: usize,
) -> StorageResult<Vec<DeadLetterSize>> {
    sizes(database, filter, &format!("order by letter.id limit {limit}")).await
}

pub(crate) async fn newest_first(
    database: &Database,
    filter: &DeadLetterFilter<'_>,
    limit: u32,
    offset: u32,
) -> StorageResult<Vec<DeadLetterSize>> {
    sizes(database, filter, &format!("order by letter.id desc limit {limit} offset {offset}")).await
}

async fn sizes(database: &Database, filter: &DeadLetterFilter<'_>, page: &str) -> StorageResult<Vec<DeadLetterSize>> {
    let sql = format!(
        "select id, substring(frames for {SIZE_PREFIX_BYTES}) as prefix, length(frames) as frames, length(error) as error
        from (select letter.id, letter.frames, letter.error {MATCHING} {page}) page"
    );
    let read = |row: &Row| {
        let length = |column| row.get::<_, i32>(column) as usize;
        let bytes = plain_size(row.get("prefix"), length("frames")) + length("error") + OVERHEAD_BYTES;
        DeadLetterSize { id: DeadLetterId(row.get("id")), bytes }
    };
    Ok(query_matching(database, Class::Listings, &sql, filter).await?.iter().map(read).collect())
}

#[derive(Clone, Copy, Debug)]
pub struct DeadLetterCount {
    pub total: u64,
    pub newest: Option<DeadLetterId>,
}

pub(crate) async fn count(database: &Database, filter: &DeadLetterFilter<'_>) -> StorageResult<DeadLetterCount> {
    let sql = format!("select count(*), max(letter.id) {MATCHING}");
    let row = &query_matching(database, Class::Listings, &sql, filter).await?[0];
    let newest = row.get::<_, Option<i64>>("max").map(DeadLetterId);
    Ok(DeadLetterCount { total: row.get::<_, i64>("count") as u64, newest })
}

pub(crate) async fn delete(database: &Database, filter: &DeadLetterFilter<'_>) -> StorageResult<u64> {
    let sql = format!(
        "with deleted as (delete from freshq.dead_letters where id in (select letter.id {MATCHING}) returning 1)
        select count(*) from deleted"
    );
    Ok(query_matching(database, Class::Admin, &sql, filter).await?[0].get::<_, i64>("count") as u64)
}

async fn query_matching(
    database: &Database,
    class: Class,
    sql: &str,
    filter: &DeadLetterFilter<'_>,
) -> StorageResult<Vec<Row>> {
    let params: [&dyn Param; _] = [
        &filter.tenant,
        &filter.queue.map(|id| id.0),
        &filter.group,
        &filter.partition.map(|id| id.0),
        &filter.partition_name,
        &filter.message_id.map(|id| id.0.to_vec()),
        &filter.id.map(|id| id.0),
        &filter.after_id.map(|id| id.0),
        &filter.failed_from.map(sql_time),
        &filter.failed_to.map(sql_time),
        &filter.up_to_id.map(|id| id.0),
    ];
    database.query(class, sql, &params).await
}

pub(crate) async fn read(database: &Database, ids: &[DeadLetterId]) -> StorageResult<Vec<DeadLetter>> {
    let sql = include_str!("../../sql/dead_letters_by_id.sql");
    database.query(Class::Listings, sql, &[&column(ids, |id| id.0)]).await?.iter().map(read_row).collect()
}

fn read_row(row: &Row) -> StorageResult<DeadLetter> {
    let partition = Partition {
        id: PartitionId(row.get("partition")),
        queue: QueueId(row.get("queue")),
        name: row.get::<_, Option<&str>>("partition_name").unwrap_or_default().into(),
    };
    let offset = Offset(row.get("offset"));
    let stored: &[u8] = row.get("frames");
    let frames = in_proportion_to(plain_size(stored, stored.len()), || decode(stored));
    let frames = frames.map_err(|cause| Damage { partition: partition.id, end: offset + 1, cause })?;
    Ok(DeadLetter {
        id: DeadLetterId(row.get("id")),
        group: row.get("group_name"),
        partition,
        offset,
        created_at: time(row, "created_at"),
        failed_at: time(row, "failed_at"),
        retries: row.get::<_, i32>("retries") as u32,
        error: String::from_utf8_lossy(row.get("error")).into_owned(),
        frames: Arc::new(frames),
    })
}
