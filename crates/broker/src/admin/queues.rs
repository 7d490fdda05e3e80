use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::{HeldBack, MessageCounts, QueueOptions, QueueSummary, SegmentCounts, limits};
use freshq_store::{PartitionListing, Queue, QueueSpec};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{PartitionPage, known_queue};
use crate::admission::pacing_groups;
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ids;

impl Broker {
    /// Replaces a queue's whole configuration. `request` is the body of `/configure`.
    pub(crate) async fn configure(&self, tenant: Uuid, request: &Map<String, Value>) -> Result<Value> {
        let options = match request.get("options") {
            Some(Value::Object(options)) => options,
            None | Some(Value::Null) => request,
            Some(_) => return Err(Error::invalid("options", "must be an object")),
        };
        let name = |field: &str, sources: &[&'_ Map<String, Value>]| {
            match sources.iter().filter_map(|source| source.get(field)).find(|value| !value.is_null() && *value != "") {
                Some(Value::String(name)) => limits::check_name(name).map(|()| Some(name.clone())),
                Some(_) => Err("must be a string".to_owned()),
                None => Ok(None),
            }
            .map_err(|problem| Error::invalid(field, problem))
        };
        let queue = name("queue", &[request])?.ok_or_else(|| Error::invalid("queue", "is missing or empty"))?;
        let (namespace, task) = (name("namespace", &[options, request])?, name("task", &[options, request])?);
        let derived = QueueSpec::by_use(tenant, &queue, true);
        let spec = QueueSpec {
            namespace: namespace.as_deref().unwrap_or(derived.namespace),
            task: task.as_deref().unwrap_or(derived.task),
            options: QueueOptions::from_request(options).map_err(Error::Invalid)?,
            replace: true,
            ..derived
        };
        let world = self.world()?;
        let id = world.store.ensure_queue(&spec).await?;
        world.publish().await?;
        Ok(json!({
            "configured": true, "queue": queue, "queueId": ids::queue(id), "namespace": spec.namespace, "task": spec.task,
            "partitionId": null, "storage": "segments", "options": spec.options,
        }))
    }

    /// Says whether it existed.
    pub(crate) async fn delete_queue(&self, tenant: Uuid, name: &str) -> Result<bool> {
        let world = self.synced_world().await?;
        let Some(queue) = world.queue(tenant, name) else { return Ok(false) };
        world.store.delete_queue(queue.id).await?;
        world.publish().await.map(|()| true)
    }

    /// Newest first, without the queues that have only been popped.
    pub(crate) async fn queue_summaries(&self, chosen: impl Fn(&Queue) -> bool) -> Result<Vec<QueueSummary>> {
        self.summaries(|queue| queue.listed && chosen(queue)).await
    }

    async fn summaries(&self, chosen: impl Fn(&Queue) -> bool) -> Result<Vec<QueueSummary>> {
        let world = self.synced_world().await?;
        let mut queues: Vec<Arc<Queue>> =
            world.ledger.lock().catalog.all().filter(|queue| chosen(queue)).cloned().collect();
        queues.sort_by_key(|queue| std::cmp::Reverse(queue.id));
        let sizes = world.store.queue_sizes(Some(queues.iter().map(|queue| queue.id).collect())).await?;
        let sizes: HashMap<_, _> = sizes.into_iter().map(|size| (size.queue, size)).collect();
        world.scanned(Vec::from_iter(queues.iter().flat_map(|queue| &queue.groups).map(|group| group.id))).await?;
        let (mut ledger, now) = (world.ledger.lock(), world.now());
        let summaries = queues.iter().map(|queue| {
            let size = sizes.get(&queue.id).copied().unwrap_or_default();
            let backlogs =
                pacing_groups(queue).into_iter().filter_map(|id| ledger.book(id).map(|book| (book.depth, book.leased)));
            let (depth, processing) = backlogs.max().unwrap_or((size.messages, 0));
            let oldest = queue.groups.iter().filter_map(|group| {
                let (_, track) = ledger.book(group.id)?.behind().next()?;
                let (partition, oldest_seconds) = (track.name.to_string(), now.since(track.oldest));
                Some(HeldBack { group: group.name.clone(), partition, oldest_seconds })
            });
            QueueSummary {
                id: ids::queue(queue.id).to_string(),
                name: queue.name.clone(),
                namespace: queue.namespace.clone(),
                task: queue.task.clone(),
                created_at: queue.created_at,
                partitions: size.partitions,
                retained_bytes: size.bytes,
                growth_bytes_per_day: size.growth_per_day,
                held_back_by: oldest.max_by(|a, b| a.oldest_seconds.total_cmp(&b.oldest_seconds)),
                messages: MessageCounts {
                    total: size.messages,
                    pending: depth - processing,
                    processing,
                    dead_letter: size.dead_letters,
                },
                segments: SegmentCounts { segments: size.segments, messages: size.messages },
                options: queue.options.clone(),
            }
        });
        Ok(summaries.collect())
    }

    pub(crate) async fn queue_summary(&self, tenant: Uuid, name: &str) -> Result<(Arc<Queue>, QueueSummary)> {
        let summary = self.summaries(|queue| queue.tenant == tenant && queue.name == name).await?.pop();
        Ok((known_queue(&*self.world()?, tenant, name)?, summary.ok_or_else(Error::contended)?))
    }

