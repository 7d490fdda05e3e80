//! Writing messages and cursors.

use std::time::SystemTime;

use freshq_engine::in_proportion_to;
use freshq_engine::model::{
    Append, Appended, Atomicity, Commit, Condition, CursorKey, CursorUpdate, Epoch, GroupId, NewDeadLetter, Offset,
    PartitionId, Version, WriterId, Written,
};
use freshq_engine::storage::{LockedRows, OpenHead, StorageError, StorageResult, WantedHead};
use tokio_postgres::Row;

use super::cursor_row::{HoldColumns, trouble_column};
use crate::database::{Class, Database, Param, array, column, index_of, sql_time};
use crate::segment_format::{encode, id_bytes};

const WRITE_PARTS: &str =
    "select * from freshq.write_parts($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,$14,$15,$16,$17,$18)";
const WRITE_WHOLE: &str = "select * from freshq.write_whole($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,$14,$15,$16,\
    $17,$18,$19,$20,$21,$22,$23,$24,$25,$26,$27,$28)";

type Params = Vec<Box<dyn Param + Send>>;

pub(crate) async fn open_heads(
    database: &Database,
    epoch: Epoch,
    wanted: &[WantedHead],
) -> StorageResult<Vec<Option<OpenHead>>> {
    let queues = column(wanted, |one| one.queue.0);
    let names = column(wanted, |one| &*one.name);
    let windows_from = column(wanted, |one| sql_time(one.window_from));
    let sql = "select * from freshq.open_heads($1, $2, $3, $4)";
    let rows = database.query(Class::Messages, sql, &[&sql_time(epoch.0), &queues, &names, &windows_from]).await?;
    let mut heads = vec![None; wanted.len()];
    for row in rows {
        heads[index_of(row.get("ordinal"))] = Some(OpenHead {
            partition: PartitionId(row.get("partition")),
            version: Version(row.get("version")),
            end: Offset(row.get("next")),
            window_start: Offset(row.get("window_start")),
        });
    }
    Ok(heads)
}

pub(crate) async fn commit(
    database: &Database,
    epoch: Epoch,
    writer: WriterId,
    commit: &Commit,
) -> StorageResult<Written> {
    let appends = InLockOrder::new(&commit.appends, |append| append.partition.id);
    let updates = InLockOrder::new(&commit.cursor_updates, |update| update.key);
    let bytes = commit.bytes();
    let params = in_proportion_to(bytes, || {
        let mut params: Params = vec![Box::new(sql_time(epoch.0)), Box::new(writer.0)];
        params.extend(append_columns(&appends.items));
        params.extend(cursor_columns(&updates.items));
        if commit.atomicity == Atomicity::Whole {
            params.extend(dead_letter_columns(&commit.dead_letters));
            params.push(Box::new(column(&commit.replayed, |id| id.0)));
            params.push(Box::new(column(&commit.unstaged, |id| id.0)));
        }
        params
    });
    let sql = match commit.atomicity {
        Atomicity::EachPart => WRITE_PARTS,
        Atomicity::Whole => WRITE_WHOLE,
    };
    let params: Vec<&dyn Param> = params.iter().map(|param| &**param as &dyn Param).collect();
    let rows = database.query_carrying(bytes, Class::Messages, sql, &params).await?;
    let row = rows.first().ok_or(StorageError::Conflict)?;
    Ok(Written { appends: read_appended(row, &appends), cursor_updates: read_updated(row, &updates) })
}

pub(crate) async fn find_locked(
    database: &Database,
    heads: &[PartitionId],
    cursors: &[CursorKey],
) -> StorageResult<LockedRows> {
    let heads = column(heads, |partition| partition.0);
    let groups = column(cursors, |key| key.group.0);
    let partitions = column(cursors, |key| key.partition.0);
    let sql = "select * from freshq.find_locked($1, $2, $3)";
    let mut locked = LockedRows::default();
    for row in database.query(Class::Messages, sql, &[&heads, &groups, &partitions]).await? {
        let partition = PartitionId(row.get("partition"));
        match row.get::<_, Option<i32>>("group_id") {
            Some(group) => locked.cursors.insert(CursorKey { group: GroupId(group), partition }),
            None => locked.heads.insert(partition),
        };
    }
    Ok(locked)
}

