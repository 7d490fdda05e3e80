use std::sync::Arc;

use freshq_engine::model::GroupRecord;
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

/// What is left out keeps its value.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PromiseChange {
    max_lag_seconds: Option<f64>,
    min_workers: Option<u32>,
    max_workers: Option<u32>,
    startup_seconds: Option<f64>,
    backpressure: Option<bool>,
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
    store(&call, call.json()?).await
}

pub(super) async fn change(call: Call) -> Result<Reply> {
    let change: PromiseChange = call.json()?;
    let report = groups::promise(&call.services, call.group_name()).await?;
    let old = report.status.promise.expect("only a group with a promise is found");
    let request = PromiseRequest {
        max_lag_seconds: change.max_lag_seconds.unwrap_or(old.max_lag_seconds),
        min_workers: change.min_workers.or(Some(old.min_workers)),
        max_workers: change.max_workers.or(Some(old.max_workers)),
        startup_seconds: change.startup_seconds.or(Some(old.startup_seconds)),
        backpressure: change.backpressure.or(Some(old.backpressure)),
    };
    store(&call, request).await
}

async fn store(call: &Call, request: PromiseRequest) -> Result<Reply> {
    let promise = Promise::try_from(request).map_err(Error::Invalid)?;
    let group = call.services.engine.set_promise(call.group_name(), promise).await?;
    call.services.promises.forget_verdict(group);
    ok(groups::promise(&call.services, call.group_name()).await?)
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    ok(json!({"deleted": call.services.engine.delete_promise(call.group_name()).await?}))
}

pub(super) async fn heartbeat(call: Call) -> Result<Reply> {
    ok(HeartbeatReply { workers: call.services.promises.heartbeat(known_group(&call)?.as_deref(), &call.json()?)? })
}

pub(super) async fn scaler_heartbeat(call: Call) -> Result<Reply> {
    let beat = call.json()?;
    let workers = known_group(&call)?.and_then(|group| call.services.promises.scaler_heartbeat(&group, &beat));
    ok(HeartbeatReply { workers })
}

/// From memory, so that a heartbeat costs the database nothing.
fn known_group(call: &Call) -> Result<Option<Arc<GroupRecord>>> {
    let name = call.group_name();
    let group = call.services.engine.session()?.catalog().find_group(name.tenant, name.queue, name.group);
    Ok(group.map(|group| group.record()))
}
