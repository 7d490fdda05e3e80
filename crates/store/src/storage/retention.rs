use std::time::SystemTime;

use freshq_engine::model::{Epoch, PartitionId, QueueId};
use freshq_engine::storage::{Expiry, OldestMessage, StorageResult, SweepPlace};
use freshq_protocol::Time;
use tokio_postgres::Row;

use crate::database::{Class, Database, Param, column, sql_time, time};

pub(crate) async fn oldest_messages(database: &Database, queues: &[QueueId]) -> StorageResult<Vec<OldestMessage>> {
    let sql = include_str!("../../sql/oldest_messages.sql");
    let rows = database.query(Class::Background, sql, &[&column(queues, |id| id.0)]).await?;
    let read = |row: &Row| OldestMessage { queue: QueueId(row.get("queue")), created_at: time(row, "since") };
    Ok(rows.iter().map(read).collect())
}

pub(crate) async fn forget_ids(
    database: &Database,
    epoch: Epoch,
    queue: QueueId,
    created_before: Time,
) -> StorageResult<()> {
    let sql = "with forgotten as (
            delete from freshq.spent_hashes spent using freshq.partitions p
            where p.queue = $1 and spent.partition = p.id and spent.at < $2)
        select from freshq.check_epoch($3)";
    database.execute(Class::Admin, sql, &[&queue.0, &sql_time(created_before), &sql_time(epoch.0)]).await
}

pub(crate) async fn expire(
    database: &Database,
    epoch: Epoch,
    queue: QueueId,
    expiry: Expiry,
    after: SweepPlace,
) -> StorageResult<Option<SweepPlace>> {
    let params: [&dyn Param; _] = [
        &queue.0,
        &sql_time(expiry.any_before),
        &sql_time(expiry.consumed_before),
        &f64::from(expiry.dedup_window_seconds),
        &sql_time(after.oldest),
        &after.partition.0,
        &sql_time(epoch.0),
    ];
    let sql =
        "select step.* from freshq.check_epoch($7), freshq.expire($1, $2, $3, make_interval(secs => $4), $5, $6) step";
    let rows = database.query(Class::Background, sql, &params).await?;
    let Some(oldest) = rows[0].get::<_, Option<SystemTime>>("after_since") else { return Ok(None) };
    Ok(Some(SweepPlace { oldest: oldest.into(), partition: PartitionId(rows[0].get("after_partition")) }))
}
