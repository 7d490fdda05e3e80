use freshq_protocol::{HeartbeatReply, Promise, PromiseRequest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, ok};
use crate::views::groups::{self, Standing};

#[derive(Deserialize, JsonSchema)]
pub(super) struct LagQuery {
    queue: Option<String>,
}

pub(super) async fn lag(call: Call) -> Result<Reply> {
    let query: LagQuery = call.query()?;
    let session = call.services.engine.synced_session().await?;
    let queues = match &query.queue {
        Some(name) => Vec::from_iter(session.catalog().queue_named(call.tenant(), name)),
        None => session.catalog().queues_of(call.tenant()),
    };
    let standings = groups::of_queues(&call.services, &session, &queues).await?;
    ok(Vec::from_iter(standings.iter().filter(|standing| !standing.is_stray).map(Standing::report)))
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let standings = groups::of_tenant(&call.services, call.tenant()).await?;
    ok(Vec::from_iter(standings.iter().filter(|standing| standing.status.promise.is_some()).map(Standing::report)))
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    ok(groups::promise(&call.services, call.group_name()).await?)
}

pub(super) async fn set(call: Call) -> Result<Reply> {
    let promise = Promise::try_from(call.json::<PromiseRequest>()?).map_err(Error::Invalid)?;
    let group = call.services.engine.set_promise(call.group_name(), promise).await?;
    call.services.promises.forget_verdict(group);
    ok(groups::promise(&call.services, call.group_name()).await?)
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    ok(json!({"deleted": call.services.engine.delete_promise(call.group_name()).await?}))
}

pub(super) async fn heartbeat(call: Call) -> Result<Reply> {
    let name = call.group_name();
    let group = call.services.engine.session()?.catalog().find_group(name.tenant, name.queue, name.group);
    let record = group.map(|group| group.record());
    ok(HeartbeatReply { workers: call.services.promises.heartbeat(record.as_deref(), &call.json()?)? })
}
