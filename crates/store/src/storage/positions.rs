//! Reading partitions, and where groups stand on them.

use std::time::SystemTime;

use freshq_engine::model::{CursorKey, GroupId, Offset, Partition, PartitionId, Position, QueueId};
use freshq_engine::storage::{BacklogPage, StorageResult};
use freshq_protocol::Time;
use tokio_postgres::Row;

use super::cursor_row::read_cursor;
use crate::database::{Class, Database, array, column};

/// Partitions that one page of a backlog looks at.
const BACKLOG_PAGE: i32 = 5000;
/// What [`read_position`] reads, from the rows of `track`.
const COLUMNS: &str = "track.*,
    case when track.position < track.next and (select freshq.has_replays())
        then freshq.replays_for_others(track.group_id, track.partition, track.position) end as for_others,
    case when track.position + 1 < track.next and (track.trouble ? 'returned' or (select freshq.has_replays()))
        then freshq.next_created_at(track.group_id, track.partition, track.position) end as next_created_at";

pub(crate) async fn partitions(database: &Database, ids: &[PartitionId]) -> StorageResult<Vec<Partition>> {
    let sql = "select id, queue, name from freshq.partitions where id = any($1)";
    let rows = database.query(Class::Messages, sql, &[&column(ids, |id| id.0)]).await?;
    let read = |row: &Row| Partition {
        id: PartitionId(row.get("id")),
        queue: QueueId(row.get("queue")),
        name: row.get::<_, &str>("name").into(),
    };
    Ok(rows.iter().map(read).collect())
}

pub(crate) async fn find_partition(
    database: &Database,
    queue: QueueId,
    name: Option<&str>,
) -> StorageResult<Option<PartitionId>> {
    let sql = "select id from freshq.partitions where queue = $1 and ($2 is null or name = $2) order by name limit 1";
    let rows = database.query(Class::Messages, sql, &[&queue.0, &name]).await?;
    Ok(rows.first().map(|row| PartitionId(row.get("id"))))
}

pub(crate) async fn of_keys(database: &Database, keys: &[CursorKey]) -> StorageResult<Vec<Position>> {
    let groups = column(keys, |key| key.group.0);
    let partitions = column(keys, |key| key.partition.0);
    let sql = format!("select {COLUMNS} from freshq.tracks($1, $2, only_behind => false) track");
    Ok(database.query(Class::Messages, &sql, &[&groups, &partitions]).await?.iter().map(read_position).collect())
}

pub(crate) async fn on_partitions(
    database: &Database,
    class: Class,
    partitions: &[PartitionId],
) -> StorageResult<Vec<Position>> {
    let sql = format!("select {COLUMNS} from freshq.positions_on($1) track");
    let rows = database.query(class, &sql, &[&column(partitions, |id| id.0)]).await?;
    Ok(rows.iter().map(read_position).collect())
}

/// A session reads one page at a time, so this takes one connection at most. It is on the path of a group's first pop.
pub(crate) async fn backlog_page(
    database: &Database,
    queue: QueueId,
    group: GroupId,
    after: &str,
) -> StorageResult<BacklogPage> {
    let sql = format!("select {COLUMNS} from (select (track).*, resume from freshq.backlog($1, $2, $3, $4)) track");
    let rows = database.query(Class::Messages, &sql, &[&group.0, &queue.0, &after, &BACKLOG_PAGE]).await?;
    // A page without any backlog has one row, which only says where to go on.
    let with_backlog = rows.iter().filter(|row| row.get::<_, Option<i32>>("group_id").is_some());
    Ok(BacklogPage { positions: with_backlog.map(read_position).collect(), resume_after: rows[0].get("resume") })
}

fn read_position(row: &Row) -> Position {
    let bounds: Vec<i64> = array(row, "for_others");
    Position {
        key: CursorKey { group: GroupId(row.get("group_id")), partition: PartitionId(row.get("partition")) },
        partition_name: row.get::<_, &str>("name").into(),
        cursor: read_cursor(row),
        end: Offset(row.get("next")),
        oldest: row.get::<_, Option<SystemTime>>("oldest").map(Time::from),
        for_others: bounds.chunks(2).map(|run| Offset(run[0])..Offset(run[1])).collect(),
        next_created_at: row.get::<_, Option<SystemTime>>("next_created_at").map(Time::from),
    }
}
