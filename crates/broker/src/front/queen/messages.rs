use std::collections::BTreeSet;
use std::sync::Arc;

use freshq_engine::model::{IdHash, IdMap, Queue};
use freshq_engine::{Session, in_proportion_to};
use freshq_protocol::{GroupHandling, HandlingState, QUEUE_MODE, QueueSettings, Time};
use freshq_store::IdSearch;
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::front::http::{Call, Reply, ok};
use crate::ids;
use crate::views::messages::{self, MessagePage, Status, StoredMessage};

#[derive(Serialize)]
struct ListReply<'a> {
    messages: Vec<MessageReply<'a>>,
    /// Of this page, since counting all would read every segment of the period.
    total: usize,
    /// Where the next page begins, unless this is the last.
    next: Option<String>,
    mode: Mode,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MessageReply<'a> {
    id: Uuid,
    transaction_id: &'a str,
    partition_id: Uuid,
    queue: &'a str,
    partition: &'a str,
    queue_path: String,
    namespace: &'a str,
    task: &'a str,
    data: &'a RawValue,
    payload: &'a RawValue,
    /// Only a message that was sent or moved through SQS may have them.
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<&'a RawValue>,
    status: Status,
    queue_status: Status,
    bus_status: BusStatus,
    trace_id: Option<&'a str>,
    producer_sub: Option<&'a str>,
    created_at: Time,
    lease_expires_at: Option<Time>,
    queue_priority: i32,
    is_encrypted: bool,
    payload_available: bool,
    queue_config: QueueSettings,
    mode: Mode,
    consumer_groups: Vec<GroupReply<'a>>,
    /// Only for a message that was asked for by its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_message: Option<Option<&'a str>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BusStatus {
    consumed_by: usize,
    total_groups: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GroupReply<'a> {
    name: &'a str,
    consumed: bool,
    lease_expires_at: Option<Time>,
    #[serde(flatten)]
    handling: &'a GroupHandling,
}

/// How some queues are read: in queue mode, by named groups (a "bus"), or both.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
struct Mode {
    has_queue_mode: bool,
    bus_groups_count: usize,
    #[serde(rename = "type")]
    kind: &'static str,
}

pub(super) async fn list(call: Call) -> Result<Reply> {
    let MessagePage { session, queues, messages, next } =
        messages::list(&call.services, call.tenant(), &call.query()?).await?;
    let mut modes = IdMap::default();
    let mut replies = Vec::with_capacity(messages.value.len());
    for message in &messages.value {
        let mode = modes.entry(message.queue.id).or_insert_with(|| Mode::of(&session, [&message.queue]));
        replies.push(MessageReply::new(message, *mode));
    }
    let bytes = replies.iter().map(|reply| reply.data.get().len() + size_of::<MessageReply<'_>>()).sum();
    in_proportion_to(bytes, || {
        ok(ListReply { total: replies.len(), next, messages: replies, mode: Mode::of(&session, &queues) })
    })
}

pub(super) async fn show(call: Call) -> Result<Reply> {
    let partition = ids::parse_partition(call.param("partitionId"))?;
    let id = IdHash::of(call.param("transactionId").as_bytes());
    let session = call.services.engine.synced_session().await?;
    let queues = Vec::from_iter(session.catalog().queues_of(call.tenant()).iter().map(|queue| queue.id));
    let search = IdSearch { queues: &queues, partition: Some(partition), partition_name: None, id };
    let found = messages::find(&call.services, call.tenant(), search).await?;
    let newest = found.value.first().ok_or_else(|| Error::NotFound("there is no such message".to_owned()))?;
    ok(MessageReply::new(newest, Mode::of(&session, [&newest.queue])))
}

impl<'a> MessageReply<'a> {
    fn new(message: &'a StoredMessage, mode: Mode) -> Self {
        let StoredMessage { queue, partition, groups, .. } = message;
        let named_groups = || groups.iter().filter(|handling| handling.group != QUEUE_MODE);
        let lease_end =
            |handling: &GroupHandling| handling.until.filter(|_| handling.state == HandlingState::Processing);
        let describe = |handling: &'a GroupHandling| GroupReply {
            name: &handling.group,
            consumed: handling.state.is_final(),
            lease_expires_at: lease_end(handling),
            handling,
        };
        Self {
            id: message.id,
            transaction_id: &message.transaction_id,
            partition_id: ids::partition(partition.id),
            queue: &queue.name,
            partition: &partition.name,
            queue_path: format!("{}/{}", queue.name, partition.name),
            namespace: &queue.namespace,
            task: &queue.task,
            data: &message.payload,
            payload: &message.payload,
            headers: message.headers.as_deref(),
            status: message.status(),
            queue_status: message.status(),
            bus_status: BusStatus {
                consumed_by: named_groups().filter(|handling| handling.state.is_final()).count(),
                total_groups: named_groups().count(),
            },
            trace_id: message.trace_id.as_deref(),
            producer_sub: message.producer.as_deref(),
            created_at: message.created_at,
            lease_expires_at: groups.iter().find_map(lease_end),
            queue_priority: queue.options.priority,
            is_encrypted: false,
            payload_available: true,
            queue_config: queue.settings(),
            mode,
            consumer_groups: groups.iter().map(describe).collect(),
            retry_count: message.retries,
            error_message: message.retries.map(|_| message.last_error()),
        }
    }
}

impl Mode {
    fn of<'a>(session: &Session, queues: impl IntoIterator<Item = &'a Arc<Queue>>) -> Self {
        let groups = queues.into_iter().flat_map(|queue| session.catalog().groups_of(queue.id));
        let mut names: BTreeSet<Arc<str>> = groups.map(|group| group.name().clone()).collect();
        let has_queue_mode = names.remove(QUEUE_MODE);
        let kind = match (has_queue_mode, names.is_empty()) {
            (true, true) => "queue",
            (true, false) => "hybrid",
            (false, true) => "none",
            (false, false) => "bus",
        };
        Self { has_queue_mode, bus_groups_count: names.len(), kind }
    }
}
