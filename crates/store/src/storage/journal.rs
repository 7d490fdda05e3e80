//! How a broker learns what others have committed.

use std::sync::Arc;
use std::time::SystemTime;

use freshq_engine::model::{
    CursorKey, Epoch, GroupId, Lane, LaneDue, Offset, Partition, PartitionId, QueueId, RangeId, RangeKey, StagedId,
    TimerName, WriterId,
};
use freshq_engine::storage::{Changes, NewCursor, NewSegment, Snapshot, StagedMessage, StorageResult};
use freshq_protocol::Time;
use tokio_postgres::Row;

use super::note_format::{self, Note, NotedAppend};
use crate::database::{Class, Database, array, index_of, time};
use crate::segment_format::decode;

/// One look at the journal brings this much of other brokers' messages at most. The rest is read when it is needed.
const MOST_SEGMENT_BYTES: i64 = 4 << 20;

pub(crate) async fn changes(database: &Database, reader: WriterId, since: Option<&Snapshot>) -> StorageResult<Changes> {
    let since = since.map(|snapshot| snapshot.0.as_str());
    let mut changes = Changes::default();
    let sql =
        "select snapshot, epoch, moment, first_staged, frame_sets, (entry).* from freshq.read_journal($1, $2, $3)";
    for row in database.call(sql, &[&reader.0, &since, &MOST_SEGMENT_BYTES]).await? {
        // One row has the snapshot and the clock, and each of the others is an entry of the journal.
        let Some(snapshot) = row.get("snapshot") else {
            match row.get::<_, Option<&[u8]>>("note").and_then(note_format::decode) {
                Some(note) => add_results(&row, &note, &mut changes),
                None => add_entry(&row, &mut changes),
            }
            continue;
        };
        changes.snapshot = Snapshot(snapshot);
        changes.epoch = Epoch(time(&row, "epoch"));
        changes.now = time(&row, "moment");
        changes.first_staged = row.get::<_, Option<i64>>("first_staged").map(StagedId);
    }
    Ok(changes)
}

/// For an entry that says what its commit did.
fn add_results(row: &Row, note: &Note<'_>, changes: &mut Changes) {
    let partitions: Vec<i64> = array(row, "partitions");
    let ends: Vec<i64> = array(row, "nexts");
    let times: Vec<SystemTime> = array(row, "times");
    let frame_sets = row.get::<_, Option<Vec<Option<&[u8]>>>>("frame_sets").unwrap_or_default();
    for (place, ordinal) in array(row, "appended").into_iter().enumerate() {
        let NotedAppend { queue, partition_name, messages } = note.appends[index_of(ordinal)];
        let end = Offset(ends[place]);
        // If it is damaged, the pop that needs it says so.
        let frames = frame_sets.get(place).copied().flatten().and_then(|stored| decode(stored).ok());
        changes.new_segments.push(NewSegment {
            partition: Partition { id: PartitionId(partitions[place]), queue, name: partition_name.into() },
            offsets: end.back(messages)..end,
            created_at: times[place].into(),
            frames: frames.filter(|frames| frames.len() == messages).map(Arc::new),
        });
    }

    let groups: Vec<i32> = array(row, "groups");
    let cursor_partitions: Vec<i64> = array(row, "cursors");
    for index in array(row, "moved").into_iter().map(index_of) {
        let key = CursorKey { group: GroupId(groups[index]), partition: PartitionId(cursor_partitions[index]) };
        match note.cursors[index] {
            Some(cursor) => changes.new_cursors.push(NewCursor { key, cursor: cursor.into() }),
            None => _ = changes.cursors.insert(key),
        }
    }
}

/// For an entry that only names what has changed.
fn add_entry(row: &Row, changes: &mut Changes) {
    let groups: Vec<i32> = array(row, "groups");
    match row.get::<_, Option<i32>>("queue") {
        Some(queue) if groups.is_empty() => _ = changes.queues.insert(QueueId(queue)),
        Some(_) => changes.groups.extend(groups.into_iter().map(GroupId)),
        None => {
            for (group, partition) in groups.into_iter().zip(array(row, "cursors")) {
                changes.cursors.insert(CursorKey { group: GroupId(group), partition: PartitionId(partition) });
            }
        }
    }
    changes.partitions.extend(array(row, "partitions").into_iter().map(PartitionId));
    let range_cursors = array(row, "range_groups").into_iter().zip(array(row, "range_partitions"));
    for ((group, partition), id) in range_cursors.zip(array(row, "range_ids")) {
        let cursor = CursorKey { group: GroupId(group), partition: PartitionId(partition) };
        changes.ranges.insert(RangeKey { cursor, id: RangeId(id) });
    }
    for (lane, at) in array(row, "lanes").into_iter().zip(array::<SystemTime>(row, "due_times")) {
        changes.dues.insert(LaneDue { lane: Lane(lane), at: at.into() });
    }
    changes.reports.extend(row.get::<_, Option<String>>("report"));
}

pub(crate) async fn staged(database: &Database, first: StagedId, seen: &Snapshot) -> StorageResult<Vec<StagedMessage>> {
    let sql = include_str!("../../sql/staged_page.sql");
    let rows = database.query(Class::Background, sql, &[&first.0, &seen.0.as_str()]).await?;
    let read = |row: &Row| StagedMessage {
        id: StagedId(row.get("id")),
        tenant: row.get("tenant"),
        queue: row.get("queue"),
        partition: row.get("partition"),
        transaction_id: row.get("transaction_id"),
        payload: row.get("payload"),
        deliver_at: row.get::<_, Option<SystemTime>>("deliver_at").map(Time::from),
        staged_at: row.get::<_, Option<SystemTime>>("staged_at").map(Time::from),
    };
    Ok(rows.iter().map(read).collect())
}

pub(crate) async fn unstage(database: &Database, name: &TimerName, partition: Option<&str>) -> StorageResult<bool> {
    let sql = "with removed as (
            delete from freshq.staged
            where tenant = $1 and queue = $2 and transaction_id = $3 and ($4 is null or partition = $4) returning 1)
        select count(*) > 0 from removed";
    database.value(Class::Listings, sql, &[&name.tenant, &name.queue, &name.key, &partition]).await
}
