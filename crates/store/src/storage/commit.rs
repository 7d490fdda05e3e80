//! Writing messages and cursors, and sending a commit with all its parts.

use std::time::SystemTime;

use freshq_engine::in_proportion_to;
use freshq_engine::model::{
    Append, Appended, Atomicity, Commit, Condition, CursorKey, CursorUpdate, Epoch, GroupId, JournalDetail,
    NewDeadLetter, Offset, PartitionId, Take, Version, WriterId, Written,
};
use freshq_engine::storage::{LockedRows, OpenHead, StorageError, StorageResult, WantedHead};
use tokio_postgres::Row;

use super::cursor_row::{HoldColumns, trouble_column};
use super::{note_format, ranges, replays, timers};
use crate::database::{Call, Class, Database, Params, Sending, TIMING_COLUMNS, array, column, index_of, sql_time};
use crate::segment_format::{encode, id_bytes};

/// A larger commit is worth a server process of its own, and would hold up the one behind it.
const MOST_PIPELINED_ROWS: usize = 96;
const MOST_PIPELINED_BYTES: usize = 256 << 10;

pub(crate) async fn open_heads(
    database: &Database,
    epoch: Epoch,
    wanted: &[WantedHead],
) -> StorageResult<Vec<Option<OpenHead>>> {
    let queues = column(wanted, |one| one.queue.0);
    let names = column(wanted, |one| &*one.name);
    let windows_from = column(wanted, |one| sql_time(one.window_from));
    let sql = "select * from freshq.open_heads($1, $2, $3, $4)";
    let rows = database.call(sql, &[&sql_time(epoch.0), &queues, &names, &windows_from]).await?;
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
    let parts = Parts::of(commit);
    let function = Function::needed_by(commit);
    let bytes = commit.bytes();
    let mut call = Call::default();
    call.value(sql_time(epoch.0));
    call.value(writer.0);
    in_proportion_to(bytes, || parts.add_to(&mut call, function));
    let mut sql = function.statement(call.arguments());
    if !commit.replayed.is_empty() {
        sql = replays::noting(&sql, &parts.appends.items, &mut call);
    }
    let is_small = commit.rows() <= MOST_PIPELINED_ROWS && bytes <= MOST_PIPELINED_BYTES;
    let sending = match function {
        Function::Append | Function::Parts if is_small => Sending::Pipelined,
        _ => Sending::Alone,
    };
    let rows = database.call_carrying(bytes, sending, &sql, &call.params()).await?;
    Ok(parts.read_written(rows.first().ok_or(StorageError::Conflict)?, function))
}

/// The SQL function that a commit is sent to. Each argument costs time, so a commit goes to the simplest one that will do.
#[derive(Clone, Copy)]
enum Function {
    Append,
    Parts,
    Whole,
    JobParts,
    JobWhole,
}

impl Function {
    fn needed_by(commit: &Commit) -> Self {
        let is_for_the_log = commit.range_updates.is_empty()
            && commit.takes.is_empty()
            && commit.cancellations.is_empty()
            && commit.timer_changes.is_empty()
            && commit.fired.is_empty()
            && commit.ticks.is_empty();
        let is_one_append = match (&commit.appends[..], &commit.cursor_updates[..]) {
            ([_], []) => true,
            ([append], [update]) => is_simple_handover(append, update),
            _ => false,
        };
        match commit.atomicity {
            Atomicity::EachPart if commit.is_plain() && is_one_append => Self::Append,
            Atomicity::EachPart if commit.is_plain() => Self::Parts,
            Atomicity::Whole if is_for_the_log => Self::Whole,
            Atomicity::EachPart => Self::JobParts,
            Atomicity::Whole => Self::JobWhole,
        }
    }

    fn statement(self, arguments: &str) -> String {
        match self {
            Self::Append => format!("select *, {TIMING_COLUMNS} from freshq.commit_segment({arguments})"),
            Self::Parts => format!("select *, {TIMING_COLUMNS} from freshq.commit_log({arguments})"),
            Self::Whole => format!("select * from freshq.write_whole({arguments})"),
            Self::JobParts => {
                format!("select (written).*, updated_ranges, taken from freshq.write_job_parts({arguments})")
            }
            Self::JobWhole => {
                format!("select (written).*, updated_ranges, earlier_timers from freshq.write_job_whole({arguments})")
            }
        }
    }
}

fn is_simple_handover(append: &Append, CursorUpdate { key, condition, cursor, .. }: &CursorUpdate) -> bool {
    let is_handover = *condition == Condition::JustAppended && key.partition == append.partition.id;
    is_handover && cursor.version != Version::UNSTORED && cursor.redeliveries.is_none()
}

/// The log's functions take each column as an argument, and those for jobs take a part's columns as one composite.
type AddColumns<'a> = fn(&mut Call<'a>, Params<'a>);

/// A commit, with those of its parts sorted whose rows a statement waits for.
struct Parts<'a> {
    commit: &'a Commit,
    appends: InLockOrder<'a, Append>,
    cursor_updates: InLockOrder<'a, CursorUpdate>,
    takes: InLockOrder<'a, Take>,
}

impl<'a> Parts<'a> {
    fn of(commit: &'a Commit) -> Self {
        Self {
            commit,
            appends: InLockOrder::new(&commit.appends, |append| append.partition.id),
            cursor_updates: InLockOrder::new(&commit.cursor_updates, |update| update.key),
            takes: InLockOrder::new(&commit.takes, |take| take.key),
        }
    }

