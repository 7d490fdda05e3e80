//! Changing a queue while it runs. Unknown fields are refused, since a misspelt one would widen what is done.

use freshq_engine::{Cancel, Cancelled, PurgeDepth, Purged};
use freshq_protocol::{CancelStatus, QueueSettings, limits};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, checked_name, ok};

/// It may be in the body or in the query.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PauseRequest {
    /// Only this group.
    consumer_group: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PurgeRequest {}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct CancelRequest {
    queue: String,
    transaction_id: String,
    /// Needed only if the id is used in several.
    partition: Option<String>,
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    let session = call.services.engine.synced_session().await?;
    let queue = session.catalog().known_queue(call.tenant(), call.param("queue"))?;
    let records = session.catalog().groups_of(queue.id).into_iter().map(|group| group.record());
    let paused_groups = Vec::from_iter(records.filter(|group| group.paused).map(|group| group.name.clone()));
    ok(json!({"options": queue.settings(), "paused": queue.paused, "pausedGroups": paused_groups}))
}

pub(super) async fn patch_options(call: Call) -> Result<Reply> {
    let request: Map<String, Value> = call.json()?;
    let patch = |settings: &QueueSettings| settings.patched(&request);
    call.services.engine.change_settings(call.tenant(), call.param("queue"), patch).await?;
    show(call).await
}

pub(super) async fn set_paused(call: Call, paused: bool) -> Result<Reply> {
    let in_body = call.json::<PauseRequest>()?.consumer_group;
    let group = in_body.or(call.query::<PauseRequest>()?.consumer_group);
    let group = group.as_deref().map(|name| checked_name("consumerGroup", name)).transpose()?;
    call.services.engine.set_paused(call.tenant(), call.param("queue"), group, paused).await?;
    show(call).await
}

pub(super) async fn purge(call: Call) -> Result<Reply> {
    call.json::<PurgeRequest>()?;
    call.query::<PurgeRequest>()?;
    let Purged { messages, timers } =
        call.services.engine.purge(call.tenant(), call.param("queue"), PurgeDepth::KeepLeasesAndIds).await?;
    ok(json!({"messages": messages, "timers": timers}))
}

pub(super) async fn cancel(call: Call) -> Result<Reply> {
    let request: CancelRequest = call.json()?;
    limits::check_transaction_id(&request.transaction_id)
        .map_err(|problem| Error::invalid("transactionId", problem))?;
    let cancel = Cancel {
        tenant: call.tenant(),
        queue: checked_name("queue", &request.queue)?,
        transaction_id: &request.transaction_id,
        partition: request.partition.as_deref().map(|name| checked_name("partition", name)).transpose()?,
    };
    let (status, reason) = match call.services.engine.cancel(cancel).await? {
        Cancelled::Withdrawn => (CancelStatus::Cancelled, None),
        Cancelled::TooLate(why) => (CancelStatus::TooLate, Some(format!("it is too late, since {why}"))),
        Cancelled::Absent => (CancelStatus::Absent, Some("the queue has no message with this id".to_owned())),
    };
    ok(json!({"ok": status == CancelStatus::Cancelled, "status": status, "reason": reason}))
}
