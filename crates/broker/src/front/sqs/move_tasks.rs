//! Tasks that move the messages of a dead-letter queue back, or on to another queue.

use std::sync::Arc;

use freshq_engine::Session;
use freshq_engine::model::Queue;
use freshq_store::{MoveStatus, MoveTask, Moves, NewMove};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::call::{Call, in_range, ok, required, unless_empty};
use super::fault::{Fault, Kind, Result};
use super::names;
use super::queues::redriving_to;
use crate::front::http::Reply;
use crate::views::queues::queue_mode_counts;

const MOST_PER_SECOND: u32 = 500;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Request {
    source_arn: Option<String>,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<i64>,
    max_results: Option<i64>,
    task_handle: Option<String>,
}

pub(super) async fn start(call: Call) -> Result<Reply> {
    let request: Request = call.fields()?;
    let rate = request.max_number_of_messages_per_second;
    let per_second = in_range("MaxNumberOfMessagesPerSecond", rate, 1..=MOST_PER_SECOND)?;
    let services = &call.services;
    let session = services.engine.synced_session().await?;
    let source = queue_with_arn(&call, &session, "SourceArn", &request.source_arn)?;
    if redriving_to(&call, &session, &source.name).is_empty() {
        return Err(Fault::invalid("SourceArn", "is the target of no queue's RedrivePolicy"));
    }
    let destination = match request.destination_arn.as_deref() {
        None | Some("") => None,
        Some(_) => Some(queue_with_arn(&call, &session, "DestinationArn", &request.destination_arn)?),
    };
    let destination = destination.as_ref().map(|queue| queue.name.as_str());
    if destination.is_some_and(|name| !names::may_move_between(&source.name, name)) {
        return Err(Fault::invalid("DestinationArn", "must be another queue of the same kind"));
    }

    let to_move = queue_mode_counts(services, &session, source.id).await?.ready;
    let id = services.store.moves().start(NewMove { source: source.id, destination, per_second, to_move }).await?;
    let id = id.ok_or_else(|| Fault::invalid("SourceArn", "has a task that is still running"))?;
    services.moves_wanted.notify_one();
    ok(json!({"TaskHandle": id}))
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let request: Request = call.fields()?;
    let most = in_range("MaxResults", request.max_results, 1..=Moves::KEPT)?.unwrap_or(1);
    let services = &call.services;
    let source = queue_with_arn(&call, &*services.engine.synced_session().await?, "SourceArn", &request.source_arn)?;
    let tasks = services.store.moves().of_queue(source.id).await?;
    // Its runner may have died, and someone is waiting for it.
    if tasks.first().is_some_and(|newest| matches!(newest.status, MoveStatus::Running | MoveStatus::Cancelling)) {
        services.moves_wanted.notify_one();
    }
    let results = Vec::from_iter(tasks.iter().take(most as usize).map(|task| describe(task, &source)));
    unless_empty("Results", results.is_empty(), results)
}

pub(super) async fn cancel(call: Call) -> Result<Reply> {
    let handle = call.fields::<Request>()?.task_handle;
    let id = Uuid::try_parse(required("TaskHandle", &handle)?);
    let id = id.map_err(|_| Fault::invalid("TaskHandle", "is not one that a task was given"))?;
    let moved = call.services.store.moves().cancel(call.caller.tenant, id).await?;
    let moved = moved.ok_or_else(|| Kind::ResourceNotFound.because("no running task has this handle"))?;
    call.services.moves_wanted.notify_one();
    ok(json!({"ApproximateNumberOfMessagesMoved": moved}))
}

fn queue_with_arn(call: &Call, session: &Session, field: &str, arn: &Option<String>) -> Result<Arc<Queue>> {
    let queue = call.queue_in(session, names::in_arn(required(field, arn)?));
    queue.map_err(|fault| Kind::ResourceNotFound.because(format!("{field}: {}", fault.message)))
}

fn describe(task: &MoveTask, source: &Queue) -> Value {
    let status = match task.status {
        MoveStatus::Running => "RUNNING",
        MoveStatus::Cancelling => "CANCELLING",
        MoveStatus::Cancelled => "CANCELLED",
        MoveStatus::Completed => "COMPLETED",
        MoveStatus::Failed => "FAILED",
    };
    let fields = [
        ("SourceArn", json!(names::arn(&source.name))),
        ("DestinationArn", json!(task.destination.as_deref().map(names::arn))),
        ("MaxNumberOfMessagesPerSecond", json!(task.per_second)),
        ("Status", json!(status)),
        ("StartedTimestamp", json!(task.started_at.0 / 1000)),
        ("ApproximateNumberOfMessagesMoved", json!(task.moved)),
        ("ApproximateNumberOfMessagesToMove", json!(task.to_move)),
        ("TaskHandle", json!((task.status == MoveStatus::Running).then_some(task.id))),
        ("FailureReason", json!(task.failure)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
