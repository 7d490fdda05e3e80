//! The handlers of every route that is not on a message's path.

use freshq_protocol::{Affected, HeartbeatReply, Promise, PromiseRequest, QueueList, SeekRequest, Time};
use freshq_store::{DeadLetterFilter, hash};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::reply::{Reply, content, json_reply, ok};
use crate::admin::page_size;
use crate::error::{Error, Result};
use crate::ids;

#[derive(Deserialize, JsonSchema)]
pub(super) struct QueuePage {
    /// All by default.
    limit: Option<u32>,
    offset: Option<u32>,
}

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
pub(super) struct LagQuery {
    queue: Option<String>,
}

pub(super) async fn health(call: Call) -> Result<Reply> {
    let (status, health, database) = match call.broker.synced_world().await {
        Ok(_) if !call.broker.stopping.is_cancelled() => (StatusCode::OK, "healthy", "connected"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unhealthy", "disconnected"),
    };
    let body =
        json!({"status": health, "database": database, "engine": "freshq", "version": env!("CARGO_PKG_VERSION")});
    Ok(json_reply(status, &body))
}

pub(super) async fn metrics(call: Call) -> Result<Reply> {
    Ok(content(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", call.broker.metrics(&call.caller).await))
}

pub(super) async fn capacity(call: Call) -> Result<Reply> {
    ok(call.broker.capacity(&call.caller).await?)
}

pub(super) async fn configure(call: Call) -> Result<Reply> {
    ok(call.broker.configure(call.tenant(), &call.json()?).await?)
}

pub(super) async fn queues(call: Call) -> Result<Reply> {
    let (page, all): (QueuePage, _) =
        (call.query()?, call.broker.queue_summaries(|q| q.tenant == call.tenant()).await?);
    let (total, limit) = (all.len(), page.limit.map_or(Ok(u32::MAX), |limit| page_size(Some(limit), 0))?);
    ok(QueueList {
        queues: all.into_iter().skip(page.offset.unwrap_or(0) as usize).take(limit as usize).collect(),
        total,
    })
}

pub(super) async fn queue(call: Call) -> Result<Reply> {
    ok(call.broker.queue_detail(call.tenant(), call.param("queue"), &call.query()?).await?)
}

pub(super) async fn depth(call: Call) -> Result<Reply> {
    ok(call.broker.queue_depth(call.tenant(), call.param("queue"), &call.query()?).await?)
}

pub(super) async fn delete_queue(call: Call) -> Result<Reply> {
    let existed = call.broker.delete_queue(call.tenant(), call.param("queue")).await?;
    let message = if existed { "the queue was deleted" } else { "there was no such queue" };
    ok(json!({"deleted": existed, "existed": existed, "queue": call.param("queue"), "message": message}))
}

pub(super) async fn namespaces(call: Call) -> Result<Reply> {
    ok(json!({"namespaces": call.broker.queues_by(call.tenant(), "namespace").await?}))
}

pub(super) async fn tasks(call: Call) -> Result<Reply> {
    ok(json!({"tasks": call.broker.queues_by(call.tenant(), "task").await?}))
}

pub(super) async fn overview(call: Call) -> Result<Reply> {
    ok(call.broker.overview(call.tenant()).await?)
}

pub(super) async fn messages(call: Call) -> Result<Reply> {
    ok(call.broker.messages(call.tenant(), &call.query()?).await?)
}

pub(super) async fn message(call: Call) -> Result<Reply> {
    let partition = ids::parse_partition(call.param("partitionId"))?;
    ok(call.broker.message(call.tenant(), partition, call.param("transactionId")).await?)
}

fn dead_letters_of_message(call: &Call) -> Result<DeadLetterFilter<'static>> {
    let (partition, hash) =
        (ids::parse_partition(call.param("partitionId"))?, hash(call.param("transactionId").as_bytes()));
    Ok(DeadLetterFilter {
        tenant: call.tenant(),
        partition: Some(partition),
        hash: Some(hash),
        ..DeadLetterFilter::default()
    })
}

fn about_message(call: &Call, found: bool) -> Reply {
    let mut body = json!({"success": found, "partitionId": call.param("partitionId"), "transactionId": call.param("transactionId")});
    body["message"] =
        if found { "the dead letter was deleted" } else { "only dead letters can be deleted or retried" }.into();
    if !found {
        (body["error"], body["code"]) = ("this message has no dead letter".into(), "not_found".into());
    }
    json_reply(if found { StatusCode::OK } else { StatusCode::NOT_FOUND }, &body)
}

pub(super) async fn delete_message(call: Call) -> Result<Reply> {
    let deleted = call.broker.store.delete_dead_letters(&dead_letters_of_message(&call)?).await?;
    Ok(about_message(&call, deleted > 0))
}

pub(super) async fn retry_message(call: Call) -> Result<Reply> {
    let Some((queue, partition, placed)) = call.broker.replay(dead_letters_of_message(&call)?).await?.last else {
        return Ok(about_message(&call, false));
    };
    let pushed = json!({
        "index": 0, "message_id": ids::message(placed.partition, placed.offset), "transaction_id": call.param("transactionId"),
        "queueName": queue, "status": "queued",
    });
    ok(json!({"success": true, "queue": queue, "partition": partition, "replayedAs": pushed, "dlqRowRemoved": true}))
}

pub(super) async fn dead_letters(call: Call) -> Result<Reply> {
    ok(call.broker.dead_letters(call.tenant(), &call.query()?).await?)
}

pub(super) async fn replay_dead_letters(call: Call) -> Result<Reply> {
    let selection = call.json()?;
    let filter = call.broker.select_dead_letters(call.tenant(), &selection).await?;
    ok(Affected { count: call.broker.replay(filter).await?.count })
}

pub(super) async fn delete_dead_letters(call: Call) -> Result<Reply> {
    let selection = call.json()?;
    let filter = call.broker.select_dead_letters(call.tenant(), &selection).await?;
    ok(Affected { count: call.broker.store.delete_dead_letters(&filter).await? })
}

pub(super) async fn groups(call: Call) -> Result<Reply> {
    ok(call.broker.groups(call.tenant()).await?)
}

pub(super) async fn group(call: Call) -> Result<Reply> {
    ok(call.broker.group_detail(call.tenant(), call.param("group"), &call.query()?).await?)
}

pub(super) async fn lagging(call: Call) -> Result<Reply> {
    ok(call.broker.lagging(call.tenant(), call.query::<LaggingQuery>()?.min_lag_seconds.unwrap_or(3600)).await?)
}

pub(super) async fn seek(call: Call) -> Result<Reply> {
    let (queue, group, partition) = (call.param("queue"), call.param("group"), call.optional("partition"));
    let to = match call.json()? {
        SeekRequest { to_end: Some(true), .. } => None,
        SeekRequest { timestamp: Some(time), .. } => Some(time),
        SeekRequest { to_end: None, .. } if partition.is_some() => None,
        _ => return Err(Error::Invalid("a seek needs toEnd: true or a timestamp".to_owned())),
    };
    let moved = call.broker.seek(call.tenant(), queue, group, partition, to).await?;
    let mut body = json!({
        "success": true, "consumerGroup": group, "queueName": queue, "seekToEnd": to.is_none(), "targetTimestamp": to,
        "partitionsUpdated": moved,
    });
    if let Some(partition) = partition {
        (body["partitionName"], body["updated"]) = (partition.into(), true.into());
    }
    ok(body)
}

pub(super) async fn set_subscription(call: Call) -> Result<Reply> {
    let (group, start) = (call.param("group"), call.json::<SubscriptionRequest>()?.subscription_timestamp);
    let updated = call.broker.set_subscription(call.tenant(), group, start).await?;
    ok(json!({"success": true, "consumerGroup": group, "newTimestamp": start, "rowsUpdated": updated}))
}

pub(super) async fn delete_group(call: Call) -> Result<Reply> {
    let (group, queue) = (call.param("group"), call.optional("queue"));
    let forget = call.query::<DeleteGroupQuery>()?.delete_metadata.unwrap_or(true);
    let removed = call.broker.delete_group(call.tenant(), group, queue, forget).await?;
    ok(json!({
        "success": true, "consumerGroup": group, "queueName": queue, "deletedPartitions": removed, "metadataDeleted": forget,
    }))
}

pub(super) async fn lag(call: Call) -> Result<Reply> {
    let only = call.query::<LagQuery>()?.queue;
    let standings =
        call.broker.standings(|q, _| q.tenant == call.tenant() && only.as_ref().is_none_or(|only| *only == q.name));
    ok(Vec::from_iter(standings.await?.into_iter().filter(|one| !one.is_stray()).map(|one| one.status)))
}

pub(super) async fn promises(call: Call) -> Result<Reply> {
    let standings = call.broker.standings(|queue, group| queue.tenant == call.tenant() && group.promise.is_some());
    ok(Vec::from_iter(standings.await?.into_iter().map(|one| one.status)))
}

pub(super) async fn promise(call: Call) -> Result<Reply> {
    ok(call.broker.promise(call.tenant(), call.param("queue"), call.param("group")).await?)
}

pub(super) async fn set_promise(call: Call) -> Result<Reply> {
    let promise = Promise::try_from(call.json::<PromiseRequest>()?).map_err(Error::Invalid)?;
    ok(call.broker.set_promise(call.tenant(), call.param("queue"), call.param("group"), promise).await?)
}

pub(super) async fn delete_promise(call: Call) -> Result<Reply> {
    ok(json!({"deleted": call.broker.delete_promise(call.tenant(), call.param("queue"), call.param("group")).await?}))
}

pub(super) async fn heartbeat(call: Call) -> Result<Reply> {
    ok(HeartbeatReply {
        workers: call.broker.heartbeat(call.tenant(), call.param("queue"), call.param("group"), &call.json()?)?,
    })
}
