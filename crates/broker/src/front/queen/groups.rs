use std::sync::Arc;

use freshq_engine::model::{GroupId, GroupRecord, IdMap, Lease};
use freshq_engine::storage::SeekTarget;
use freshq_engine::{GroupDeletion, IfMissing, PartitionBacklog};
use freshq_protocol::{Time, limits};
use freshq_store::{CursorCount, CursorListing, Page};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::paging::{PartitionPage, last_of_full_page};
use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, ok};
use crate::ids;
use crate::views::groups::{self, Standing};

/// The protocol calls a group `Lagging` past this many seconds.
const LAGGING_SECONDS: f64 = 300.0;
const DEFAULT_MIN_LAG_SECONDS: u64 = 3600;
const SECONDS_PER_HOUR: f64 = 3600.0;
/// A group's listing has a page for each of its queues. The pages get shorter if they would together pass this.
const MOST_LISTED_CURSORS: usize = 50_000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct LaggingQuery {
    /// 3600 by default.
    min_lag_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeleteGroupQuery {
    /// Also forget where the group starts, and its promise. True by default.
    delete_metadata: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SubscriptionRequest {
    subscription_timestamp: Time,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Seek {
    /// It wins over a timestamp.
    to_end: Option<bool>,
    timestamp: Option<Time>,
    /// Refuse a group that does not exist, and do not create it.
    must_exist: Option<bool>,
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let mut standings = groups::of_tenant(&call.services, call.tenant()).await?;
    standings.sort_by(|a, b| a.record.name.cmp(&b.record.name));
    let ids: Vec<GroupId> = standings.iter().map(|standing| standing.record.id).collect();
    let counts = call.services.store.listings().cursor_counts(&ids).await?;
    let counts: IdMap<GroupId, CursorCount> = counts.into_iter().map(|count| (count.group, count)).collect();
    let count_of = |standing: &Standing| counts.get(&standing.record.id).copied().unwrap_or_default();
    ok(Vec::from_iter(standings.iter().map(|standing| describe_group(standing, count_of(standing)))))
}

fn describe_group(Standing { group, queue, record, backlog, .. }: &Standing, count: CursorCount) -> Value {
    let state = if backlog.oldest_seconds > LAGGING_SECONDS {
        "Lagging"
    } else if count.has_consumed {
        "Stable"
    } else {
        "Dead"
    };
    json!({
        "name": record.name,
        "queueName": queue.name,
        "topics": [queue.name],
        "members": count.cursors,
        "partitionCursors": count.cursors,
        "partitionsWithLag": backlog.partitions,
        "totalLag": backlog.depth,
        "maxTimeLag": backlog.oldest_seconds as u64,
        "state": state,
        "paused": group.is_paused(),
        "subscriptionMode": record.mode,
        "subscriptionTimestamp": record.start_at,
        "subscriptionCreatedAt": record.created_at,
        "conflation": false,
        "storage": "segments",
    })
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    let query: PartitionPage = call.query()?;
    let asked = query.page()?;
    let session = call.services.engine.synced_session().await?;
    let groups = session.catalog().groups_named(call.tenant(), call.param("group"));
    let longest = (MOST_LISTED_CURSORS / groups.len().max(1)).max(1) as u32;
    let page = Page { limit: asked.limit.min(longest), ..asked };

    let records: Vec<Arc<GroupRecord>> = groups.iter().map(|group| group.record()).collect();
    let records: Vec<&GroupRecord> = records.iter().map(Arc::as_ref).collect();
    let rows = call.services.store.listings().cursors(&records, page).await?;
    let mut rows_of = IdMap::<GroupId, Vec<CursorListing>>::default();
    for row in rows {
        rows_of.entry(row.group).or_default().push(row);
    }
    let mut detail = Map::new();
    for group in groups {
        let rows = rows_of.remove(&group.id()).unwrap_or_default();
        let partitions: Vec<Value> = rows.iter().map(|row| describe_cursor(row, session.now())).collect();
        let next = last_of_full_page(&rows, page).map(|last| &last.name);
        detail.insert(group.queue().name.clone(), json!({"conflation": false, "partitions": partitions, "next": next}));
    }
    ok(detail)
}

fn describe_cursor(row: &CursorListing, now: Time) -> Value {
    json!({
        "partition": row.name,
        "workerId": row.lease.map(|id| ids::lease(Lease { id, group: row.group })),
        "offsetLag": row.lag,
        "timeLagSeconds": row.oldest.map_or(0, |oldest| now.since(oldest) as u64),
        "totalConsumed": row.consumed,
        "leaseActive": row.lease.is_some(),
        "lastConsumedAt": null,
    })
}

struct LaggingCursor<'a> {
    standing: &'a Standing,
    partition: PartitionBacklog,
}

/// The cursors whose oldest message has waited too long, worst first.
pub(super) async fn lagging(call: Call) -> Result<Reply> {
    let seconds = call.query::<LaggingQuery>()?.min_lag_seconds.unwrap_or(DEFAULT_MIN_LAG_SECONDS);
    let standings = groups::of_tenant(&call.services, call.tenant()).await?;
    let now = call.services.engine.last_session().now();
    let is_lagging = |partition: &PartitionBacklog| now.since(partition.oldest) as u64 > seconds;
    let mut worst = Vec::new();
    for standing in &standings {
        standing.group.oldest_first(|partitions| {
            for partition in partitions.take_while(is_lagging).take(limits::BATCH) {
                worst.push(LaggingCursor { standing, partition });
            }
        });
        if worst.len() > 2 * limits::BATCH {
            keep_worst(&mut worst);
        }
    }
    keep_worst(&mut worst);
    ok(Vec::from_iter(worst.iter().map(|cursor| describe_lag(cursor, now))))
}

fn keep_worst(lagging: &mut Vec<LaggingCursor<'_>>) {
    lagging.sort_by_key(|cursor| cursor.partition.oldest);
    lagging.truncate(limits::BATCH);
}

fn describe_lag(LaggingCursor { standing, partition }: &LaggingCursor<'_>, now: Time) -> Value {
    let lease = partition.cursor.live_lease(now).map(|id| ids::lease(Lease { id, group: standing.record.id }));
    let seconds = now.since(partition.oldest);
    json!({
        "consumer_group": standing.record.name,
        "queue_name": standing.queue.name,
        "partition_name": partition.name,
        "partition_id": ids::partition(partition.id),
        "worker_id": lease,
        "offset_lag": partition.depth,
        "time_lag_seconds": seconds as u64,
        "lag_hours": seconds / SECONDS_PER_HOUR,
        "oldest_unconsumed_at": partition.oldest,
        "last_consumed_at": null,
    })
}

pub(super) async fn seek(call: Call) -> Result<Reply> {
    let name = call.group_name();
    let partition = call.optional("partition");
    let seek: Seek = call.json()?;
    let if_missing = if seek.must_exist == Some(true) { IfMissing::Refuse } else { IfMissing::Create };
    let target = match seek {
        Seek { to_end: Some(true), .. } => SeekTarget::End,
        Seek { timestamp: Some(time), .. } => SeekTarget::Time(time),
        Seek { to_end: None, .. } if partition.is_some() => SeekTarget::End,
        _ => return Err(Error::Invalid("a seek needs toEnd: true or a timestamp".to_owned())),
    };
    let moved = call.services.engine.seek(name, partition, target, if_missing).await?;
    let mut body = json!({
        "success": true,
        "consumerGroup": name.group,
        "queueName": name.queue,
        "seekToEnd": target == SeekTarget::End,
        "targetTimestamp": if let SeekTarget::Time(time) = target { Some(time) } else { None },
        "partitionsUpdated": moved,
    });
    if let Some(partition) = partition {
        body["partitionName"] = partition.into();
        body["updated"] = true.into();
    }
    ok(body)
}

pub(super) async fn set_start(call: Call) -> Result<Reply> {
    let group = call.param("group");
    let start = call.json::<SubscriptionRequest>()?.subscription_timestamp;
    let updated = call.services.engine.set_start(call.tenant(), group, start).await?;
    ok(json!({"success": true, "consumerGroup": group, "newTimestamp": start, "rowsUpdated": updated}))
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    let group = call.param("group");
    let queue = call.optional("queue");
    let deletes_metadata = call.query::<DeleteGroupQuery>()?.delete_metadata.unwrap_or(true);
    let deletion = if deletes_metadata { GroupDeletion::Everything } else { GroupDeletion::CursorsOnly };
    let removed = call.services.engine.delete_group(call.tenant(), group, queue, deletion).await?;
    ok(json!({
        "success": true,
        "consumerGroup": group,
        "queueName": queue,
        "deletedPartitions": removed,
        "metadataDeleted": deletes_metadata,
    }))
}
