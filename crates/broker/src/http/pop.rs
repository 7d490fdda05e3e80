use std::time::Duration;

use freshq_protocol::{PopQuery, QUEUE_MODE, Time, limits};
use freshq_store::Subscription;
use hyper::StatusCode;
use serde_json::json;

use super::call::{Call, checked_name};
use super::reply::{Json, Reply, json_reply};
use crate::config::StartMode;
use crate::delivery::{Delivery, Pop, Source};
use crate::error::{Error, Result};
use crate::ids;
use crate::ledger::Wanted;

/// What `autopilot` chooses: a batch that fills from as many partitions as it takes.
const AUTOPILOT: Wanted = Wanted { messages: 100, partitions: 64 };
const DEFAULT: Wanted = Wanted { messages: 200, partitions: 1 };

pub(super) async fn pop(call: Call) -> Result<Reply> {
    let query: PopQuery = call.query()?;
    let selector = |name| Option::as_deref(name).filter(|name: &&str| !name.is_empty());
    let source =
        match (call.optional("queue"), call.optional("partition"), selector(&query.namespace), selector(&query.task)) {
            (Some(queue), Some(partition), ..) => Source::Partition(queue, partition),
            (Some(queue), ..) => Source::Queue(queue),
            (.., None, None) => {
                let error = "discovery needs a namespace or a task";
                let body = json!({"success": false, "error": error, "code": "bad_request", "messages": []});
                return Ok(json_reply(StatusCode::BAD_REQUEST, &body));
            }
            (.., namespace, task) => Source::Discovery { namespace, task },
        };
    let pop = read(&call, &query, source)?;
    let Some(delivery) = call.broker.pop(&pop).await? else {
        let mut empty = Reply::default();
        *empty.status_mut() = StatusCode::NO_CONTENT;
        return Ok(empty);
    };
    Ok(render(&pop, &delivery, query.autopilot == Some(true)).reply(StatusCode::OK))
}

fn read<'a>(call: &Call, query: &'a PopQuery, source: Source<'a>) -> Result<Pop<'a>> {
    let at_most = |field, value: u64, limit: u64| match value <= limit {
        true => Ok(value),
        false => Err(Error::invalid(field, format!("is above the limit of {limit}"))),
    };
    if query.conflation == Some(true) {
        return Err(Error::invalid("conflation", "is not supported by freshq"));
    }
    let default = if query.autopilot == Some(true) { AUTOPILOT } else { DEFAULT };
    let messages =
        at_most("batch", query.batch.map_or(default.messages, |batch| batch.max(1) as u64), limits::BATCH as u64)?;
    let partitions =
        query.partitions.map_or(default.partitions, |count| if count > 0 { count as usize } else { usize::MAX });
    let timeout = at_most("timeout", query.timeout.unwrap_or(30_000), limits::WAIT_MILLIS)?;
    let lease_seconds =
        at_most("leaseSeconds", query.lease_seconds.unwrap_or(0).max(0) as u64, limits::LEASE_SECONDS.into())?;
    Ok(Pop {
        tenant: call.tenant(),
        source,
        group: checked_name("consumerGroup", query.consumer_group.as_deref().unwrap_or(QUEUE_MODE))?,
        subscription: subscription(query, call.broker.config.default_subscription_mode)?,
        wanted: Wanted { messages, partitions },
        wait: Duration::from_millis(if query.wait == Some(true) { timeout } else { 0 }),
        auto_ack: query.auto_ack == Some(true),
        lease_seconds: Some(lease_seconds as u32).filter(|seconds| *seconds > 0),
        metered: query.heartbeats != Some(true),
    })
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

fn render(pop: &Pop<'_>, Delivery { lease, runs }: &Delivery, autopilot: bool) -> Json {
    let lease = lease.map(|lease| lease.uuid().to_string()).unwrap_or_default();
    let mut json =
        Json::with_capacity(runs.iter().map(|run| run.payload_bytes() + 400 * run.len()).sum::<usize>() + 400);
    let (mut home, mut created) = (Json::with_capacity(256), (Time(-1), String::new()));
    let place = |json: &mut Json, run: &crate::delivery::Run| {
        json.raw(r#","partition":"#)
            .string(&*run.from.name)
            .raw(r#","partitionId":"#)
            .id(ids::partition(run.from.partition));
        json.raw(r#","leaseId":"#).string(&lease).raw(r#","consumerGroup":"#).string(pop.group);
    };
    let queue = if let Source::Queue(queue) | Source::Partition(queue, _) = pop.source { queue } else { "" };
    place(json.raw(r#"{"success":true,"queue":"#).string(queue), &runs[0]);
    if autopilot {
        let Wanted { messages, partitions } = pop.wanted;
        let chosen = json!({"partitions": partitions.min(limits::BATCH), "batch": messages, "waitMs": 0});
        json.raw(r#","autopilot":"#).raw(chosen.to_string());
    }
    json.raw(r#","partitionsClaimed":"#).number(runs.len()).raw(r#","messages":["#);
    for run in runs {
        home.0.clear();
        place(home.raw(r#","queue":"#).string(&run.from.queue.name), run);
        for (entry, frame, attempt) in run.messages() {
            if created.0 != entry.at {
                created = (entry.at, format!(r#","createdAt":"{:.6}""#, entry.at));
            }
            json.raw(r#"{"id":"#).id(ids::message(run.from.partition, entry.offset));
            json.raw(r#","transactionId":"#)
                .string(frame.transaction_id)
                .raw(r#","traceId":"#)
                .optional(frame.trace_id);
            json.raw(r#","data":"#).raw(frame.payload).raw(r#","producerSub":"#).optional(frame.producer);
            json.raw(&created.1).raw(&home.0).raw(r#","attempt":"#).number(attempt).raw("},");
        }
    }
    json.end_array().raw("}");
    json
}
