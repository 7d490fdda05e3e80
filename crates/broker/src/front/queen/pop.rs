use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use freshq_engine::model::{PartitionId, Selector, Subscription};
use freshq_engine::{Delivered, Delivery, Pop, PopLimits, Run, Source, Terms, in_proportion_to};
use freshq_protocol::{Figures, OUTAGE_HEADER, PopQuery, QUEUE_MODE, Time, limits};
use hyper::StatusCode;
use hyper::header::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{autopilot, spans};
use crate::config::StartMode;
use crate::error::{Error, Result};
use crate::front::http::{Call, JsonWriter, Reply, SharedFields, checked_name, holding, json_reply};
use crate::ids;
use crate::views::given;

const DEFAULT: PopLimits = PopLimits::new(200, 1);
const DEFAULT_WAIT_MILLIS: u64 = 30_000;
const MOST_QUEUES: usize = 100;
/// About what a reply takes for each message besides its stored bytes.
const FIELD_BYTES: usize = 400;

/// What freshq's own consumers add to a pop.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ConsumerQuery {
    /// Most messages in the reply if they are unordered; `batch` by default.
    unordered_batch: Option<NonZeroU32>,
    /// With the mode `new`, a new group starts this many milliseconds ago.
    new_since_ms: Option<u32>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes a query that is read in parts")]
