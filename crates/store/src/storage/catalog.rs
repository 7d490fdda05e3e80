//! Queues, groups and promises.

use freshq_engine::model::{
    Epoch, GroupId, GroupRecord, NewQueue, PartitionId, Queue, QueueId, QueueRecord, Selector, StartMode, Subscription,
};
use freshq_engine::storage::{SeekTarget, StorageResult};
use freshq_protocol::{Promise, Time};
use serde::Deserialize;
use serde_json::json;
use tokio_postgres::types::Json;
use uuid::Uuid;

use crate::database::{Class, Database, Param, column, sql_time, time};

pub(crate) async fn queues(database: &Database, only: Option<&[QueueId]>) -> StorageResult<Vec<QueueRecord>> {
    #[derive(Deserialize)]
    struct QueueRow {
        queue: Queue,
        groups: Vec<GroupRecord>,
    }
    let only = only.map(|ids| column(ids, |id| id.0));
    let rows: Vec<QueueRow> =
        database.query_as(Class::Messages, include_str!("../../sql/queues.sql"), &[&only]).await?;
    Ok(rows.into_iter().map(|QueueRow { queue, groups }| QueueRecord { queue, groups }).collect())
}

pub(crate) async fn groups(database: &Database, ids: &[GroupId]) -> StorageResult<Vec<GroupRecord>> {
    let sql = "select * from freshq.groups where id = any($1)";
    database.query_as(Class::Messages, sql, &[&column(ids, |id| id.0)]).await
}

