//! The open ranges of unordered queues: reading them, and their parts of a commit.

use freshq_engine::model::{
    Cancellation, Cohort, Cursor, CursorKey, GroupId, MessageState, NewRange, Offset, OpenRange, PartitionId, Places,
    Position, RangeId, RangeKey, RangeUpdate, StoredRange, Take, Taken, Version,
};
use freshq_engine::storage::{RangePage, StorageResult};
use freshq_protocol::Time;
use serde::Deserialize;
use serde_json::json;
use tokio_postgres::Row;

use super::range_format::{decode, encode};
use crate::database::{Class, Database, Param, Params, array, column, index_of, json_rows, sql_time};

const PAGE: usize = 5000;

pub(crate) async fn of_keys(database: &Database, keys: &[RangeKey]) -> StorageResult<Vec<StoredRange>> {
    let params: [&dyn Param; _] = [
        &column(keys, |key| key.cursor.group.0),
        &column(keys, |key| key.cursor.partition.0),
        &column(keys, |key| key.id.0),
    ];
    let sql = "select partition_name, (stored).* from freshq.read_ranges($1, $2, $3)";
    Ok(database.query(Class::Messages, sql, &params).await?.iter().filter_map(read_range).collect())
}

pub(crate) async fn page(database: &Database, group: GroupId, after: Option<RangeKey>) -> StorageResult<RangePage> {
    let after_partition = after.map_or(0, |key| key.cursor.partition.0);
    let after_id = after.map_or(0, |key| key.id.0);
    let sql = "select partition_name, (stored).* from freshq.range_page($1, $2, $3, $4)";
    let rows = database.query(Class::Messages, sql, &[&group.0, &after_partition, &after_id, &(PAGE as i32)]).await?;
    Ok(RangePage {
        ranges: rows.iter().filter_map(read_range).collect(),
        resume_after: rows.get(PAGE - 1).map(read_key),
    })
}

fn read_key(row: &Row) -> RangeKey {
    let cursor = CursorKey { group: GroupId(row.get("group_id")), partition: PartitionId(row.get("partition")) };
    RangeKey { cursor, id: RangeId(row.get("id")) }
}

/// None if its partition has gone.
fn read_range(row: &Row) -> Option<StoredRange> {
    let partition_name = row.get::<_, Option<&str>>("partition_name")?.into();
    // If the states cannot be read, every message of the range is delivered again, so none is lost.
    let all_ready = || vec![Cohort { places: Places::first(usize::MAX), state: MessageState::ready_at(Time::EPOCH) }];
    let cohorts = decode(row.get("cohorts")).unwrap_or_else(all_ready);
    let whole = OpenRange {
        version: Version(row.get("version")),
        first: Offset(row.get("first")),
        deleted_before: Offset(row.get("deleted_before")),
        cohorts,
    };
    let cancelled = Vec::from_iter(array(row, "cancelled").into_iter().map(Offset));
    Some(StoredRange { key: read_key(row), partition_name, range: whole.cut(Offset(row.get("next")), &cancelled) })
}

/// The fields of the type `freshq.range_updates`.
pub(super) fn update_columns(updates: &[RangeUpdate]) -> Params<'static> {
    let results = column(updates, RangeUpdate::result);
    vec![
        Box::new(column(updates, |update| update.key.cursor.group.0)),
        Box::new(column(updates, |update| update.key.cursor.partition.0)),
        Box::new(column(updates, |update| update.key.id.0)),
        Box::new(column(updates, |update| update.base.version.0)),
        Box::new(column(updates, |update| update.not_before().map(sql_time))),
        Box::new(column(updates, |update| update.deadline().map(sql_time))),
        Box::new(column(&results, |range| range.end().0)),
        Box::new(column(&results, |range| range.open().len() as i32)),
        Box::new(column(&results, |range| range.leased_until().map(sql_time))),
        Box::new(column(&results, |range| encode(&range.cohorts))),
    ]
}

/// The fields of the type `freshq.takes`.
pub(super) fn take_columns(takes: &[&Take]) -> Params<'static> {
    let mut ranges: Vec<&NewRange> = Vec::new();
    let mut cursors: Vec<CursorKey> = Vec::new();
    let mut starts = Vec::new();
    let mut first_ranges = Vec::new();
    let mut last_ranges = Vec::new();
    for take in takes {
        // SQL counts from 1.
        first_ranges.push(ranges.len() as i32 + 1);
        let mut start = 0;
        for range in &take.ranges {
            ranges.push(range);
            cursors.push(take.key);
            starts.push(start);
            start += range.places() as i32;
        }
        last_ranges.push(ranges.len() as i32);
    }
    vec![
        Box::new(column(takes, |take| take.key.group.0)),
        Box::new(column(takes, |take| take.key.partition.0)),
        Box::new(column(takes, |take| take.may_create_cursor)),
        Box::new(column(takes, |take| take.count() as i32)),
        Box::new(first_ranges),
        Box::new(last_ranges),
        Box::new(column(&ranges, |range| range.id.0)),
        Box::new(starts),
        Box::new(column(&ranges, |range| range.places() as i32)),
        Box::new(column(&ranges, |range| range.leased_until().map(sql_time))),
        Box::new(column(&ranges, |range| encode(&range.cohorts))),
        Box::new(column(&cursors, |cursor| cursor.group.0)),
        Box::new(column(&cursors, |cursor| cursor.partition.0)),
    ]
}

/// The fields of the type `freshq.cancellations`.
pub(super) fn cancellation_columns(cancellations: &[Cancellation]) -> Params<'static> {
    vec![
        Box::new(column(cancellations, |one| one.queue.0)),
        Box::new(column(cancellations, |one| one.partition.0)),
        Box::new(column(cancellations, |one| one.offset.0)),
        Box::new(column(cancellations, |one| json!(one.excused))),
    ]
}

pub(super) fn read_updated(row: &Row, updates: usize) -> Vec<bool> {
    let mut is_applied = vec![false; updates];
    for ordinal in array(row, "updated_ranges") {
        is_applied[index_of(ordinal)] = true;
    }
    is_applied
}

/// What `freshq.take` tells of a take that got messages.
#[derive(Deserialize)]
struct TakenRow {
    ordinal: i64,
    first: Offset,
    cancelled: Vec<Offset>,
    version: Version,
    position: Offset,
    consumed: u64,
    cancelled_ahead: u32,
    end: Offset,
    oldest: Option<Time>,
}

pub(super) fn read_taken(row: &Row, takes: &[&Take]) -> Vec<Option<Taken>> {
    let mut results = vec![None; takes.len()];
    for taken in json_rows::<TakenRow>(row, "taken") {
        let index = index_of(taken.ordinal);
        let cursor = Cursor {
            version: taken.version,
            position: taken.position,
            consumed: taken.consumed,
            cancelled: taken.cancelled_ahead,
            ..Cursor::default()
        };
        let Take { key, partition_name, .. } = takes[index];
        let position = Position {
            key: *key,
            partition_name: partition_name.clone(),
            cursor,
            end: taken.end,
            oldest: taken.oldest,
            // The group knows of them already.
            for_others: Vec::new(),
            next_created_at: None,
        };
        results[index] = Some(Taken { first: taken.first, cancelled: taken.cancelled, position });
    }
    results
}
