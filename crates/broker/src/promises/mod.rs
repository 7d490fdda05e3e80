//! Measuring every group, and keeping the promises.
//!
//! Each broker reports what it saw through the journal, once a second. The oldest broker adds the
//! reports up, runs the keepers, and reports the result, so every broker gives the same answer.

mod alerts;
mod board;
mod measure;
mod monitor;

use freshq_protocol::{GroupStatus, Heartbeat, Promise};
use uuid::Uuid;

pub(crate) use alerts::send_alerts;
pub(crate) use board::{Board, SAMPLED_SECONDS, Sample};
pub(crate) use measure::Standing;
pub(crate) use monitor::{join, monitor};

use crate::broker::Broker;
use crate::error::{Error, Result};

impl Broker {
    /// The group need not exist yet. It is created, so that its backlog is measured from now on.
    pub(crate) async fn set_promise(
        &self,
        tenant: Uuid,
        queue: &str,
        group: &str,
        promise: Promise,
    ) -> Result<GroupStatus> {
        let world = self.synced_world().await?;
        let (_, id) = world.use_group(world.use_queue(tenant, queue, false).await?, group).await?;
        world.store.set_promise(id, Some(promise)).await?;
        world.publish().await?;
        self.board.forget_verdict(id);
        self.promise(tenant, queue, group).await
    }

    pub(crate) async fn promise(&self, tenant: Uuid, queue: &str, group: &str) -> Result<GroupStatus> {
        let standings =
            self.standings(|q, g| q.tenant == tenant && q.name == queue && g.name == group && g.promise.is_some());
        let missing = || Error::NotFound(format!("group {group:?} has no promise on queue {queue:?}"));
        Ok(standings.await?.pop().ok_or_else(missing)?.status)
    }

    /// Says whether there was one.
    pub(crate) async fn delete_promise(&self, tenant: Uuid, queue: &str, group: &str) -> Result<bool> {
        let world = self.synced_world().await?;
        let promised = world
            .queue(tenant, queue)
            .and_then(|queue| queue.group(group).filter(|g| g.promise.is_some()).map(|g| g.id));
        let Some(id) = promised else { return Ok(false) };
        world.store.set_promise(id, None).await?;
        world.publish().await.map(|()| true)
    }

    /// Returns the process's share of the desired workers, if the group has a promise.
    pub(crate) fn heartbeat(&self, tenant: Uuid, queue: &str, group: &str, beat: &Heartbeat) -> Result<Option<u32>> {
        if !(0.0..=1e9).contains(&beat.busy_seconds) || beat.workers > 1_000_000 {
            return Err(Error::Invalid(
                "busySeconds must be from 0 to a billion, and workers at most a million".to_owned(),
            ));
        }
        let queue = self.world()?.queue(tenant, queue);
        Ok(queue.as_ref().and_then(|queue| queue.group(group)).and_then(|group| self.board.heartbeat(group, beat)))
    }
}