pub(crate) async fn ensure_queues(database: &Database, queues: &[NewQueue<'_>]) -> StorageResult<()> {
    let params: [&dyn Param; _] = [
        &column(queues, |queue| queue.tenant),
        &column(queues, |queue| queue.name),
        &column(queues, |queue| queue.namespace),
        &column(queues, |queue| queue.task),
        &column(queues, |queue| json!(queue.options)),
        &column(queues, |queue| queue.listed),
    ];
    database.execute(Class::Messages, "select freshq.ensure_queues($1, $2, $3, $4, $5, $6)", &params).await
}

pub(crate) async fn configure_queue(
    database: &Database,
    queue: &NewQueue<'_>,
    revision: Option<i32>,
) -> StorageResult<()> {
    let options = json!(queue.options);
    let common: [&dyn Param; _] =
        [&queue.tenant, &queue.name, &queue.namespace, &queue.task, &options, &queue.ordered, &revision];
    if let Some(labels) = queue.labels {
        let sql = "select freshq.configure_with_labels($1, $2, $3, $4, $5, $6, $7, $8)";
        return database.execute(Class::Admin, sql, &[&common[..], &[&json!(labels)]].concat()).await;
    }
    let sql = "select freshq.configure($1, $2, $3, $4, $5, $6, $7, may_take_long => $8)";
    for class in [Class::Messages, Class::Admin] {
        let may_take_long = matches!(class, Class::Admin);
        let is_done: bool = database.value(class, sql, &[&common[..], &[&may_take_long]].concat()).await?;
        if is_done {
            break;
        }
    }
    Ok(())
}

pub(crate) async fn set_paused(
    database: &Database,
    epoch: Epoch,
    queue: QueueId,
    group: Option<GroupId>,
    paused: bool,
) -> StorageResult<()> {
    let params: [&dyn Param; _] = [&queue.0, &group.map(|id| id.0), &paused, &sql_time(epoch.0)];
    database.execute(Class::Messages, "select freshq.set_paused($1, $2, $3) from freshq.check_epoch($4)", &params).await
}

pub(crate) async fn delete_queue(database: &Database, epoch: Epoch, queue: QueueId) -> StorageResult<()> {
    let sql = "with forgotten as (delete from freshq.failures where queue = $1)
        select freshq.delete_queue($1) from freshq.check_epoch($2)";
    database.execute(Class::Admin, sql, &[&queue.0, &sql_time(epoch.0)]).await
}

pub(crate) async fn ensure_groups(
    database: &Database,
    epoch: Epoch,
    queues: &[QueueId],
    name: &str,
    subscription: Option<Subscription>,
) -> StorageResult<()> {
    let mode = subscription.map(|subscription| mode_name(subscription.mode()));
    let start = subscription.unwrap_or(Subscription::All).start().map(sql_time);
    let params: [&dyn Param; _] = [&column(queues, |id| id.0), &name, &mode, &start, &sql_time(epoch.0)];
    let sql = "select freshq.ensure_groups($1, $2, $3, $4) from freshq.check_epoch($5)";
    database.execute(Class::Messages, sql, &params).await
}

pub(crate) async fn ensure_discovery(
    database: &Database,
    tenant: Uuid,
    group: &str,
    selector: Selector<'_>,
    subscription: Subscription,
) -> StorageResult<Subscription> {
    // Stored rows are found by a digest of this very text.
    let selector = format!("{:?} {:?}", selector.namespace, selector.task);
    let start = subscription.start().map(sql_time);
    let params: [&dyn Param; _] = [&tenant, &group, &selector, &mode_name(subscription.mode()), &start];
    let rows = database.query(Class::Messages, include_str!("../../sql/discovery_ensure.sql"), &params).await?;
    let Json(mode) = rows[0].get("mode");
    Ok(Subscription::stored(mode, time(&rows[0], "start_at")))
}

pub(crate) async fn forget_discoveries(database: &Database, tenant: Uuid, group: &str) -> StorageResult<()> {
    let sql = "delete from freshq.discoveries where tenant = $1 and group_name = $2";
    database.execute(Class::Admin, sql, &[&tenant, &group]).await
}

pub(crate) async fn set_start(database: &Database, epoch: Epoch, groups: &[GroupId], start: Time) -> StorageResult<()> {
    let sql = include_str!("../../sql/group_set_start.sql");
    database.execute(Class::Admin, sql, &[&column(groups, |id| id.0), &sql_time(start), &sql_time(epoch.0)]).await
}

pub(crate) async fn set_promise(
    database: &Database,
    epoch: Epoch,
    group: GroupId,
    promise: Option<Promise>,
) -> StorageResult<()> {
    let promise = promise.map(|promise| json!(promise));
    let sql = "select freshq.set_promise($1, $2) from freshq.check_epoch($3)";
    database.execute(Class::Messages, sql, &[&group.0, &promise, &sql_time(epoch.0)]).await
}

pub(crate) async fn delete_groups(database: &Database, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64> {
    let sql = "select freshq.delete_groups($1, forget => true) from freshq.check_epoch($2)";
    Ok(database.value::<i64>(Class::Admin, sql, &[&column(groups, |id| id.0), &sql_time(epoch.0)]).await? as u64)
}

pub(crate) async fn reset_groups(database: &Database, epoch: Epoch, groups: &[GroupId]) -> StorageResult<u64> {
    let sql = "select freshq.delete_groups($1, forget => false) from freshq.check_epoch($2)";
    Ok(database.value::<i64>(Class::Admin, sql, &[&column(groups, |id| id.0), &sql_time(epoch.0)]).await? as u64)
}

pub(crate) async fn seek(
    database: &Database,
    epoch: Epoch,
    group: GroupId,
    only: Option<PartitionId>,
    target: SeekTarget,
) -> StorageResult<u64> {
    let time = match target {
        SeekTarget::Time(time) => Some(sql_time(time)),
        SeekTarget::End => None,
    };
    let params: [&dyn Param; _] = [&group.0, &only.map(|partition| partition.0), &time, &sql_time(epoch.0)];
    let sql = "select freshq.seek_group($1, $2, $3) from freshq.check_epoch($4)";
    Ok(database.value::<i64>(Class::Admin, sql, &params).await? as u64)
}

fn mode_name(mode: StartMode) -> &'static str {
    match mode {
        StartMode::All => "all",
        StartMode::New => "new",
        StartMode::Timestamp => "timestamp",
    }
}