    pub(crate) async fn queue_detail(&self, tenant: Uuid, name: &str, page: &PartitionPage) -> Result<Value> {
        let ((after, limit), (queue, summary)) = (page.bounds()?, self.queue_summary(tenant, name).await?);
        let rows = self.store.partition_page(queue.id, pacing_groups(&queue), after, limit).await?;
        let mut counts = summary.messages;
        if rows.len() as u64 == summary.partitions {
            counts.processing = rows.iter().map(|row| row.processing).sum();
            counts.pending = rows.iter().map(|row| row.pending.saturating_sub(row.processing)).sum();
        }
        let partitions = rows.iter().map(|row| {
            let PartitionListing { total, processing, dead_letters: dead_letter, .. } = *row;
            let counts =
                MessageCounts { total, pending: row.pending.saturating_sub(processing), processing, dead_letter };
            json!({
                "id": ids::partition(row.id), "name": row.name, "createdAt": row.created_at, "stats": stats(counts),
                "oldestMessage": row.oldest, "newestMessage": row.newest,
            })
        });
        let mut detail = json!(summary);
        (detail["partitions"], detail["partitionCount"]) = (partitions.collect(), summary.partitions.into());
        (detail["totals"], detail["next"]) = (stats(counts), json!(next_page(&rows, limit)));
        Ok(detail)
    }

    pub(crate) async fn queue_depth(&self, tenant: Uuid, name: &str, page: &PartitionPage) -> Result<Value> {
        let ((after, limit), (queue, summary)) = (page.bounds()?, self.queue_summary(tenant, name).await?);
        let group = page.group.as_deref().filter(|group| !group.is_empty());
        let groups =
            group.map_or_else(|| pacing_groups(&queue), |name| Vec::from_iter(queue.group(name).map(|g| g.id)));
        let rows = self.store.partition_page(queue.id, groups.clone(), after, limit).await?;
        let (pending, behind) = if rows.len() as u64 == summary.partitions {
            (rows.iter().map(|row| row.pending).sum(), rows.iter().filter(|row| row.pending > 0).count())
        } else {
            let world = self.world()?;
            let backlog = |group| world.ledger.lock().book(group).map(|book| (book.depth, book.behind().len()));
            groups
                .into_iter()
                .filter_map(backlog)
                .max()
                .unwrap_or((summary.messages.total, summary.partitions as usize))
        };
        let partitions: Vec<_> =
            rows.iter().map(|row| json!({"partition": row.name, "pending": row.pending})).collect();
        Ok(json!({
            "queue": name, "group": group, "pending": pending, "partitionsPending": behind, "effectivePending": pending,
            "conflation": false, "partitions": partitions, "next": next_page(&rows, limit),
        }))
    }

    /// The tenant's queues summed by `field`, which is `namespace` or `task`.
    pub(crate) async fn queues_by(&self, tenant: Uuid, field: &str) -> Result<Vec<Value>> {
        let mut sums = BTreeMap::<String, [u64; 4]>::new();
        for queue in self.queue_summaries(|queue| queue.tenant == tenant).await? {
            let parts = [1, queue.partitions, queue.messages.total, queue.messages.pending + queue.messages.processing];
            let sum = sums.entry(if field == "task" { queue.task } else { queue.namespace }).or_default();
            sum.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        }
        let row = |(name, [queues, partitions, total, pending]): (String, [u64; 4])| json!({field: name, "queues": queues, "partitions": partitions, "messages": {"total": total, "pending": pending}});
        Ok(sums.into_iter().filter(|(name, _)| !name.is_empty()).map(row).collect())
    }

    pub(crate) async fn overview(&self, tenant: Uuid) -> Result<Value> {
        let queues = self.queue_summaries(|queue| queue.tenant == tenant).await?;
        let mut groups = self.standings(|queue, _| queue.tenant == tenant).await?;
        groups.retain(|group| !group.is_stray());
        let sum = |part: fn(&QueueSummary) -> u64| queues.iter().map(part).sum();
        let distinct = |part: fn(&QueueSummary) -> &String| {
            queues.iter().map(part).filter(|name| !name.is_empty()).collect::<foldhash::HashSet<_>>().len()
        };
        let spread = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            let at = |index: usize| values.get(index).copied().unwrap_or_default();
            let mean = values.iter().sum::<f64>() / values.len().max(1) as f64;
            json!({"avg": mean, "median": at(values.len() / 2), "min": at(0), "max": at(values.len().saturating_sub(1))})
        };
        let mut messages = stats(MessageCounts {
            total: sum(|queue| queue.messages.total),
            pending: sum(|queue| queue.messages.pending),
            processing: sum(|queue| queue.messages.processing),
            dead_letter: sum(|queue| queue.messages.dead_letter),
        });
        messages["failed"] = 0.into();
        let figures = || groups.iter().map(|group| group.status.figures);
        let arrivals = groups.chunk_by(|a, b| a.queue.id == b.queue.id).map(|same| same[0].status.figures.arrival_rate);
        Ok(json!({
            "queues": queues.len(), "partitions": sum(|queue| queue.partitions), "messages": messages,
            "namespaces": distinct(|queue| &queue.namespace), "tasks": distinct(|queue| &queue.task),
            "lag": {
                "time": spread(figures().map(|figures| figures.oldest_seconds).collect()),
                "offset": spread(figures().map(|figures| figures.depth as f64).collect()),
            },
            "throughput": {
                "ingestedPerSecond": arrivals.sum::<f64>(),
                "processedPerSecond": figures().map(|figures| figures.throughput).sum::<f64>(),
            },
            "timestamp": self.last_world().now(), "statsAge": 0,
        }))
    }
}

/// Here `pending` includes the leased messages.
fn stats(MessageCounts { total, pending, processing, dead_letter }: MessageCounts) -> Value {
    let pending = pending + processing;
    let completed = total.saturating_sub(pending + dead_letter);
    json!({
        "total": total, "pending": pending, "processing": processing, "completed": completed, "failed": null,
        "deadLetter": dead_letter,
    })
}

fn next_page(rows: &[PartitionListing], limit: u32) -> Option<&str> {
    rows.get(limit as usize - 1).map(|last| last.name.as_str())
}
