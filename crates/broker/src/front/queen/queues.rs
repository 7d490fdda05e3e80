use std::sync::Arc;

use freshq_engine::model::{NewQueue, Queue};
use freshq_engine::{Group, pacing_groups};
use freshq_protocol::{MessageCounts, QueueReport, QueueSettings, QueueSummary};
use freshq_store::{Page, PartitionListing};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::paging::{PartitionPage, last_of_full_page};
use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, checked_name, ok};
use crate::ids;
use crate::views::queues::{self, QueueView};
use crate::views::{given, page_size};

/// The options may also stand at the top level.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes a body that is read field by field")]
pub(super) struct ConfigureRequest {
    queue: String,
    namespace: Option<String>,
    task: Option<String>,
    options: Option<QueueSettings>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes a reply")]
pub(super) struct QueueList {
    queues: Vec<QueueReport>,
    /// Queues on all pages.
    total: usize,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct QueuePage {
    /// All by default.
    limit: Option<u32>,
    offset: Option<u32>,
}

type Object = Map<String, Value>;

pub(super) async fn configure(call: Call) -> Result<Reply> {
    let request: Object = call.json()?;
    let options = match request.get("options") {
        Some(Value::Object(options)) => options,
        None | Some(Value::Null) => &request,
        Some(_) => return Err(Error::invalid("options", "must be an object")),
    };
    let name = first_name("queue", &[&request])?.ok_or_else(|| Error::invalid("queue", "is missing or empty"))?;
    let derived = NewQueue::listed(call.tenant(), name);
    let settings = QueueSettings::from_request(options).map_err(Error::Invalid)?;
    let new = NewQueue {
        namespace: first_name("namespace", &[options, &request])?.unwrap_or(derived.namespace),
        task: first_name("task", &[options, &request])?.unwrap_or(derived.task),
        options: settings.options.clone(),
        ordered: settings.ordered,
        ..derived
    };
    let queue = call.services.engine.configure(&new).await?;
    ok(json!({
        "configured": true,
        "queue": name,
        "queueId": ids::queue(queue.id),
        "namespace": new.namespace,
        "task": new.task,
        "partitionId": null,
        "storage": "segments",
        "options": settings,
    }))
}

/// The value of `field` in the first object that gives it one.
fn first_name<'a>(field: &str, objects: &[&'a Object]) -> Result<Option<&'a str>> {
    let mut values = objects.iter().filter_map(|object| object.get(field));
    match values.find(|value| !value.is_null() && *value != "") {
        Some(Value::String(name)) => checked_name(field, name).map(Some),
        Some(_) => Err(Error::invalid(field, "must be a string")),
        None => Ok(None),
    }
}

pub(super) async fn delete(call: Call) -> Result<Reply> {
    let name = call.param("queue");
    let existed = call.services.engine.delete_queue(call.tenant(), name).await?;
    let message = if existed { "the queue was deleted" } else { "there was no such queue" };
    ok(json!({"deleted": existed, "existed": existed, "queue": name, "message": message}))
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let page: QueuePage = call.query()?;
    let limit = page_size(page.limit, u32::MAX)? as usize;
    let session = call.services.engine.synced_session().await?;
    let all = queues::listed(&session, call.tenant());
    let shown: Vec<_> = all.iter().skip(page.offset.unwrap_or(0) as usize).take(limit).cloned().collect();
    let summaries = queues::summaries(&call.services, &session, &shown).await?;
    let reports = Vec::from_iter(shown.iter().zip(&summaries).map(|(queue, summary)| report(queue, summary)));
    ok(json!({"queues": reports, "total": all.len()}))
}