/// Parts sorted by key, so that statements lock their rows in the same order and cannot deadlock.
struct InLockOrder<'a, T> {
    items: Vec<&'a T>,
    /// Each item's index in the commit.
    indexes: Vec<usize>,
}

impl<'a, T> InLockOrder<'a, T> {
    fn new<K: Ord>(items: &'a [T], key: impl Fn(&T) -> K) -> Self {
        let mut indexes = Vec::from_iter(0..items.len());
        indexes.sort_unstable_by_key(|index| key(&items[*index]));
        Self { items: column(&indexes, |index| &items[*index]), indexes }
    }
}

fn append_columns(appends: &[&Append]) -> Params {
    vec![
        Box::new(column(appends, |append| append.partition.id.0)),
        Box::new(column(appends, |append| append.head_version.0)),
        Box::new(column(appends, |append| append.checked_up_to.map(|offset| offset.0))),
        Box::new(column(appends, |append| append.frames.as_bytes().len() as i32)),
        Box::new(column(appends, |append| id_bytes(&append.frames))),
        Box::new(column(appends, |append| encode(&append.frames))),
    ]
}

fn cursor_columns(updates: &[&CursorUpdate]) -> Params {
    let hold_is_live = |condition| match condition {
        Condition::None => None,
        Condition::HoldIsLive => Some(true),
        Condition::HoldHasEnded => Some(false),
    };
    let holds = column(updates, |update| HoldColumns::from(update.cursor.hold));
    vec![
        Box::new(column(updates, |update| update.key.group.0)),
        Box::new(column(updates, |update| update.key.partition.0)),
        Box::new(column(updates, |update| update.cursor.version.0)),
        Box::new(column(updates, |update| hold_is_live(update.condition))),
        Box::new(column(updates, |update| update.cursor.position.0)),
        Box::new(column(&holds, |hold| hold.lease)),
        Box::new(column(&holds, |hold| hold.lease_end)),
        Box::new(column(&holds, |hold| sql_time(hold.until))),
        Box::new(column(updates, |update| update.cursor.consumed as i64)),
        Box::new(column(updates, |update| trouble_column(&update.cursor))),
    ]
}

fn dead_letter_columns(letters: &[NewDeadLetter]) -> Params {
    vec![
        Box::new(column(letters, |letter| letter.key.group.0)),
        Box::new(column(letters, |letter| letter.key.partition.0)),
        Box::new(column(letters, |letter| letter.offset.0)),
        Box::new(column(letters, |letter| sql_time(letter.created_at))),
        Box::new(column(letters, |letter| letter.retries as i32)),
        Box::new(column(letters, |letter| id_bytes(&letter.frames))),
        Box::new(column(letters, |letter| encode(&letter.frames))),
        // As bytes, since the text may hold a NUL.
        Box::new(column(letters, |letter| letter.error.as_bytes().to_vec())),
    ]
}

fn read_appended(row: &Row, appends: &InLockOrder<'_, Append>) -> Vec<Option<Appended>> {
    let ends: Vec<i64> = array(row, "nexts");
    let versions: Vec<i64> = array(row, "versions");
    let times: Vec<SystemTime> = array(row, "times");
    let mut heads = vec![None; appends.items.len()];
    for (place, ordinal) in array(row, "appended").into_iter().enumerate() {
        let head =
            Appended { end: Offset(ends[place]), version: Version(versions[place]), created_at: times[place].into() };
        heads[appends.indexes[index_of(ordinal)]] = Some(head);
    }
    heads
}

fn read_updated(row: &Row, updates: &InLockOrder<'_, CursorUpdate>) -> Vec<bool> {
    let mut is_applied = vec![false; updates.items.len()];
    for ordinal in array(row, "moved") {
        is_applied[updates.indexes[index_of(ordinal)]] = true;
    }
    is_applied
}
