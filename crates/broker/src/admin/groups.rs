use std::sync::Arc;

use foldhash::HashMap;
use freshq_protocol::{Time, limits};
use freshq_store::{GroupId, Queue};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{PartitionPage, known_queue};
use crate::broker::Broker;
use crate::error::{Error, Result};
use crate::ids::{self, Lease};
use crate::world::World;

/// The protocol calls a group `Lagging` past this many seconds.
const LAGGING_SECONDS: f64 = 300.0;

/// A group of this name on each of the tenant's queues, or on `only` one.
fn namesakes(world: &World, tenant: Uuid, name: &str, only: Option<&str>) -> Vec<(Arc<Queue>, GroupId)> {
    let ledger = world.ledger.lock();
    let queues = ledger.catalog.of_tenant(tenant).filter(|queue| only.is_none_or(|only| queue.name == only));
    queues.filter_map(|queue| Some((queue.clone(), queue.group(name)?.id))).collect()
}

impl Broker {
    pub(crate) async fn groups(&self, tenant: Uuid) -> Result<Vec<Value>> {
        let mut standings = self.standings(|queue, _| queue.tenant == tenant).await?;
        standings.sort_by(|a, b| a.status.group.cmp(&b.status.group));
        let counts = self.store.cursor_counts(standings.iter().map(|standing| standing.group).collect()).await?;
        let counts: HashMap<_, _> =
            counts.into_iter().map(|(group, count, consumed)| (group, (count, consumed))).collect();
        let rows = standings.iter().filter_map(|standing| {
            let (group, backlog) = (standing.queue.group(&standing.status.group)?, &standing.backlog);
            let (cursors, has_consumed) = counts.get(&group.id).copied().unwrap_or_default();
            let state = match (backlog.oldest_seconds > LAGGING_SECONDS, has_consumed) {
                (true, _) => "Lagging",
                (false, true) => "Stable",
                (false, false) => "Dead",
            };
            Some(json!({
                "name": group.name, "queueName": standing.queue.name, "topics": [standing.queue.name], "members": cursors,
                "partitionCursors": cursors, "partitionsWithLag": backlog.partitions, "totalLag": backlog.depth,
                "maxTimeLag": backlog.oldest_seconds as u64, "state": state, "subscriptionMode": group.mode,
                "subscriptionTimestamp": group.start_at, "subscriptionCreatedAt": group.created_at,
                "conflation": false, "storage": "segments",
            }))
        });
        Ok(rows.collect())
    }

    pub(crate) async fn group_detail(&self, tenant: Uuid, name: &str, page: &PartitionPage) -> Result<Value> {
        let ((after, limit), world, mut detail) = (page.bounds()?, self.synced_world().await?, Map::new());
        for (queue, group) in namesakes(&world, tenant, name, None) {
            let rows = world.store.cursor_page(queue.id, group, after, limit).await?;
            let partitions = rows.iter().map(|row| {
                json!({
                    "partition": row.name, "workerId": row.lease.map(|id| Lease { id, group }.uuid()), "offsetLag": row.lag,
                    "timeLagSeconds": row.oldest.map_or(0, |oldest| world.now().since(oldest) as u64),
                    "totalConsumed": row.consumed, "leaseActive": row.lease.is_some(), "lastConsumedAt": null,
                })
            });
            let (partitions, next): (Vec<_>, _) =
                (partitions.collect(), rows.get(limit as usize - 1).map(|last| &last.name));
            detail.insert(queue.name.clone(), json!({"conflation": false, "partitions": partitions, "next": next}));
        }
        Ok(detail.into())
    }

    /// The cursors whose oldest message has waited longer than `seconds`, worst first.
    pub(crate) async fn lagging(&self, tenant: Uuid, seconds: u64) -> Result<Vec<Value>> {
        let standings = self.standings(|queue, _| queue.tenant == tenant).await?;
        let (world, mut lagging) = (self.world()?, Vec::new());
        let now = world.now();
        for standing in &standings {
            let mut ledger = world.ledger.lock();
            let behind = ledger.book(standing.group).into_iter().flat_map(|book| book.behind());
            let old = behind.take_while(|(_, track)| now.since(track.oldest) as u64 > seconds).take(limits::BATCH);
            lagging.extend(old.map(|(partition, track)| (standing, partition, track.clone())));
            lagging.sort_by_key(|(.., track)| track.oldest);
            lagging.truncate(limits::BATCH);
        }
        let rows = lagging.into_iter().map(|(standing, partition, track)| {
            let lease = track.cursor.is_leased(now).then(|| Lease { id: track.cursor.lease, group: standing.group }.uuid());
            json!({
                "consumer_group": standing.status.group, "queue_name": standing.queue.name, "partition_name": track.name,
                "partition_id": ids::partition(partition), "worker_id": lease, "offset_lag": track.depth(),
                "time_lag_seconds": now.since(track.oldest) as u64, "lag_hours": now.since(track.oldest) / 3600.0,
                "oldest_unconsumed_at": track.oldest, "last_consumed_at": null,
            })
        });
        Ok(rows.collect())
    }

    /// Moves a group to a time, or to the end. Returns how many cursors moved.
    pub(crate) async fn seek(
        &self,
        tenant: Uuid,
        queue: &str,
        group: &str,
        only: Option<&str>,
        to: Option<Time>,
    ) -> Result<i64> {
        let world = self.synced_world().await?;
        let queue = known_queue(&world, tenant, queue)?;
        let partition = match only {
            Some(name) => {
                let missing = || Error::NotFound(format!("queue {:?} has no partition {name:?}", queue.name));
                Some(world.store.partition_id(queue.id, name).await?.ok_or_else(missing)?)
            }
            None if world.store.partition_page(queue.id, Vec::new(), "", 1).await?.is_empty() => {
                return Err(Error::NotFound(format!("queue {:?} has no partitions", queue.name)));
            }
            None => None,
        };
        let (_, group) = world.use_group(queue, group).await?;
        let moved = world.store.seek(group, partition, to).await?;
        world.publish().await?;
        world.scanned([group]).await.map(|()| moved)
    }

    /// Returns on how many queues the group's start was changed.
    pub(crate) async fn set_subscription(&self, tenant: Uuid, name: &str, start: Time) -> Result<usize> {
        let world = self.synced_world().await?;
        let groups: Vec<_> = namesakes(&world, tenant, name, None).into_iter().map(|(_, group)| group).collect();
        world.store.set_start(groups.clone(), start).await?;
        world.publish().await?;
        world.scanned(groups.clone()).await.map(|()| groups.len())
    }

    /// Returns how many cursors were removed. With `forget`, subscriptions and promises go too.
    pub(crate) async fn delete_group(&self, tenant: Uuid, name: &str, only: Option<&str>, forget: bool) -> Result<i64> {
        let world = self.synced_world().await?;
        let groups = namesakes(&world, tenant, name, only).into_iter().map(|(_, group)| group).collect();
        let removed = world.store.delete_groups(groups, forget).await?;
        if forget && only.is_none() {
            world.store.forget_discoveries(tenant, name).await?;
        }
        world.publish().await.map(|()| removed)
    }
}