/// Its options are all of them, so that sending them back to `/configure` changes nothing.
fn report(queue: &Queue, summary: &QueueSummary) -> Value {
    let mut report = json!(summary);
    report["options"] = json!(queue.settings());
    report["ordered"] = queue.ordered.into();
    report["paused"] = queue.paused.into();
    report
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    let query: PartitionPage = call.query()?;
    let page = query.page()?;
    let view = queues::one(&call.services, call.tenant(), call.param("queue")).await?;
    let rows = partitions(&call, &view, &pacing_groups(&view.groups), page).await?;
    let mut totals = view.summary.messages;
    // A page that has every partition is summed itself, so that its totals agree with its rows.
    if rows.len() as u64 == view.summary.partitions {
        totals.processing = rows.iter().map(|row| row.processing).sum();
        totals.pending = rows.iter().map(|row| counts_of(row).pending).sum();
    }
    let describe = |row: &PartitionListing| {
        json!({
            "id": ids::partition(row.id),
            "name": row.name,
            "createdAt": row.created_at,
            "stats": stats(counts_of(row)),
            "oldestMessage": row.oldest,
            "newestMessage": row.newest,
        })
    };
    let mut detail = report(&view.queue, &view.summary);
    detail["partitions"] = rows.iter().map(describe).collect();
    detail["partitionCount"] = view.summary.partitions.into();
    detail["totals"] = stats(totals);
    detail["next"] = json!(last_of_full_page(&rows, page).map(|last| &last.name));
    ok(detail)
}

pub(super) async fn depth(call: Call) -> Result<Reply> {
    let query: PartitionPage = call.query()?;
    let page = query.page()?;
    let view = queues::one(&call.services, call.tenant(), call.param("queue")).await?;
    let group = given(&query.group);
    let groups = match group {
        Some(name) => Vec::from_iter(view.groups.iter().find(|one| &**one.name() == name).cloned()),
        None => pacing_groups(&view.groups),
    };
    let rows = partitions(&call, &view, &groups, page).await?;
    let depth = Depth::of(&view, &groups, &rows);
    let partitions: Vec<_> = rows.iter().map(|row| json!({"partition": row.name, "pending": row.pending})).collect();
    ok(json!({
        "queue": view.queue.name,
        "group": group,
        "pending": depth.messages,
        "partitionsPending": depth.partitions,
        "effectivePending": depth.messages,
        "conflation": false,
        "partitions": partitions,
        "next": last_of_full_page(&rows, page).map(|last| &last.name),
    }))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Depth {
    messages: u64,
    partitions: u64,
}

impl Depth {
    /// The sum of the page if it has every partition, and else the backlog of the slowest group.
    fn of(view: &QueueView, groups: &[Arc<Group>], page: &[PartitionListing]) -> Self {
        if page.len() as u64 == view.summary.partitions {
            let behind = page.iter().filter(|row| row.pending > 0);
            return Self { messages: page.iter().map(|row| row.pending).sum(), partitions: behind.count() as u64 };
        }
        let backlogs = groups.iter().map(|group| group.backlog());
        let slowest =
            backlogs.map(|backlog| Self { messages: backlog.depth, partitions: backlog.partitions as u64 }).max();
        slowest.unwrap_or(Self { messages: view.summary.messages.total, partitions: view.summary.partitions })
    }
}

async fn partitions(
    call: &Call,
    view: &QueueView,
    groups: &[Arc<Group>],
    page: Page<'_>,
) -> Result<Vec<PartitionListing>> {
    let groups: Vec<_> = groups.iter().map(|group| group.id()).collect();
    Ok(call.services.store.listings().partitions(view.queue.id, &groups, page).await?)
}

fn counts_of(row: &PartitionListing) -> MessageCounts {
    MessageCounts {
        total: row.total,
        pending: row.pending.saturating_sub(row.processing),
        processing: row.processing,
        dead_letter: row.dead_letters,
    }
}

/// In this shape, `pending` includes the leased messages.
pub(super) fn stats(counts: MessageCounts) -> Value {
    let pending = counts.pending + counts.processing;
    json!({
        "total": counts.total,
        "pending": pending,
        "processing": counts.processing,
        "completed": counts.total.saturating_sub(pending + counts.dead_letter),
        "failed": null,
        "deadLetter": counts.dead_letter,
    })
}