    fn add_to(&self, call: &mut Call<'a>, function: Function) {
        let commit = self.commit;
        match function {
            Function::Append => {
                self.add_note(call);
                call.values(append_fields(&commit.appends[0]));
                call.values(handover_fields(commit.cursor_updates.first()));
            }
            Function::Parts => {
                self.add_note(call);
                self.add_log_parts(call, Call::values);
                call.value(self.handed_over());
            }
            Function::Whole => self.add_whole_log_parts(call, Call::values),
            Function::JobParts => {
                self.add_log_parts(call, Call::composite);
                call.composite(ranges::update_columns(&commit.range_updates));
                call.composite(ranges::take_columns(&self.takes.items));
            }
            Function::JobWhole => {
                self.add_whole_log_parts(call, Call::composite);
                call.composite(ranges::update_columns(&commit.range_updates));
                call.composite(ranges::cancellation_columns(&commit.cancellations));
                call.composite(timers::change_columns(&commit.timer_changes));
                call.composite(timers::key_columns(&commit.fired));
                call.composite(timers::tick_columns(&commit.ticks));
                call.values(timers::due_columns(&commit.dues()));
            }
        }
    }

    fn add_note(&self, call: &mut Call<'a>) {
        let detail = self.commit.journal_detail;
        let note = || note_format::encode(&self.appends.items, &self.cursor_updates.items);
        call.value((detail >= JournalDetail::Results).then(note));
        call.value((detail >= JournalDetail::Messages).then(|| self.commit.bytes() as i32));
    }

    /// The ordinals of the cursor updates that depend on an append.
    fn handed_over(&self) -> Vec<i64> {
        let updates = (1..).zip(&self.cursor_updates.items);
        updates.filter(|(_, update)| update.condition == Condition::JustAppended).map(|(ordinal, _)| ordinal).collect()
    }

    fn add_log_parts(&self, call: &mut Call<'a>, add_columns: AddColumns<'a>) {
        add_columns(call, append_columns(&self.appends.items));
        add_columns(call, cursor_columns(&self.cursor_updates.items));
    }

    fn add_whole_log_parts(&self, call: &mut Call<'a>, add_columns: AddColumns<'a>) {
        self.add_log_parts(call, add_columns);
        add_columns(call, dead_letter_columns(&self.commit.dead_letters));
        call.value(column(&self.commit.replayed, |id| id.0));
        call.value(column(&self.commit.unstaged, |id| id.0));
    }

    fn read_written(&self, row: &Row, function: Function) -> Written {
        let mut written = Written {
            appends: read_appended(row, &self.appends),
            cursor_updates: read_updated(row, &self.cursor_updates),
            ..Written::default()
        };
        match function {
            Function::Append | Function::Parts | Function::Whole => return written,
            Function::JobParts => {
                written.takes = self.takes.in_commit_order(ranges::read_taken(row, &self.takes.items))
            }
            Function::JobWhole => written.timer_changes = timers::read_earlier(row, self.commit.timer_changes.len()),
        }
        written.range_updates = ranges::read_updated(row, self.commit.range_updates.len());
        written
    }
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

    /// `results` has one for each item.
    fn in_commit_order<R>(&self, results: Vec<R>) -> Vec<R> {
        let mut indexed = Vec::from_iter(self.indexes.iter().zip(results));
        indexed.sort_unstable_by_key(|(index, _)| **index);
        indexed.into_iter().map(|(_, result)| result).collect()
    }
}

/// What [`append_columns`] gives, in the same order, but as plain values instead of arrays of one.
fn append_fields(append: &Append) -> Params<'static> {
    vec![
        Box::new(append.partition.id.0),
        Box::new(append.head_version.0),
        Box::new(append.checked_up_to.map(|offset| offset.0)),
        Box::new(append.frames.as_bytes().len() as i32),
        Box::new(id_bytes(&append.frames)),
        Box::new(stored_form(append)),
    ]
}

/// All are null if there is none.
fn handover_fields(update: Option<&CursorUpdate>) -> Params<'static> {
    let cursor = update.map(|update| &update.cursor);
    let hold = cursor.map(|cursor| HoldColumns::from(cursor.hold));
    vec![
        Box::new(update.map(|update| update.key.group.0)),
        Box::new(cursor.map(|cursor| cursor.version.0)),
        Box::new(cursor.map(|cursor| cursor.position.0)),
        Box::new(hold.map(|hold| hold.lease)),
        Box::new(hold.map(|hold| hold.lease_end)),
        Box::new(hold.map(|hold| sql_time(hold.until))),
        Box::new(cursor.map(|cursor| cursor.consumed as i64)),
    ]
}

fn stored_form(append: &Append) -> Vec<u8> {
    append.encoded.as_deref().map_or_else(|| encode(&append.frames), <[u8]>::to_vec)
}

fn append_columns(appends: &[&Append]) -> Params<'static> {
    vec![
        Box::new(column(appends, |append| append.partition.id.0)),
        Box::new(column(appends, |append| append.head_version.0)),
        Box::new(column(appends, |append| append.checked_up_to.map(|offset| offset.0))),
        Box::new(column(appends, |append| append.frames.as_bytes().len() as i32)),
        Box::new(column(appends, |append| id_bytes(&append.frames))),
        Box::new(column(appends, |append| stored_form(append))),
    ]
}

fn cursor_columns(updates: &[&CursorUpdate]) -> Params<'static> {
    let hold_is_live = |condition| match condition {
        Condition::None | Condition::JustAppended => None,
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

fn dead_letter_columns(letters: &[NewDeadLetter]) -> Params<'static> {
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
