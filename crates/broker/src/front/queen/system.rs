//! Routes about the whole broker, or all of a tenant's queues.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use freshq_protocol::{MessageCounts, QueueSummary};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::queues::stats;
use crate::error::Result;
use crate::front::http::{Call, Reply, content, json_reply, ok};
use crate::services::Services;
use crate::views;

pub(super) async fn health(call: Call) -> Result<Reply> {
    let Services { engine, promises, drain, .. } = &*call.services;
    let database = match engine.synced_session().await {
        Ok(_) if promises.is_database_writable() => "connected",
        Ok(_) => "read-only",
        Err(_) => "disconnected",
    };
    let is_healthy = database == "connected" && !drain.has_begun();
    if is_healthy {
        drain.note_passed_check(Instant::now());
    }
    let body = json!({
        "status": if is_healthy { "healthy" } else { "unhealthy" },
        "database": database,
        "draining": drain.has_begun(),
        "engine": "freshq",
        "version": env!("CARGO_PKG_VERSION"),
    });
    Ok(json_reply(if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &body))
}

pub(super) async fn live(_: Call) -> Result<Reply> {
    ok(json!({"status": "alive"}))
}

pub(super) async fn metrics(call: Call) -> Result<Reply> {
    let page = views::metrics::page(&call.services, &call.caller).await;
    Ok(content(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page))
}

pub(super) async fn capacity(call: Call) -> Result<Reply> {
    ok(views::capacity::capacity(&call.services, &call.caller).await?)
}

pub(super) async fn namespaces(call: Call) -> Result<Reply> {
    let queues = views::queues::of_tenant(&call.services, call.tenant()).await?;
    ok(json!({"namespaces": sums_by(&queues, "namespace", |queue| &queue.namespace)}))
}

pub(super) async fn tasks(call: Call) -> Result<Reply> {
    let queues = views::queues::of_tenant(&call.services, call.tenant()).await?;
    ok(json!({"tasks": sums_by(&queues, "task", |queue| &queue.task)}))
}

#[derive(Default)]
struct Sum {
    queues: u64,
    partitions: u64,
    messages: MessageCounts,
}

impl Sum {
    fn add(&mut self, queue: &QueueSummary) {
        self.queues += 1;
        self.partitions += queue.partitions;
        self.messages.total += queue.messages.total;
        self.messages.pending += queue.messages.pending;
        self.messages.processing += queue.messages.processing;
        self.messages.dead_letter += queue.messages.dead_letter;
    }
}

fn sums_by(queues: &[QueueSummary], field: &str, name_of: fn(&QueueSummary) -> &str) -> Vec<Value> {
    let mut sums = BTreeMap::<&str, Sum>::new();
    for queue in queues.iter().filter(|queue| !name_of(queue).is_empty()) {
        sums.entry(name_of(queue)).or_default().add(queue);
    }
    let describe = |(name, sum): (&str, Sum)| {
        let messages = json!({"total": sum.messages.total, "pending": sum.messages.pending + sum.messages.processing});
        json!({field: name, "queues": sum.queues, "partitions": sum.partitions, "messages": messages})
    };
    sums.into_iter().map(describe).collect()
}

pub(super) async fn overview(call: Call) -> Result<Reply> {
    let queues = views::queues::of_tenant(&call.services, call.tenant()).await?;
    let mut sum = Sum::default();
    for queue in &queues {
        sum.add(queue);
    }
    let mut messages = stats(sum.messages);
    messages["failed"] = 0.into();
    let count_distinct = |name_of: fn(&QueueSummary) -> &str| {
        BTreeSet::from_iter(queues.iter().map(name_of).filter(|name| !name.is_empty())).len()
    };

    let mut groups = views::groups::of_tenant(&call.services, call.tenant()).await?;
    groups.retain(|group| !group.is_stray);
    let figures = || groups.iter().map(|group| group.status.figures);
    // Every group of a queue sees the same arrivals.
    let of_each_queue = groups.chunk_by(|a, b| a.queue.id == b.queue.id);
    let ingested: f64 = of_each_queue.map(|groups| groups[0].status.figures.arrival_rate).sum();
    let processed: f64 = figures().map(|figures| figures.throughput).sum();
    ok(json!({
        "queues": sum.queues,
        "partitions": sum.partitions,
        "messages": messages,
        "namespaces": count_distinct(|queue| &queue.namespace),
        "tasks": count_distinct(|queue| &queue.task),
        "lag": {
            "time": spread(figures().map(|figures| figures.oldest_seconds).collect()),
            "offset": spread(figures().map(|figures| figures.depth as f64).collect()),
        },
        "throughput": {"ingestedPerSecond": ingested, "processedPerSecond": processed},
        "timestamp": call.services.engine.last_session().now(),
        "statsAge": 0,
    }))
}

fn spread(mut values: Vec<f64>) -> Value {
    values.sort_by(f64::total_cmp);
    let or_zero = |value: Option<&f64>| value.copied().unwrap_or_default();
    json!({
        "avg": values.iter().sum::<f64>() / values.len().max(1) as f64,
        "median": or_zero(values.get(values.len() / 2)),
        "min": or_zero(values.first()),
        "max": or_zero(values.last()),
    })
}