pub(super) struct WholeQuery {
    #[serde(flatten)]
    usual: PopQuery,
    #[serde(flatten)]
    of_consumer: ConsumerQuery,
    /// Discovery only, in place of a namespace and a task. It is given once for each queue.
    queue: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes a reply that is written by hand")]
pub(super) struct PopReply {
    #[serde(flatten)]
    usual: freshq_protocol::PopReply,
    /// False if each message must be acked by itself, and else absent.
    ordered: Option<bool>,
}

pub(super) async fn pop(call: Call) -> Result<Reply> {
    let query: PopQuery = call.query().map_err(without_the_word_timeout)?;
    let named = named_queues(&call, &query)?;
    let named = Vec::from_iter(named.iter().map(String::as_str));
    let Some(source) = source(&call, &query, &named) else {
        let error = "discovery needs a namespace or a task, or a list of queues";
        let body = json!({"success": false, "error": error, "code": "bad_request", "messages": []});
        return Ok(json_reply(StatusCode::BAD_REQUEST, &body));
    };
    let pop = request(&call, &query, source)?;
    let delivery = match call.services.engine.pop(&pop).await {
        Ok(Some(delivery)) => delivery,
        Ok(None) => return Ok(empty()),
        // Queen's clients end their consumer at a 503. Ours, which send heartbeats, go on to another broker.
        Err(error) if pop.can_wait_out(&error) && query.heartbeats != Some(true) => {
            call.services.engine.stats().complain("a waiting pop could not be served", &error);
            let mut reply = empty();
            reply.headers_mut().insert(OUTAGE_HEADER, HeaderValue::from_static("true"));
            return Ok(reply);
        }
        Err(error) => return Err(error.into()),
    };
    if let Some(tracer) = &call.services.tracer {
        spans::record_waits(tracer, pop.group, &delivery);
    }
    let reply = render(&pop, &delivery, query.autopilot == Some(true));
    Ok(holding(reply, Some(delivery.room)))
}

fn empty() -> Reply {
    let mut empty = Reply::default();
    *empty.status_mut() = StatusCode::NO_CONTENT;
    empty
}

/// Queen's clients take any error with that word in it for the end of their wait, and pop again at once.
fn without_the_word_timeout(error: Error) -> Error {
    match error {
        Error::Invalid(text) if text.starts_with("timeout:") => {
            Error::invalid("the time to wait", "must be a number of milliseconds")
        }
        other => other,
    }
}

/// The queues in the query, if nothing else says where to pop from.
fn named_queues(call: &Call, query: &PopQuery) -> Result<BTreeSet<String>> {
    if call.optional("queue").or(given(&query.namespace)).or(given(&query.task)).is_some() {
        return Ok(BTreeSet::new());
    }
    let pairs = call.query::<Vec<(String, String)>>()?.into_iter();
    let names: BTreeSet<String> = pairs.filter(|(field, _)| field == "queue").map(|(_, name)| name).collect();
    at_most("queue", names.len() as u64, MOST_QUEUES as u64)?;
    names.iter().try_for_each(|name| checked_name("queue", name).map(drop))?;
    Ok(names)
}

fn source<'a>(call: &'a Call, query: &'a PopQuery, named: &'a [&'a str]) -> Option<Source<'a>> {
    let selector = Selector { namespace: given(&query.namespace), task: given(&query.task) };
    match (call.optional("queue"), call.optional("partition")) {
        (Some(queue), Some(partition)) => Some(Source::Partition { queue, partition }),
        (Some(queue), None) => Some(Source::Queue(queue)),
        (None, _) if !named.is_empty() => Some(Source::Queues(named)),
        (None, _) => selector.namespace.or(selector.task).map(|_| Source::Discovery(selector)),
    }
}

fn request<'a>(call: &Call, query: &'a PopQuery, source: Source<'a>) -> Result<Pop<'a>> {
    if query.conflation == Some(true) {
        return Err(Error::invalid("conflation", "is not supported by freshq"));
    }
    let group = checked_name("consumerGroup", query.consumer_group.as_deref().unwrap_or(QUEUE_MODE))?;
    let default = if query.autopilot == Some(true) { autopilot::limits(figures(call, source, group)) } else { DEFAULT };
    let wanted = wanted(query, default)?;
    let timeout = query.timeout.unwrap_or(DEFAULT_WAIT_MILLIS).min(limits::WAIT_MILLIS);
    let lease_seconds = query.lease_seconds.unwrap_or(0).max(0) as u64;
    let lease_seconds = at_most("leaseSeconds", lease_seconds, limits::LEASE_SECONDS.into())? as u32;
    let lease = Terms::Lease { seconds: (lease_seconds > 0).then_some(lease_seconds) };
    let ConsumerQuery { unordered_batch, new_since_ms } = call.query()?;
    let subscription = match (subscription(query, call.services.config.default_subscription_mode)?, new_since_ms) {
        (Subscription::New, Some(millis)) => {
            Subscription::NewSince(call.services.engine.last_session().now().plus(-f64::from(millis) / 1e3))
        }
        (subscription, _) => subscription,
    };
    Ok(Pop {
        tenant: call.tenant(),
        source,
        group,
        subscription,
        wanted,
        most_unordered: unordered_batch.map(|most| most.get() as usize),
        terms: if query.auto_ack == Some(true) { Terms::AutoAck } else { lease },
        wait: Duration::from_millis(if query.wait == Some(true) { timeout } else { 0 }),
        counts_as_worker: query.heartbeats != Some(true),
    })
}

/// They are zero unless the pop is for one whole queue.
fn figures(call: &Call, source: Source<'_>, group: &str) -> Figures {
    let Source::Queue(queue) = source else { return Figures::default() };
    let group = call.services.engine.last_session().catalog().find_group(call.tenant(), queue, group);
    group.map(|group| call.services.promises.latest_figures(group.id())).unwrap_or_default()
}

fn wanted(query: &PopQuery, default: PopLimits) -> Result<PopLimits> {
    let messages = match query.batch {
        Some(batch) => at_most("batch", batch.max(1) as u64, limits::BATCH as u64)? as usize,
        None => default.messages(),
    };
    let partitions = match query.partitions {
        Some(count) if count > 0 => count as usize,
        Some(_) => usize::MAX,
        None => default.partitions(),
    };
    Ok(PopLimits::new(messages, partitions))
}

fn at_most(field: &str, value: u64, limit: u64) -> Result<u64> {
    if value <= limit { Ok(value) } else { Err(Error::invalid(field, format!("is above the limit of {limit}"))) }
}

fn subscription(query: &PopQuery, default: StartMode) -> Result<Subscription> {
    let mode = match query.subscription_mode.as_deref().unwrap_or_default().to_ascii_lowercase().as_str() {
        "" if default == StartMode::All => Subscription::All,
        "all" => Subscription::All,
        "" | "new" | "new-only" | "new_only" | "newonly" => Subscription::New,
        _ => return Err(Error::invalid("subscriptionMode", "must be new or all")),
    };
    match query.subscription_from.as_deref().unwrap_or_default() {
        "" => Ok(mode),
        now if now.eq_ignore_ascii_case("now") => Ok(Subscription::New),
        time => time.parse().map(Subscription::From).map_err(|problem| Error::invalid("subscriptionFrom", problem)),
    }
}

fn render(pop: &Pop<'_>, delivery: &Delivery, is_autopilot: bool) -> Reply {
    let lease = delivery.lease.map(|lease| ids::lease(lease).to_string()).unwrap_or_default();
    let write_place = |json: &mut JsonWriter, run: &Run| {
        json.string("partition", &*run.partition_name);
        json.id("partitionId", ids::partition(run.partition()));
        json.string("leaseId", &lease);
        json.string("consumerGroup", pop.group);
    };
    let bytes: usize = delivery.runs.iter().map(|run| run.bytes() + FIELD_BYTES * run.messages().len()).sum();
    let mut json = JsonWriter::with_capacity(bytes + FIELD_BYTES);
    let write_reply = |json: &mut JsonWriter| {
        json.flag("success", true);
        match pop.source {
            Source::Queue(queue) | Source::Existing(queue) | Source::Partition { queue, .. } => {
                json.string("queue", queue)
            }
            Source::Queues(_) | Source::Discovery(_) => json.string("queue", ""),
        }
        write_place(json, &delivery.runs[0]);
        if is_autopilot {
            json.name("autopilot").object(|json| {
                json.number("partitions", pop.wanted.partitions().min(limits::BATCH));
                json.number("batch", pop.wanted.messages());
                json.number("waitMs", 0);
            });
        }
        if !delivery.runs[0].queue.ordered {
            json.flag("ordered", false);
        }
        json.number("partitionsClaimed", delivery.runs.len());
        json.name("messages").array(|json| {
            let mut place = JsonWriter::with_capacity(256);
            let mut shared = SharedFields::default();
            for run in &delivery.runs {
                place.clear();
                place.string("queue", &run.queue.name);
                write_place(&mut place, run);
                write_messages(json, run, &place, &mut shared);
            }
        });
    };
    in_proportion_to(bytes, || json.object(write_reply));
    json.into_reply(StatusCode::OK)
}

/// The fields that are usually the same for all messages of a segment.
#[derive(Clone, Copy, PartialEq)]
struct Common<'a> {
    /// It is not written. It is here so that a new run, which has another `place`, makes a new key.
    partition: PartitionId,
    producer: Option<&'a [u8]>,
    created_at: Time,
    attempt: u32,
}

/// `place` has the fields that all messages of the run have alike.
fn write_messages<'a>(json: &mut JsonWriter, run: &'a Run, place: &JsonWriter, shared: &mut SharedFields<Common<'a>>) {
    let write_common = |json: &mut JsonWriter, common: Common<'_>| {
        json.string_or_null("producerSub", common.producer);
        json.raw("createdAt", format!("\"{:.6}\"", common.created_at));
        json.copy_fields(place);
        json.number("attempt", common.attempt);
    };
    let partition = run.partition();
    for Delivered { offset, created_at, attempt, frame, .. } in run.messages() {
        let common = Common { partition, producer: frame.producer, created_at, attempt };
        json.object(|json| {
            json.id("id", ids::stored_message(partition, offset, frame));
            json.string("transactionId", frame.transaction_id);
            json.string_or_null("traceId", frame.trace_id);
            json.raw("data", frame.payload);
            if let Some(headers) = frame.headers {
                json.raw("headers", headers);
            }
            json.copy_fields(shared.of(common, write_common));
        });
    }
}
