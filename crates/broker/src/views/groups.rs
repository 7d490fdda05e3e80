use std::sync::Arc;

use freshq_engine::model::{GroupRecord, Queue};
use freshq_engine::{Group, GroupName, Session};
use freshq_freshness::words::the_group;
use freshq_protocol::{Diagnosis, GroupReport, GroupStatus, QUEUE_MODE, State};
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
    pub(crate) diagnosis: Diagnosis,
    /// Someone once popped without a group from a queue that named groups read. That is no lag.
    pub(crate) is_stray: bool,
}

impl Standing {
    /// None without a promise.
    pub(crate) fn state(&self) -> Option<State> {
        self.status.verdict.as_ref().map(|verdict| verdict.state)
    }

    pub(crate) fn report(&self) -> GroupReport {
        let mut report = GroupReport::new(self.status.clone(), self.backlog.is_paused);
        report.diagnosis = self.diagnosis.clone();
        report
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

async fn one(services: &Services, name: GroupName<'_>) -> Result<Option<Standing>> {
    let session = services.engine.synced_session().await?;
    let look_up = || Vec::from_iter(session.catalog().find_group(name.tenant, name.queue, name.group));
    Ok(standings(services, &session, session.scanned_groups(look_up).await?).await?.pop())
}

pub(crate) async fn existing(services: &Services, name: GroupName<'_>) -> Result<Standing> {
    let missing = || Error::NotFound(format!("queue {:?} is not read by {}", name.queue, the_group(name.group)));
    one(services, name).await?.ok_or_else(missing)
}

pub(crate) async fn promise(services: &Services, name: GroupName<'_>) -> Result<GroupReport> {
    let promised = one(services, name).await?.filter(|standing| standing.status.promise.is_some());
    promised
        .as_ref()
        .map(Standing::report)
        .ok_or_else(|| Error::NotFound(format!("{} has no promise on queue {:?}", the_group(name.group), name.queue)))
}

async fn standings(services: &Services, session: &Session, groups: Vec<Arc<Group>>) -> Result<Vec<Standing>> {
    let backlogs = due_backlogs(session, &groups).await?;
    let surroundings = services.promises.surroundings();
    let standing = |(group, backlog): (Arc<Group>, DueBacklog)| {
        let queue = group.queue();
        let record = group.record();
        let GroupReport { status, diagnosis, .. } =
            services.promises.group_report(&queue, &record, &backlog, &surroundings);
        let is_unattended = record.promise.is_none() && status.figures.workers == 0 && diagnosis.last_error.is_none();
        let is_stray = record.name == QUEUE_MODE && is_unattended && session.catalog().group_count(queue.id) > 1;
        Standing { group, queue, record, backlog, status, diagnosis, is_stray }
    };
    Ok(groups.into_iter().zip(backlogs).map(standing).collect())
}
