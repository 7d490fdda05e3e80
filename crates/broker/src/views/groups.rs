use std::sync::Arc;

use freshq_engine::model::{GroupRecord, Queue};
use freshq_engine::{Group, GroupName, Session};
use freshq_protocol::{GroupReport, GroupStatus, QUEUE_MODE};
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::promises::{DueBacklog, due_backlogs};
use crate::services::Services;

/// Where a group stands.
pub(crate) struct Standing {
    pub(crate) group: Arc<Group>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) record: Arc<GroupRecord>,
    pub(crate) backlog: DueBacklog,
    pub(crate) status: GroupStatus,
    /// Someone once popped without a group from a queue that named groups read. That is no lag.
    pub(crate) is_stray: bool,
}

impl Standing {
    pub(crate) fn report(&self) -> GroupReport {
        GroupReport::new(self.status.clone(), self.backlog.is_paused)
    }
}

/// Every group of the queues, in their order and by name.
pub(crate) async fn of_queues(services: &Services, session: &Session, queues: &[Arc<Queue>]) -> Result<Vec<Standing>> {
    let look_up = || queues.iter().flat_map(|queue| session.catalog().groups_of(queue.id)).collect();
    standings(services, session, session.scanned_groups(look_up).await?).await
}

/// By queue and name.
pub(crate) async fn of_tenant(services: &Services, tenant: Uuid) -> Result<Vec<Standing>> {
    let session = services.engine.synced_session().await?;
    of_queues(services, &session, &session.catalog().queues_of(tenant)).await
}

pub(crate) async fn one(services: &Services, name: GroupName<'_>) -> Result<Option<Standing>> {
    let session = services.engine.synced_session().await?;
    let look_up = || Vec::from_iter(session.catalog().find_group(name.tenant, name.queue, name.group));
    Ok(standings(services, &session, session.scanned_groups(look_up).await?).await?.pop())
}

pub(crate) async fn promise(services: &Services, name: GroupName<'_>) -> Result<GroupReport> {
    let promised = one(services, name).await?.filter(|standing| standing.status.promise.is_some());
    promised
        .as_ref()
        .map(Standing::report)
        .ok_or_else(|| Error::NotFound(format!("group {:?} has no promise on queue {:?}", name.group, name.queue)))
}

async fn standings(services: &Services, session: &Session, groups: Vec<Arc<Group>>) -> Result<Vec<Standing>> {
    let backlogs = due_backlogs(session, &groups).await?;
    let standing = |(group, backlog): (Arc<Group>, DueBacklog)| {
        let queue = group.queue();
        let record = group.record();
        let status = services.promises.status(&queue, &record, &backlog);
        let is_unattended = record.promise.is_none() && status.figures.workers == 0;
        let is_stray = record.name == QUEUE_MODE && is_unattended && session.catalog().group_count(queue.id) > 1;
        Standing { group, queue, record, backlog, status, is_stray }
    };
    Ok(groups.into_iter().zip(backlogs).map(standing).collect())
}
