use freshq_engine::ReplayedMessage;
use freshq_engine::model::{DeadLetterFilter, IdHash};
use freshq_protocol::{Affected, DeadLetterQuery};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::front::http::{Call, Reply, checked_name, json_reply, ok};
use crate::{ids, views};

#[derive(Deserialize, JsonSchema)]
struct After {
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes a query that is read in parts")]
pub(super) struct WholeQuery {
    #[serde(flatten)]
    filter: DeadLetterQuery,
    #[serde(flatten)]
    after: After,
}

/// Which dead letters to replay or delete: those of a queue that match every field given.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Selection {
    queue: String,
    consumer_group: Option<String>,
    partition: Option<String>,
    id: Option<String>,
    /// A listing's `newestId`, which leaves out those that have come since.
    up_to: Option<String>,
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let After { after } = call.query()?;
    let page = views::dead_letters::list(&call.services, call.tenant(), &call.query()?, &after).await?;
    ok(&page.value)
}

pub(super) async fn replay(call: Call) -> Result<Reply> {
    let selection = call.json()?;
    let filter = selected(&call, &selection).await?;
    ok(Affected { count: call.services.engine.replay(filter).await?.count })
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    let selection = call.json()?;
    let filter = selected(&call, &selection).await?;
    ok(Affected { count: call.services.store.listings().delete_dead_letters(&filter).await? })
}

pub(super) async fn delete_of_message(call: Call) -> Result<Reply> {
    if call.services.store.listings().delete_dead_letters(&of_message(&call)?).await? == 0 {
        return Ok(no_dead_letter(&call));
    }
    ok(about_message(&call, true, "the dead letter was deleted"))
}

pub(super) async fn replay_of_message(call: Call) -> Result<Reply> {
    let engine = &call.services.engine;
    let Some(ReplayedMessage { partition, placed }) = engine.replay(of_message(&call)?).await?.last else {
        return Ok(no_dead_letter(&call));
    };
    let queue = engine.last_session().catalog().queue(partition.queue);
    let queue = queue.as_ref().map(|queue| &queue.name);
    let pushed = json!({
        "index": 0,
        "message_id": ids::message(placed.partition, placed.offset),
        "transaction_id": call.param("transactionId"),
        "queueName": queue,
        "status": "queued",
    });
    ok(
        json!({"success": true, "queue": queue, "partition": partition.name, "replayedAs": pushed, "dlqRowRemoved": true}),
    )
}

async fn selected<'a>(call: &Call, selection: &'a Selection) -> Result<DeadLetterFilter<'a>> {
    let checked = |field, name: &'a Option<String>| name.as_deref().map(|name| checked_name(field, name)).transpose();
    let filter = DeadLetterFilter {
        tenant: call.tenant(),
        group: checked("consumerGroup", &selection.consumer_group)?,
        partition_name: checked("partition", &selection.partition)?,
        id: selection.id.as_deref().map(ids::parse_dead_letter).transpose()?,
        up_to_id: selection.up_to.as_deref().map(ids::parse_dead_letter).transpose()?,
        ..DeadLetterFilter::default()
    };
    let queue = call.services.engine.synced_session().await?.catalog().known_queue(call.tenant(), &selection.queue)?;
    Ok(DeadLetterFilter { queue: Some(queue.id), ..filter })
}

fn of_message(call: &Call) -> Result<DeadLetterFilter<'static>> {
    Ok(DeadLetterFilter {
        tenant: call.tenant(),
        partition: Some(ids::parse_partition(call.param("partitionId"))?),
        message_id: Some(IdHash::of(call.param("transactionId").as_bytes())),
        ..DeadLetterFilter::default()
    })
}

fn about_message(call: &Call, success: bool, message: &str) -> Value {
    json!({
        "success": success,
        "partitionId": call.param("partitionId"),
        "transactionId": call.param("transactionId"),
        "message": message,
    })
}

fn no_dead_letter(call: &Call) -> Reply {
    let mut body = about_message(call, false, "only dead letters can be deleted or retried");
    body["error"] = "this message has no dead letter".into();
    body["code"] = "not_found".into();
    json_reply(StatusCode::NOT_FOUND, &body)
}
