//! Timers and schedules: reading those that are due, and their parts of a commit.

use std::sync::Arc;

use freshq_engine::model::{
    EarlierTimer, Frame, Frames, Lane, LaneDue, Schedule, ScheduleId, Tick, Timer, TimerChange, TimerId, TimerKey,
    TimerKind, TimerName,
};
use freshq_engine::storage::{DuePage, DueSchedule, DueTimer, NextDue, PageLimits, StorageResult};
use freshq_protocol::Time;
use serde::Deserialize;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::database::{Class, Database, Param, Params, column, index_of, json_rows, sql_time, time};

pub(crate) async fn lanes(database: &Database) -> StorageResult<Vec<LaneDue>> {
    let rows = database.query(Class::Messages, "select * from freshq.lanes()", &[]).await?;
    Ok(rows.iter().map(|row| LaneDue { lane: Lane(row.get("lane")), at: time(row, "due_at") }).collect())
}

pub(crate) async fn due(database: &Database, from: LaneDue, limits: PageLimits) -> StorageResult<DuePage<DueTimer>> {
    let params: [&dyn Param; _] = [&from.lane.0, &sql_time(from.at), &(limits.count as i64), &(limits.bytes as i64)];
    let sql = "select due_at, bytes, (timer).* from freshq.due_timers($1, $2, $3, $4)";
    let rows = database.query_carrying(limits.bytes, Class::Messages, sql, &params).await?;
    let read = |row: &Row| {
        let timer = read_timer(row);
        DueTimer {
            key: TimerKey { due: LaneDue { lane: from.lane, at: timer.deliver_at }, id: TimerId(row.get("id")) },
            timer,
        }
    };
    Ok(read_page(&rows, read))
}

pub(crate) async fn are_waiting(database: &Database, timers: &[Arc<Timer>]) -> StorageResult<Vec<bool>> {
    let params: [&dyn Param; _] = [
        &column(timers, |timer| timer.name.tenant),
        &column(timers, |timer| timer.name.queue.as_str()),
        &column(timers, |timer| timer.name.key.as_str()),
        &column(timers, |timer| timer.partition.as_str()),
    ];
    let sql = "select array(
        select exists (select from freshq.timer_for(wanted.tenant, wanted.queue, wanted.key, wanted.partition) offset 0)
        from unnest($1, $2, $3, $4) wanted(tenant, queue, key, partition))";
    database.value(Class::Messages, sql, &params).await
}

pub(crate) async fn purge(
    database: &Database,
    tenant: Uuid,
    queue: &str,
    set_before: Time,
    most: u32,
) -> StorageResult<u64> {
    let sql = "select freshq.purge_timers($1, $2, $3, $4)";
    Ok(database.value::<i64>(Class::Admin, sql, &[&tenant, &queue, &sql_time(set_before), &i64::from(most)]).await?
        as u64)
}

pub(crate) async fn due_schedules(database: &Database, limits: PageLimits) -> StorageResult<DuePage<DueSchedule>> {
    let params: [&dyn Param; _] = [&(limits.count as i64), &(limits.bytes as i64)];
    let sql = "select due_at, bytes, (schedule).* from freshq.due_schedules($1, $2)";
    let rows = database.query_carrying(limits.bytes, Class::Messages, sql, &params).await?;
    Ok(read_page(&rows, |row| DueSchedule { id: ScheduleId(row.get("id")), schedule: read_schedule(row) }))
}

pub(crate) async fn put_schedule(database: &Database, schedule: &Schedule) -> StorageResult<()> {
    let params: [&dyn Param; _] = [
        &schedule.tenant,
        &schedule.name,
        &schedule.cron,
        &schedule.timezone,
        &schedule.queue,
        &schedule.partition,
        &schedule.payload,
        &schedule.producer,
        &sql_time(schedule.next_at),
    ];
    database.execute(Class::Messages, "select freshq.put_schedule($1, $2, $3, $4, $5, $6, $7, $8, $9)", &params).await
}

pub(crate) async fn delete_schedule(database: &Database, tenant: Uuid, name: &str) -> StorageResult<bool> {
    let sql = "delete from freshq.schedules where tenant = $1 and name = $2 returning true";
    Ok(!database.query(Class::Admin, sql, &[&tenant, &name]).await?.is_empty())
}

/// A last row without an id only tells of the one that comes next.
fn read_page<T>(rows: &[Row], read: impl Fn(&Row) -> T) -> DuePage<T> {
    let following = rows.last().filter(|row| row.get::<_, Option<i64>>("id").is_none());
    let due = &rows[..rows.len() - usize::from(following.is_some())];
    let next = following.map(|row| NextDue { at: time(row, "due_at"), bytes: row.get::<_, i64>("bytes") as usize });
    DuePage { due: due.iter().map(read).collect(), next }
}

fn read_timer(row: &Row) -> Timer {
    let message_id: Uuid = row.get("message_id");
    let frame = Frame {
        transaction_id: row.get::<_, &str>("transaction_id").as_bytes(),
        payload: row.get("payload"),
        trace_id: row.get("trace_id"),
        producer: row.get("producer"),
        only_group: None,
        id: Some(message_id.as_bytes()),
        headers: row.get("headers"),
    };
    Timer {
        name: TimerName { tenant: row.get("tenant"), queue: row.get("queue"), key: row.get("key") },
        kind: if row.get::<_, &str>("scope").is_empty() { TimerKind::Plain } else { TimerKind::DelayedPush },
        partition: row.get("partition"),
        deliver_at: time(row, "deliver_at"),
        frames: Arc::new(Frames::of_one(frame)),
    }
}

pub(crate) fn read_schedule(row: &Row) -> Schedule {
    Schedule {
        tenant: row.get("tenant"),
        name: row.get("name"),
        cron: row.get("cron"),
        timezone: row.get("timezone"),
        queue: row.get("queue"),
        partition: row.get("partition"),
        payload: row.get("payload"),
        producer: row.get("producer"),
        next_at: time(row, "next_at"),
    }
}

/// The fields of the type `freshq.timer_changes`.
pub(super) fn change_columns<'a>(changes: &'a [TimerChange]) -> Params<'a> {
    let action = |change: &TimerChange| match change {
        TimerChange::Cancel { .. } => "cancel",
        TimerChange::SetNew(_) => "add_new",
        TimerChange::Set(timer) if timer.kind == TimerKind::DelayedPush => "add",
        TimerChange::Set(_) => "replace",
    };
    let partition = |change: &'a TimerChange| match change {
        TimerChange::Cancel { partition, .. } => partition.as_deref(),
        TimerChange::Set(timer) | TimerChange::SetNew(timer) => Some(timer.partition.as_str()),
    };
    let timers = column(changes, TimerChange::timer);
    let frames = column(changes, |change| change.timer().map(|timer| timer.frame()));
    vec![
        Box::new(column(changes, action)),
        Box::new(column(changes, |change| change.name().tenant)),
        Box::new(column(changes, |change| change.name().queue.as_str())),
        Box::new(column(changes, |change| change.name().key.as_str())),
        Box::new(column(changes, partition)),
        Box::new(column(&timers, |timer| timer.map(|timer| timer.due().lane.0))),
        Box::new(column(&timers, |timer| timer.map(|timer| sql_time(timer.deliver_at)))),
        Box::new(column(&timers, |timer| timer.map(|timer| timer.message_id()))),
        Box::new(column(&frames, |frame| {
            frame.map(|frame| String::from_utf8_lossy(frame.transaction_id).into_owned())
        })),
        Box::new(column(&frames, |frame| frame.and_then(|frame| frame.trace_id))),
        Box::new(column(&frames, |frame| frame.and_then(|frame| frame.producer))),
        Box::new(column(&frames, |frame| frame.map(|frame| frame.payload))),
        Box::new(column(&frames, |frame| frame.and_then(|frame| frame.headers))),
    ]
}

/// The fields of the type `freshq.timer_keys`.
pub(super) fn key_columns(keys: &[TimerKey]) -> Params<'static> {
    let mut columns = due_columns(&column(keys, |key| key.due));
    columns.push(Box::new(column(keys, |key| key.id.0)));
    columns
}

/// The fields of the type `freshq.ticks`.
pub(super) fn tick_columns(ticks: &[Tick]) -> Params<'static> {
    vec![
        Box::new(column(ticks, |tick| tick.schedule.0)),
        Box::new(column(ticks, |tick| sql_time(tick.due_at))),
        Box::new(column(ticks, |tick| sql_time(tick.next_at))),
    ]
}

pub(super) fn due_columns(dues: &[LaneDue]) -> Params<'static> {
    vec![Box::new(column(dues, |due| due.lane.0)), Box::new(column(dues, |due| sql_time(due.at)))]
}

pub(super) fn read_earlier(row: &Row, changes: usize) -> Vec<Option<EarlierTimer>> {
    #[derive(Deserialize)]
    struct EarlierRow {
        ordinal: i64,
        transaction_id: String,
        message_id: Uuid,
    }
    let mut earlier = vec![None; changes];
    for EarlierRow { ordinal, transaction_id, message_id } in json_rows(row, "earlier_timers") {
        earlier[index_of(ordinal)].get_or_insert(EarlierTimer { transaction_id, message_id });
    }
    earlier
}
